// Copies of the rows `index` as they are stored, with their numbers, scales, weights and a note.
//
// The twin of `Draws.gather`. A warp takes a row. Limited by the latency of one launch.
#include "rows.cuh"

template <typename Stored>
__device__ __forceinline__ void copy_row(const Rows& rows, long long row, long long place,
                                         void* values) {
    Stored* copy = static_cast<Stored*>(values) + place * rows.width;
#pragma unroll 4
    for (int i = lane_id(); i < rows.width; i += WARP) {
        copy[i] = stored_at<Stored>(rows.address(Cell(row, i)));
    }
}

// `table` has a column of weights, and one for `note` unless that is null.
extern "C" __global__ void __launch_bounds__(128)
    gather_rows(Rows rows, const long long* index, long long count, long long offset, int itemsize,
                const double* note, long long* numbers, void* values, double* scales,
                double* table) {
    for (long long place = warp_in_grid(); place < count; place += warps_in_grid()) {
        const long long row = index[place];
        if (itemsize == 1) copy_row<unsigned char>(rows, row, place, values);
        if (itemsize == 2) copy_row<unsigned short>(rows, row, place, values);
        if (itemsize == 4) copy_row<unsigned>(rows, row, place, values);
        if (itemsize == 8) copy_row<unsigned long long>(rows, row, place, values);
        if (lane_id() != 0) continue;
        numbers[place] = row + offset;
        if (scales) scales[place] = rows.scales[row];
        table[note ? 2 * place : place] = rows.weight(row);
        if (note) table[2 * place + 1] = note[row];
    }
}
