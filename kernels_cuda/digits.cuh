// Moving a value between clusters' fixed-point totals: see gpukm/backends/fixed_point.py.
//
// Digits are integers, so the order of the atomics changes nothing.
#ifndef GPUKM_DIGITS_CUH
#define GPUKM_DIGITS_CUH

using Digit = unsigned long long;  // Two's complement makes unsigned addition serve for signed.

struct GlobalTotals {
    Digit* cells;
    __device__ void add(long long cell, Digit digit) const { atomicAdd(cells + cell, digit); }
};

// Shared memory adds only 32 bits at a time without a retry loop, so the carry is passed by hand.
struct SharedTotals {
    unsigned* words;

    __device__ void add(int cell, Digit digit) const {
        const unsigned low = digit, before = atomicAdd(words + 2 * cell, low);
        const unsigned high = (digit + before) >> 32;
        if (high) atomicAdd(words + 2 * cell + 1, high);
    }
};

struct FixedPoint {
    const double* factors;
    double radix;
    int limbs;

    // `totals` is [k, limbs, pitch], and `left` is -1 for a row that was in no cluster. `scaled` is
    // a weighted value times its column's factor.
    template <class Totals, typename Index>
    __device__ __forceinline__ void move(double scaled, int column, int joined, int left,
                                         Index pitch, const Totals& totals) const {
        // Adding this rounds to a whole number, which can then be read from the low bits.
        constexpr double ROUNDER = 0x1.8p52;
        Index to = joined * (limbs * pitch) + column, from = left * (limbs * pitch) + column;
#pragma unroll 1
        for (int limb = 0; limb < limbs && scaled != 0; ++limb, to += pitch, from += pitch) {
            const double rounded = scaled + ROUNDER;
            const Digit digit = __double_as_longlong(rounded) - __double_as_longlong(ROUNDER);
            scaled = (scaled - (rounded - ROUNDER)) * radix;
            totals.add(to, digit);
            if (left >= 0) totals.add(from, 0 - digit);
        }
    }

    // The number of which `digit(limb)` gives the digits. The twin of `FixedPoint._join`.
    template <class Digits>
    __device__ double join(Digits digit, int column) const {
        double value = digit(limbs - 1);
        for (int limb = limbs - 2; limb >= 0; --limb) value = value * (1 / radix) + digit(limb);
        return value / factors[column];
    }
};

#endif
