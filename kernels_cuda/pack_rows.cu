// The fp16 copy of the rows, made once a fit.
//
//   halves[n, pitch] = round((feature(x) - shift) * scale),  lengths[n] as halves.cuh defines them
//
// Eight lanes take a row, so each reads a whole 32-byte sector. Limited by memory bandwidth.
#include "bounds.cuh"
#include "halves.cuh"
#include "rows.cuh"

constexpr int LANES_A_ROW = 8;
constexpr int ROWS_A_WARP = WARP / LANES_A_ROW;

extern "C" __global__ void pack_rows(Rows rows, Frame frame, int pitch, unsigned short* halves,
                                     float* lengths) {
    const int first_column = lane_id() % LANES_A_ROW;
    for (long long first = warp_in_grid() * ROWS_A_WARP; first < rows.count;
         first += warps_in_grid() * ROWS_A_WARP) {
        const long long row = first + lane_id() / LANES_A_ROW;
        HalfRounding rounding;
        for (int column = first_column; column < pitch && row < rows.count; column += LANES_A_ROW) {
            const double x = column < rows.width ? frame.read<DIVERGENCE>(rows, row, column) : 0.0;
            halves[row * pitch + column] = rounding.round(x);
        }
        rounding.sum_over_lanes<LANES_A_ROW>();
        const double lost = rounding.lost_squares / (RESIDUAL_RATIO * RESIDUAL_RATIO);
        if (first_column == 0 && row < rows.count) {
            lengths[row] =
                row_length<float>(rounding.kept_squares >= lost ? rounding.kept_squares : lost);
        }
    }
}
