// The error bounds of a linear form in each of the three precisions, and its slopes in fp16.
//
//   slopes[k, d], intercepts[k], noise[k]  ->  Bounds of `padded` centres, halves[padded, pitch]
//
// A warp takes a centre. It is small work, limited by the latency of one launch.
#include "bounds.cuh"
#include "halves.cuh"

// The error of a sum in each precision, relative to the sum of its terms' magnitudes.
struct Roundings {
    double tensor, single, twice;
};

template <typename Real>
__device__ void write_bounds(const Bounds<Real>& bounds, int centre, bool padding, double length,
                             double intercept, double spread, double slack) {
    double base = intercept - slack;
    if (padding) {
        base = infinity<double>(), spread = 0, slack = 0;
    } else if (!(length < longest<Real>() && fabs(base) < longest<Real>() * longest<Real>())) {
        // Too large to score: it seems to win every row, and leaves every row undecided.
        base = -infinity<double>(), spread = 0, slack = infinity<double>();
    }
    bounds.starts[2 * centre] = static_cast<Real>(base);
    bounds.starts[2 * centre + 1] = static_cast<Real>(spread);
    bounds.slacks[centre] = static_cast<Real>(slack);
}

extern "C" __global__ void pack_centres(const double* slopes, const double* intercepts,
                                        const double* noise, int k, int padded, int d,
                                        int manhattan, Roundings roundings, int pitch,
                                        unsigned short* halves, Bounds<float> tensor,
                                        Bounds<float> single, Bounds<double> twice) {
    for (long long centre = warp_in_grid(); centre < padded; centre += warps_in_grid()) {
        const bool padding = centre >= k;
        HalfRounding rounding;
        double squares = 0;
        for (int column = lane_id(); column < pitch; column += WARP) {
            const double slope = padding || column >= d ? 0.0 : slopes[centre * d + column];
            squares = fma(slope, slope, squares);
            halves[centre * pitch + column] = rounding.round(-slope);
        }
        rounding.sum_over_lanes<WARP>();
        const double length = sqrt(lane_sum(squares)) + SHORTEST;
        if (lane_id() != 0) continue;

        const double intercept = padding ? 0.0 : intercepts[centre];
        const double unavoidable = padding ? 0.0 : noise[centre];
        // Under L1 the terms' magnitudes sum to at most sqrt(d) times the two lengths.
        const double root = sqrt(static_cast<double>(d));
        const double by_row = manhattan ? root : length;
        const double fixed = manhattan ? root * length : fabs(intercept) + SHORTEST * SHORTEST;
        const auto write = [&](const auto& bounds, double spread, double relative) {
            write_bounds(bounds, static_cast<int>(centre), padding, length, intercept, spread,
                         relative * fixed + unavoidable);
        };
        write(single, roundings.single * by_row, roundings.single);
        write(twice, roundings.twice * by_row, roundings.twice);

        // The sum that the tensor cores round includes the bound itself, hence the second factor.
        const double conversion = RESIDUAL_RATIO * length + sqrt(rounding.lost_squares);
        const double summation = roundings.tensor * sqrt(rounding.kept_squares);
        write(tensor, (conversion + summation) * (1 + 2 * roundings.tensor), roundings.tensor);
    }
}
