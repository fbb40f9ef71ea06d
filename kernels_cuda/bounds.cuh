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

    __device__ static TopTwo none() { return {infinity<Real>(), infinity<Real>(), 0}; }

    __device__ void offer(Real score, int centre) {
        second = fmin(second, fmax(best, score));
        if (score < best) winner = centre;
        best = fmin(best, score);
    }

    // Joins the results of the lanes that differ in the bit `distance`.
    __device__ void merge_lanes(int distance) {
        const Real other_best = __shfl_xor_sync(WHOLE_WARP, best, distance);
        second = fmin(second, __shfl_xor_sync(WHOLE_WARP, second, distance));
        offer(other_best, __shfl_xor_sync(WHOLE_WARP, winner, distance));
    }

    // A centre whose lower bound is above this cannot be the nearest. `noise` allows for the
    // float64 rounding of the direct formula, which has the last word.
    __device__ Real limit(Real error, Real length, Real noise) const {
        return best + (2 * error + noise * length * length);
    }

    __device__ bool is_sure(const Bounds<Real>& bounds, Real length, Real noise) const {
        return second > limit(bounds.error(winner, length), length, noise);
    }
};

// The best two of many scores that arrive in groups of N, at about two operations a score where
// compare-and-select takes five.
//
// It keeps the least score at each position and the least groups. The runner-up differs from the
// winner in its group or in its position, so it is the lesser of the two second places.
template <typename Real, int N>
struct Leaders {
    Real at_position[N];
    TopTwo<Real> groups = TopTwo<Real>::none();
    Real third_group = infinity<Real>();  // These two cost nothing in a kernel that never asks.
    int runner_up = 0;

    __device__ __forceinline__ Leaders() {
#pragma unroll
        for (int i = 0; i < N; ++i) at_position[i] = infinity<Real>();
    }

    // `score(position)` gives the scores of the group `number`.
    template <class Scores>
    __device__ __forceinline__ void offer(Scores score, int number) {
        Real least[2] = {score(0), score(1)};
#pragma unroll
        for (int i = 0; i < N; ++i) {
            at_position[i] = fmin(at_position[i], score(i));
            if (i > 1) least[i % 2] = fmin(least[i % 2], score(i));
        }
        const Real found = fmin(least[0], least[1]);
        third_group = fmin(third_group, fmax(groups.second, found));
        if (found < groups.second) runner_up = found < groups.best ? groups.winner : number;
        groups.offer(found, number);
    }

    // `centre_at(group, position)` names a centre. After a tie, `second` equals `best`, and
    // `winner` may name a centre that has neither.
    template <class Naming>
    __device__ __forceinline__ TopTwo<Real> finish(Naming centre_at) const {
        TopTwo<Real> top = {at_position[0], groups.second, 0};
#pragma unroll
        for (int i = 1; i < N; ++i) top.offer(at_position[i], i);
        return {top.best, top.second, centre_at(groups.winner, top.winner)};
    }
};

#endif
