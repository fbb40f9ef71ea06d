// The fp16 copy of the rows, and their lengths, as halves.cuh defines both. It is made once a fit.
//
// Four lanes take a row, and each a piece at a time, so that a warp reads and writes whole lines.
// Limited by memory bandwidth.
#include "halves.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;
constexpr int LANES_A_ROW = THREADS / SLAB;

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    pack_rows(Rows rows, Frame frame, HalfMatrix halves, float* lengths) {
    halves.tile = SLAB;  // As a constant, it costs no division.
    const int member = threadIdx.x % LANES_A_ROW;
    for (long long slab = blockIdx.x; slab < halves.tiles(); slab += gridDim.x) {
        const long long place = slab * SLAB + threadIdx.x / LANES_A_ROW;
        const long long row = min(place, rows.count - 1);  // The padding repeats the last row.
        HalfRounding rounding;
        for (int piece = member; piece < halves.width; piece += LANES_A_ROW) {
            const int first = piece * HALVES_A_PIECE;
            if (first >= rows.width) {
                *halves.piece(place, piece) = {0, 0, 0, 0};
                continue;
            }
            double x[HALVES_A_PIECE];
            rows.eight_points(row, first, x);
#pragma unroll
            for (int i = 0; i < HALVES_A_PIECE; ++i) {
                x[i] = first + i < rows.width ? frame.place<DIVERGENCE>(rows, x[i], first + i) : 0;
            }
            *halves.piece(place, piece) = rounding.round(x);
        }
        rounding.sum_over_lanes<LANES_A_ROW>();
        const double lost = rounding.lost_squares / (RESIDUAL_RATIO * RESIDUAL_RATIO);
        const float length = sqrtf(rounding.kept_squares >= lost ? rounding.kept_squares : lost);
        const unsigned short bits = half_above(length);
        __syncwarp();  // The last columns overwrite other lanes' zeros.
        static_assert(LANES_A_ROW == 1 + BASE_PARTS);
        halves.set(place, rows.width + member, member ? half_bits(base_unit(member - 1)) : bits);
        if (member == 0 && place == row) {
            const bool fits = length * (1 + 0x1p-9f) < LONGEST_HALF_ROW;
            lengths[row] = fits ? half_value(bits) : infinity<float>();
        }
    }
}
