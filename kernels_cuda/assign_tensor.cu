// Assignment on the tensor cores of any card, in fp16 with float32 sums. It never stores n x k.
//
// A block of 8 warps holds 256 rows; each warp multiplies its 32 rows by 64 centres at a time, and
// ranks the result in registers. Operands pass through shared memory in chunks of 32 columns, by a
// three-stage cp.async pipeline. If all of the rows' chunks fit, they are fetched once and stay,
// and the limit is the rate of ldmatrix; if not, it is L2 bandwidth.
#include "halves.cuh"
#include "shortlists.cuh"

constexpr int THREADS = 256;
constexpr int SLABS = 4;
constexpr int TILE_CENTRES = 64;
constexpr int STAGES = 3;
constexpr int PIECES = 4;  // In a chunk, which is two steps of mma.m16n8k16.

constexpr int ROWS_A_THREAD = 4;
constexpr int POSITIONS = TILE_CENTRES / QUAD;

static_assert(SLABS * SLAB == THREADS, "each warp takes 32 rows");
static_assert(SLAB * PIECES == THREADS && TILE_CENTRES == SLAB, "each thread fetches one piece");

using Sums = float[2][8][4];

class Pipeline {
  public:
    __device__ __forceinline__ Pipeline(const HalfMatrix& rows, const HalfMatrix& centres,
                                        bool rows_stay, uint4* shared)
        : rows(rows), centres(centres), rows_stay(rows_stay), shared(shared) {
        for (int first = 0; first < STAGES - 1; ++first) fetch_next(first);
    }

    // The products of the warp's rows with the next tile of centres.
    __device__ __forceinline__ void multiply(Sums& sums) {
        for (int first = 0; first < rows.width; first += PIECES) {
            copy_async_wait<STAGES - 2>();
            __syncthreads();  // This stage has landed, and the one before it is free.
            fetch_next((stage + STAGES - 1) % STAGES);
            add_step(sums, first, 0);
            if (first + 2 < rows.width) add_step(sums, first, 2);
            stage = (stage + 1) % STAGES;
        }
    }

  private:
    const HalfMatrix &rows, &centres;
    bool rows_stay;
    uint4* shared;
    int stage = 0, next_tile = 0, next_piece = 0;

    __device__ uint4* slab_at(int slot, int first, int slab) const {
        return shared + (STAGES + (rows_stay ? first / PIECES : slot) * SLABS + slab) * THREADS;
    }

    __device__ __forceinline__ void fetch_next(int slot) {
        if (next_tile * TILE_CENTRES < centres.count) {
            const bool inside = next_piece + threadIdx.x / SLAB < rows.width;
            const int offset = inside ? threadIdx.x : 0;
            copy_async_16(shared + slot * THREADS + threadIdx.x,
                          centres.run(next_tile, next_piece) + offset, inside);
            if (next_tile == 0 || !rows_stay) {
#pragma unroll
                for (int slab = 0; slab < SLABS; ++slab) {
                    const int number = blockIdx.x * SLABS + slab, last = (rows.count - 1) / SLAB;
                    copy_async_16(slab_at(slot, next_piece, slab) + threadIdx.x,
                                  rows.run(min(number, last), next_piece) + offset, inside);
                }
            }
            if ((next_piece += PIECES) >= rows.width) next_piece = 0, ++next_tile;
        }
        copy_async_commit();  // Even if empty, so that the waits count stages.
    }

    __device__ __forceinline__ void add_step(Sums& sums, int first, int piece) const {
        const int lane = lane_id(), warp = warp_in_block();
        const uint4* own_rows = slab_at(stage, first, warp / 2) + warp % 2 * WARP;
        unsigned a[2][4];
#pragma unroll
        for (int m = 0; m < 2; ++m) {
            load_matrices(a[m], own_rows + (piece + lane / 16) * SLAB + 16 * m + lane % 16);
        }
#pragma unroll
        for (int n = 0; n < 8; n += 2) {
            unsigned b[4];
            const int centre = 8 * (n + lane / 16) + lane % 8;
            load_matrices(b, shared + stage * THREADS + (piece + lane / 8 % 2) * SLAB + centre);
#pragma unroll
            for (int m = 0; m < 2; ++m) {
                mma_16x8x16(sums[m][n], a[m], b[0], b[1]);
                mma_16x8x16(sums[m][n + 1], a[m], b[2], b[3]);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    assign_tensor(HalfMatrix rows, const float* lengths, HalfMatrix centres, Bounds<float> bounds,
                  float noise, const bool* halt, int* labels, Shortlists shortlists,
                  int rows_stay) {
    DYNAMIC_SHARED(uint4, shared);
    if (halted(halt)) return;
    rows.tile = centres.tile = SLAB;  // As constants, they cost no multiplication.
    Pipeline pipeline(rows, centres, rows_stay, shared);
    Leaders<float, POSITIONS> leaders[ROWS_A_THREAD];
    for (int tile = 0; tile * TILE_CENTRES < centres.count; ++tile) {
        Sums sums = {};
        pipeline.multiply(sums);
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) {
            leaders[r].offer([&](int i) { return sums[r / 2][i / 2][r % 2 * 2 + i % 2]; }, tile);
        }
    }
#pragma unroll
    for (int r = 0; r < ROWS_A_THREAD; ++r) {
        const int row = blockIdx.x * THREADS + warp_in_block() * WARP + 8 * r + lane_id() / QUAD;
        const float length = lengths[min(row, rows.count - 1)];
        judge(leaders[r], bounds, length, noise, row, row < rows.count, labels, shortlists.notes);
    }
}
