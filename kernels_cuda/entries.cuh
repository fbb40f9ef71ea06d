// Where the entries of sparse rows lie: the twin of gpukm/backends/csr.py.
//
// A kernel takes this beside a `Rows`, which holds the values and makes points of them.
#ifndef GPUKM_ENTRIES_CUH
#define GPUKM_ENTRIES_CUH

#include "common.cuh"
#include "rows.cuh"

struct Entries {
    const long long* indptr;
    const void* indices;
    int long_indices;

    __device__ long long begin(long long row) const { return indptr[row]; }
    __device__ long long end(long long row) const { return indptr[row + 1]; }

    __device__ int column(long long at) const {
        return long_indices ? static_cast<int>(static_cast<const long long*>(indices)[at])
                            : static_cast<const int*>(indices)[at];
    }
};

#endif
