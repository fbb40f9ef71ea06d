// The fp16 operands of the tensor cores, whose plain product is the lower bound of bounds.cuh.
//
//   row     = (  x,      length,   2^15, 2^4, 2^-7    )
//   centre  = ( -slope, -spread,   base in three parts )
//
// With x = x' + e and a = a' + f, the product's error is at most |e||a| + |x'||f|. Giving a row the
// length max(|x'|, |e| / RESIDUAL_RATIO) turns that into one product of a row's and a centre's
// term.
//
// Vectors are cut into pieces of 16 bytes, and stored as [tile][piece][vector]. So any run of a
// tile's columns is one contiguous copy, which the tensor cores then read with no bank conflict.
#ifndef GPUKM_HALVES_CUH
#define GPUKM_HALVES_CUH

#include "common.cuh"
#include "ptx.cuh"

// A little above the usual ratio of |e| to |x'|, which keeps the bound nearly tight.
constexpr double RESIDUAL_RATIO = 0x1p-12;
constexpr double LARGEST_HALF = 65504;
constexpr double SMALLEST_NORMAL_HALF = 0x1p-14;

// Within these, no bound is larger than the three parts of a base can be.
constexpr double LONGEST_HALF_ROW = 0x1p14, LONGEST_HALF_SLOPE = 3 * LONGEST_HALF_ROW;
constexpr double LARGEST_HALF_BASE = 0x1p30;

constexpr int HALVES_A_PIECE = 8;
constexpr int BASE_PARTS = 3;
constexpr int SLAB = 64;  // The rows in a tile of theirs.

__device__ __forceinline__ double base_unit(int part) {
    return part == 0 ? 0x1p15 : part == 1 ? 0x1p4 : 0x1p-7;
}

struct HalfMatrix {
    uint4* pieces;
    int count;  // Without the padding of the last tile.
    int width;  // In pieces.
    int tile;

    __device__ uint4* piece(long long vector, int number) const {
        return pieces + (vector / tile * width + number) * tile + vector % tile;
    }

    __device__ void set(long long vector, int column, unsigned short bits) const {
        uint4* holder = piece(vector, column / HALVES_A_PIECE);
        reinterpret_cast<unsigned short*>(holder)[column % HALVES_A_PIECE] = bits;
    }

    __device__ int tiles() const { return (count + tile - 1) / tile; }

    // The pieces of a whole tile, from the piece `first` on.
    __device__ const uint4* run(long long number, int first) const {
        return pieces + (number * width + first) * tile;
    }
};

__device__ __forceinline__ unsigned short clamped_half(double value) {
    const float largest = LARGEST_HALF;
    return half_bits(fmaxf(-largest, fminf(static_cast<float>(value), largest)));
}

// A normal fp16 number that is no less than `value`, if there is one.
__device__ __forceinline__ unsigned short half_above(double value) {
    return clamped_half(fmax(value * (1 + 0x1p-10), SMALLEST_NORMAL_HALF));
}

struct HalfRounding {
    double kept_squares = 0, lost_squares = 0;

    // Values out of range are clamped, and the loss is measured like any other.
    __device__ unsigned round(double value) {
        const unsigned short bits = clamped_half(value);
        const double kept = half_value(bits);
        kept_squares = fma(kept, kept, kept_squares);
        lost_squares = fma(value - kept, value - kept, lost_squares);
        return bits;
    }

    __device__ __forceinline__ uint4 round(const double (&x)[HALVES_A_PIECE]) {
        const auto pair = [&](int i) {
            const unsigned low = round(x[i]);
            return low | round(x[i + 1]) << 16;
        };
        return {pair(0), pair(2), pair(4), pair(6)};
    }

    template <int Lanes>
    __device__ void sum_over_lanes() {
        kept_squares = lane_sum<Lanes>(kept_squares);
        lost_squares = lane_sum<Lanes>(lost_squares);
    }
};

#endif
