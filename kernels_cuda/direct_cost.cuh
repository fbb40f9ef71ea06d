// The direct float64 divergence of up to 32 pairs of a row and a centre, by one warp.
//
// A pair's terms must be added from left to right, as on the CPU, or ties would round differently.
// So the lanes first compute terms side by side, with coalesced reads, into shared memory; then
// each lane adds up one pair.
#ifndef GPUKM_DIRECT_COST_CUH
#define GPUKM_DIRECT_COST_CUH

#include "common.cuh"
#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int CHUNK = 16;
constexpr int NARROW = 4;  // Up to this width, each lane reads its own pair.

struct PairScratch {
    double terms[WARP][CHUNK + 1];  // The odd pitch spreads the pairs over the banks.
    uint2 pairs[WARP];              // A row and a centre.
};

template <class Divergence>
__device__ __forceinline__ double term_of(const Rows& rows, double x, double c) {
    const bool swaps = Divergence::logarithmic && rows.dual;
    return Divergence::term(swaps ? c : x, swaps ? x : c, rows.floor);
}

template <class Divergence>
__device__ __forceinline__ void write_terms(const Rows& rows, const double* centres, int pairs,
                                            int column, PairScratch& scratch) {
    constexpr int LOADS = Divergence::logarithmic ? 2 : 8, AT_ONCE = WARP / CHUNK;
    for (int first = lane_id() / CHUNK; first < pairs; first += LOADS * AT_ONCE) {
        unsigned row[LOADS];
        double x[LOADS], c[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const uint2 pair = scratch.pairs[first + i * AT_ONCE];
            row[i] = pair.x,
            c[i] = __ldg(centres + column + static_cast<size_t>(pair.y) * unsigned(rows.width));
        }
        rows.points([&](int i) { return Cell(row[i], column); }, x);
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            scratch.terms[first + i * AT_ONCE][lane_id() % CHUNK] =
                term_of<Divergence>(rows, x[i], c[i]);
        }
    }
}

// Every lane names a pair. The first `pairs` of them get its cost.
template <class Divergence>
__device__ __forceinline__ double direct_cost(const Rows& rows, const double* centres, int pairs,
                                              long long row, long long centre,
                                              PairScratch& scratch) {
    const int lane = lane_id(), width = rows.width;
    double sum = 0;
    if (width <= NARROW) {
#pragma unroll 1
        for (int column = 0; column < width; ++column) {
            double x[1];
            rows.points([&](int) { return Cell(row, column); }, x);
            sum += term_of<Divergence>(rows, x[0], centres[centre * width + column]);
        }
        return rows.finished_cost<Divergence>(row, sum);
    }
    scratch.pairs[lane] = make_uint2(row, centre);
    for (int first = 0; first < width; first += CHUNK) {
        __syncwarp();
        write_terms<Divergence>(rows, centres, pairs, min(first + lane % CHUNK, width - 1),
                                scratch);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) {
            if (first + i < width && lane < pairs) sum += scratch.terms[lane][i];
        }
    }
    return rows.finished_cost<Divergence>(row, sum);
}

#endif
