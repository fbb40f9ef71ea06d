// The repeatable reduction: sum of w * lift(x), and of w, for each cluster.
//
//   totals[k, limbs, d + 1] += digits of the rows that joined - digits of the rows that left
//
// A warp finds the changed rows of a batch, and each lane then takes a column of them. Totals that
// are small enough to be contended are summed in shared memory first. Limited by the rate of
// atomics in the first iteration, and later by reading the labels.
#include "common.cuh"
#include "digits.cuh"
#include "ptx.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;
constexpr int LARGEST_BATCH = 128;
constexpr int LOADS = 4;

struct __align__(16) Move {
    int row, joined, left;  // `left` may be -1.
};

struct Membership {
    const int* labels;
    int* previous;  // If null, every row joins.
    const bool* halt;
    int batch;      // The rows that a warp looks at together.
    int remembers;  // Whether `previous` is to become `labels`.

    __device__ __forceinline__ int find_moves(int first, int count, Move* moves) const {
        Move seen[LARGEST_BATCH / WARP];
#pragma unroll
        for (int i = 0; i < LARGEST_BATCH / WARP; ++i) {
            const int place = i * WARP + lane_id(), row = first + place;
            const bool real = place < batch && row < count;
            seen[i] = {row, real ? labels[row] : -1, real && previous ? previous[row] : -1};
        }
        int found = 0;
#pragma unroll
        for (const Move& move : seen) {
            const unsigned changed = __ballot_sync(WHOLE_WARP, move.joined != move.left);
            if (move.joined != move.left) {
                moves[found + __popc(changed & ((1u << lane_id()) - 1))] = move;
                if (remembers) previous[move.row] = move.joined;
            }
            found += __popc(changed);
        }
        return found;
    }
};

template <class Memory>
__device__ __forceinline__ void make_moves(const Rows& rows, const FixedPoint& format,
                                           const Move* moves, int count, Digit* totals) {
    const int pitch = rows.width + 1;
    const int bits = min(5, 32 - __clz(rows.width - 1));  // Narrow rows share a warp.
    const int lanes = 1 << bits, at_once = WARP >> bits;
    for (int column = lane_id() & (lanes - 1); column < rows.width; column += lanes) {
        const double factor = __ldg(format.factors + column);
        for (int first = lane_id() >> bits; first < count; first += LOADS * at_once) {
            Move move[LOADS];
            double x[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                move[i] = moves[min(first + i * at_once, count - 1)];
            }
            rows.points([&](int i) { return Cell(move[i].row, column); }, x);
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                if (first + i * at_once >= count) break;
                const double scaled =
                    rows.lift<DIVERGENCE>(x[i]) * rows.weight(move[i].row) * factor;
                format.move<Memory>(scaled, move[i].joined, move[i].left, totals + column, pitch);
            }
        }
    }
    for (int i = lane_id(); i < count; i += WARP) {
        const double scaled = rows.weight(moves[i].row) * __ldg(format.factors + rows.width);
        format.move<Memory>(scaled, moves[i].joined, moves[i].left, totals + rows.width, pitch);
    }
}

// `shared_cells` is the size of the totals, or 0 if they are too large for shared memory.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
    gradient_sums(Rows rows, FixedPoint format, Membership membership, int shared_cells,
                  long long* signed_totals) {
    DYNAMIC_SHARED(Digit, block_totals);
    __shared__ Move moves_of_warps[THREADS / WARP][LARGEST_BATCH];
    if (halted(membership.halt)) return;
    Move* moves = moves_of_warps[warp_in_block()];
    Digit* totals = reinterpret_cast<Digit*>(signed_totals);
    for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS) block_totals[cell] = 0;
    __syncthreads();

    const int count = static_cast<int>(rows.count), batch = membership.batch;
    for (int first = warp_in_grid() * batch; first < count; first += warps_in_grid() * batch) {
        const int found = membership.find_moves(first, count, moves);
        __syncwarp();
        if (found && shared_cells) {
            make_moves<InSharedMemory>(rows, format, moves, found, block_totals);
        } else if (found) {
            make_moves<InGlobalMemory>(rows, format, moves, found, totals);
        }
        __syncwarp();
    }

    __syncthreads();
    for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS) {
        if (block_totals[cell]) atomicAdd(totals + cell, block_totals[cell]);
    }
}
