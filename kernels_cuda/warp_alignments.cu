// What each pair of time series aligns with each step of its left series, and its cost:
//
//   sums[i] = sum over j of E[i, j] slope[i, j] (right[j], 1)
//
// where E is the chance that the path takes the cell. A warp takes a pair. On the way down it keeps
// the bottom row of every strip; on the way back it fills each strip again onto a tape, and lets E
// flow through it. `results` must be zero. Limited by float64 arithmetic.
#include "warping.cuh"

// `flow` has what the strip below sent to each column, and gets what this one sends up.
template <typename Rule>
__device__ void flow_back(const Table& table, int top, const typename Rule::Note* tape,
                          double* flow, double* sums) {
    const int lane = lane_id(), i = top + lane, start = table.start(top), stop = table.stop(top);
    const int channels = table.channels;
    double sent = 0, leftward = 0, slanting = 0, mass = 0;
    for (int turn = stop - start + min(WARP, table.height - top) - 2; turn >= 0; --turn) {
        const int j = start + turn - lane;
        double chance = __shfl_down_sync(WHOLE_WARP, sent, 1);
        sent = slanting;
        slanting = 0;
        if (table.has(i, j)) {
            if (lane == WARP - 1) chance = flow[j];
            chance = i == table.height - 1 && j == table.width - 1 ? 1 : chance + leftward;
            const Shares shares = Rule::shares(tape[turn * WARP + lane]);
            sent += chance * shares.up;
            leftward = chance * shares.left;
            slanting = chance * shares.diagonal;
            const double weight = chance * shares.slope;
            mass += weight;
            for (int channel = 0; weight > 0 && channel < channels; ++channel) {
                sums[i * (channels + 1) + channel] += weight * table.right[j * channels + channel];
            }
        }
        if (lane == 0 && j < stop) flow[j] = sent;
    }
    if (lane == 0 && start) flow[start - 1] = slanting;
    if (i < table.height) sums[i * (channels + 1) + channels] = mass;
    __syncwarp();
}

// `scratch` holds the flow, a row for each strip but the last, and the tape.
template <typename Rule>
__device__ double align(const Table& table, const Rule& rule, double* scratch, double* sums) {
    const int last = (table.height - 1) / WARP;
    const long long pitch = table.width;
    auto* tape = reinterpret_cast<typename Rule::Note*>(scratch + (last + 1) * pitch);
    for (int j = lane_id(); j < table.width; j += WARP) scratch[j] = 0;
    for (int strip = 0; strip < last; ++strip) {
        double* over = scratch + strip * pitch;
        fill_strip(table, rule, strip * WARP, over, over + pitch, nullptr);
    }
    double cost = 0;
    for (int strip = last; strip >= 0; --strip) {
        const double* over = scratch + strip * pitch;
        const StripEnd end = fill_strip(table, rule, strip * WARP, over, nullptr, tape);
        if (strip == last) cost = end.corner;
        flow_back<Rule>(table, strip * WARP, tape, scratch, sums);
    }
    return cost;
}

extern "C" __global__ void warp_alignments(const double* left, const int* left_lengths,
                                           const long long* lefts, int height, const double* right,
                                           const int* right_lengths, const long long* rights,
                                           int width, long long count, int channels, int radius,
                                           int kernel, double rate, double gamma, double* scratch,
                                           long long scratch_pitch, double* results) {
    const Side rows = {left, left_lengths, lefts, height};
    const Side columns = {right, right_lengths, rights, width};
    const long long pitch = height * (channels + 1LL) + 1;
    double* own = scratch + warp_in_grid() * scratch_pitch;
    for (long long pair = warp_in_grid(); pair < count; pair += warps_in_grid()) {
        const Table table(rows, columns, pair, channels, radius);
        double* sums = results + pair * pitch;
        const double cost = kernel == DTW ? align(table, Hard{}, own, sums)
                                          : align(table, Soft{rate, kernel == GAK}, own, sums);
        if (lane_id() == 0) sums[pitch - 1] = cost * gamma;
    }
}
