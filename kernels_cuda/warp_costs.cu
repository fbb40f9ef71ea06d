// The DTW, soft-DTW or log-GAK cost of each pair of time series:
//
//   R[i, j] = cost(i, j) + min(R[i - 1, j - 1], R[i - 1, j], R[i, j - 1]), with a soft min or not
//
// A warp takes a pair, and has one row of `scratch`. It gives up once a whole row is above the
// pair's limit. Limited by float64 arithmetic.
#include "warping.cuh"

template <typename Rule>
__device__ double cost_of(const Table& table, const Rule& rule, double limit, double* row) {
    const double never = infinity<double>();
    if (limit < 0) return never;
    StripEnd end = {never, never};
    for (int top = 0; top < table.height; top += WARP) {
        end = fill_strip(table, rule, top, row, row, nullptr);
        if (end.least > limit) return never;
    }
    return end.corner > limit ? never : end.corner;
}

extern "C" __global__ void warp_costs(const double* left, const int* left_lengths,
                                      const long long* lefts, int height, const double* right,
                                      const int* right_lengths, const long long* rights, int width,
                                      long long count, int channels, int radius, int kernel,
                                      double rate, double gamma, double* scratch,
                                      long long scratch_pitch, const double* limits,
                                      double* costs) {
    const Side rows = {left, left_lengths, lefts, height};
    const Side columns = {right, right_lengths, rights, width};
    double* row = scratch + warp_in_grid() * scratch_pitch;
    for (long long pair = warp_in_grid(); pair < count; pair += warps_in_grid()) {
        const Table table(rows, columns, pair, channels, radius);
        const double limit = limits ? limits[pair] : infinity<double>();
        const double cost = kernel == DTW ? cost_of(table, Hard{}, limit, row)
                                          : cost_of(table, Soft{rate, kernel == GAK}, limit, row);
        if (lane_id() == 0) costs[pair] = cost * gamma;
    }
}
