// CUDA C++ for g++: the keywords, built-ins and ptx.cuh wrappers that the kernels use.
// It is included ahead of each kernel file.
#pragma once

#include "hopper.h"
#include "runtime.h"

// `__global__` and `__launch_bounds__` come from the command line: the toolchain first looks for
// them in the preprocessed source.
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
// `used` stops g++ from concluding that no other fiber can have written the array.
#define __shared__ thread_local __attribute__((used))

using size_t = decltype(sizeof 0);
constexpr int warpSize = emulator::kWarpSize;

#define VECTOR_TYPES(name, T)                                                    \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
    struct alignas(16) name##4 { T x, y, z, w; };                                \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(longlong, long long)
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)
#undef VECTOR_TYPES

// Mathematics

#define MATH(name, parameters, arguments)                                                     \
    inline double name parameters(double) { return __builtin_##name arguments; }              \
    inline float name parameters(float) { return __builtin_##name##f arguments; }             \
    inline float name##f parameters(float) { return __builtin_##name##f arguments; }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define SCALED(T) (T x, int y)
MATH(fabs, ONE, (x))
MATH(sqrt, ONE, (x))
MATH(exp, ONE, (x))
MATH(exp2, ONE, (x))
MATH(log, ONE, (x))
MATH(log2, ONE, (x))
MATH(log1p, ONE, (x))
MATH(rint, ONE, (x))
MATH(floor, ONE, (x))
MATH(ceil, ONE, (x))
MATH(fmin, TWO, (x, y))
MATH(fmax, TWO, (x, y))
MATH(copysign, TWO, (x, y))
MATH(ldexp, SCALED, (x, y))
MATH(fma, THREE, (x, y, z))
#undef MATH
#undef ONE
#undef TWO
#undef THREE
#undef SCALED

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }

// As in CUDA, signed and unsigned of one width can mix, and different widths cannot.
#define MIN_MAX(A, B, Result)                                                   \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }       \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define INTEGER_MIN_MAX(T)             \
    MIN_MAX(T, T, T)                   \
    MIN_MAX(T, unsigned T, unsigned T) \
    MIN_MAX(unsigned T, T, unsigned T) \
    MIN_MAX(unsigned T, unsigned T, unsigned T)
INTEGER_MIN_MAX(int)
INTEGER_MIN_MAX(long)
INTEGER_MIN_MAX(long long)
#undef INTEGER_MIN_MAX
#undef MIN_MAX
inline float min(float a, float b) { return fmin(a, b); }
inline float max(float a, float b) { return fmax(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
template <class T> T __ldg(const T* address) { return *address; }

// Conversions

inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

inline long long __double2ll_rn(double x) {
    if (x >= 0x1p63) return __LONG_LONG_MAX__;  // A GPU saturates.
    return x > -0x1p63 ? __builtin_llrint(x) : -__LONG_LONG_MAX__ - 1;
}

inline float __double2float_ru(double x) {
    const float nearest = x;
    return nearest < x ? __builtin_nextafterf(nearest, __builtin_inff()) : nearest;
}

inline float __double2float_rd(double x) { return -__double2float_ru(-x); }

// Atomics. Fibers switch only at barriers and collectives, so plain updates are atomic.

#define ATOMIC(name, T, update)          \
    inline T name(T* address, T value) { \
        const T old = *address;          \
        *address = update;               \
        return old;                      \
    }
#define ORDER_ATOMICS(T) ATOMIC(atomicMin, T, min(old, value)) ATOMIC(atomicMax, T, max(old, value))
#define INTEGER_ATOMICS(T)            \
    ORDER_ATOMICS(T)                  \
    ATOMIC(atomicAdd, T, old + value) \
    ATOMIC(atomicOr, T, old | value)  \
    ATOMIC(atomicExch, T, value)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ORDER_ATOMICS(long long)
ATOMIC(atomicAdd, float, old + value)
ATOMIC(atomicAdd, double, old + value)
#undef INTEGER_ATOMICS
#undef ORDER_ATOMICS
#undef ATOMIC

inline void __threadfence() {}

// Barriers and collectives

namespace emulator {

inline void require_full(Site site, unsigned mask) {
    if (mask != ~0u) fail(site, "the emulator supports only the full mask");
}

// Lanes exchange within segments of `width`. One whose source lies past its segment keeps its own.
template <class T>
T exchange(Site site, unsigned mask, T value, int source, int width) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 4 or 8 bytes");
    require_full(site, mask);
    const int lane = threadIdx.x % kWarpSize;
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shuffle(site, bits, source > (lane | (width - 1)) ? lane : source);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

}  // namespace emulator

inline void __syncthreads(emulator::Site site = {}) { emulator::meet_block(site); }

inline int __syncthreads_or(int vote, emulator::Site site = {}) {
    return emulator::meet_block(site, vote);
}

inline void __syncwarp(unsigned mask = ~0u, emulator::Site site = {}) {
    emulator::require_full(site, mask);
    emulator::meet_warp(site, nullptr, nullptr);
}

#define SHUFFLE(name, source)                                                             \
    template <class T>                                                                    \
    auto name(unsigned mask, T value, int n, int width = 32, emulator::Site site = {}) {  \
        const int lane = threadIdx.x % warpSize;                                          \
        return emulator::exchange(site, mask, +value, source, width);                     \
    }
SHUFFLE(__shfl_sync, (lane & -width) | (n & (width - 1)))
SHUFFLE(__shfl_xor_sync, lane ^ (n & 31))
SHUFFLE(__shfl_down_sync, lane + (n & 31))
SHUFFLE(__shfl_up_sync, lane % width < n ? lane : lane - n)
#undef SHUFFLE

inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Site site = {}) {
    emulator::require_full(site, mask);
    return emulator::ballot(site, vote);
}

inline int __any_sync(unsigned mask, int vote, emulator::Site site = {}) {
    return __ballot_sync(mask, vote, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, emulator::Site site = {}) {
    return __ballot_sync(mask, vote, site) == ~0u;
}

// The twins of ptx.cuh, with its include guard so that the real one is skipped.

#define GPUKM_PTX_CUH
#define DYNAMIC_SHARED(type, name) type* name = static_cast<type*>(emulator::dynamic_shared())

inline void copy_async_16(void* shared, const void* global, bool valid, emulator::Site site = {}) {
    emulator::start_copy(site, shared, global, valid);
}

inline void copy_async_commit() { emulator::commit_copies(); }

template <int Pending>
void copy_async_wait() {
    emulator::land_copies(Pending);
}
