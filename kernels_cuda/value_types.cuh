// Reading one value of any real type as float64.
#ifndef GPUKM_VALUE_TYPES_CUH
#define GPUKM_VALUE_TYPES_CUH

#include "ptx.cuh"

// In the order of `VALUE_TYPES` in gpukm/backends/cuda/structs.py.
enum ValueType { F32, F64, F16, U8, I8, U16, I16, U32, I32, U64, I64 };

template <typename Stored>
__device__ __forceinline__ Stored stored_at(const char* address) {
    return __ldg(reinterpret_cast<const Stored*>(address));
}

__device__ __forceinline__ double value_at(const char* at, int type) {
    if (type == F32) return stored_at<float>(at);
    if (type == F64) return stored_at<double>(at);
    if (type == F16) return half_value(stored_at<unsigned short>(at));
    if (type == U64) return static_cast<double>(stored_at<unsigned long long>(at));
    const long long whole = type == U8    ? stored_at<unsigned char>(at)
                            : type == I8  ? stored_at<signed char>(at)
                            : type == U16 ? stored_at<unsigned short>(at)
                            : type == I16 ? stored_at<short>(at)
                            : type == U32 ? stored_at<unsigned>(at)
                            : type == I32 ? stored_at<int>(at)
                                          : stored_at<long long>(at);
    return static_cast<double>(whole);
}

__device__ __noinline__ double rare_value_at(const char* at, int type) {
    return value_at(at, type);
}

// N values, at `address(i)`. With one test of the type for all, their loads are in flight together.
template <int N, class Address>
__device__ __forceinline__ void values_at(Address address, int type, double (&x)[N]) {
    const auto read = [&](auto stored) {
#pragma unroll
        for (int i = 0; i < N; ++i) x[i] = stored(address(i));
    };
    if (type == F32) {
        read([](const char* at) { return stored_at<float>(at); });
    } else if (type == F64) {
        read([](const char* at) { return stored_at<double>(at); });
    } else if (type == F16) {
        read([](const char* at) { return half_value(stored_at<unsigned short>(at)); });
    } else {
        read([&](const char* at) { return rare_value_at(at, type); });
    }
}

#endif
