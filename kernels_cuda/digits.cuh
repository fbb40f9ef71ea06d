// Moving a value between clusters' fixed-point totals: see gpukm/backends/fixed_point.py.
//
// Digits are integers, so the order of the atomics changes nothing.
#ifndef GPUKM_DIGITS_CUH
#define GPUKM_DIGITS_CUH

using Digit = unsigned long long;  // Two's complement makes unsigned addition serve for signed.

struct InGlobalMemory {
    __device__ static void add(Digit* cell, Digit digit) { atomicAdd(cell, digit); }
};

// Shared memory adds only 32 bits at a time without a retry loop, so the carry is passed by hand.
struct InSharedMemory {
    __device__ static void add(Digit* cell, Digit digit) {
        unsigned* words = reinterpret_cast<unsigned*>(cell);
        const unsigned before = atomicAdd(words, static_cast<unsigned>(digit));
        atomicAdd(words + 1, static_cast<unsigned>((digit + before) >> 32));
    }
};

struct FixedPoint {
    const double* factors;
    double radix;
    int limbs;

    // `column` points into the first row of totals[k, limbs, pitch], and `left` is -1 for a row
    // that was in no cluster. `scaled` is a weighted value times its column's factor.
    template <class Memory>
    __device__ __forceinline__ void move(double scaled, int joined, int left, Digit* column,
                                         int pitch) const {
        // Adding this rounds to a whole number, which can then be read from the low bits.
        constexpr double ROUNDER = 0x1.8p52;
        const auto add = [&](int limb) {
            const double rounded = scaled + ROUNDER;
            const Digit digit = __double_as_longlong(rounded) - __double_as_longlong(ROUNDER);
            scaled = (scaled - (rounded - ROUNDER)) * radix;
            const auto cell = [&](long long line) { return column + line * pitch; };
            Memory::add(cell(joined * limbs + limb), digit);
            if (left >= 0) Memory::add(cell(left * limbs + limb), 0 - digit);
        };
        if (scaled == 0) return;
        add(0);
#pragma unroll 1
        for (int limb = 1; scaled != 0 && limb < limbs; ++limb) add(limb);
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
