// One step of greedy k-means++: bounds on how far each of k <= 31 trials would lower the cost.
//
//   gains[0, t] <= sum_i w[i] max(closest[i] - D(x[i], trial[t]), 0) <= gains[1, t]
//
// Bit t of reached[i] is set where row i may gain. The sums are bounds, so the order of the atomics
// does not matter. Threads map as in scan_tiles.cuh; with so few centres the limit is memory.
#include "scan_tiles.cuh"

using Tiles = ScanTiles<DIVERGENCE, float>;

constexpr float FLOAT_SLOP = 0x1p-22f;

// A row gains no less than nothing, and no more than its whole cost.
__device__ double clamped(double gain, double cost, double if_nan) {
    return gain == gain ? fmax(fmin(gain, cost), 0.0) : if_nan;
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    screen_trials(Rows rows, Frame frame, const double* slopes, Bounds<float> bounds, int k,
                  double noise, const double* unit, const double* closest, const double* row_costs,
                  int* reached, double* gains) {
    __shared__ Tiles::Shared shared;
    const int size = static_cast<int>(rows.count);
    double least_sum = 0, most_sum = 0;  // Lane t keeps the warp's sums for trial t.
    for (int first = blockIdx.x * THREADS; first < size; first += gridDim.x * THREADS) {
        const int slot = first + threadIdx.x, row = min(slot, size - 1);
        const double now = closest[row] * *unit, base = row_costs[row] * *unit;
        const double weight = slot < size ? rows.weight(row) : 0.0;
        Tiles tiles(rows, frame, row, shared);
        const float room = static_cast<float>(now - base), length = tiles.length;
        const float slop = static_cast<float>(noise * (now + fabs(base) + length * length)) +
                           FLOAT_SLOP * fabsf(room);
        int mask = 0;
        tiles.score(slopes, bounds, k, [&](int, const float (&scores)[Tiles::CENTRES]) {
#pragma unroll
            for (int t = 0; t < Tiles::CENTRES; ++t) {
                const float gain = room - scores[t];
                // Few rows gain from any one trial, so most warps have nothing to add up.
                if (t >= k || !__any_sync(WHOLE_WARP, !(gain + slop <= 0))) continue;
                const double most = clamped(gain + slop, now, now);
                const double least = clamped(gain - slop - 2 * bounds.error(t, length), now, 0.0);
                mask |= (most > 0) << t;
                const double warp_least = lane_sum(weight * least),
                             warp_most = lane_sum(weight * most);
                if (lane_id() == t) least_sum += warp_least, most_sum += warp_most;
            }
        });
        if (slot < size) reached[row] = mask;
    }
    if (lane_id() < k) {
        atomicAdd(gains + lane_id(), least_sum / *unit);
        atomicAdd(gains + k + lane_id(), most_sum / *unit);
    }
}
