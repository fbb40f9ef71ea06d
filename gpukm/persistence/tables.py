"""Arrays as the bytes of Parquet files. PyArrow is slow to import, so it waits for first use."""

from typing import Any

import numpy as np

from gpukm.errors import ModelFormatError, in_bytes

_SMALL, _COPIES = 2**20, 4


def encode_centers(centers: np.ndarray, weights: np.ndarray) -> bytes:
    """One row a centre: `center_id`, `weight`, `vector`."""
    import pyarrow as pa

    if centers.ndim != 2 or centers.size == 0 or centers.dtype not in (np.float32, np.float64):
        raise ValueError(
            "Centres must be a float32 or float64 matrix that is not empty, "
            f"not {centers.dtype} of shape {centers.shape}."
        )
    k, d = centers.shape
    if weights.shape != (k,):
        raise ValueError(f"{k} centres need weights of shape ({k},), not {weights.shape}.")
    return _write(
        center_id=np.arange(k, dtype=np.int32),
        weight=weights.astype(np.float64),
        vector=pa.FixedSizeListArray.from_arrays(centers.ravel(), d),
    )


def decode_centers(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The centres and their weights."""
    table = read(content).sort_by("center_id")
    values = table["vector"].combine_chunks().flatten()
    return values.to_numpy().reshape(len(table), -1).copy(), table["weight"].to_numpy().copy()


def layout(array: np.ndarray) -> dict[str, Any]:
    """What `decode_array` needs beside the values, as JSON."""
    return {"dtype": np.lib.format.dtype_to_descr(array.dtype), "shape": array.shape}


def encode_array(name: str, array: np.ndarray) -> bytes:
    """One row an element, in C order, in the column `value`."""
    import pyarrow as pa

    flat = np.ascontiguousarray(array).ravel()
    if _is_number(flat.dtype):
        return _write(value=flat.astype(flat.dtype.newbyteorder("=")))
    if flat.dtype.kind in "OU" and all(isinstance(item, str) for item in flat):
        return _write(value=pa.array(flat.tolist(), pa.string()))
    if flat.dtype.hasobject:
        raise TypeError(f"Cannot save the array {name!r}: it holds objects that are not strings.")
    raw = pa.binary(flat.itemsize)
    return _write(value=pa.Array.from_buffers(raw, flat.size, [None, pa.py_buffer(flat.tobytes())]))


def decode_array(content: bytes, descr: Any, shape: list[int]) -> np.ndarray:
    dtype = np.lib.format.descr_to_dtype(descr)
    values = read(content)["value"].to_numpy()
    if not _is_number(dtype) and dtype.kind not in "OU":
        values = np.frombuffer(b"".join(values), dtype)
    return np.array(values, dtype).reshape(shape)


def _is_number(dtype: np.dtype) -> bool:
    """Whether Parquet has a numeric type for `dtype`."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _write(**columns: Any) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    # Fitted numbers seldom repeat, and looking for repeats would take most of the time.
    pq.write_table(pa.table(columns), sink, use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


def read(content: bytes) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    columns = [group.column(j) for group in groups for j in range(group.num_columns)]
    # A few bytes can stand for any number of equal values.
    sizes = (max(8 * column.num_values, column.total_uncompressed_size) for column in columns)
    require_memory(sum(sizes), "One of its tables")
    return file.read(use_threads=False)


def require_memory(size: int, subject: str) -> None:
    import psutil

    if size > _SMALL and _COPIES * size > (free := psutil.virtual_memory().available):
        raise ModelFormatError(
            f"The saved model is damaged, or too large for this machine. {subject} takes "
            f"{in_bytes(_COPIES * size)} to read, and {in_bytes(free)} is free."
        )
