// Small correct kernels that, together, use every wrapper of ptx.cuh and each kind of built-in.
#include "ptx.cuh"

constexpr unsigned kAll = 0xFFFFFFFF;

// One warp computes product = a b^T for a 16 x 16 `a`, and a `b` whose rows from `b_rows` to 15
// count as zeros.
extern "C" __global__ void __launch_bounds__(32)
    multiply(const unsigned short* a, const unsigned short* b, int b_rows, float* product) {
    DYNAMIC_SHARED(unsigned short, tiles);
    const int lane = threadIdx.x;
    copy_async_16(tiles + 8 * lane, a + 8 * lane, true);
    copy_async_16(tiles + 256 + 8 * lane, b + 8 * lane, lane / 2 < b_rows);
    copy_async_commit();
    copy_async_wait<0>();
    __syncwarp();

    unsigned a_part[4], b_part[4];
    const int offset = 16 * (lane % 16) + 8 * (lane / 16);
    load_matrices(a_part, tiles + offset);
    load_matrices(b_part, tiles + 256 + offset);
    for (int side = 0; side < 2; ++side) {
        float acc[4] = {};
        mma_16x8x16(acc, a_part, b_part[side], b_part[side + 2]);
        float* own = product + 16 * (lane / 4) + 8 * side + 2 * (lane % 4);
        *reinterpret_cast<float2*>(own) = make_float2(acc[0], acc[1]);
        *reinterpret_cast<float2*>(own + 16 * 8) = make_float2(acc[2], acc[3]);
    }
}

// Each array holds the lanes' registers, lane after lane.
extern "C" __global__ void multiply_fragments(const uint4* a, const uint2* b, float4* c) {
    const int lane = threadIdx.x;
    const unsigned a_part[4] = {a[lane].x, a[lane].y, a[lane].z, a[lane].w};
    float acc[4] = {c[lane].x, c[lane].y, c[lane].z, c[lane].w};
    mma_16x8x16(acc, a_part, b[lane].x, b[lane].y);
    c[lane] = make_float4(acc[0], acc[1], acc[2], acc[3]);
}

extern "C" __global__ void load_fragments(const uint4* rows, uint4* fragments) {
    __shared__ uint4 staged[32];
    staged[threadIdx.x] = rows[threadIdx.x];
    __syncwarp();
    unsigned r[4];
    load_matrices(r, staged + threadIdx.x);
    fragments[threadIdx.x] = make_uint4(r[0], r[1], r[2], r[3]);
}

extern "C" __global__ void round_to_half(const float* values, unsigned short* bits, float* back,
                                         int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        bits[i] = half_bits(values[i]);
        back[i] = half_value(bits[i]);
    }
}

extern "C" __global__ void round_doubles(const double* values, float* down, float* up,
                                         long long* nearest) {
    down[threadIdx.x] = __double2float_rd(values[threadIdx.x]);
    up[threadIdx.x] = __double2float_ru(values[threadIdx.x]);
    nearest[threadIdx.x] = __double2ll_rn(values[threadIdx.x]);
}

extern "C" __global__ void exchange(long long* results) {
    const int thread = threadIdx.x;
    long long* own = results + 8 * thread;
    own[0] = __shfl_sync(kAll, thread, 5);
    own[1] = __shfl_sync(kAll, float(thread), 1, 4);
    own[2] = __shfl_xor_sync(kAll, double(thread), 6);
    own[3] = __shfl_down_sync(kAll, (long long)thread << 40, 3) >> 40;
    own[4] = __shfl_up_sync(kAll, unsigned(thread), 2);
    own[5] = __ballot_sync(kAll, thread % 32 == 31 || thread == 1);
    own[6] = __any_sync(kAll, thread == 40);
    own[7] = __all_sync(kAll, thread != 40);
}

struct Scaling {
    const float* values;
    int count;
    double factor;
    float offsets[2];
};

extern "C" __global__ void scale(Scaling scaling, double* scaled, const int* skip) {
    const int i = threadIdx.x;
    if (i >= scaling.count || (skip && *skip)) return;
    scaled[i] = scaling.values[i] * scaling.factor + scaling.offsets[i % 2];
}

#ifndef STAMP
#define STAMP 0
#endif

extern "C" __global__ void stamp(int* out) { *out = STAMP; }
