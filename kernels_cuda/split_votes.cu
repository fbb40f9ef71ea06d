// One step of the bisection for weighted medians. For each cluster and column, all [k, d]:
//
//   votes     = the rows' votes, over keys from `start` up to `pivot`
//   last      = the greatest of those keys
//   following = the least key after `pivot`
//
// Threads walk down columns (ColumnWalk). As the intervals narrow, almost no row needs an atomic,
// and the limit becomes memory bandwidth.
#include "common.cuh"
#include "rows.cuh"

extern "C" __global__ void split_votes(Rows rows, const int* labels, const double* vote_factors,
                                       const long long* start, const long long* pivot,
                                       long long* votes, long long* last, long long* following) {
    const ColumnWalk walk(rows.width);
    for (long long row = walk.first_row; !walk.idle && row < rows.count; row += walk.row_stride) {
        const long long cluster = labels[row];
        const unsigned long long ballot = __double2ll_rn(rows.weight(row) * vote_factors[cluster]);
        for (int column = walk.column; ballot && column < rows.width; column += walk.columns) {
            const long long key = ordered_key(rows.point(row, column));
            const long long cell = cluster * rows.width + column;
            // The plain reads may be stale. That costs a needless atomic, and nothing else.
            if (key > pivot[cell]) {
                if (key < following[cell]) atomicMin(following + cell, key);
            } else if (key >= start[cell]) {
                atomicAdd(reinterpret_cast<unsigned long long*>(votes + cell), ballot);
                if (key > last[cell]) atomicMax(last + cell, key);
            }
        }
    }
}
