// Small things that every kernel uses. Grids and blocks are one-dimensional throughout.
#ifndef GPUKM_COMMON_CUH
#define GPUKM_COMMON_CUH

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

template <typename Real>
__device__ __forceinline__ Real infinity() {
    return static_cast<Real>(__int_as_float(0x7f800000));
}

__device__ __forceinline__ int lane_id() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp_in_block() { return threadIdx.x / WARP; }

__device__ __forceinline__ long long warp_in_grid() {
    return static_cast<long long>(blockIdx.x) * (blockDim.x / WARP) + warp_in_block();
}

__device__ __forceinline__ long long warps_in_grid() {
    return static_cast<long long>(gridDim.x) * (blockDim.x / WARP);
}

__device__ __forceinline__ long long thread_in_grid() { return warp_in_grid() * WARP + lane_id(); }
__device__ __forceinline__ long long threads_in_grid() { return warps_in_grid() * WARP; }

// The sum over each aligned group of `Lanes` lanes, in every lane of the group.
template <int Lanes = WARP, typename T>
__device__ __forceinline__ T lane_sum(T value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    }
    return value;
}

// An integer that sorts as `value` does, for integer atomics. The twin of `ordering.to_keys`.
__device__ __forceinline__ long long ordered_key(double value) {
    const long long bits = __double_as_longlong(value + 0.0);
    return bits ^ ((bits >> 63) & 0x7fffffffffffffffLL);
}

// Whether queued work has been called off. The flag may be null.
__device__ __forceinline__ bool halted(const bool* halt) { return halt && *halt; }

// The rows that a kernel is to work on. One stage of an assignment appends those that it cannot
// decide, and the next reads their count on the device, so the host never waits between them.
// With null pointers the list stands for every row, unless the `halt` flag is set.
struct RowList {
    int* rows;
    int* count;
    const bool* halt;

    __device__ int size(long long every_row) const {
        if (rows) return *count;
        return halted(halt) ? 0 : static_cast<int>(every_row);
    }

    __device__ int row(int slot) const { return rows ? rows[slot] : slot; }

    __device__ void append(int row) const { rows[atomicAdd(count, 1)] = row; }
};

// Deals the cells of a matrix to a block's threads, so that each thread keeps to one column while
// neighbours read neighbouring addresses, however narrow the matrix is.
struct ColumnWalk {
    int columns;  // Taken at a time.
    int column;   // This thread's, among those.
    long long first_row, row_stride;
    bool idle;  // Left over when the block is no multiple of `columns`.

    __device__ explicit ColumnWalk(int width) {
        const int threads = blockDim.x, thread = threadIdx.x;
        columns = min(width, threads);
        column = thread % columns;
        const int rows_at_once = threads / columns;
        first_row = static_cast<long long>(blockIdx.x) * rows_at_once + thread / columns;
        row_stride = static_cast<long long>(gridDim.x) * rows_at_once;
        idle = thread >= rows_at_once * columns;
    }
};

#endif
