// The linear form of a centre: the twin of `Frame.form` in gpukm/divergences/linear_form.py, for a
// centred frame and for any rule but the dual one.
#ifndef GPUKM_LINEAR_FORM_CUH
#define GPUKM_LINEAR_FORM_CUH

#include "common.cuh"
#include "divergences.cuh"

struct LinearForm {
    double* slopes;
    double* intercepts;
    double* noise;
};

struct FormSource {
    const double* centres;  // Null where the form has been worked out already.
    const double* origin;
    const double* slope_scale;
    const double* unit;
    double floor;

    // A warp writes one centre's form, and can then read it.
    template <class Divergence>
    __device__ void derive(long long centre, int d, double rounding, const LinearForm& form) const {
        double cost = 0, size = 0, cut = 0;
#pragma unroll 4
        for (int column = lane_id(); column < d; column += WARP) {
            const double c = __ldg(centres + centre * d + column), o = __ldg(origin + column);
            double slope = (c - o) * __ldg(slope_scale + column);
            if constexpr (Divergence::logarithmic) {
                const double rise = Divergence::grad(c, floor) - Divergence::grad(o, floor);
                slope = rise * slope_scale[column];
                cost += Divergence::term(o, c, floor);
                size += Divergence::magnitude(c) + Divergence::magnitude(o);
                cut += Divergence::shortfall(o, floor);
            } else if (!Divergence::manhattan) {
                cost += 0.5 * slope * slope;
            }
            form.slopes[centre * d + column] = slope;
        }
        double intercept = lane_sum(cost), noise = 0;
        if constexpr (Divergence::logarithmic) {
            intercept = intercept == intercept ? fmax(intercept, 0.0) : infinity<double>();
            noise = ((lane_sum(size) + intercept) * rounding + 2 * lane_sum(cut)) * *unit;
            intercept *= *unit;
        }
        if (lane_id() == 0) form.intercepts[centre] = intercept, form.noise[centre] = noise;
        __syncwarp();
    }
};

#endif
