// Where D(row i, centre labels[i]) < closest[i], it becomes closest[i], and first + labels[i] the
// row's owner.
//
// Null `labels` stand for the first centre. With `reached`, only rows that have bit `trial` set are
// read. A warp takes 32 rows. Limited by memory bandwidth, or by the logarithm.
#include "direct_cost.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    take_nearer(Rows rows, const double* centres, const int* labels, const int* reached, int trial,
                int first, double* closest, int* owners) {
    __shared__ PairScratch scratch[THREADS / WARP];
    for (long long top = warp_in_grid() * WARP; top < rows.count; top += warps_in_grid() * WARP) {
        const long long own = top + lane_id();
        const bool wanted = own < rows.count && (!reached || (reached[own] >> trial & 1));
        unsigned left = __ballot_sync(WHOLE_WARP, wanted);
        if (!left) continue;
        // The first lanes take the wanted rows, and the others repeat the last of them.
        const int pairs = __popc(left);
        for (int skipped = min(lane_id(), pairs - 1); skipped > 0; --skipped) left &= left - 1;
        const long long row = top + __ffs(left) - 1;
        const int label = labels ? labels[row] : 0;
        const double cost =
            direct_cost<DIVERGENCE>(rows, centres, pairs, row, label, scratch[warp_in_block()]);
        if (lane_id() < pairs && cost < closest[row]) {
            closest[row] = cost, owners[row] = first + label;
        }
    }
}
