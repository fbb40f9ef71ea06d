// The extent of each column of the lifted rows, as ordered keys.
//
//   extent[3, d] = least value, least negated value, least magnitude that is not zero
//
// NaN counts as an infinite greatest value. Rows of weight zero have no say in the third row.
// Threads walk down columns (ColumnWalk), and a block makes one atomic for each result. Limited by
// memory bandwidth.
#include "common.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 2) survey(Rows rows, long long* extent) {
    __shared__ double found[3][THREADS];
    const ColumnWalk walk(rows.width);
    for (int first = 0; first < rows.width; first += walk.columns) {
        const int column = first + walk.column;
        const bool busy = !walk.idle && column < rows.width;
        double low = infinity<double>(), negated_high = low, tiny = low;
        for (long long row = walk.first_row; busy && row < rows.count; row += walk.row_stride) {
            const double x = rows.lifted<DIVERGENCE>(row, column);
            low = fmin(low, x);
            negated_high = fmin(negated_high, x == x ? -x : -infinity<double>());
            if (x != 0 && rows.weight(row) != 0) tiny = fmin(tiny, fabs(x));
        }
        __syncthreads();
        found[0][threadIdx.x] = low, found[1][threadIdx.x] = negated_high,
        found[2][threadIdx.x] = tiny;
        __syncthreads();
        if (threadIdx.x != walk.column || column >= rows.width) continue;
        for (int kind = 0; kind < 3; ++kind) {
            double least = infinity<double>();
            for (int i = walk.column; i < THREADS; i += walk.columns)
                least = fmin(least, found[kind][i]);
            atomicMin(extent + static_cast<long long>(kind) * rows.width + column,
                      ordered_key(least));
        }
    }
}
