// out += factor * matrix @ dense, where the matrix is sparse.
//
// A thread takes a cell of `out`, so neighbours read neighbouring values of `dense`. It adds its
// terms in order, and needs no atomics. Limited by bandwidth.
#include "entries.cuh"

extern "C" __global__ void add_product(Entries entries, const double* values, const double* dense,
                                       long long count, int width, double factor, double* out) {
    for (long long cell = thread_in_grid(); cell < count * width; cell += threads_in_grid()) {
        const long long row = cell / width, column = cell % width;
        double sum = 0;
        for (long long at = entries.begin(row); at < entries.end(row); ++at) {
            sum += dense[static_cast<long long>(entries.column(at)) * width + column] * values[at];
        }
        out[cell] += sum * factor;
    }
}
