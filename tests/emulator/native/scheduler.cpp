// Runs a grid on one host thread: block after block, with one fiber for each CUDA thread.
//
// A warp runs all the way to the next block barrier before another warp starts. No GPU lets warps
// drift further apart than that, so a missing barrier shows. The orders of blocks, warps and lanes
// all follow the launch's seed. A warp that has to wait for something else stalls, and others run.
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fiber.h"
#include "hopper.h"
#include "runtime.h"

Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::size_t kStackBytes = 256 << 10;
constexpr std::size_t kMaxSharedBytes = 1 << 20;
constexpr unsigned kAllLanes = ~0u;

enum class State { kAtBarrier, kAtCollective, kAtLateCollective, kAwaiting, kDone };

struct Thread {
    Fiber fiber;
    char* stack;
    State state;
    Site site;
    Resolver resolve;
    Condition condition;
};

struct Region {
    char* start;
    std::size_t bytes;

    bool holds(const void* address, std::size_t length) const {
        const char* first = static_cast<const char*>(address);
        return start <= first && first + length <= start + bytes;
    }
};

Thread threads[kMaxThreads];
void* requests[kMaxThreads];
Fiber scheduler;
unsigned lanes_to_run;  // A warp's lanes hand over to each other, upwards or downwards.
bool upwards;
bool any_vote, last_outcome;  // Of the coming block barrier, and of the one before.

void (*kernel)(void**);
void** arguments;
Region static_region, dynamic_region;
std::uint64_t random_state;

sigjmp_buf abandon_launch;
char message[1024];

unsigned random_below(unsigned bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % bound;
}

