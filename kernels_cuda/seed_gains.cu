// The next seed of greedy k-means++: the first trial whose gain is `as_good` times the best.
//
//   table[t, i] = D(row i, trial t),   gain[t] = sum_i w[i] max(closest[i] - table[t, i], 0)
//
// A block takes 32 rows at a time, a lane one of them, and a warp every eighth trial. Terms are
// added from left to right, as on the CPU, and gains in an order that only the grid decides.
// Limited by float64 arithmetic.
#include "direct_cost.cuh"
#include "last_block.cuh"
#include "seed_run.cuh"

constexpr int BLOCK = 256, WARPS = BLOCK / WARP, TRIALS_A_WARP = MOST_TRIALS / WARPS;
constexpr int COLUMNS = 64;

struct Tile {
    double points[WARP][COLUMNS + 1];  // The odd pitch spreads the rows over the banks.
    alignas(16) double trials[MOST_TRIALS][COLUMNS];

    // Rows and columns past the end repeat the last.
    __device__ __forceinline__ void load(const Rows& rows, long long top, int left,
                                         const double* all_trials, int count) {
        constexpr int STRIDE = BLOCK / COLUMNS, LOADS = WARP / STRIDE;
        const int place = threadIdx.x % COLUMNS, column = min(left + place, rows.width - 1);
        const auto line = [](int i) {
            return static_cast<int>(threadIdx.x) / COLUMNS + i * STRIDE;
        };
        double x[LOADS], c[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            c[i] = line(i) < count ? __ldg(all_trials + 1LL * line(i) * rows.width + column) : 0.0;
        }
        rows.points([&](int i) { return Cell(min(top + line(i), rows.count - 1), column); }, x);
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            points[line(i)][place] = x[i], trials[line(i)][place] = c[i];
    }

    __device__ __forceinline__ void add_terms(const Rows& rows, int columns, int count,
                                              double (&sums)[TRIALS_A_WARP]) const {
        constexpr int STEP = DIVERGENCE::logarithmic ? 2 : 8;
#pragma unroll 1
        for (int first = 0; first < columns; first += STEP) {
            double x[STEP];
#pragma unroll
            for (int i = 0; i < STEP; ++i) x[i] = points[lane_id()][first + i];
#pragma unroll
            for (int own = 0; own < TRIALS_A_WARP; ++own) {
                const int t = warp_in_block() + own * WARPS;
                if (t >= count) break;
#pragma unroll
                for (int i = 0; i < STEP; ++i) {
                    const double term = term_of<DIVERGENCE>(rows, x[i], trials[t][first + i]);
                    if (first + i < columns) sums[own] += term;
                }
            }
        }
    }
};

// By one block. `shares` is [trial, block].
__device__ int best_trial(const double* shares, int count, double as_good) {
    __shared__ double gains[MOST_TRIALS];
    for (int t = warp_in_block(); t < count; t += WARPS) {
        double gain = 0;
#pragma unroll 4
        for (int block = lane_id(); block < gridDim.x; block += WARP) {
            gain += shares[t * gridDim.x + block];
        }
        gain = lane_sum(gain);
        if (lane_id() == 0) gains[t] = gain;
    }
    __syncthreads();
    double best = 0;
    for (int t = 0; t < count; ++t) best = fmax(best, gains[t]);
    return __ffs(
               __ballot_sync(WHOLE_WARP, lane_id() < count && gains[lane_id()] >= best * as_good)) -
           1;
}

extern "C" __global__ void __launch_bounds__(BLOCK, 2)
    seed_gains(SeedRun run, Rows rows, double as_good, double* shares, double* seeds) {
    __shared__ Tile tile;
    if (run.progress->halted) return;
    const int count = run.progress->trial_count, made = run.progress->made;
    double gains[TRIALS_A_WARP] = {};
    for (long long top = 1LL * blockIdx.x * WARP; top < rows.count; top += gridDim.x * WARP) {
        const bool inside = top + lane_id() < rows.count;
        const long long row = inside ? top + lane_id() : top;
        const double now = run.closest[row], weight = rows.weight(row);
        double sums[TRIALS_A_WARP] = {};
        for (int left = 0; left < rows.width; left += COLUMNS) {
            __syncthreads();
            tile.load(rows, top, left, run.trials, count);
            __syncthreads();
            tile.add_terms(rows, min(COLUMNS, rows.width - left), count, sums);
        }
#pragma unroll
        for (int own = 0; own < TRIALS_A_WARP; ++own) {
            const int t = warp_in_block() + own * WARPS;
            if (t >= count || !inside) break;
            const double cost = rows.finished_cost<DIVERGENCE>(row, sums[own]);
            run.table[t * rows.count + row] = cost;
            gains[own] += fmax((now - cost) * weight, 0.0);  // A NaN counts as nothing.
        }
    }
#pragma unroll
    for (int own = 0; own < TRIALS_A_WARP; ++own) {
        const int t = warp_in_block() + own * WARPS;
        if (t >= count) break;
        const double share = lane_sum(gains[own]);
        if (lane_id() == 0) shares[t * gridDim.x + blockIdx.x] = share;
    }
    if (!is_last_block(&run.progress->blocks_done)) return;

    const long long winner = best_trial(shares, count, as_good);
    for (int i = threadIdx.x; i < rows.width; i += BLOCK) {
        seeds[1LL * made * rows.width + i] = run.trials[winner * rows.width + i];
    }
    if (threadIdx.x == 0) run.progress->winner = winner, run.progress->made = made + 1;
}
