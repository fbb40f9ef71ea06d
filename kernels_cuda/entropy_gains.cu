// What Hartigan's rule needs of a sparse row. With h(s) = s log s, and x its weighted entries:
//
//   gains[slot, j] = sum of h(S[j] + x) - h(S[j]),  or for its own cluster of h(S[j]) - h(S[j] - x)
//
// `cells` is [d, 2, k]: each cluster's S, and then h(S). A warp takes a row and a lane takes a
// cluster, so reads of the cells are coalesced. Limited by the rate of float64 logarithms.
#include "entries.cuh"

extern "C" __global__ void entropy_gains(Rows rows, Entries entries, const long long* index,
                                         const int* own, long long count, const double* cells,
                                         int k, double* gains, double* masses) {
    for (long long slot = warp_in_grid(); slot < count; slot += warps_in_grid()) {
        const long long row = index[slot];
        for (int cluster = lane_id(); cluster < k; cluster += WARP) {
            const double sign = cluster == own[slot] ? -1.0 : 1.0;
            double gain = 0, mass = 0;
            for (long long at = entries.begin(row); at < entries.end(row); ++at) {
                const double x = rows.point_at(row, at) * rows.weight(row);
                const double* cell = cells + 2LL * k * entries.column(at) + cluster;
                const double moved = cell[0] + sign * x;
                gain += sign * ((moved > 0 ? moved * log(moved) : 0.0) - cell[k]);
                mass += x;
            }
            gains[slot * k + cluster] = gain;
            if (cluster == 0) masses[slot] = mass;
        }
    }
}
