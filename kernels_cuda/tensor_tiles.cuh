// Lower bounds on the scores of 256 rows against every centre, on the tensor cores.
//
//   bound[i, j] = base[j] - length[i] * spread[j] + <row_halves[i], centre_halves[j]>
//
// A block of 8 warps holds 256 rows; each warp multiplies its 32 rows by 64 centres at a time, and
// hands the result, still in registers, to a visitor. Operands pass through shared memory in chunks
// of 32 columns, by a three-stage cp.async pipeline. If all of the rows' chunks fit, they are
// fetched once and stay, and the limit is the rate of ldmatrix; if not, it is L2 bandwidth.
#ifndef GPUKM_TENSOR_TILES_CUH
#define GPUKM_TENSOR_TILES_CUH

#include "bounds.cuh"
#include "halves.cuh"

constexpr int THREADS = 256;
constexpr int TILE_ROWS = 256;
constexpr int TILE_CENTRES = 64;
constexpr int STAGES = 3;
constexpr int PIECES = 4;  // Of 16 bytes, in a row of a chunk.

constexpr int ROWS_A_THREAD = 4;
constexpr int SCORES_A_ROW = 16;  // That one thread holds, of a tile's 64.

constexpr int ROW_CHUNK = TILE_ROWS * PIECES;  // Sizes in pieces.
constexpr int CENTRE_CHUNK = TILE_CENTRES * PIECES;
constexpr int STARTS = TILE_CENTRES * 2 * sizeof(float) / sizeof(uint4);
constexpr int STAGE = CENTRE_CHUNK + STARTS;

static_assert(TILE_ROWS == THREADS, "each warp takes 32 rows");
static_assert(CENTRE_CHUNK == THREADS, "each thread fetches one piece of the centres");
static_assert(PIECES * HALVES_A_PIECE == 32, "a chunk is two steps of mma.m16n8k16");

struct HalfOperands {
    const unsigned short* rows;
    const float* lengths;
    const unsigned short* centres;
    const float* starts;  // Of the centres' Bounds.
    int row_count;
    int k;
    int pitch;
    int rows_stay;  // Whether shared memory has a slot for every chunk of the rows.
};

// Pieces are permuted within a row, so that the eight rows of an ldmatrix meet no bank twice.
__device__ __forceinline__ int swizzled(int row, int piece) {
    return row * PIECES + (piece ^ ((row >> 1) & 3));
}

// Which row of the block a thread's `r`th row is, and which centre its score at `position`.
__device__ __forceinline__ int row_in_tile(int r) {
    return warp_in_block() * WARP + 8 * r + lane_id() / 4;
}

__device__ __forceinline__ int centre_at(int tile, int position) {
    return tile * TILE_CENTRES + 8 * (position / 2) + 2 * (lane_id() % 4) + position % 2;
}

class TensorTiles {
  public:
    float lengths[ROWS_A_THREAD];

