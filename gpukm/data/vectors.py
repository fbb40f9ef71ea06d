"""Arrow columns with a vector in each row, made into matrices.

`values` is a list of numbers for each row. Spark's ML vectors also bring `size`, which is null for
a dense one, and `indices`.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.backends.csr import Csr

Columns = Mapping[str, pa.Array]

_CELLS_TO_STAY_SPARSE = 4


def widths(columns: Columns) -> np.ndarray:
    """The number of features in each row; 0 for a null."""
    lengths = pc.list_value_length(columns["values"])
    if "size" in columns:
        sizes = _numbers(columns["size"], -1)
        return np.where(sizes < 0, _numbers(lengths, 0), sizes)
    return _numbers(lengths, 0)


def matrix(columns: Columns, kept: np.ndarray, width: int) -> np.ndarray | Csr:
    """The `kept` rows, which all have `width` features. A null value becomes NaN."""
    if not kept.all():
        columns = {name: column.filter(kept) for name, column in columns.items()}
    lists = columns["values"]
    values = lists.flatten().to_numpy(zero_copy_only=False)
    if len(values) == len(lists) * width:  # A sparse row with no gap is a dense row.
        return values.reshape(-1, width)
    lengths, sparse = _numbers(lists.value_lengths(), 0), _numbers(columns["size"], -1) >= 0
    places = np.empty(len(values), np.int32)
    listed = np.repeat(sparse, lengths)
    places[listed] = columns["indices"].flatten().to_numpy()
    places[~listed] = np.tile(np.arange(width, dtype=np.int32), np.count_nonzero(~sparse))
    rows = Csr(np.append(0, lengths.cumsum()), places, values, width)
    if not rows.is_canonical():
        raise ValueError("The indices of a sparse vector must rise. Rebuild the vectors.")
    # VectorAssembler makes a row sparse as soon as that is any smaller, long before it is quicker.
    return rows.dense() if rows.size <= _CELLS_TO_STAY_SPARSE * (len(values) + len(rows)) else rows


def misfit(place: str, found: int, width: int, owner: str) -> str:
    """The words for a row with `found` features, where `owner` has `width`."""
    if not found:
        return f"{place} is null or empty. Drop such rows, or fill them in."
    return f"{place} has {found} features, but {owner} has {width}. Make every row the same length."


def _numbers(column: pa.Array, missing: int) -> np.ndarray:
    numbers: np.ndarray = (column.fill_null(missing) if column.null_count else column).to_numpy()
    return numbers