// Memory with an inaccessible page on each side.
char* map_guarded(std::size_t bytes) {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    void* all = mmap(nullptr, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(all) + page;
    if (all == MAP_FAILED || mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0) {
        fail({}, "the host is out of memory");
    }
    return start;
}

Fiber* next_lane() {
    const int lane = upwards ? __builtin_ctz(lanes_to_run) : 31 - __builtin_clz(lanes_to_run);
    lanes_to_run &= ~(1u << lane);
    threadIdx.x = threadIdx.x / kWarpSize * kWarpSize + lane;
    return &threads[threadIdx.x].fiber;
}

void suspend(State state, Site site, Resolver resolve) {
    Thread& thread = threads[threadIdx.x];
    thread.state = state;
    thread.site = site;
    thread.resolve = resolve;
    switch_fiber(&thread.fiber, lanes_to_run ? next_lane() : &scheduler);
}

void run_thread() {
    drop_copies();
    kernel(arguments);
    suspend(State::kDone, {"the end of the kernel", 0}, nullptr);
}

void require_same_place(unsigned one, unsigned other) {
    const Thread &a = threads[one], &b = threads[other];
    if (a.state == b.state && a.resolve == b.resolve && a.site.line == b.site.line) return;
    char what[512];
    std::snprintf(what, sizeof what, "deadlock: thread %u is here, and thread %u is at %s:%d", one,
                  other, b.site.file, b.site.line);
    threadIdx.x = one;
    fail(a.site, what);
}

unsigned lane_count(unsigned first) {
    return first + kWarpSize < blockDim.x ? kWarpSize : blockDim.x - first;
}

unsigned awaiting_lanes(unsigned first) {
    unsigned lanes = 0;
    for (unsigned lane = 0; lane < lane_count(first); ++lane) {
        lanes |= unsigned(threads[first + lane].state == State::kAwaiting) << lane;
    }
    return lanes;
}

void resolve_collective(unsigned first) {
    const Thread& leader = threads[first];
    if (lane_count(first) < kWarpSize) fail(leader.site, "a collective in an incomplete warp");
    threadIdx.x = first;
    if (leader.resolve) leader.resolve(requests + first);
}

// Resumes some lanes of the warp that starts at thread `first`, until the warp stalls, reaches a
// block barrier or ends.
void run_warp(unsigned first, unsigned lanes) {
    const unsigned count = lane_count(first);
    for (;; lanes = kAllLanes) {
        upwards = random_below(2);
        lanes_to_run = lanes & kAllLanes >> (kWarpSize - count);
        threadIdx.x = first;
        switch_fiber(&scheduler, next_lane());

        if (awaiting_lanes(first)) return;
        for (unsigned lane = 1; lane < count; ++lane) require_same_place(first, first + lane);
        if (threads[first].state != State::kAtCollective) return;
        resolve_collective(first);
    }
}

bool is_late(unsigned first) {
    return threads[first].state == State::kAtLateCollective && !awaiting_lanes(first);
}

// Resumes the lanes whose conditions now hold, and says whether there were any.
bool wake(unsigned first) {
    unsigned lanes = 0;
    for (unsigned rest = awaiting_lanes(first); rest; rest &= rest - 1) {
        const int lane = __builtin_ctz(rest);
        threadIdx.x = first + lane;
        lanes |= unsigned(threads[threadIdx.x].condition(requests[threadIdx.x])) << lane;
    }
    if (lanes) run_warp(first, lanes);
    return lanes;
}

void shuffle_order(unsigned* items, unsigned count) {
    for (; count > 1; --count) {
        const unsigned chosen = random_below(count), item = items[chosen];
        items[chosen] = items[count - 1];
        items[count - 1] = item;
    }
}

// Runs stalled warps until each has reached a block barrier or ended.
void run_stalled(const unsigned* warps, unsigned count) {
    unsigned stalled[kMaxThreads / kWarpSize], left = 0;
    for (unsigned turn = 0; turn < count; ++turn) {
        if (awaiting_lanes(warps[turn]) || is_late(warps[turn])) stalled[left++] = warps[turn];
    }
    for (bool moved = true; moved;) {
        moved = false;
        shuffle_order(stalled, left);
        for (unsigned turn = 0; turn < left; ++turn) moved |= wake(stalled[turn]);
        for (unsigned turn = 0; turn < left && !moved; ++turn) {
            if (!is_late(stalled[turn])) continue;
            resolve_collective(stalled[turn]);
            run_warp(stalled[turn], kAllLanes);
            moved = true;
        }
    }
}

// Once nothing can run, a wait is for ever. The message has a thread from each place that waits.
void require_none_awaiting() {
    char what[768] = "deadlock: this wait never ends";
    unsigned places[kMaxThreads], count = 0;
    for (unsigned index = 0; index < blockDim.x; ++index) {
        if (threads[index].state != State::kAwaiting) continue;
        const Site site = threads[index].site;
        const auto same = [&](unsigned other) { return threads[other].site.line == site.line; };
        if (std::any_of(places, places + count, same)) continue;
        if (const std::size_t used = std::strlen(what); count > 0) {
            std::snprintf(what + used, sizeof what - used, "; thread %u waits at %s:%d", index,
                          site.file, site.line);
        }
        places[count++] = index;
    }
    if (count == 0) return;
    threadIdx.x = places[0];
    fail(threads[places[0]].site, what);
}

void run_block() {
    reset_barriers();
    reset_warpgroups();
    any_vote = false;
    poison(static_region.start, static_region.bytes);
    poison(dynamic_region.start, dynamic_region.bytes);
    unsigned warps[kMaxThreads / kWarpSize], running = 0;
    for (unsigned index = 0; index < blockDim.x; ++index) {
        Thread& thread = threads[index];
        if (!thread.stack) thread.stack = map_guarded(kStackBytes);
        // Stacks that all began at the same offset in a page would evict each other from cache.
        prepare_fiber(thread.fiber, thread.stack, kStackBytes - index % 32 * 320, run_thread);
        if (index % kWarpSize == 0) warps[running++] = index;
    }
    while (running > 0) {
        shuffle_order(warps, running);
        for (unsigned turn = 0; turn < running; ++turn) run_warp(warps[turn], kAllLanes);
        run_stalled(warps, running);
        require_none_awaiting();
        unsigned waiting = 0;
        for (unsigned turn = 0; turn < running; ++turn) {
            if (threads[warps[turn]].state == State::kDone) continue;
            warps[waiting++] = warps[turn];
            require_same_place(warps[0], warps[turn]);
        }
        running = waiting;
        last_outcome = any_vote;
        any_vote = false;
    }
    require_barriers_at_rest();
    require_warpgroups_at_rest();
}

// `__shared__` is compiled as `thread_local`, so a file's static shared memory is exactly its
// library's thread-local segment.
void find_static_shared(void* anchor) {
    static_region = {};
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t, void* anchor) {
            for (int i = 0; i < library->dlpi_phnum; ++i) {
                if (library->dlpi_phdr[i].p_type != PT_TLS) continue;
                const Region segment{static_cast<char*>(library->dlpi_tls_data),
                                     library->dlpi_phdr[i].p_memsz};
                if (segment.holds(anchor, 1)) static_region = segment;
            }
            return 0;
        },
        anchor);
}

