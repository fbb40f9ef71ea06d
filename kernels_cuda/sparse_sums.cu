// The repeatable reduction for sparse rows: sum of w * x, and of w, for each cluster.
//
//   totals[k, limbs, d + 1] += digits of the rows that joined - digits of the rows that left
//
// A zero has no digits. A warp takes a row, and deals its entries to the lanes. Limited by the rate
// of atomics in the first iteration, and later by reading the labels.
#include "digits.cuh"
#include "entries.cuh"

// With null `previous` every row joins.
extern "C" __global__ void sparse_sums(Rows rows, Entries entries, FixedPoint format,
                                       const int* labels, const int* previous,
                                       long long* signed_totals) {
    Digit* totals = reinterpret_cast<Digit*>(signed_totals);
    for (long long row = warp_in_grid(); row < rows.count; row += warps_in_grid()) {
        const int joined = labels[row], left = previous ? previous[row] : -1;
        if (joined == left) continue;
        const long long end = entries.end(row);
        // One place past the row's entries stands for the 1 that sums the weights.
        for (long long at = entries.begin(row) + lane_id(); at <= end; at += WARP) {
            const double value = at < end ? rows.point_at(row, at) : 1.0;
            const int column = at < end ? entries.column(at) : rows.width;
            const double scaled = value * rows.weight(row) * format.factors[column];
            format.move<InGlobalMemory>(scaled, joined, left, totals + column, rows.width + 1);
        }
    }
}
