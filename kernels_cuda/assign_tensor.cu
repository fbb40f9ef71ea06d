// Assignment on the tensor cores, in fp16 with float32 sums. It never stores n x k.
//
// `assign_tensor` labels every row, and lists those whose runner-up is within the error bound.
// `list_candidates` scores those rows again, and notes the few centres that could be nearest, for
// assign_direct.cu to settle. tensor_tiles.cuh has the thread mapping and the limiting resource.
#include "tensor_tiles.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    assign_tensor(HalfOperands operands, Bounds<float> bounds, float noise, RowList every_row,
                  int* labels, RowList undecided, float* limits, int* candidate_counts) {
    DYNAMIC_SHARED(uint4, shared);
    const int size = every_row.size(operands.row_count), first = blockIdx.x * TILE_ROWS;
    if (first >= size) return;

    TensorTiles tiles(operands, every_row, first, size, shared);
    Leaders<float, SCORES_A_ROW> leaders[ROWS_A_THREAD];
    tiles.score([&](int r, int tile, const float (&scores)[SCORES_A_ROW]) {
        leaders[r].offer(scores, tile);
    });

#pragma unroll
    for (int r = 0; r < ROWS_A_THREAD; ++r) {
        TopTwo<float> top = leaders[r].finish([](int tile, int at) { return centre_at(tile, at); });
        top.merge_lanes(1);  // Four lanes share a row.
        top.merge_lanes(2);
        const int row = first + row_in_tile(r);
        if (lane_id() % 4 != 0 || row >= size) continue;
        labels[row] = top.winner;
        const float limit = top.limit(bounds, tiles.lengths[r], noise);
        if (!(top.second > limit)) {
            const int slot = undecided.append(row);
            limits[slot] = limit;
            candidate_counts[slot] = 0;
        }
    }
}

// candidates[slot, capacity] gets the centres in any order. A count can pass the capacity.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    list_candidates(HalfOperands operands, RowList undecided, const float* limits, int capacity,
                    int* candidate_counts, int* candidates) {
    DYNAMIC_SHARED(uint4, shared);
    const int size = undecided.size(0);
    for (int first = blockIdx.x * TILE_ROWS; first < size; first += gridDim.x * TILE_ROWS) {
        float limit[ROWS_A_THREAD];
        int room[ROWS_A_THREAD];  // A row that has overflowed needs no more atomics.
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) {
            limit[r] = limits[min(first + row_in_tile(r), size - 1)];
            room[r] = first + row_in_tile(r) < size;
        }
        TensorTiles tiles(operands, undecided, first, size, shared);
        tiles.score([&](int r, int tile, const float (&scores)[SCORES_A_ROW]) {
            unsigned possible = 0;
#pragma unroll
            for (int i = 0; i < SCORES_A_ROW; ++i)
                possible |= (scores[i] > limit[r] ? 0u : 1u) << i;
            const int slot = first + row_in_tile(r);
            for (; possible && room[r]; possible &= possible - 1) {
                const int centre = centre_at(tile, __ffs(possible) - 1);
                if (centre >= operands.k) break;
                const int place = atomicAdd(candidate_counts + slot, 1);
                room[r] = place < capacity;
                if (room[r]) candidates[slot * capacity + place] = centre;
            }
        });
    }
}
