// The repeatable reduction: sum of w * lift(x), and of w, for each cluster.
//
//   totals[k, limbs, d + 1] += digits of the rows that joined - digits of the rows that left
//
// A warp finds the changed rows among 32, and deals their cells to its lanes. Totals that are small
// enough to be contended are summed in shared memory first. Limited by the rate of atomics in the
// first iteration, and later by reading the labels.
#include "common.cuh"
#include "digits.cuh"
#include "ptx.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;

struct Move {
    int row, joined, left;  // The row counts from the first of the warp's 32; `left` may be -1.
};

__device__ void move_cell(const Rows& rows, const FixedPoint& format, long long row,
                          const Move& move, int column, Digit* totals) {
    const double value = column < rows.width ? rows.lifted<DIVERGENCE>(row, column) : 1.0;
    format.move(value * rows.weight(row), column, move.joined, move.left, rows.width + 1, totals);
}

// With null `previous` every row joins. `shared_cells` is the size of the totals, or 0 if they are
// too large for shared memory.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gradient_sums(Rows rows, FixedPoint format, const int* labels, const int* previous,
                  int shared_cells, long long* signed_totals) {
    DYNAMIC_SHARED(Digit, block_totals);
    __shared__ Move moves_of_warps[THREADS / WARP][WARP];
    Move* moves = moves_of_warps[warp_in_block()];
    Digit* totals = reinterpret_cast<Digit*>(signed_totals);
    for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS) block_totals[cell] = 0;
    __syncthreads();

    const int lane = lane_id(), pitch = rows.width + 1;
    for (long long first = warp_in_grid() * WARP; first < rows.count;
         first += warps_in_grid() * WARP) {
        Move mine = {lane, -1, -1};
        if (first + lane < rows.count) {
            mine.joined = labels[first + lane];
            mine.left = previous ? previous[first + lane] : -1;
        }
        const unsigned changed = __ballot_sync(WHOLE_WARP, mine.joined != mine.left);
        if (mine.joined != mine.left) moves[__popc(changed & ((1u << lane) - 1))] = mine;
        __syncwarp();
        for (int cell = lane; cell < __popc(changed) * pitch; cell += WARP) {
            const Move move = moves[cell / pitch];
            move_cell(rows, format, first + move.row, move, cell % pitch,
                      shared_cells ? block_totals : totals);
        }
        __syncwarp();
    }

    __syncthreads();
    for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS) {
        if (block_totals[cell]) atomicAdd(totals + cell, block_totals[cell]);
    }
}
