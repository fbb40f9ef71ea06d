// costs[i] = D(sparse row index[i], centre labels[i]), with the bits of the dense formula.
//
// A column in which both are zero adds nothing. So `terms_at_zero` turns the centres' non-zero
// entries into their terms against a zero, and `sparse_paired` merges those with a row's entries,
// from left to right. A thread takes a pair. Limited by the chain of float64 additions, which is as
// long as the centre has entries.
#include "entries.cuh"

extern "C" __global__ void terms_at_zero(double floor, long long count, double* values) {
    for (long long at = thread_in_grid(); at < count; at += threads_in_grid())
        values[at] = DIVERGENCE::term(0.0, values[at], floor);
}

// A null `index` stands for every row in turn, and null `labels` for the first centre. Threads take
// the pairs in `order`, if there is one, so that a warp reads the same few centres.
extern "C" __global__ void sparse_paired(Rows rows, Entries entries, const double* centres,
                                         Entries gaps, const double* gap_terms, const int* labels,
                                         const long long* index, const long long* order,
                                         long long count, double* costs) {
    for (long long slot = thread_in_grid(); slot < count; slot += threads_in_grid()) {
        const long long i = order ? order[slot] : slot;
        const long long row = index ? index[i] : i, centre = labels ? labels[i] : 0;
        const long long end = entries.end(row), last_gap = gaps.end(centre);
        long long at = entries.begin(row), gap = gaps.begin(centre);
        int column = at < end ? entries.column(at) : rows.width;
        double sum = 0;
        // One loop for both kinds of term keeps the lanes of a warp in step along the centre.
        for (; gap <= last_gap; ++gap) {
            const int gap_column = gap < last_gap ? gaps.column(gap) : rows.width;
            bool replaced = false;
            while (at < end && column <= gap_column) {
                const double c = centres[centre * rows.width + column];
                sum += DIVERGENCE::term(rows.point_at(row, at), c, rows.floor);
                replaced = column == gap_column;
                if (++at < end) column = entries.column(at);
            }
            if (gap < last_gap && !replaced) sum += gap_terms[gap];
        }
        costs[i] = rows.finished_cost<DIVERGENCE>(row, sum);
    }
}
