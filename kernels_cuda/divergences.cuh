// The built-in divergences as functors: the twins of gpukm/divergences/builtin.py.
//
// D(x, y) is `weight` times the sum of `term` over the columns. Each formula keeps the order of
// operations of its twin, and files are compiled without contraction, so the two round alike.
// `generator`, `magnitude` and `shortfall` are one column's share of theirs.
// A kernel file is compiled for one functor, named by the macro DIVERGENCE.
#ifndef GPUKM_DIVERGENCES_CUH
#define GPUKM_DIVERGENCES_CUH

// An exact zero stands for `floor` wherever it meets a logarithm or a reciprocal.
__device__ __forceinline__ double smooth(double x, double floor) { return x == 0 ? floor : x; }

__device__ __forceinline__ double x_log_ratio(double x, double y, double floor) {
    return log(smooth(x, floor) / smooth(y, floor)) * x;
}

__device__ __forceinline__ double dip(double x, double floor) {
    return x > 0 && x < 3 * floor ? floor : 0;
}

struct Separable {
    static constexpr double weight = 1;
    static constexpr bool manhattan = false;
    static constexpr bool directional = false;  // A row of zeros is at 1 from everything.
    static constexpr bool logarithmic = true;
    __device__ static double magnitude(double) { return 0; }
    __device__ static double shortfall(double, double) { return 0; }
    __device__ static double snapped(double mean) { return mean; }
};

struct SquaredEuclidean : Separable {
    static constexpr double weight = 0.5;
    static constexpr bool logarithmic = false;
    __device__ static double term(double x, double y, double) { return (x - y) * (x - y); }
    __device__ static double generator(double x, double) { return 0.5 * x * x; }
    __device__ static double grad(double x, double) { return x; }
};

// Rows and centres arrive with unit length, where 1 - cos is half the squared distance.
struct Spherical : SquaredEuclidean {
    static constexpr bool directional = true;
};

struct L1 : Separable {
    static constexpr bool manhattan = true;
    static constexpr bool logarithmic = false;
    __device__ static double term(double x, double y, double) { return fabs(x - y); }
    __device__ static double generator(double x, double) { return fabs(x); }
    __device__ static double grad(double x, double) { return (x > 0) - (x < 0); }
};

struct GeneralizedI : Separable {
    __device__ static double term(double x, double y, double floor) {
        return x_log_ratio(x, y, floor) + (y - x);
    }
    __device__ static double generator(double x, double floor) { return x * (grad(x, floor) - 1); }
    __device__ static double grad(double x, double floor) { return log(smooth(x, floor)); }
    __device__ static double magnitude(double x) { return x; }
    __device__ static double shortfall(double x, double floor) { return dip(x, floor); }
};

struct KullbackLeibler : GeneralizedI {
    __device__ static double generator(double x, double floor) { return x * log(smooth(x, floor)); }
    __device__ static double grad(double x, double floor) { return log(smooth(x, floor)) + 1; }
};

struct ItakuraSaito : Separable {
    __device__ static double term(double x, double y, double floor) {
        const double ratio = smooth(x, floor) / smooth(y, floor);
        return (ratio - 1) - log(ratio);
    }
    __device__ static double generator(double x, double floor) { return -log(smooth(x, floor)); }
    __device__ static double grad(double x, double floor) { return -1 / smooth(x, floor); }
    __device__ static double magnitude(double) { return 1; }
};

struct Logistic : Separable {
    __device__ static double term(double x, double y, double floor) {
        return x_log_ratio(x, y, floor) + x_log_ratio(1 - x, 1 - y, floor);
    }
    __device__ static double generator(double x, double floor) {
        return x * log(smooth(x, floor)) + (1 - x) * log(smooth(1 - x, floor));
    }
    __device__ static double grad(double x, double floor) {
        return log(smooth(x, floor)) - log(smooth(1 - x, floor));
    }
    __device__ static double magnitude(double) { return 1; }
    __device__ static double shortfall(double x, double floor) {
        return 2 * (dip(x, floor) + dip(1 - x, floor));
    }
    __device__ static double snapped(double mean) { return mean - 1 > -0x1p-51 ? 1 : mean; }
};

#endif
