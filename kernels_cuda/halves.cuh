// Rounding a vector to fp16 while measuring what is lost.
//
// With x = x' + e and a = a' + f, the product's error is at most |e||a| + |x'||f|. Giving a row the
// length max(|x'|, |e| / RESIDUAL_RATIO) turns that into one product of a row's and a centre's
// term.
#ifndef GPUKM_HALVES_CUH
#define GPUKM_HALVES_CUH

#include "common.cuh"
#include "ptx.cuh"

// A little above the usual ratio of |e| to |x'|, which keeps the bound nearly tight.
constexpr double RESIDUAL_RATIO = 0x1p-12;
constexpr double LARGEST_HALF = 65504;

// Rows of halves are padded with zeros to a multiple of this, which is 16 bytes.
constexpr int HALVES_A_PIECE = 8;

struct HalfRounding {
    double kept_squares = 0, lost_squares = 0;

    // Values out of range are clamped, and the loss is measured like any other.
    __device__ unsigned short round(double value) {
        const unsigned short bits = half_bits(fmax(-LARGEST_HALF, fmin(value, LARGEST_HALF)));
        const double kept = half_value(bits);
        kept_squares = fma(kept, kept, kept_squares);
        lost_squares = fma(value - kept, value - kept, lost_squares);
        return bits;
    }

    template <int Lanes>
    __device__ void sum_over_lanes() {
        kept_squares = lane_sum<Lanes>(kept_squares);
        lost_squares = lane_sum<Lanes>(lost_squares);
    }
};

#endif
