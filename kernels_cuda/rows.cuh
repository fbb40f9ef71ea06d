// A matrix of rows where the user left it, read as float64 points on the fly.
//
// The input type and the transform are tested at run time. The branches are uniform, and they keep
// the number of kernels to compile at one for each divergence.
#ifndef GPUKM_ROWS_CUH
#define GPUKM_ROWS_CUH

#include "common.cuh"
#include "divergences.cuh"
#include "value_types.cuh"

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
    __device__ double lifted(long long row, int column) const {
        const double x = point(row, column);
        return averages_gradients ? Divergence::grad(x, floor) : x;
    }

    // What is multiplied by a centre's slope.
    template <class Divergence>
    __device__ double feature(long long row, int column) const {
        const double x = point(row, column);
        return dual ? Divergence::grad(x, floor) : smooth(x, zero_reads_as);
    }
};

// Coordinates in which scores are small: see gpukm/divergences/linear_form.py.
struct Frame {
    const double* shift;
    const double* scale;

    template <class Divergence>
    __device__ double read(const Rows& rows, long long row, int column) const {
        return (rows.feature<Divergence>(row, column) - shift[column]) * scale[column];
    }
};

#endif
