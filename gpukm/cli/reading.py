"""DATA as rows to cluster, by the reader that its name calls for."""

from pathlib import Path
from typing import Any

import numpy as np

from gpukm.cli.columns import Choice, Data, listed
from gpukm.cli.csv_file import CsvFile
from gpukm.cli.from_csv import from_csv
from gpukm.cli.from_parquet import from_parquet
from gpukm.data.files import naming

_KINDS = {"tsv": "csv", "txt": "csv", "pq": "parquet"}
_OF_TABLES = "columns", "ignore", "keep", "weights"
_OPTIONS = {
    "csv": (*_OF_TABLES, "delimiter", "decimal", "header", "skip", "encoding"),
    "parquet": _OF_TABLES,
    "npz": ("array",),
    "npy": (),
}


def read_data(
    path: Path, choice: Choice, array: str | None = None, ragged: bool = False, **of_csv: Any
) -> Data:
    """`ragged` rows are time series, which can differ in length."""
    ending = "parquet" if path.is_dir() else path.suffix.lower()[1:]
    if (kind := _KINDS.get(ending, ending)) not in _OPTIONS:
        raise ValueError(f"{path} is not a .csv, .tsv, .txt, .npy, .npz or .parquet file.")
    options = {name: getattr(choice, name) for name in _OF_TABLES} | of_csv | {"array": array}
    for name, value in options.items():
        if value is not None and name not in _OPTIONS[kind]:
            raise ValueError(f"--{name} does not apply to {path}. Leave it out.")
    try:
        if kind == "csv":
            return from_csv(CsvFile(path, ragged, **of_csv), choice)
        if kind == "parquet":
            return from_parquet(path, choice, ragged)
        return _from_npz(path, array, ragged) if kind == "npz" else _from_npy(path, ragged)
    except ValueError as error:
        raise ValueError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


def _from_npy(path: Path, series: bool) -> Data:
    with naming(path, "a NumPy array of numbers"):
        array = np.lib.format.open_memmap(path, "r")
    if array.ndim == 1 and array.size and not series:
        return Data(array[:, None], notes=["The array has one axis, so each value is a row."])
    _check_shape(array.shape, series)
    return Data(path)


def _check_shape(shape: tuple[int, ...], series: bool) -> None:
    if 0 in shape:
        raise ValueError(f"The array is empty: its shape is {shape}.")
    if series and len(shape) not in (2, 3):
        raise ValueError(
            f"The array has shape {shape}. Save it as (series, steps) or (series, steps, channels)."
        )
    if not series and len(shape) != 2:
        other = ", or for time series fit with --estimator timeseries" * (len(shape) == 3)
        raise ValueError(f"The array has shape {shape}. Save it as (rows, features){other}.")


def _from_npz(path: Path, wanted: str | None, series: bool) -> Data:
    from scipy import sparse

    with naming(path, "NumPy's .npz"), np.load(path) as file:
        if wanted is None and {"format", "data", "shape"} <= {*file}:
            return Data(sparse.load_npz(path))
        if wanted is None and {"data", "indices", "indptr", "shape"} <= {*file}:
            parts = file["data"], file["indices"], file["indptr"]
            return Data(sparse.csr_array(parts, tuple(file["shape"])))
        names = list(file)
        tables = {n: a for n in names if wanted in (n, None) and (a := file[n]).ndim >= 2}
    if len(tables) != 1:
        raise ValueError(
            f"It has {'several matrices' if tables else 'no such matrix'}. Give --array with one "
            f"of: {listed(names)}."
        )
    [(name, rows)] = tables.items()
    _check_shape(rows.shape, series)
    return Data(rows, notes=[f"Used the array {name!r}."] * (len(names) > 1))
