// Lower bounds on the scores of 128 rows against every centre, on the ordinary cores.
//
//   bound[i, j] = base[j] - length[i] * spread[j] - <x[i], slope[j]>,  or + |x[i] - slope[j]| for
//   L1
//
// A thread takes a row, and holds 128 bytes of scores in registers. Rows and slopes pass through
// shared memory in chunks of 32 columns; rows of one chunk are read only once. Limited by the rate
// of arithmetic instructions.
#ifndef GPUKM_SCAN_TILES_CUH
#define GPUKM_SCAN_TILES_CUH

#include "bounds.cuh"
#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int CHUNK = 32;
constexpr int LOADS = 4;  // That a thread has in flight.

template <class Divergence, typename Real>
class ScanTiles {
  public:
    static constexpr int CENTRES = 128 / sizeof(Real);

    struct __align__(16) Shared {
        Real slopes[CHUNK][CENTRES];
        Real starts[2 * CENTRES];
        Real columns[CHUNK][THREADS + 1];  // The odd pitch spreads a row's columns over the banks.
        int rows[THREADS];
    };

    Real length;

    // Every thread of the block brings a row, even if only a repeat of another's.
    __device__ __forceinline__ ScanTiles(const Rows& rows, const Frame& frame, int row,
                                         Shared& shared)
        : rows(rows), frame(frame), shared(shared) {
        __syncthreads();  // The rows before these may still be in use.
        shared.rows[threadIdx.x] = row;
        Real squares = 0;
        for (int first = 0; first < rows.width; first += CHUNK) {
            __syncthreads();
            fetch_rows(first);
            __syncthreads();
            for (int column = 0; column < columns_from(first); ++column) {
                const Real x = shared.columns[column][threadIdx.x];
                squares = fma(x, x, squares);
            }
        }
        length = row_length<Real>(squares);
    }

    // Calls visit(tile, scores) for each tile of centres.
    template <class Visitor>
    __device__ __forceinline__ void score(const double* slopes, const Bounds<Real>& bounds, int k,
                                          Visitor visit) {
        for (int tile = 0; tile * CENTRES < k; ++tile) {
            Real scores[CENTRES];
            for (int first = 0; first < rows.width; first += CHUNK) {
                __syncthreads();
                if (rows.width > CHUNK) fetch_rows(first);
                fetch_centres(slopes, bounds, k, tile, first);
                __syncthreads();
                if (first == 0) start(scores);
                for (int column = 0; column < columns_from(first); ++column) add(scores, column);
            }
            visit(tile, scores);
        }
    }

  private:
    const Rows& rows;
    const Frame& frame;
    Shared& shared;

    __device__ int columns_from(int first) const { return min(CHUNK, rows.width - first); }

    __device__ __forceinline__ void fetch_rows(int first) {
        const int columns = columns_from(first), thread = threadIdx.x;
        for (int done = 0; done < columns; done += LOADS) {
            const auto cell = [&](int i) { return min(done + i, columns - 1) * THREADS + thread; };
            double x[LOADS];
            rows.points(
                [&](int i) {
                    return Cell(shared.rows[cell(i) / columns], first + cell(i) % columns);
                },
                x);
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const int row = cell(i) / columns, column = cell(i) % columns;
                shared.columns[column][row] =
                    static_cast<Real>(frame.place<Divergence>(rows, x[i], first + column));
            }
        }
    }

    __device__ __forceinline__ void fetch_centres(const double* slopes, const Bounds<Real>& bounds,
                                                  int k, int tile, int first) {
        for (int cell = threadIdx.x; cell < CENTRES * columns_from(first); cell += THREADS) {
            const long long centre = tile * CENTRES + cell % CENTRES;
            const int column = cell / CENTRES;
            const double slope = centre < k ? slopes[centre * rows.width + first + column] : 0.0;
            // A centre too large to score has a base of -inf. An infinite slope would make that
            // NaN, which the minima pass over.
            const bool fits = fabs(slope) < longest<Real>();
            shared.slopes[column][cell % CENTRES] = static_cast<Real>(fits ? slope : 0.0);
        }
        if (first == 0 && threadIdx.x < 2 * CENTRES) {
            shared.starts[threadIdx.x] = bounds.starts[2 * tile * CENTRES + threadIdx.x];
        }
    }

    __device__ __forceinline__ void start(Real (&scores)[CENTRES]) const {
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) {
            scores[j] = fma(-length, shared.starts[2 * j + 1], shared.starts[2 * j]);
        }
    }

    __device__ __forceinline__ void add(Real (&scores)[CENTRES], int column) const {
        const Real x = shared.columns[column][threadIdx.x];
#pragma unroll
        for (int j = 0; j < CENTRES; ++j) {
            const Real slope = shared.slopes[column][j];
            scores[j] =
                Divergence::manhattan ? scores[j] + fabs(x - slope) : fma(-x, slope, scores[j]);
        }
    }
};

#endif
