// Arrival barriers, and the bulk copies that count towards them.
//
// A copy's target is poison from its start until a thread awaits a phase that needs nothing else.
#include <cstdint>
#include <cstring>
#include <vector>

#include "hopper.h"

namespace emulator {
namespace {

constexpr int kMaxCount = (1 << 20) - 1;  // Of a phase's arrivals, and of its bytes.
constexpr unsigned long long kFirstTag = 0xBA221E2ull << 32;

struct BulkCopy {
    Site site;
    char* target;
    std::vector<char> bytes;
};

struct Barrier {
    const ArrivalBarrier* address;
    Site last_arrival;
    unsigned creator;
    int expected;
    bool published = false;
    int parity = 0, arrived = 0;
    long announced = 0, started = 0;
    std::vector<BulkCopy> copies = {};
};

// Shared memory holds only a tag for the place in this list, so overwriting a barrier shows.
std::vector<Barrier> barriers;

Barrier& find(Site site, const ArrivalBarrier* address) {
    const auto index = address->state - kFirstTag;
    if (index >= barriers.size() || barriers[index].address != address) {
        fail(site, "the barrier is not set up, or was overwritten");
    }
    Barrier& barrier = barriers[index];
    if (!barrier.published && barrier.creator != threadIdx.x) {
        fail(site, "the barrier is not published");
    }
    return barrier;
}

void require_announced(Site site, const Barrier& barrier) {
    if (barrier.arrived == barrier.expected && barrier.started > barrier.announced) {
        fail(site, "the phase has unannounced bytes");
    }
}

void end_phase(Barrier& barrier) {
    for (const BulkCopy& copy : barrier.copies) {
        std::memcpy(copy.target, copy.bytes.data(), copy.bytes.size());
    }
    barrier.copies.clear();
    barrier.arrived = barrier.announced = barrier.started = 0;
    barrier.parity ^= 1;
}

struct Wait {
    Site site;
    const ArrivalBarrier* address;
    int parity;
};

bool is_over(void* request) {
    const Wait& wait = *static_cast<Wait*>(request);
    Barrier& barrier = find(wait.site, wait.address);
    if (barrier.parity != wait.parity) return true;
    if (barrier.arrived < barrier.expected || barrier.started < barrier.announced) return false;
    end_phase(barrier);
    return true;
}

void require_no_copy_to(Site site, const char* target, int bytes) {
    for (const Barrier& barrier : barriers) {
        for (const BulkCopy& copy : barrier.copies) {
            if (target < copy.target + copy.bytes.size() && copy.target < target + bytes) {
                fail(site, "the target overlaps that of a bulk copy in flight");
            }
        }
    }
}

}  // namespace

void reset_barriers() { barriers.clear(); }

void require_barriers_at_rest() {
    for (const Barrier& barrier : barriers) {
        if (!barrier.copies.empty()) {
            fail(barrier.copies[0].site, "the block ended with this bulk copy in flight");
        }
        if (barrier.announced) fail(barrier.last_arrival, "announced bytes were never copied");
        if (barrier.arrived) {
            fail(barrier.last_arrival, "a phase never ended: too many arrivals or too few");
        }
    }
}

}  // namespace emulator

using namespace emulator;

void set_up_barrier(ArrivalBarrier* barrier, int arrivals, Site site) {
    if (reinterpret_cast<std::uintptr_t>(barrier) % 8) fail(site, "misaligned address");
    if (!is_shared(barrier, sizeof *barrier)) fail(site, "the address is outside shared memory");
    if (arrivals < 1 || arrivals > kMaxCount) fail(site, "the count of arrivals is out of range");
    barrier->state = kFirstTag + barriers.size();
    barriers.push_back({barrier, site, threadIdx.x, arrivals});
}

void publish_barriers() {
    for (Barrier& barrier : barriers) barrier.published |= barrier.creator == threadIdx.x;
}

void arrive(ArrivalBarrier* barrier, Site site) { arrive_announcing(barrier, 0, site); }

void arrive_announcing(ArrivalBarrier* address, int bytes, Site site) {
    Barrier& barrier = find(site, address);
    if (barrier.arrived == barrier.expected) fail(site, "too many arrivals in one phase");
    barrier.announced += bytes;
    if (bytes < 0 || barrier.announced > kMaxCount) fail(site, "the byte count is out of range");
    barrier.last_arrival = site;
    ++barrier.arrived;
    require_announced(site, barrier);
    if (barrier.arrived == barrier.expected && barrier.announced == 0) end_phase(barrier);
}

void await_phase(ArrivalBarrier* barrier, int parity, Site site) {
    if (parity != 0 && parity != 1) fail(site, "a parity is 0 or 1");
    Wait wait{site, barrier, parity};
    await(site, is_over, &wait);
}

void copy_bulk(void* shared, const void* global, int bytes, ArrivalBarrier* address, Site site) {
    Barrier& barrier = find(site, address);
    char* target = static_cast<char*>(shared);
    const char* source = static_cast<const char*>(global);
    if (!barrier.published) fail(site, "the barrier is not published");
    if (bytes <= 0 || bytes % 16) fail(site, "the size is not a positive multiple of 16");
    for (const void* end : {global, static_cast<const void*>(shared)}) {
        if (reinterpret_cast<std::uintptr_t>(end) % 16) fail(site, "misaligned address");
    }
    if (!is_shared(target, bytes)) fail(site, "the target is outside shared memory");
    if (is_shared(source, 1)) fail(site, "the source is in shared memory");
    require_no_copy_to(site, target, bytes);
    barrier.started += bytes;
    require_announced(site, barrier);
    barrier.copies.push_back({site, target, {source, source + bytes}});
    poison(target, bytes);
}
