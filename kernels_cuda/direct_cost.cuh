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

struct PairScratch {
    double terms[WARP][CHUNK + 1];  // The odd pitch spreads the pairs over the banks.
    long long rows[WARP];
    int centres[WARP];
};

// The first `pairs` lanes each name a pair and get its cost. The others get infinity.
template <class Divergence>
__device__ double direct_cost(const Rows& rows, const double* centres, int pairs, long long row,
                              int centre, PairScratch& scratch) {
    const int lane = lane_id();
    scratch.rows[lane] = row;
    scratch.centres[lane] = centre;
    double sum = 0;
    for (int first = 0; first < rows.width; first += CHUNK) {
        const int columns = min(CHUNK, rows.width - first);
        __syncwarp();
        for (int cell = lane; cell < pairs * columns; cell += WARP) {
            const int pair = cell / columns, column = first + cell % columns;
            const double x = rows.point(scratch.rows[pair], column);
            const double c =
                centres[static_cast<long long>(scratch.centres[pair]) * rows.width + column];
            scratch.terms[pair][column - first] =
                Divergence::term(rows.dual ? c : x, rows.dual ? x : c, rows.floor);
        }
        __syncwarp();
        for (int column = 0; column < columns && lane < pairs; ++column)
            sum += scratch.terms[lane][column];
    }
    return lane < pairs ? rows.finished_cost<Divergence>(row, sum) : infinity<double>();
}

#endif
