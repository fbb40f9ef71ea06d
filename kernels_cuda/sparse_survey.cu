// The extent of each column's stored entries, as ordered keys, and their number.
//
//   extent[3, d] = least value, least negated value, least magnitude that is not zero
//
// NaN counts as an infinite greatest value. Rows of weight zero have no say in the third row. A
// warp takes a row, and deals its entries to the lanes. Limited by the atomics that count.
#include "entries.cuh"

// The plain read may be stale. That costs a needless atomic, and nothing else.
__device__ void lower(long long* least, double value) {
    if (ordered_key(value) < *least) atomicMin(least, ordered_key(value));
}

extern "C" __global__ void sparse_survey(Rows rows, Entries entries, long long* extent,
                                         unsigned long long* stored) {
    const long long width = rows.width;
    for (long long row = warp_in_grid(); row < rows.count; row += warps_in_grid()) {
        for (long long at = entries.begin(row) + lane_id(); at < entries.end(row); at += WARP) {
            const double x = rows.point_at(row, at);
            const int column = entries.column(at);
            atomicAdd(stored + column, 1ULL);
            lower(extent + width + column, x == x ? -x : -infinity<double>());
            if (x != x) continue;
            lower(extent + column, x);
            if (x != 0 && rows.weight(row) != 0) lower(extent + 2 * width + column, fabs(x));
        }
    }
}
