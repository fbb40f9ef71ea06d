// Deciding a row from scores that are only nearly right.
//
// Kernels compute a lower bound on each score: base[j] - length * spread[j] - <x, slope[j]>, where
// `length` belongs to the row. The true score is at most 2 (length * spread[j] + slack[j]) higher.
// So the winner is certain once the runner-up's lower bound clears the winner's upper bound.
#ifndef GPUKM_BOUNDS_CUH
#define GPUKM_BOUNDS_CUH

#include "common.cuh"

// Added to every length, so that the bound dwarfs whatever underflow loses.
constexpr double SHORTEST = 0x1p-40;

// Products of lengths below this cannot overflow.
template <typename Real>
__device__ __forceinline__ constexpr double longest() {
    return sizeof(Real) == 4 ? 0x1p40 : 0x1p400;
}

// A row too long to score gets an infinite length, which leaves it undecided.
template <typename Real>
__device__ __forceinline__ Real row_length(double squares) {
    const double length = sqrt(squares) + SHORTEST;
    return length < longest<Real>() ? static_cast<Real>(length) : infinity<Real>();
}

// Each centre's terms of the bound. Arrays are padded with centres that never win.
template <typename Real>
struct Bounds {
    Real* starts;  // base and spread, interleaved.
    Real* slacks;

    __device__ Real error(int centre, Real length) const {
        return fma(length, starts[2 * centre + 1], slacks[centre]);
    }
};

template <typename Real>
struct TopTwo {
    Real best, second;
    int winner;

    // Joins the results of the lanes that differ in the bit `distance`.
    __device__ void merge_lanes(int distance) {
        const Real other_best = __shfl_xor_sync(WHOLE_WARP, best, distance);
        const Real other_second = __shfl_xor_sync(WHOLE_WARP, second, distance);
        const int other_winner = __shfl_xor_sync(WHOLE_WARP, winner, distance);
        second = fmin(fmin(second, other_second), fmax(best, other_best));
        if (other_best < best) winner = other_winner;
        best = fmin(best, other_best);
    }

    // A centre whose lower bound is above this cannot be the nearest. `noise` allows for the
    // float64 rounding of the direct formula, which has the last word.
    __device__ Real limit(const Bounds<Real>& bounds, Real length, Real noise) const {
        return best + (2 * bounds.error(winner, length) + noise * length * length);
    }
};

// The best two of many scores that arrive in groups of N, at about two operations a score where
// compare-and-select takes five.
//
// It keeps the least score at each position and the two least groups. The runner-up differs from
// the winner in its group or in its position, so it is the lesser of the two second places.
template <typename Real, int N>
struct Leaders {
    Real at_position[N];
    Real best_group, second_group;
    int group;

    __device__ __forceinline__ Leaders() {
#pragma unroll
        for (int i = 0; i < N; ++i) at_position[i] = infinity<Real>();
        best_group = second_group = infinity<Real>();
        group = 0;
    }

    __device__ __forceinline__ void offer(const Real (&scores)[N], int number) {
        Real least = scores[0];
#pragma unroll
        for (int i = 0; i < N; ++i) {
            at_position[i] = fmin(at_position[i], scores[i]);
            if (i > 0) least = fmin(least, scores[i]);
        }
        second_group = fmin(second_group, fmax(best_group, least));
        if (least < best_group) group = number;
        best_group = fmin(best_group, least);
    }

    // `centre_at(group, position)` names a centre. After a tie, `second` equals `best`.
    template <class Naming>
    __device__ __forceinline__ TopTwo<Real> finish(Naming centre_at) const {
        Real best = infinity<Real>(), second = second_group;
        int position = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            second = fmin(second, fmax(best, at_position[i]));
            if (at_position[i] < best) position = i;
            best = fmin(best, at_position[i]);
        }
        return {best, second, centre_at(group, position)};
    }
};

#endif
