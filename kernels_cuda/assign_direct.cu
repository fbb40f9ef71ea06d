// Assignment by the definition: the argmin of the direct float64 divergence, the first on a tie.
//
// `assign_direct` tries every centre. It is the last stage for rows that no bound could decide, and
// the whole of the plain path. `recheck_candidates` tries only a row's listed candidates, and
// passes on the rows that had too many. A warp takes a row. Limited by float64 arithmetic.
#include "direct_cost.cuh"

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

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    assign_direct(Rows rows, const double* centres, int k, RowList list, int* labels) {
    __shared__ PairScratch scratch[THREADS / WARP];
    const int size = list.size(rows.count);
    for (long long slot = warp_in_grid(); slot < size; slot += warps_in_grid()) {
        const int row = list.row(static_cast<int>(slot));
        Nearest nearest;
        for (int first = 0; first < k; first += WARP) {
            const int centre = first + lane_id();
            const double cost = direct_cost<DIVERGENCE>(rows, centres, min(WARP, k - first), row,
                                                        centre, scratch[warp_in_block()]);
            if (centre < k) nearest.offer(cost, centre);
        }
        const int winner = nearest.of_warp();
        if (lane_id() == 0) labels[row] = winner;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    recheck_candidates(Rows rows, const double* centres, RowList list, int capacity,
                       const int* candidate_counts, const int* candidates, int* labels,
                       RowList too_many) {
    __shared__ PairScratch scratch[THREADS / WARP];
    const int size = list.size(rows.count);
    for (long long slot = warp_in_grid(); slot < size; slot += warps_in_grid()) {
        const int row = list.row(static_cast<int>(slot)), count = candidate_counts[slot];
        if (count == 0 || count > capacity) {
            if (lane_id() == 0) too_many.append(row);
            continue;
        }
        const int centre = lane_id() < count ? candidates[slot * capacity + lane_id()] : 0;
        const double cost =
            direct_cost<DIVERGENCE>(rows, centres, count, row, centre, scratch[warp_in_block()]);
        Nearest nearest;
        if (lane_id() < count) nearest.offer(cost, centre);
        const int winner = nearest.of_warp();
        if (lane_id() == 0) labels[row] = winner;
    }
}
