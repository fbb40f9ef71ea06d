// sizes[j] += the rows whose label is j. A negative label is not counted.
//
// Where the clusters are few enough to be contended, a block counts in shared memory first. Limited
// by memory bandwidth.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int FEW = 4096;
constexpr int LOADS = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
    count_labels(const int* labels, long long count, int k, unsigned long long* sizes) {
    __shared__ unsigned of_block[FEW];
    const int shared_sizes = k <= FEW ? k : 0;
    for (int j = threadIdx.x; j < shared_sizes; j += THREADS) of_block[j] = 0;
    __syncthreads();
    for (long long first = thread_in_grid(); first < count; first += LOADS * threads_in_grid()) {
        int found[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const long long row = first + i * threads_in_grid();
            found[i] = row < count ? labels[row] : -1;
        }
#pragma unroll
        for (const int label : found) {
            if (label >= 0 && shared_sizes) atomicAdd(of_block + label, 1u);
            if (label >= 0 && !shared_sizes) atomicAdd(sizes + label, 1ull);
        }
    }
    __syncthreads();
    for (int j = threadIdx.x; j < shared_sizes; j += THREADS) {
        if (of_block[j]) atomicAdd(sizes + j, static_cast<unsigned long long>(of_block[j]));
    }
}
