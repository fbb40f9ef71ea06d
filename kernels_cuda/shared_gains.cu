// gains[t] = the sum of w[i] max(closest[i] - costs[i], 0) over the rows whose label is t.
//
// The first launch finds each trial's largest term. The second adds the terms as integers on that
// scale, so their order changes nothing. A thread takes a row. Limited by the atomics.
#include "common.cuh"
#include "last_block.cuh"

constexpr int THREADS = 256;

// `largest` holds the bits of float64 numbers, from zero. The terms take the place of `costs`.
extern "C" __global__ void __launch_bounds__(THREADS)
    largest_gains(const double* closest, const double* weights, const int* labels, long long count,
                  double* costs, long long* largest) {
    for (long long row = thread_in_grid(); row < count; row += threads_in_grid()) {
        const double term = (closest[row] - costs[row]) * (weights ? weights[row] : 1.0);
        costs[row] = term;
        if (term > 0) atomicMax(largest + labels[row], __double_as_longlong(term));
    }
}

// The power of two that leaves the largest term below 2^digits.
__device__ int shift_for(long long largest, int digits) {
    return digits + 1022 - static_cast<int>(largest >> 52);
}

// `sums` and `blocks_done` start from zero.
extern "C" __global__ void __launch_bounds__(THREADS)
    shared_gains(const double* terms, const int* labels, long long count, const long long* largest,
                 int digits, int k, unsigned long long* sums, int* blocks_done, double* gains) {
    for (long long row = thread_in_grid(); row < count; row += threads_in_grid()) {
        if (!(terms[row] > 0)) continue;
        const int label = labels[row];
        const double scaled = ldexp(terms[row], shift_for(largest[label], digits));
        const unsigned long long whole = __double2ll_rn(fmin(scaled, ldexp(1.0, digits)));
        atomicAdd(sums + label, whole);
    }
    if (!is_last_block(blocks_done)) return;
    for (int t = threadIdx.x; t < k; t += THREADS) {
        gains[t] = ldexp(static_cast<double>(sums[t]), -shift_for(largest[t], digits));
    }
}
