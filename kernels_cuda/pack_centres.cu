// The centres' linear form, its error bounds in each of three precisions, and its fp16 operand.
//
// A warp takes a centre. It is small work, limited by the latency of one launch.
#include "bounds.cuh"
#include "halves.cuh"
#include "linear_form.cuh"

// The error of a sum in each precision, relative to the sum of its terms' magnitudes.
struct Roundings {
    double tensor, single, twice;
};

struct Centre {
    bool padding;
    double length, intercept, noise;
};

template <typename Real>
__device__ void write(const Bounds<Real>& bounds, long long j, double base, double spread,
                      double slack) {
    if (lane_id() != 0) return;
    bounds.starts[2 * j] = static_cast<Real>(base);
    bounds.starts[2 * j + 1] = static_cast<Real>(spread);
    bounds.slacks[j] = static_cast<Real>(slack);
}

template <typename Real>
__device__ void bound_scans(const Bounds<Real>& bounds, long long j, const Centre& centre, int d,
                            double rounding) {
    // Under L1 the terms' magnitudes sum to at most sqrt(d) times the two lengths.
    const double by_row = DIVERGENCE::manhattan ? sqrt(static_cast<double>(d)) : centre.length;
    const double fixed = DIVERGENCE::manhattan ? by_row * centre.length
                                               : fabs(centre.intercept) + SHORTEST * SHORTEST;
    const double slack = rounding * fixed + centre.noise, base = centre.intercept - slack;
    if (centre.padding) {
        write(bounds, j, infinity<double>(), 0, 0);
    } else if (centre.length < longest<Real>() && fabs(base) < longest<Real>() * longest<Real>()) {
        write(bounds, j, base, rounding * by_row, slack);
    } else {  // Too large to score: it seems to win every row, and leaves every row undecided.
        write(bounds, j, -infinity<double>(), 0, infinity<double>());
    }
}

__device__ void pack_halves(const HalfMatrix& halves, const Bounds<float>& bounds, long long j,
                            const Centre& centre, const double* slopes, int d, double rounding) {
    // A tensor core may take a subnormal operand to be as large as the smallest normal one.
    const double fixed = fabs(centre.intercept) + 4 * SMALLEST_NORMAL_HALF * base_unit(0);
    double slack = (rounding * fixed + centre.noise) * (1 + 2 * rounding + 0x1p-8);
    double base = centre.intercept - slack;
    const bool fits = !centre.padding && centre.length < LONGEST_HALF_SLOPE &&
                      fabs(base) < LARGEST_HALF_BASE && rounding < 0x1p-4;
    HalfRounding kept;
    for (int piece = lane_id(); piece < halves.width; piece += WARP) {
        double x[HALVES_A_PIECE];
#pragma unroll
        for (int i = 0; i < HALVES_A_PIECE; ++i) {
            const int column = piece * HALVES_A_PIECE + i;
            x[i] = fits && column < d ? -slopes[column] : 0.0;
        }
        *halves.piece(j, piece) = kept.round(x);
    }
    kept.sum_over_lanes<WARP>();
    // The sum that the tensor cores round includes the bound itself, hence the last factor.
    const double conversion = RESIDUAL_RATIO * centre.length + sqrt(kept.lost_squares);
    const double summation = rounding * (sqrt(kept.kept_squares) + SMALLEST_NORMAL_HALF);
    const double spread =
        fits ? half_value(half_above((conversion + summation) * (1 + 2 * rounding))) : 0.0;
    if (!fits) {  // One bound serves every row. A row that this centre seems to win is undecided.
        const double reach = LONGEST_HALF_ROW * centre.length;
        const double least = base - reach - 0x1p-8 * (fabs(base) + reach);
        base = centre.padding ? infinity<double>() : fmax(least, -infinity<double>());
        slack = infinity<double>();
    }
    write(bounds, j, base, spread, slack);
    __syncwarp();  // The last columns overwrite other lanes' zeros.
    if (lane_id() != 0) return;
    halves.set(j, d, half_bits(-spread));
    for (int part = 0; part < BASE_PARTS; ++part) {
        const unsigned short bits = clamped_half(base / base_unit(part));
        halves.set(j, d + 1 + part, bits);
        base -= half_value(bits) * base_unit(part);
    }
}

// `padded` centres get bounds. The pieces of `halves` may be null.
extern "C" __global__ void pack_centres(FormSource source, LinearForm form, int padded, int d,
                                        Roundings roundings, HalfMatrix halves,
                                        Bounds<float> tensor, Bounds<float> single,
                                        Bounds<double> twice) {
    for (long long j = warp_in_grid(); j < padded; j += warps_in_grid()) {
        Centre centre = {j >= halves.count, 0, 0, 0};
        const double* slopes = form.slopes + (centre.padding ? 0 : j * d);
        if (!centre.padding) {
            if (source.centres) source.derive<DIVERGENCE>(j, d, roundings.twice, form);
            double squares = 0;
#pragma unroll 4
            for (int column = lane_id(); column < d; column += WARP) {
                squares = fma(slopes[column], slopes[column], squares);
            }
            centre = {false, sqrt(lane_sum(squares)) + SHORTEST, form.intercepts[j], form.noise[j]};
        }
        bound_scans(single, j, centre, d, roundings.single);
        bound_scans(twice, j, centre, d, roundings.twice);
        if (halves.pieces) pack_halves(halves, tensor, j, centre, slopes, d, roundings.tensor);
    }
}
