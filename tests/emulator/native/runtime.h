// What compiled kernels ask of the emulator. It includes nothing, so that they compile quickly.
#pragma once

struct Index3 {
    unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kWarpSize = 32;
constexpr unsigned short kPoison = 0xFFF9;  // Repeated, a NaN of every width, and a wild integer.

// A place in a kernel's source. As a default argument, it is the place of the call.
struct Site {
    const char* file;
    int line;
    Site(const char* file = __builtin_FILE(), int line = __builtin_LINE())
        : file(file), line(line) {}
};

// Ends the launch, which Python then reports as an exception.
[[noreturn]] void fail(Site site, const char* what);

// Suspends the thread until its whole block has arrived. Returns whether any thread voted.
bool meet_block(Site site, bool vote = false);

// Suspends the thread until its whole warp has arrived. `resolve`, if any, then runs once, with
// the `request` of each lane.
using Resolver = void (*)(void* const* requests);
void meet_warp(Site site, Resolver resolve, void* request);

// The same, but the warp goes on only when all others have got as far as they can.
void meet_warp_late(Site site, Resolver resolve, void* request);

// Lets other threads run until `condition(request)` holds.
using Condition = bool (*)(void* request);
void await(Site site, Condition condition, void* request);

void* dynamic_shared();
unsigned long dynamic_shared_bytes();
bool is_shared(const void* address, unsigned long bytes);
void poison(void* address, unsigned long bytes);

unsigned long long shuffle(Site site, unsigned long long bits, int source_lane);
unsigned ballot(Site site, bool vote);

// Adds a[k] * b[k][n], for eight values of k, to each sums[n] as a tensor core does.
void add_truncating(float (&sums)[8], const float* a, const float (*b)[8]);

void start_copy(Site site, void* shared, const void* global, bool valid);
void commit_copies();
void land_copies(int pending_groups);
void drop_copies();

}  // namespace emulator

// The twins of ptx.cuh that need no template.
void load_matrices(unsigned (&r)[4], const void* shared_row, emulator::Site site = {});
void mma_16x8x16(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1,
                 emulator::Site site = {});
unsigned short half_bits(float value);
float half_value(unsigned short bits);
