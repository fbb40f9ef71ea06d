// Lets the block that finishes last sum up for the grid, which saves a launch.
#ifndef GPUKM_LAST_BLOCK_CUH
#define GPUKM_LAST_BLOCK_CUH

// Every thread calls it. The last block then sees all that the others wrote, and `done` is zero
// again.
__device__ __forceinline__ bool is_last_block(int* done) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicAdd(done, 1) + 1 == gridDim.x;
        __threadfence();
        if (last) *done = 0;
    }
    return __syncthreads_or(last);
}

#endif