// The segment holds the arrays of every kernel in the file. What a block wrote is surely its own.
std::size_t static_shared_written() {
    const auto* words = reinterpret_cast<const unsigned short*>(static_region.start);
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < static_region.bytes / 2; ++i) bytes += 2 * (words[i] != kPoison);
    return bytes;
}

void on_fault(int, siginfo_t* fault, void*) {
    char what[96];
    std::snprintf(what, sizeof what, "illegal memory access at %p", fault->si_addr);
    fail({"kernel", 0}, what);
}

}  // namespace

void fail(Site site, const char* what) {
    char line[16] = "";
    if (site.line) std::snprintf(line, sizeof line, ":%d", site.line);
    std::snprintf(message, sizeof message, "%s%s: %s (block %u, thread %u)", site.file, line, what,
                  blockIdx.x, threadIdx.x);
    siglongjmp(abandon_launch, 1);
}

bool meet_block(Site site, bool vote) {
    any_vote |= vote;
    suspend(State::kAtBarrier, site, nullptr);
    return last_outcome;
}

void meet_warp(Site site, Resolver resolve, void* request) {
    requests[threadIdx.x] = request;
    suspend(State::kAtCollective, site, resolve);
}

void meet_warp_late(Site site, Resolver resolve, void* request) {
    requests[threadIdx.x] = request;
    suspend(State::kAtLateCollective, site, resolve);
}

void await(Site site, Condition condition, void* request) {
    if (condition(request)) return;
    requests[threadIdx.x] = request;
    threads[threadIdx.x].condition = condition;
    suspend(State::kAwaiting, site, nullptr);
}

void* dynamic_shared() { return dynamic_region.start; }

unsigned long dynamic_shared_bytes() { return dynamic_region.bytes; }

bool is_shared(const void* address, unsigned long bytes) {
    return dynamic_region.holds(address, bytes) || static_region.holds(address, bytes);
}

void poison(void* address, unsigned long bytes) {
    auto* words = static_cast<unsigned short*>(address);
    for (unsigned long i = 0; i < bytes / 2; ++i) words[i] = kPoison;
}

// Returns what went wrong, or null. Python holds its global lock throughout, so launches never
// overlap. `anchor` gives an address in the kernel's static shared memory.
extern "C" const char* emulator_launch(void (*invoke)(void**), void* (*anchor)(), void** values,
                                       unsigned grid, unsigned block, unsigned shared,
                                       unsigned shared_limit, unsigned seed) {
    auto* order = static_cast<unsigned*>(std::malloc(sizeof(unsigned) * grid));
    struct sigaction handler = {}, previous_handler;
    handler.sa_sigaction = on_fault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &previous_handler);
    message[0] = '\0';

    if (sigsetjmp(abandon_launch, true) == 0) {
        static char* const shared_end = map_guarded(kMaxSharedBytes) + kMaxSharedBytes;
        const std::size_t aligned = (shared + 15) / 16 * 16;
        dynamic_region = {shared_end - aligned, aligned};
        find_static_shared(anchor());
        kernel = invoke;
        arguments = values;
        random_state = seed;
        gridDim = {grid, 1, 1};
        blockDim = {block, 1, 1};
        for (unsigned index = 0; index < grid; ++index) order[index] = index;
        shuffle_order(order, grid);
        for (unsigned turn = 0; turn < grid; ++turn) {
            blockIdx.x = order[turn];
            run_block();
        }
        if (shared + static_shared_written() > shared_limit) {
            fail({"kernel", 0}, "static and dynamic shared memory together exceed the limit");
        }
    }
    sigaction(SIGSEGV, &previous_handler, nullptr);
    std::free(order);
    return message[0] ? message : nullptr;
}

// Kernels are built with -fsanitize=alignment,bounds, whose checks call these. The record that
// they pass starts with a file and a line.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void* record, void*) {
    fail(*static_cast<Site*>(record), "misaligned address");
}

extern "C" void __ubsan_handle_out_of_bounds_abort(void* record, void*) {
    fail(*static_cast<Site*>(record), "array index out of bounds");
}

}  // namespace emulator
