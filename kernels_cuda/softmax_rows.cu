// Shares in proportion to exp(-beta cost), and each row's free energy:
//
//   shares[i, j] = exp(beta (least - costs[i, j])) / total,   energies[i] = least - log(total) /
//   beta
//
// A warp takes a row, and its lanes the centres, so the order of each sum is fixed. The row is read
// again from the cache, and not from memory. Limited by bandwidth.
#include "common.cuh"

extern "C" __global__ void softmax_rows(const double* costs, long long count, int k, double beta,
                                        double* shares, double* energies) {
    for (long long row = warp_in_grid(); row < count; row += warps_in_grid()) {
        const long long begin = row * k + lane_id(), end = (row + 1) * k;
        double least = infinity<double>();
        for (long long at = begin; at < end; at += WARP) least = fmin(least, costs[at]);
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            least = fmin(least, __shfl_xor_sync(WHOLE_WARP, least, distance));
        }
        double total = 0;
        for (long long at = begin; at < end; at += WARP) {
            total += shares[at] = exp((least - costs[at]) * beta);
        }
        total = lane_sum(total);
        for (long long at = begin; at < end; at += WARP) shares[at] /= total;
        if (lane_id() == 0) energies[row] = least - log(total) / beta;
    }
}
