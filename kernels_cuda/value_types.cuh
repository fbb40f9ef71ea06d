// Reading one value of any real type as float64.
#ifndef GPUKM_VALUE_TYPES_CUH
#define GPUKM_VALUE_TYPES_CUH

#include "ptx.cuh"

// In the order of `VALUE_TYPES` in gpukm/backends/cuda/structs.py.
enum ValueType { F32, F64, F16, U8, I8, U16, I16, U32, I32, U64, I64 };

template <typename Stored>
__device__ __forceinline__ Stored stored_at(const void* values, long long at) {
    return __ldg(static_cast<const Stored*>(values) + at);
}

__device__ __forceinline__ double value_at(const void* values, int type, long long at) {
    if (type == F32) return stored_at<float>(values, at);
    if (type == F64) return stored_at<double>(values, at);
    if (type == F16) return half_value(stored_at<unsigned short>(values, at));
    if (type == U64) return static_cast<double>(stored_at<unsigned long long>(values, at));
    const long long whole = type == U8    ? stored_at<unsigned char>(values, at)
                            : type == I8  ? stored_at<signed char>(values, at)
                            : type == U16 ? stored_at<unsigned short>(values, at)
                            : type == I16 ? stored_at<short>(values, at)
                            : type == U32 ? stored_at<unsigned>(values, at)
                            : type == I32 ? stored_at<int>(values, at)
                                          : stored_at<long long>(values, at);
    return static_cast<double>(whole);
}

__device__ __noinline__ double rare_value_at(const void* values, int type, long long at) {
    return value_at(values, type, at);
}

// N values, at `place(i)`. With one test of the type for all, their loads are in flight together.
template <int N, class Place>
__device__ __forceinline__ void values_at(const void* values, int type, Place place,
                                          double (&x)[N]) {
    const auto read = [&](auto stored) {
#pragma unroll
        for (int i = 0; i < N; ++i) x[i] = stored(place(i));
    };
    if (type == F32) {
        read([&](long long at) { return stored_at<float>(values, at); });
    } else if (type == F64) {
        read([&](long long at) { return stored_at<double>(values, at); });
    } else if (type == F16) {
        read([&](long long at) { return half_value(stored_at<unsigned short>(values, at)); });
    } else {
        read([&](long long at) { return rare_value_at(values, type, at); });
    }
}

#endif
