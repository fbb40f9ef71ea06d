// Each cluster's weight, mean and new centre, from its totals. The twin of `Sums.means`, for the
// mean rule. A warp takes a cluster. It is small work, limited by the latency of one launch.
#include "digits.cuh"
#include "divergences.cuh"
#include "stored_centres.cuh"

// What a fit that moves its centres in place needs besides. Both may be null.
struct Sequel {
    double* points;  // Of the new centres.
    void* before;    // A copy of the old ones.
};

// `stored` may be `centres` itself.
extern "C" __global__ void update_centres(FixedPoint format, const long long* totals, int k, int d,
                                          StoredCentres centres, const bool* halt, double* weights,
                                          double* means, StoredCentres stored, Sequel sequel) {
    if (halted(halt)) return;
    const StoredCentres before = {sequel.before, centres.is_double};
    for (long long j = warp_in_grid(); j < k; j += warps_in_grid()) {
        const long long first = j * d;
        const auto total = [&](int limb, int column) {
            return static_cast<double>(
                __ldg(totals + (j * format.limbs + limb) * (d + 1) + column));
        };
        const double weight = format.join([&](int limb) { return total(limb, d); }, d);
        if (lane_id() == 0) weights[j] = weight;
        bool has_direction = false;
#pragma unroll 2
        for (int i = lane_id(); i < d; i += WARP) {
            const double old = centres[first + i];
            const double mean = format.join([&](int limb) { return total(limb, i) / weight; }, i);
            means[first + i] = weight > 0 ? DIVERGENCE::snapped(mean) : old;
            has_direction |= weight > 0 && mean != 0;
            if (before.values) before.set(first + i, old);
        }
        const bool stays = DIVERGENCE::directional && !__any_sync(WHOLE_WARP, has_direction);
        const AsPoint<DIVERGENCE> of_mean(means, first, d);
#pragma unroll 2
        for (int i = lane_id(); i < d; i += WARP) {
            stored.set(first + i, stays ? centres[first + i] : of_mean(means[first + i]));
        }
        if (!sequel.points) continue;
        const AsPoint<DIVERGENCE> of_stored(stored, first, d);
#pragma unroll 2
        for (int i = lane_id(); i < d; i += WARP) {
            sequel.points[first + i] = of_stored(stored[first + i]);
        }
    }
}
