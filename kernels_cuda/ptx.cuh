// The inline PTX for sm_75 or later, behind thin wrappers. It needs no headers.
//
// Below, a lane's `group` is lane / 4 and its `pair` is 2 * (lane % 4). A register holds two fp16
// values, the one of lower index in its low 16 bits.
#ifndef GPUKM_PTX_CUH
#define GPUKM_PTX_CUH

// Declares `type* name`, the start of the block's dynamic shared memory, aligned to 16 bytes.
#define DYNAMIC_SHARED(type, name)                                \
    extern __shared__ __align__(16) unsigned char name##_bytes[]; \
    type* name = reinterpret_cast<type*>(name##_bytes)

// Starts copying 16 bytes between 16-byte aligned addresses, bypassing L1. When `valid` is false
// it reads nothing and writes zeros. The thread may read the bytes after `copy_async_wait`; other
// threads need a barrier after that wait.
__device__ __forceinline__ void copy_async_16(void* shared, const void* global, bool valid) {
#if __CUDA_ARCH__ >= 800
    const unsigned target = static_cast<unsigned>(__cvta_generic_to_shared(shared));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(target), "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
                 : "memory");
#else
    uint4 bytes = {0, 0, 0, 0};
    if (valid) bytes = *static_cast<const uint4*>(global);
    *static_cast<uint4*>(shared) = bytes;
#endif
}

// Groups the copies that this thread started since its last commit. An empty group counts too.
__device__ __forceinline__ void copy_async_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until all but the latest `Pending` of this thread's committed groups have landed.
template <int Pending>
__device__ __forceinline__ void copy_async_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
#endif
}

// The whole warp loads four 8 x 8 fp16 matrices from shared memory. Lane 8m + i points at row i of
// matrix m (16 bytes, aligned). It receives in r[m] matrix m's row `group`, columns `pair` and
// `pair` + 1.
__device__ __forceinline__ void load_matrices(unsigned (&r)[4], const void* shared_row) {
    const unsigned row = static_cast<unsigned>(__cvta_generic_to_shared(shared_row));
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

// The whole warp adds A B^T to a 16 x 8 float32 tile, where A is 16 x 16 and B is 8 x 16, in fp16.
// A lane holds columns c and c + 1 of these rows:
//
//                    c = pair               c = pair + 8
//   row group        a[0], b0, acc[0..1]    a[2], b1
//   row group + 8    a[1], acc[2..3]        a[3]
__device__ __forceinline__ void mma_16x8x16(float (&acc)[4], const unsigned (&a)[4], unsigned b0,
                                            unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
#endif
}

// The fp16 value nearest to `value`, ties to even. Subnormals are kept; overflow gives infinity.
__device__ __forceinline__ unsigned short half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// The exact value of an fp16 number.
__device__ __forceinline__ float half_value(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

#endif
