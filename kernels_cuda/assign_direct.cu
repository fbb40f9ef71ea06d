// Assignment by the definition: the argmin of the direct float64 divergence, the first on a tie.
//
// It is the last stage for rows that no bound could decide, and the whole of the plain path. It
// tries every centre, unless the row has a shortlist. A warp takes a row. Limited by float64
// arithmetic.
#include "direct_cost.cuh"
#include "shortlists.cuh"

struct Nearest {
    double cost = infinity<double>();
    int centre = 0x7fffffff;

    __device__ void offer(double other_cost, int other) {
        if (other_cost < cost || (other_cost == cost && other < centre))
            cost = other_cost, centre = other;
    }

    __device__ int of_warp() {
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            const double other_cost = __shfl_xor_sync(WHOLE_WARP, cost, distance);
            offer(other_cost, __shfl_xor_sync(WHOLE_WARP, centre, distance));
        }
        return centre;
    }
};

// The notes of `shortlists` may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    assign_direct(Rows rows, const double* centres, int k, Shortlists shortlists, RowList list,
                  int* labels) {
    __shared__ PairScratch scratch[THREADS / WARP];
    const int size = list.size(rows.count);
    for (long long slot = warp_in_grid(); slot < size; slot += warps_in_grid()) {
        const int row = list.row(static_cast<int>(slot));
        const int listed = shortlists.notes ? Shortlist(shortlists, row, k).size() : 0;
        const bool whole = listed == 0 || listed > shortlists.longest;
        const int count = whole ? k : listed;
        Nearest nearest;
        for (int first = 0; first < count; first += WARP) {
            const int place = min(first + lane_id(), count - 1);
            const int centre = whole ? place : Shortlist(shortlists, row, k)[place];
            const double cost = direct_cost<DIVERGENCE>(rows, centres, min(WARP, count - first),
                                                        row, centre, scratch[warp_in_block()]);
            if (first + lane_id() < count) nearest.offer(cost, centre);
        }
        const int winner = nearest.of_warp();
        if (lane_id() == 0) labels[row] = winner;
    }
}
