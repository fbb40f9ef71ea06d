// sums[64, 64] = A B^T on the tensor cores, for operands in the layout of halves.cuh. One block of
// 128 threads, with 4096 bytes of shared memory.
#include "halves.cuh"
#if WGMMA
#include "hopper_ptx.cuh"
#endif

extern "C" __global__ void tensor_sums(HalfMatrix a, HalfMatrix b, float* sums) {
    DYNAMIC_SHARED(uint4, shared);
    const int lane = lane_id(), first_row = 16 * warp_in_block();
    float own[32] = {};
    for (int piece = 0; piece < a.width; piece += 2) {
        __syncthreads();
        shared[threadIdx.x] = a.run(0, piece)[threadIdx.x];
        shared[2 * SLAB + threadIdx.x] = b.run(0, piece)[threadIdx.x];
#if WGMMA
        publish_barriers();  // For its fence.
        __syncthreads();
        const unsigned place = shared_address(shared) / 16;
        pin(own);
        begin_products();
        start_product(own, matrix_at(place, SLAB), matrix_at(place + 2 * SLAB, SLAB), piece);
        commit_products();
        await_products<0>();
        pin(own);
#else
        __syncthreads();
        unsigned rows[4], columns[4];
        load_matrices(rows, shared + lane / 16 * SLAB + first_row + lane % 16);
        for (int n = 0; n < 8; ++n) {
            load_matrices(columns, shared + (2 + lane / 8 % 2) * SLAB + 8 * n + lane % 8);
            mma_16x8x16(reinterpret_cast<float (&)[4]>(own[4 * n]), rows, columns[0], columns[1]);
        }
#endif
    }
    for (int i = 0; i < 32; ++i) {
        sums[(first_row + lane / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + lane % 4 * 2 + i % 2] =
            own[i];
    }
}
