// A matrix of rows where the user left it, read as float64 points on the fly.
//
// The input type and the transform are tested at run time. The branches are uniform, and they keep
// the number of kernels to compile at one for each divergence.
#ifndef GPUKM_ROWS_CUH
#define GPUKM_ROWS_CUH

#include "common.cuh"
#include "divergences.cuh"
#include "value_types.cuh"

// With 32 bits for each, an address takes two instructions.
struct Cell {
    unsigned row, column;

    __device__ Cell(unsigned row, unsigned column) : row(row), column(column) {}
};

__device__ __noinline__ double rare_log1p(double x) { return log1p(x); }

struct Rows {
    const char* values;
    const double* scales;   // For unit sum or unit length; may be null.
    const double* weights;  // May be null.
    long long count;
    long long row_step;  // In bytes, and possibly negative.
    long long column_step;
    double offset;  // Added to each value, by the epsilon shift.
    double floor;
    double zero_reads_as;
    int width;
    int type;  // A `ValueType`.
    int takes_log1p;
    int averages_gradients;
    int dual;

    __device__ const char* address(Cell cell) const {
        return values + cell.column * column_step + cell.row * row_step;
    }

    __device__ double point(unsigned row, unsigned column) const {
        return made_point(row, address({row, column}));
    }

    // The stored entry `at` of sparse rows, which belongs to `row`.
    __device__ double point_at(unsigned row, long long at) const {
        return made_point(row, values + at * column_step);
    }

    __device__ double made_point(unsigned row, const char* at) const {
        double x[] = {value_at(at, type)};
        transform([&](int) { return row; }, x);
        return x[0];
    }

    // The points of N cells, which `cell(i)` names. It takes several loads at once to fill the bus.
    template <int N, class Naming>
    __device__ __forceinline__ void points(Naming cell, double (&x)[N]) const {
        values_at([&](int i) { return address(cell(i)); }, type, x);
        transform([&](int i) { return cell(i).row; }, x);
    }

    // Those of a row's eight columns from `first`. Columns past the end repeat the last.
    __device__ __forceinline__ void eight_points(unsigned row, int first, double (&x)[8]) const {
        const char* at = address(Cell(row, first));
        const bool aligned = reinterpret_cast<size_t>(at) % sizeof(float4) == 0;
        if (type != F32 || column_step != sizeof(float) || !aligned || first + 8 > width) {
            return points([&](int i) { return Cell(row, min(first + i, width - 1)); }, x);
        }
        const float4 a = stored_at<float4>(at), b = stored_at<float4>(at + sizeof(float4));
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

    __device__ double weight(unsigned row) const { return weights ? __ldg(weights + row) : 1.0; }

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
