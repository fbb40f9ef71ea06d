// One warp fills the table of a pair of time series, 32 rows at a time.
//
// A lane keeps to one row, and runs one column behind the lane above it, so that a shuffle brings
// it the cell above. Only the bottom row of each strip goes through memory.
#ifndef GPUKM_WARPING_CUH
#define GPUKM_WARPING_CUH

#include "common.cuh"

enum Kernel { DTW, SOFT_DTW, GAK };

// The shares of a cell's paths that come from each side, and the slope of its cost.
struct Shares {
    double diagonal, up, left, slope;
};

// A rule gives a cell from its squared distance and its neighbours, and a `Note` of its shares.
struct Hard {
    using Note = unsigned char;

    __device__ double cell(double squares, double diagonal, double up, double left,
                           Note& note) const {
        const double higher = fmin(up, diagonal);
        note = left < higher ? 2 : up < diagonal;
        return squares + fmin(left, higher);
    }

    __device__ static Shares shares(Note note) {
        return {note == 0 ? 1.0 : 0.0, note == 1 ? 1.0 : 0.0, note == 2 ? 1.0 : 0.0, 1.0};
    }
};

// Cells are logarithms, in units of gamma.
struct Soft {
    struct Note {
        double diagonal, up, slope;
    };

    double rate;
    bool gak;

    __device__ double cell(double squares, double diagonal, double up, double left,
                           Note& note) const {
        const double least = fmin(fmin(diagonal, up), left), cost = squares * rate;
        const double from_diagonal = exp(least - diagonal), from_above = exp(least - up);
        const double inverse = 1 / (from_diagonal + from_above + exp(least - left));
        const double divisor = gak ? 2 - exp(-cost) : 1;
        note = {from_diagonal * inverse, from_above * inverse, gak ? 2 / divisor : 1};
        return least + cost + log(divisor * inverse);
    }

    __device__ static Shares shares(const Note& note) {
        return {note.diagonal, note.up, fmax(1 - note.diagonal - note.up, 0.0), note.slope};
    }
};

// Series of shape (series, steps, channels), and the one that each pair takes.
struct Side {
    const double* values;
    const int* lengths;
    const long long* numbers;
    int steps;
};

struct Table {
    const double *left, *right;
    int height, width, channels, below, above;

    __device__ Table(const Side& rows, const Side& columns, long long pair, int channels_,
                     int radius) {
        const long long a = rows.numbers[pair], b = columns.numbers[pair];
        channels = channels_;
        left = rows.values + a * rows.steps * channels;
        right = columns.values + b * columns.steps * channels;
        height = rows.lengths[a];
        width = columns.lengths[b];
        below = radius + max(height - width, 0);
        above = radius + max(width - height, 0);
    }

    // The columns that the band takes in the strip that starts at row `top`.
    __device__ int start(int top) const { return max(0, top - below); }
    __device__ int stop(int top) const { return min(width, top + WARP + above); }

    __device__ bool has(int i, int j) const {
        return i < height && j >= 0 && j < width && j - i <= above && i - j <= below;
    }

    __device__ double squares(int i, int j) const {
        double sum = 0;
        for (int channel = 0; channel < channels; ++channel) {
            const double gap = left[i * channels + channel] - right[j * channels + channel];
            sum += gap * gap;
        }
        return sum;
    }
};

struct StripEnd {
    double corner;  // The table's last cell, if the strip has it.
    double least;   // Of the strip's bottom row.
};

// Fill the strip at `top` from the row `over` it. `under`, which may be the same array, gets its
// bottom row, and `tape` its notes by turn and lane. Either may be null.
template <typename Rule>
__device__ StripEnd fill_strip(const Table& table, const Rule& rule, int top, const double* over,
                               double* under, typename Rule::Note* tape) {
    const double never = infinity<double>();
    const int lane = lane_id(), i = top + lane, start = table.start(top), stop = table.stop(top);
    const int known = top ? table.stop(top - WARP) : 0;
    double cell = never, diagonal = never, corner = never, least = never;
    if (lane == 0) diagonal = top == 0 ? 0 : start ? over[start - 1] : never;
    const int turns = stop - start + min(WARP, table.height - top) - 1;
    for (int turn = 0; turn < turns; ++turn) {
        const int j = start + turn - lane;
        double up = __shfl_up_sync(WHOLE_WARP, cell, 1);
        if (lane == 0) up = j < known ? over[j] : never;
        if (table.has(i, j)) {
            typename Rule::Note note;
            corner = cell = rule.cell(table.squares(i, j), diagonal, up, cell, note);
            least = fmin(least, cell);
            if (tape) tape[turn * WARP + lane] = note;
        } else {
            cell = never;
        }
        if (under && lane == WARP - 1 && j >= start) under[j] = cell;
        diagonal = up;
    }
    __syncwarp();
    const int last = min(WARP, table.height - top) - 1;
    return {__shfl_sync(WHOLE_WARP, corner, last), __shfl_sync(WHOLE_WARP, least, last)};
}

#endif