    // Takes the rows in the slots of `list` from `first`. Slots from `size` on repeat the last row.
    __device__ __forceinline__ TensorTiles(const HalfOperands& operands, const RowList& list,
                                           int first, int size, uint4* shared)
        : operands(operands), stages(shared), row_slots(shared + STAGES * STAGE) {
        chunks = (operands.pitch + PIECES * HALVES_A_PIECE - 1) / (PIECES * HALVES_A_PIECE);
        tiles = (operands.k + TILE_CENTRES - 1) / TILE_CENTRES;
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) {
            lengths[r] = operands.lengths[list.row(min(first + row_in_tile(r), size - 1))];
            fetched_rows[r] = list.row(min(first + fetched_row(r), size - 1));
        }
    }

    // Calls visit(r, tile, scores) for each of the thread's rows and each tile of centres.
    template <class Visitor>
    __device__ __forceinline__ void score(Visitor visit) {
        __syncthreads();  // The rows before these may still be in use.
        for (int stage = 0; stage < STAGES - 1; ++stage) fetch_next(stage);
        int stage = 0;
        for (int tile = 0; tile < tiles; ++tile) {
            float sums[2][8][4];
            for (int chunk = 0; chunk < chunks; ++chunk) {
                copy_async_wait<STAGES - 2>();
                __syncthreads();  // This stage has landed, and the one before it is free.
                fetch_next((stage + STAGES - 1) % STAGES);
                if (chunk == 0) start(sums, stage);
                multiply(sums, stage, chunk);
                stage = (stage + 1) % STAGES;
            }
#pragma unroll
            for (int r = 0; r < ROWS_A_THREAD; ++r) {
                float scores[SCORES_A_ROW];
#pragma unroll
                for (int i = 0; i < SCORES_A_ROW; ++i)
                    scores[i] = sums[r / 2][i / 2][r % 2 * 2 + i % 2];
                visit(r, tile, scores);
            }
        }
    }

  private:
    const HalfOperands& operands;
    uint4* stages;
    uint4* row_slots;
    int chunks, tiles;
    int fetched_rows[ROWS_A_THREAD];
    int next_tile = 0, next_chunk = 0;

    __device__ __forceinline__ static int fetched_row(int r) {
        return r * (THREADS / PIECES) + threadIdx.x / PIECES;
    }

    __device__ __forceinline__ uint4* row_slot(int stage, int chunk) const {
        return row_slots + (operands.rows_stay ? chunk : stage) * ROW_CHUNK;
    }

    __device__ __forceinline__ void fetch_next(int stage) {
        if (next_tile < tiles) {
            const int piece = threadIdx.x % PIECES;
            const int wanted = (next_chunk * PIECES + piece) * HALVES_A_PIECE;
            const bool inside = wanted < operands.pitch;
            const long long column = inside ? wanted : 0, pitch = operands.pitch;
            const int first_centre = next_tile * TILE_CENTRES;
            copy_async_16(stages + stage * STAGE + swizzled(fetched_row(0), piece),
                          operands.centres + (first_centre + fetched_row(0)) * pitch + column,
                          inside);
            if (next_chunk == 0 && threadIdx.x < STARTS) {
                copy_async_16(stages + stage * STAGE + CENTRE_CHUNK + threadIdx.x,
                              operands.starts + 2 * first_centre + 4 * threadIdx.x, true);
            }
            if (next_tile == 0 || !operands.rows_stay) {
#pragma unroll
                for (int r = 0; r < ROWS_A_THREAD; ++r) {
                    copy_async_16(row_slot(stage, next_chunk) + swizzled(fetched_row(r), piece),
                                  operands.rows + fetched_rows[r] * pitch + column, inside);
                }
            }
            if (++next_chunk == chunks) next_chunk = 0, ++next_tile;
        }
        copy_async_commit();  // Even if empty, so that the waits count stages.
    }

    __device__ __forceinline__ void start(float (&sums)[2][8][4], int stage) const {
        const float4* pairs =
            reinterpret_cast<const float4*>(stages + stage * STAGE + CENTRE_CHUNK);
#pragma unroll
        for (int n = 0; n < 8; ++n) {
            const float4 pair = pairs[4 * n + lane_id() % 4];  // base and spread, of two centres
#pragma unroll
            for (int r = 0; r < ROWS_A_THREAD; ++r) {
                sums[r / 2][n][r % 2 * 2] = fmaf(-lengths[r], pair.y, pair.x);
                sums[r / 2][n][r % 2 * 2 + 1] = fmaf(-lengths[r], pair.w, pair.z);
            }
        }
    }

    __device__ __forceinline__ void multiply(float (&sums)[2][8][4], int stage, int chunk) const {
        const uint4* rows = row_slot(stage, chunk);
        const uint4* centres = stages + stage * STAGE;
        const int lane = lane_id();
#pragma unroll
        for (int piece = 0; piece < PIECES; piece += 2) {
            if ((chunk * PIECES + piece) * HALVES_A_PIECE >= operands.pitch) break;
            unsigned a[2][4];
#pragma unroll
            for (int m = 0; m < 2; ++m) {
                const int row = warp_in_block() * WARP + 16 * m + lane % 16;
                load_matrices(a[m], rows + swizzled(row, piece + lane / 16));
            }
#pragma unroll
            for (int n = 0; n < 8; n += 2) {
                unsigned b[4];
                const int centre = 8 * (n + lane / 16) + lane % 8;
                load_matrices(b, centres + swizzled(centre, piece + lane / 8 % 2));
#pragma unroll
                for (int m = 0; m < 2; ++m) {
                    mma_16x8x16(sums[m][n], a[m], b[0], b[1]);
                    mma_16x8x16(sums[m][n + 1], a[m], b[2], b[3]);
                }
            }
        }
    }
};

#endif
