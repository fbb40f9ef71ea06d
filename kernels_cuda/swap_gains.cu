// What a candidate medoid would save, beyond the loss of each medoid that it replaces. With t its
// row of the table, and sums over the columns i where t[i] < second[i]:
//
//   gains[slot, j] = sum w[i] max(nearest[i] - t[i], 0)
//                  + sum over labels[i] == j of w[i] (second[i] - max(t[i], nearest[i]))
//
// A warp takes a candidate, and reads 32 columns at a time. The few that count are added in order,
// each medoid's by one lane, so the sums have the bits of the reference. `gains` starts at zero.
// Limited by bandwidth.
#include "common.cuh"

template <typename Real>
__device__ __forceinline__ void gains_of(const Real* table, const long long* candidates,
                                         const int* labels, const Real* nearest, const Real* second,
                                         const double* weights, int count, int width, int k,
                                         double* gains) {
    for (long long slot = warp_in_grid(); slot < count; slot += warps_in_grid()) {
        const Real* row = table + candidates[slot] * width;
        double *own = gains + slot * k, all_saved = 0;
        for (int first = 0; first < width; first += WARP) {
            const int at = first + lane_id();
            const bool counts = at < width && row[at] < second[at];
            double saved = 0, back = 0;
            int label = 0;
            if (counts) {
                const double t = row[at], present = nearest[at];
                saved = weights[at] * fmax(present - t, 0.0);
                back = weights[at] * (second[at] - fmax(t, present));
                label = labels[at];
            }
            for (unsigned left = __ballot_sync(WHOLE_WARP, counts); left; left &= left - 1) {
                const int lane = __ffs(left) - 1, j = __shfl_sync(WHOLE_WARP, label, lane);
                const double term = __shfl_sync(WHOLE_WARP, back, lane);
                all_saved += __shfl_sync(WHOLE_WARP, saved, lane);
                if (j % WARP == lane_id()) own[j] += term;
            }
        }
        for (int j = lane_id(); j < k; j += WARP) own[j] += all_saved;
    }
}

extern "C" __global__ void swap_gains_float(const float* table, const long long* candidates,
                                            const int* labels, const float* nearest,
                                            const float* second, const double* weights, int count,
                                            int width, int k, double* gains) {
    gains_of(table, candidates, labels, nearest, second, weights, count, width, k, gains);
}

extern "C" __global__ void swap_gains_double(const double* table, const long long* candidates,
                                             const int* labels, const double* nearest,
                                             const double* second, const double* weights, int count,
                                             int width, int k, double* gains) {
    gains_of(table, candidates, labels, nearest, second, weights, count, width, k, gains);
}
