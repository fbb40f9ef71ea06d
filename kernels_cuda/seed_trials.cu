// The trials for the next seed of greedy k-means++, drawn in proportion to weight times cost.
//
// The twin of the draws in gpukm/algorithms/kmeans_plus_plus.py. A thread takes a row, and the last
// block then picks the trials. Limited by the latency of that block, unless rows are very many.
#include "last_block.cuh"
#include "race.cuh"
#include "rows.cuh"
#include "seed_run.cuh"

constexpr int MOST_FINALISTS = 50 * MOST_TRIALS;  // See `FINALISTS_A_PLACE` in racing.py.

// A row of `draws` is a key's bits and a standard exponential for each try. They are used in a
// ring.
__device__ const double* present_draws(const SeedRun& run, const Race& race, const double* draws,
                                       int ring) {
    return draws + run.progress->made % ring * (1 + race.count);
}

// It first gives the last seed the rows that are nearer to it.
extern "C" __global__ void __launch_bounds__(RACE_THREADS)
    seed_heats(SeedRun run, Race race, const double* draws, int ring, int* owners) {
    if (run.progress->halted) return;
    const int made = run.progress->made;
    const double* costs = run.table + run.progress->winner * race.rows;
    race.run_heats(__double_as_longlong(*present_draws(run, race, draws, ring)),
                   [&](long long row) {
                       if (made > 0 && costs[row] < run.closest[row]) {
                           run.closest[row] = costs[row], owners[row] = run.first + made - 1;
                       }
                   });
}

// How many of the `count` first arrivals would come up in `race.count` draws with replacement. Each
// lane of a warp follows one of them.
__device__ int distinct_draws(const Race& race, const Arrival* first, int count,
                              const double* exponentials) {
    const bool takes_part = lane_id() < count;
    double time = takes_part ? first[lane_id()].time() : infinity<double>();
    const double rate = takes_part ? race.mass(first[lane_id()].row) : 1.0;
    const double exponential = exponentials[min(lane_id(), race.count - 1)];
    int distinct = 0;
    for (int draw = 0; draw < race.count; ++draw) {
        const double wait = __shfl_sync(WHOLE_WARP, exponential, draw) / rate;
        double earliest = time;
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            earliest = fmin(earliest, __shfl_xor_sync(WHOLE_WARP, earliest, distance));
        }
        const int next = __ffs(__ballot_sync(WHOLE_WARP, time == earliest)) - 1;
        if (lane_id() == next) time += wait;
        distinct = max(distinct, next + 1);
    }
    return distinct;
}

// A point with a value at `low` or `high` moves by `share` towards `means`, unless that is null.
struct Blend {
    const double* means;
    double share, low, high;
};

// By one warp.
__device__ void write_trial(const Rows& rows, long long row, const Blend& blend, double* trial) {
    constexpr int LOADS = 4;
    bool touches = false;
    for (int first = lane_id(); first < rows.width; first += LOADS * WARP) {
        double x[LOADS];
        rows.points([&](int i) { return Cell(row, min(first + i * WARP, rows.width - 1)); }, x);
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            touches |= x[i] == blend.low || x[i] == blend.high;
            if (first + i * WARP < rows.width) trial[first + i * WARP] = x[i];
        }
    }
    if (!__any_sync(WHOLE_WARP, touches) || !blend.means) return;
    for (int i = lane_id(); i < rows.width; i += WARP) {
        trial[i] += blend.share * (blend.means[i] - trial[i]);
    }
}

extern "C" __global__ void __launch_bounds__(RACE_THREADS, 2)
    seed_trials(SeedRun run, Race race, const double* draws, int ring, Rows rows, Blend blend) {
    __shared__ Arrival finalists[MOST_FINALISTS], first[MOST_TRIALS];
    if (run.progress->halted) return;
    draws = present_draws(run, race, draws, ring);
    race.list_finalists(__double_as_longlong(*draws));
    if (!is_last_block(&run.progress->blocks_done)) return;

    const int size = race.finalist_count(), count = min(size, race.count);
    for (int slot = threadIdx.x; slot < size; slot += RACE_THREADS) {
        finalists[slot] = race.finalists[slot];
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < size; slot += RACE_THREADS) {
        const Arrival own = finalists[slot];
        int place = 0;
        for (int other = 0; other < size; ++other) place += finalists[other].before(own);
        if (place < count) first[place] = own;
    }
    __syncthreads();
    if (warp_in_block() > 0) {
        for (int t = warp_in_block() - 1; t < count; t += RACE_THREADS / WARP - 1) {
            write_trial(rows, first[t].row, blend, run.trials + 1LL * t * rows.width);
        }
        return;
    }
    const int distinct = distinct_draws(race, first, count, draws + 1);
    if (lane_id() < race.count) race.winners[lane_id()] = 0;
    if (lane_id() == 0) {
        *race.listed = 0;
        run.progress->trial_count = distinct, run.progress->halted = count == 0;
    }
}
