"""`add_product`, for some rows of the sparse matrix."""

import numpy as np

from gpukm.backends.cpu.source import kernel
from gpukm.backends.cpu.vectors import BLOCK, load_block, load_one, spread, store

_WIDEST_IN_REGISTERS = 256


@kernel
def add_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    factor: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Narrow rows are summed a strip at a time. Wide ones are read from end to end."""
    width = dense.shape[1]
    done = width - width % (2 * BLOCK) if width <= _WIDEST_IN_REGISTERS else 0
    rest = np.empty(width - done)
    for row in range(start, stop):
        for column in range(0, done, 2 * BLOCK):
            left = right = spread(0.0, load_block(dense, 0))
            for entry in range(indptr[row], indptr[row + 1]):
                at, value = load_one(indices, entry) * width + column, load_one(values, entry)
                left = left + load_block(dense, at) * value
                right = right + load_block(dense, at + BLOCK) * value
            to = row * width + column
            store(out, to, load_block(out, to) + left * factor)
            store(out, to + BLOCK, load_block(out, to + BLOCK) + right * factor)
        if done < width:
            rest[:] = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                at, value = indices[entry] * width + done, values[entry]
                for column in range(len(rest)):
                    rest[column] += load_one(dense, at + column) * value
            for column in range(len(rest)):
                out[row, done + column] += rest[column] * factor
