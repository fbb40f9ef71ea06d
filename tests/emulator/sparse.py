"""`cupyx.scipy.sparse`: matrices whose arrays are on the device, made from SciPy's.

Like CuPy's, they have no length and no `__cuda_array_interface__`, and take only some types.
"""

import copy

import scipy.sparse

from tests.emulator.array import unwrap, upload, wrap

__all__ = ["coo_matrix", "csc_matrix", "csr_matrix", "issparse"]


class _Matrix:
    format: str
    _parts = "data", "indices", "indptr"

    def __init__(self, matrix):
        if matrix.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._take(matrix.asformat(self.format), upload)

    def _take(self, matrix, to_device):
        self.shape, self.dtype = matrix.shape, matrix.dtype
        for name in self._parts:
            setattr(self, name, to_device(getattr(matrix, name)))
        return self

    def _in_scipy(self):
        data, *places = (unwrap(getattr(self, name)).copy() for name in self._parts)
        arrays = (data, tuple(places)) if self.format == "coo" else (data, *places)
        return getattr(scipy.sparse, f"{self.format}_matrix")(arrays, self.shape)

    def copy(self):
        return copy.copy(self)._take(self._in_scipy(), wrap)

    def tocsr(self):
        if self.format == "csr":
            return self
        return object.__new__(csr_matrix)._take(self._in_scipy().tocsr(), wrap)

    def sum_duplicates(self):
        matrix = self._in_scipy()
        matrix.sum_duplicates()
        self._take(matrix, wrap)


class csr_matrix(_Matrix):  # noqa: N801 - CuPy's name
    format = "csr"


class csc_matrix(_Matrix):  # noqa: N801 - CuPy's name
    format = "csc"


class coo_matrix(_Matrix):  # noqa: N801 - CuPy's name
    format = "coo"
    _parts = "data", "row", "col"


def issparse(x):
    return isinstance(x, _Matrix)
