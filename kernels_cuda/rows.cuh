// A matrix of rows where the user left it, read as float64 points on the fly.
//
// The input type and the transform are tested at run time. The branches are uniform, and they keep
// the number of kernels to compile at one for each divergence.
#ifndef GPUKM_ROWS_CUH
#define GPUKM_ROWS_CUH

#include "common.cuh"
#include "divergences.cuh"
#include "value_types.cuh"

struct Cell {
    long long row;
    int column;
};

__device__ __noinline__ double rare_log1p(double x) { return log1p(x); }

struct Rows {
    const void* values;
    const double* scales;   // For unit sum or unit length; may be null.
    const double* weights;  // May be null.
    long long count;
    long long row_step;  // In elements, and possibly negative.
    long long column_step;
    double offset;  // Added to each value, by the epsilon shift.
    double floor;
    double zero_reads_as;
    int width;
    int type;  // A `ValueType`.
    int takes_log1p;
    int averages_gradients;
    int dual;

    __device__ double point(long long row, int column) const {
        return point_at(row, row * row_step + column * column_step);
    }

    // The value at a place in `values` that belongs to `row`.
    __device__ double point_at(long long row, long long at) const {
        double x = value_at(values, type, at);
        x = takes_log1p ? log1p(x) : x + offset;
        return scales ? x * scales[row] : x;
    }

    // The points of N cells, which `cell(i)` names. It takes several loads at once to fill the bus.
    template <int N, class Naming>
    __device__ __forceinline__ void points(Naming cell, double (&x)[N]) const {
        const auto place = [&](int i) {
            return cell(i).row * row_step + cell(i).column * column_step;
        };
        values_at(values, type, place, x);
        transform([&](int i) { return cell(i).row; }, x);
    }

    // Those of a row's eight columns from `first`. Columns past the end repeat the last.
    __device__ __forceinline__ void eight_points(long long row, int first, double (&x)[8]) const {
        const long long address =
            reinterpret_cast<long long>(values) + 4 * (row * row_step + first);
        if (type != F32 || column_step != 1 || address % 16 || first + 8 > width) {
            return points([&](int i) { return Cell{row, min(first + i, width - 1)}; }, x);
        }
        const float4* fours = reinterpret_cast<const float4*>(address);
        const float4 a = __ldg(fours), b = __ldg(fours + 1);
        x[0] = a.x, x[1] = a.y, x[2] = a.z, x[3] = a.w;
        x[4] = b.x, x[5] = b.y, x[6] = b.z, x[7] = b.w;
        transform([&](int) { return row; }, x);
    }

    template <int N, class Naming>
    __device__ __forceinline__ void transform(Naming row, double (&x)[N]) const {
        if (takes_log1p) {
#pragma unroll
            for (int i = 0; i < N; ++i) x[i] = rare_log1p(x[i]);
        } else {
#pragma unroll
            for (int i = 0; i < N; ++i) x[i] += offset;
        }
        if (scales) {
#pragma unroll
            for (int i = 0; i < N; ++i) x[i] *= __ldg(scales + row(i));
        }
    }

    __device__ double weight(long long row) const { return weights ? weights[row] : 1.0; }

    // A row's cost, from the sum of its terms.
    template <class Divergence>
    __device__ double finished_cost(long long row, double sum) const {
        if (sum != sum) return infinity<double>();
        if (Divergence::directional && scales && scales[row] == 0) return 1;
        return fmax(Divergence::weight * sum, 0.0);
    }

    // What is averaged into a centre.
    template <class Divergence>
    __device__ double lift(double x) const {
        return averages_gradients ? Divergence::grad(x, floor) : x;
    }

    // What is multiplied by a centre's slope.
    template <class Divergence>
    __device__ double feature(double x) const {
        return dual ? Divergence::grad(x, floor) : smooth(x, zero_reads_as);
    }
};

// Coordinates in which scores are small: see gpukm/divergences/linear_form.py.
struct Frame {
    const double* shift;
    const double* scale;

    template <class Divergence>
    __device__ double place(const Rows& rows, double point, int column) const {
        return (rows.feature<Divergence>(point) - __ldg(shift + column)) * __ldg(scale + column);
    }
};

#endif
