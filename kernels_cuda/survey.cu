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
constexpr int LOADS = 8;

struct Extent {
    double low = infinity<double>(), high = -infinity<double>(), tiny = infinity<double>();
    bool has_nan = false;

    __device__ __forceinline__ void offer(double x, bool counts) {
        if (x < low) low = x;
        if (x > high) high = x;
        has_nan |= x != x;
        if (fabs(x) < tiny && x != 0 && counts) tiny = fabs(x);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 3) survey(Rows rows, long long* extent) {
    __shared__ double found[3][THREADS];
    const ColumnWalk walk(rows.width);
    for (int first = 0; first < rows.width; first += walk.columns) {
        const int column = first + walk.column;
        const bool busy = !walk.idle && column < rows.width;
        Extent own;
        const int last = static_cast<int>(rows.count) - 1, stride = walk.row_stride;
        for (int row = walk.first_row; busy && row <= last; row += LOADS * stride) {
            const auto row_at = [&](int i) { return min(row + i * stride, last); };
            double x[LOADS];
            rows.points([&](int i) { return Cell(row_at(i), column); }, x);
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const bool counts = !rows.weights || rows.weights[row_at(i)] != 0;
                own.offer(rows.lift<DIVERGENCE>(x[i]), counts);
            }
        }
        __syncthreads();
        found[0][threadIdx.x] = own.low;
        found[1][threadIdx.x] = own.has_nan ? -infinity<double>() : -own.high;
        found[2][threadIdx.x] = own.tiny;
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
