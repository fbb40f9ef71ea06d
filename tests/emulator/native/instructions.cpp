// The instructions that involve a whole warp or take effect later, and fp16 conversion.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

template <class To, class From>
To bit_cast(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <class Request>
Request& of_lane(void* const* requests, int lane) {
    return *static_cast<Request*>(requests[lane]);
}

void require_aligned(Site site, const void* address) {
    if (reinterpret_cast<std::uintptr_t>(address) % 16) fail(site, "misaligned address");
}

void require_shared_row(Site site, const void* address) {
    require_aligned(site, address);
    if (!is_shared(address, 16)) fail(site, "the address is outside shared memory");
}

struct Shuffle {
    unsigned long long offered, received;
    int source_lane;
};

void resolve_shuffle(void* const* requests) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
        Shuffle& own = of_lane<Shuffle>(requests, lane);
        own.received = of_lane<Shuffle>(requests, own.source_lane).offered;
    }
}

void resolve_ballot(void* const* requests) {
    unsigned votes = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) votes |= of_lane<unsigned>(requests, lane) << lane;
    for (int lane = 0; lane < kWarpSize; ++lane) of_lane<unsigned>(requests, lane) = votes;
}

struct Copy {
    void* target;
    char bytes[16];
    int group;
};

struct CopyQueue {
    std::vector<Copy> copies;
    int committed_groups;
} queues[1024];

struct MatrixLoad {
    unsigned* registers;
    const void* row;
};

void resolve_matrix_load(void* const* requests) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
        for (int matrix = 0; matrix < 4; ++matrix) {
            const void* row = of_lane<MatrixLoad>(requests, 8 * matrix + lane / 4).row;
            of_lane<MatrixLoad>(requests, lane).registers[matrix] =
                static_cast<const unsigned*>(row)[lane % 4];
        }
    }
}

struct Product {
    float* acc;
    const unsigned* a;
    unsigned b[2];
};

}  // namespace

// Adds eight products to each sum of a row, as coarsely as measurements of tensor cores suggest
// (Fasi, Higham, Mikaitis and Pranesh, 2021): the products are exact, each term loses what lies
// below the 24th bit of the largest, and the total is cut to 24 bits. Nothing is rounded.
// The loops run along the row so that they vectorise.
void add_truncating(float (&sums)[8], const float* a, const float (*b)[8]) {
    constexpr int kExponent = 0x7F800000, kSmallest = 27 << 23;  // 2^-100 keeps the scale finite.
    float terms[9][8], plain[8] = {}, scale[8];
    int largest[8], units[8] = {};
    for (int n = 0; n < 8; ++n) terms[8][n] = sums[n], largest[n] = kSmallest;
    for (int k = 0; k < 8; ++k) {
        for (int n = 0; n < 8; ++n) terms[k][n] = a[k] * b[k][n];
    }
    for (const auto& term : terms) {
#pragma GCC unroll 1
        for (int n = 0; n < 8; ++n) {
            const int exponent = bit_cast<int>(term[n]) & kExponent;
            largest[n] = exponent > largest[n] ? exponent : largest[n];
            plain[n] += term[n];
        }
    }
    for (int n = 0; n < 8; ++n) {
        scale[n] = 0x1p23f / bit_cast<float>(largest[n]);
        if (largest[n] != kExponent) continue;
        for (auto& term : terms) term[n] = 0;  // Infinities and NaNs have no integer value.
    }
    for (const auto& term : terms) {
#pragma GCC unroll 1
        for (int n = 0; n < 8; ++n) units[n] += static_cast<int>(term[n] * scale[n]);
    }
    for (int n = 0; n < 8; ++n) {
        const auto first_24_bits = bit_cast<std::uint64_t>(double(units[n])) >> 29 << 29;
        const float total = float(bit_cast<double>(first_24_bits)) / scale[n];
        sums[n] = largest[n] == kExponent ? plain[n] : total;
    }
}

