// Kernels that are correct when `bug` is false.
#include "ptx.cuh"

template <class T>
__device__ T* static_tile() {
    __shared__ __align__(16) T tile[64];
    return tile;
}

// Each of these runs blocks of 64 threads, and writes one value a thread.

extern "C" __global__ void missing_barrier(const int* in, int* out, bool bug) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[threadIdx.x ^ 32];
    if (!bug) __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ^ 32];
}

extern "C" __global__ void missing_barrier_before_reuse(const int* in, int* out, bool bug) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[threadIdx.x ^ 32];
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ^ 32];
    if (!bug) __syncthreads();
    tile[threadIdx.x] = 0;
}

extern "C" __global__ void missing_warp_barrier(const int* in, int* out, bool bug) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[threadIdx.x ^ 1];
    if (!bug) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

extern "C" __global__ void missing_wait(const int* in, int* out, bool bug) {
    int* tile = static_tile<int>();
    if (threadIdx.x < 16) copy_async_16(tile + 4 * threadIdx.x, in + 4 * threadIdx.x, true);
    copy_async_commit();
    if (!bug) copy_async_commit();
    copy_async_wait<1>();
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x];
}

// The first block leaves zeros behind, which the second must not be able to rely on.
__device__ void count_on_zeros(int* tile, const int* in, int* out, bool bug) {
    if (blockIdx.x == 0 || !bug) tile[threadIdx.x] = 0;
    __syncthreads();
    if (blockIdx.x == 1) out[threadIdx.x] = tile[threadIdx.x] + in[threadIdx.x];
}

extern "C" __global__ void uninitialised_static(const int* in, int* out, bool bug) {
    count_on_zeros(static_tile<int>(), in, out, bug);
}

extern "C" __global__ void uninitialised_dynamic(const int* in, int* out, bool bug) {
    DYNAMIC_SHARED(int, tile);
    count_on_zeros(tile, in, out, bug);
}

extern "C" __global__ void read_past_the_end(const int* in, int* out, bool bug) {
    out[threadIdx.x] = in[threadIdx.x + bug];
}

extern "C" __global__ void past_static_shared(const int* in, int* out, bool bug) {
    __shared__ int tile[64];
    tile[threadIdx.x + bug] = in[threadIdx.x];
    out[threadIdx.x] = tile[threadIdx.x];
}

extern "C" __global__ void past_dynamic_shared(const int* in, int* out, bool bug) {
    DYNAMIC_SHARED(int, tile);
    tile[threadIdx.x + bug] = in[threadIdx.x];
    out[threadIdx.x] = tile[threadIdx.x];
}

extern "C" __global__ void misaligned_vector(const int* in, int* out, bool bug) {
    out[threadIdx.x] = in[threadIdx.x] * reinterpret_cast<const int4*>(in + bug)->y;
}

extern "C" __global__ void misaligned_copy(const int* in, int* out, bool bug) {
    if (threadIdx.x == 0) copy_async_16(static_tile<int>(), in + bug, true);
    out[threadIdx.x] = in[threadIdx.x];
}

extern "C" __global__ void divergent_barrier(const int* in, int* out, bool bug) {
    if (bug && threadIdx.x < 32) __syncthreads();
    __syncthreads();
    out[threadIdx.x] = in[threadIdx.x];
}

extern "C" __global__ void shuffle_after_exit(const int* in, int* out, bool bug) {
    if (bug && threadIdx.x == 7) return;
    out[threadIdx.x] = __shfl_xor_sync(~0u, in[threadIdx.x ^ 1], 1);
}

// Writes the blocks' numbers in the order in which they run.
extern "C" __global__ void record_order(int* next, int* order) {
    order[atomicAdd(next, 1)] = blockIdx.x;
}
