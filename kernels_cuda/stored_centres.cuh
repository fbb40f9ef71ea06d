// Centres as a model stores them, in float32 or float64. A warp works on one.
#ifndef GPUKM_STORED_CENTRES_CUH
#define GPUKM_STORED_CENTRES_CUH

#include "common.cuh"

struct StoredCentres {
    void* values;
    int is_double;

    __device__ double operator[](long long at) const {
        return is_double ? static_cast<double*>(values)[at] : static_cast<float*>(values)[at];
    }

    // Returns the value as it was stored.
    __device__ double set(long long at, double value) const {
        if (is_double) return static_cast<double*>(values)[at] = value;
        return static_cast<float*>(values)[at] = static_cast<float>(value);
    }
};

// Makes points of a vector's values. The twin of `Geometry.points`.
template <class Divergence>
struct AsPoint {
    double length = 0;

    template <class Vectors>
    __device__ AsPoint(const Vectors& vectors, long long first, int d) {
        if constexpr (Divergence::directional) {
#pragma unroll 4
            for (int i = lane_id(); i < d; i += WARP)
                length += vectors[first + i] * vectors[first + i];
            length = sqrt(lane_sum(length));
        }
    }

    __device__ double operator()(double value) const { return length > 0 ? value / length : value; }
};

#endif
