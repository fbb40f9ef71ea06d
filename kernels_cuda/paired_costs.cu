// costs[i] = D(row index[i], centre labels[i]), directly and in float64.
//
// A null `index` stands for every row in turn, and null `labels` for the first centre. A warp takes
// 32 pairs. Limited by memory bandwidth, or by the logarithm where float64 is slow.
#include "direct_cost.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    paired_costs(Rows rows, const double* centres, const int* labels, const long long* index,
                 long long count, double* costs) {
    __shared__ PairScratch scratch[THREADS / WARP];
    for (long long first = warp_in_grid() * WARP; first < count; first += warps_in_grid() * WARP) {
        const int pairs = static_cast<int>(min(count - first, static_cast<long long>(WARP)));
        const long long i = first + min(lane_id(), pairs - 1);
        const double cost =
            direct_cost<DIVERGENCE>(rows, centres, pairs, index ? index[i] : i,
                                    labels ? labels[i] : 0, scratch[warp_in_block()]);
        if (lane_id() < pairs) costs[i] = cost;
    }
}
