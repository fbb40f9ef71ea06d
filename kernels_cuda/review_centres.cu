// The figures of one iteration, and whether it should be the last that runs without the host.
//
//   figures[3, k] = |after - before|^2,  weight D(mean, before),  weight D(mean, origin)
//
// The twin of `Sums.review`. A warp takes a cluster. Limited by the latency of one launch.
#include "divergences.cuh"
#include "last_block.cuh"
#include "stored_centres.cuh"

constexpr int THREADS = 128;
constexpr int LISTS = 3;

// In the order of `MEASURES` in gpukm/backends/descent.py.
enum Measure { CHANGE, MOVEMENT, SHIFT };

// The twin of `STATE` in gpukm/backends/cuda/descent.py.
struct State {
    int list_sizes[LISTS];
    int blocks_done, iterations;
    bool halt, calm;
    double unrest;
};

// It halts once the centres may have settled, or a cluster is empty. The host has the last word, so
// the order in which `unrest` is summed decides nothing.
struct Watch {
    State* state;  // If null, there is no watch.
    double limit;
    int measure, most_iterations;

    __device__ void finish_block(double unrest) const {
        __shared__ double of_warps[THREADS / WARP];
        if (lane_id() == 0) of_warps[warp_in_block()] = unrest;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < THREADS / WARP; ++warp) unrest += of_warps[warp];
            atomicAdd(&state->unrest, unrest);
        }
        if (!is_last_block(&state->blocks_done) || threadIdx.x != 0) return;
        const bool calm = !(atomicAdd(&state->unrest, 0.0) > (measure == SHIFT ? limit : 0.0));
        const int iterations = state->iterations + 1;
        *state = {{}, 0, iterations, calm || iterations == most_iterations, calm, 0};
    }
};

__device__ double finished(double terms) {
    const double sum = lane_sum(terms);
    return sum == sum ? fmax(DIVERGENCE::weight * sum, 0.0) : sum;
}

// Under a watch, each iteration writes the next [3, k] of `figures`.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    review_centres(StoredCentres before, StoredCentres after, const double* weights,
                   const double* means, const double* origin, double floor, int k, int d,
                   double* figures, Watch watch) {
    if (watch.state && watch.state->halt) return;
    if (watch.state) figures += 3LL * k * watch.state->iterations;
    const bool shifts = watch.state && watch.measure == SHIFT;
    double unrest = 0;
    for (long long j = warp_in_grid(); j < k; j += warps_in_grid()) {
        const long long first = j * d;
        const AsPoint<DIVERGENCE> of_before(before, first, d),
            of_after(after, first, shifts ? d : 0);
        double step = 0, at_centre = 0, at_origin = 0, shift = 0;
        bool changed = false;
#pragma unroll 2
        for (int i = lane_id(); i < d; i += WARP) {
            const double from = before[first + i], to = after[first + i], mean = means[first + i];
            step += (to - from) * (to - from), changed |= to != from;
            at_centre += DIVERGENCE::term(mean, of_before(from), floor);
            at_origin += DIVERGENCE::term(mean, origin[i], floor);
            if (shifts) shift += DIVERGENCE::term(of_after(to), of_before(from), floor);
        }
        step = lane_sum(step), at_centre = finished(at_centre), at_origin = finished(at_origin);
        if (lane_id() == 0) {
            figures[j] = step;
            figures[k + j] = weights[j] * at_centre;
            figures[2LL * k + j] = weights[j] * at_origin;
        }
        unrest += shifts                      ? finished(shift)
                  : watch.measure == MOVEMENT ? sqrt(step) > watch.limit
                                              : __any_sync(WHOLE_WARP, changed);
        if (!(weights[j] > 0)) unrest = -infinity<double>();
    }
    if (watch.state) watch.finish_block(unrest);
}
