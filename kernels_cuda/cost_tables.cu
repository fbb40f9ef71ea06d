// Every row against every centre, under squared Euclidean, spherical or L1, by the direct formula.
//
//   cost_table:       table[j, i] = curve(scale * cost(row i, centre j))
//   nearest_centres:  the m centres of least cost for each row, in order; on a tie, the first
//
// A thread takes a row, and holds its sums for 16 centres in registers. Rows and centres pass
// through shared memory in chunks of 16 columns. Terms are added from left to right, so costs have
// the bits of the reference. Limited by float64 arithmetic.
#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int CENTRES = 16;
constexpr int CHUNK = 16;

enum Shape { LINE, ROOT, DECAY };

struct Staging {
    double centres[CHUNK][CENTRES];
    double columns[CHUNK][THREADS + 1];  // The odd pitch spreads a row's columns over the banks.
};

struct Tiles {
    const Rows& rows;
    const double* centres;
    int k;
    bool manhattan, spherical;
    Staging& staging;

    // Past the last row or centre, it is repeated. `rows_stay` says that the last call had these
    // rows.
    __device__ __forceinline__ void costs(long long first_row, int first_centre, bool rows_stay,
                                          double (&sums)[CENTRES]) const {
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) sums[j] = 0;
        for (int first = 0; first < rows.width; first += CHUNK) {
            const int columns = min(CHUNK, rows.width - first);
            __syncthreads();
            if (!rows_stay || rows.width > CHUNK) fetch_rows(first_row, first, columns);
            fetch_centres(first_centre, first, columns);
            __syncthreads();
            for (int column = 0; column < columns; ++column) add(sums, column);
        }
        const long long row = min(first_row + threadIdx.x, rows.count - 1);
        const bool no_direction = spherical && rows.scales && rows.scales[row] == 0;
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) {
            sums[j] = no_direction ? 1.0 : manhattan ? sums[j] : 0.5 * sums[j];
        }
    }

    __device__ __forceinline__ void fetch_rows(long long first_row, int first, int columns) const {
        for (int cell = threadIdx.x; cell < THREADS * columns; cell += THREADS) {
            const int row = cell / columns, column = cell % columns;
            staging.columns[column][row] =
                rows.point(min(first_row + row, rows.count - 1), first + column);
        }
    }

    __device__ __forceinline__ void fetch_centres(int first_centre, int first, int columns) const {
        for (int cell = threadIdx.x; cell < CENTRES * columns; cell += THREADS) {
            const int j = cell / columns, column = cell % columns;
            const long long centre = min(first_centre + j, k - 1);
            staging.centres[column][j] = centres[centre * rows.width + first + column];
        }
    }

    __device__ __forceinline__ void add(double (&sums)[CENTRES], int column) const {
        const double x = staging.columns[column][threadIdx.x];
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) {
            const double gap = x - staging.centres[column][j];
            sums[j] += manhattan ? fabs(gap) : gap * gap;
        }
    }
};

template <typename Real>
__device__ __forceinline__ void fill_table(const Tiles& tiles, int shape, double scale,
                                           Real* table) {
    const long long count = tiles.rows.count, across = (count + THREADS - 1) / THREADS;
    const long long every_tile = across * ((tiles.k + CENTRES - 1) / CENTRES);
    for (long long tile = blockIdx.x; tile < every_tile; tile += gridDim.x) {
        const long long first_row = tile % across * THREADS, row = first_row + threadIdx.x;
        const int first = static_cast<int>(tile / across) * CENTRES;
        double costs[CENTRES];
        tiles.costs(first_row, first, false, costs);
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) {
            if (row >= count || first + j >= tiles.k) continue;
            const double x = costs[j] * scale;
            table[(first + j) * count + row] = static_cast<Real>(shape == LINE   ? x
                                                                 : shape == ROOT ? sqrt(x)
                                                                                 : exp(-x));
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    cost_table_float(Rows rows, const double* centres, int k, int manhattan, int spherical,
                     int shape, double scale, float* table) {
    __shared__ Staging staging;
    fill_table({rows, centres, k, manhattan != 0, spherical != 0, staging}, shape, scale, table);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    cost_table_double(Rows rows, const double* centres, int k, int manhattan, int spherical,
                      int shape, double scale, double* table) {
    __shared__ Staging staging;
    fill_table({rows, centres, k, manhattan != 0, spherical != 0, staging}, shape, scale, table);
}

// Puts a centre in a row's ordered list, which holds the best m of the centres before it. Returns
// the cost in the last place.
__device__ double insert(int* labels, double* costs, int m, int centre, double cost) {
    const int last = min(centre, m - 1);
    int place = last;
    for (; place > 0 && cost < costs[place - 1]; --place) {
        labels[place] = labels[place - 1];
        costs[place] = costs[place - 1];
    }
    labels[place] = centre;
    costs[place] = cost;
    return costs[last];
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    nearest_centres(Rows rows, const double* centres, int k, int manhattan, int spherical, int m,
                    int* labels, double* costs) {
    __shared__ Staging staging;
    const Tiles tiles{rows, centres, k, manhattan != 0, spherical != 0, staging};
    for (long long first_row = static_cast<long long>(blockIdx.x) * THREADS; first_row < rows.count;
         first_row += threads_in_grid()) {
        const long long row = first_row + threadIdx.x;
        double bar = 0;
        for (int first = 0; first < k; first += CENTRES) {
            double found[CENTRES];
            tiles.costs(first_row, first, first > 0, found);
#pragma unroll
            for (int j = 0; j < CENTRES; ++j) {
                if (row < rows.count && first + j < k && (first + j < m || found[j] < bar)) {
                    bar = insert(labels + row * m, costs + row * m, m, first + j, found[j]);
                }
            }
        }
    }
}