namespace {

void resolve_product(void* const* requests) {
    float a[16][16], b[16][8], sums[16][8];
    for (int lane = 0; lane < kWarpSize; ++lane) {
        const Product& own = of_lane<Product>(requests, lane);
        for (int i = 0; i < 2; ++i) {
            const int group = lane / 4, column = 2 * (lane % 4) + i;
            for (int r = 0; r < 4; ++r) {
                a[group + 8 * (r % 2)][column + 8 * (r / 2)] = half_value(own.a[r] >> 16 * i);
            }
            for (int r = 0; r < 2; ++r) {
                b[column + 8 * r][group] = half_value(own.b[r] >> 16 * i);
                sums[group + 8 * r][column] = own.acc[2 * r + i];
            }
        }
    }
    for (int m = 0; m < 16; ++m) {
        for (int k = 0; k < 16; k += 8) add_truncating(sums[m], a[m] + k, b + k);
    }
    for (int lane = 0; lane < kWarpSize; ++lane) {
        float* acc = of_lane<Product>(requests, lane).acc;
        for (int r = 0; r < 4; ++r) acc[r] = sums[lane / 4 + 8 * (r / 2)][2 * (lane % 4) + r % 2];
    }
}

struct HalfTable {
    float values[1 << 16];

    HalfTable() {
        for (int bits = 0; bits < 1 << 15; ++bits) {
            const int exponent = bits >> 10, fraction = bits & 1023;
            values[bits] = exponent == 31  ? (fraction ? NAN : INFINITY)
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(1024 + fraction, exponent - 25);
            values[bits | 0x8000] = -values[bits];
        }
    }
} const halves;

}  // namespace

unsigned long long shuffle(Site site, unsigned long long bits, int source_lane) {
    Shuffle request{bits, 0, source_lane};
    meet_warp(site, resolve_shuffle, &request);
    return request.received;
}

unsigned ballot(Site site, bool vote) {
    unsigned votes = vote;
    meet_warp(site, resolve_ballot, &votes);
    return votes;
}

// A real copy lands at any moment up to its wait. Here the target is poison for all that time,
// which catches both reading it too early and overwriting what another warp still reads.
void start_copy(Site site, void* shared, const void* global, bool valid) {
    require_shared_row(site, shared);
    CopyQueue& queue = queues[threadIdx.x];
    Copy copy{shared, {}, queue.committed_groups};
    if (valid) {
        require_aligned(site, global);
        std::memcpy(copy.bytes, global, sizeof copy.bytes);
    }
    queue.copies.push_back(copy);
    poison(shared, sizeof copy.bytes);
}

void commit_copies() { ++queues[threadIdx.x].committed_groups; }

void land_copies(int pending_groups) {
    auto& [copies, committed_groups] = queues[threadIdx.x];
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < committed_groups - pending_groups; ++copy) {
        std::memcpy(copy->target, copy->bytes, sizeof copy->bytes);
    }
    copies.erase(copies.begin(), copy);
}

void drop_copies() {
    queues[threadIdx.x].copies.clear();
    queues[threadIdx.x].committed_groups = 0;
}

}  // namespace emulator

void load_matrices(unsigned (&r)[4], const void* shared_row, emulator::Site site) {
    emulator::require_shared_row(site, shared_row);
    emulator::MatrixLoad request{r, shared_row};
    emulator::meet_warp(site, emulator::resolve_matrix_load, &request);
}

void mma_16x8x16(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1,
                 emulator::Site site) {
    emulator::Product request{acc, a, {b0, b1}};
    emulator::meet_warp(site, emulator::resolve_product, &request);
}

unsigned short half_bits(float value) {
    if (std::isnan(value)) return 0x7FFF;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const float size = std::fabs(value);
    if (size >= 0x1p16f) return sign | 0x7C00;
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    // The leading bit of `units` carries into the exponent, as does rounding up to a power of two.
    const int units = std::lrint(std::ldexp(size, 10 - exponent));
    return sign | (((exponent + 14) << 10) + units);
}

float half_value(unsigned short bits) { return emulator::halves.values[bits]; }
