"""Rows in files: NumPy's, which are mapped, and Parquet, which is decoded once."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.backends.csr import Csr
from gpukm.data.mapped import collected
from gpukm.data.tables import Named, from_arrow, index_columns
from gpukm.data.tensors import as_matrix

_BATCH_BYTES, _READ_BYTES = 2**23, 2**16
_KEY = "a partition key"


@dataclass(frozen=True)
class Parquet:
    """Some `columns` of a Parquet file, or of the files in a folder, to be passed as X.

    The path alone stands for all of its columns.
    """

    path: str | os.PathLike[str]
    columns: Sequence[str] | None = None


def is_file(X: Any) -> bool:
    return isinstance(X, str | os.PathLike | Parquet)


def read_file(X: str | os.PathLike[str] | Parquet, room: int) -> Named:
    """The rows of a file. What is decoded stays in memory only if it is well within `room`."""
    source = X if isinstance(X, Parquet) else Parquet(X)
    if not (path := Path(source.path).expanduser()).exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if source is not X and path.suffix.lower() == ".npy":
        with naming(path, "a NumPy array of numbers"):
            array = np.lib.format.open_memmap(path, "r")
        with _within(path):
            return Named(as_matrix(array))
    if source is not X and path.is_file() and path.suffix.lower() not in (".parquet", ".pq", ""):
        raise ValueError(
            f"{path} is not a .npy or .parquet file. Read it into an array or a data frame, or if "
            "it is Parquet, pass gpukm.Parquet(path)."
        )
    reader = _ParquetReader(path, source.columns)
    return Named(collected(reader.batches(min(_BATCH_BYTES, room // 32)), room // 4), reader.names)


class _ParquetReader:
    """Every file's footer is checked first, so that a bad one is found before any work."""

    def __init__(self, path: Path, wanted: Sequence[str] | None) -> None:
        self.names: list[str] | None = None
        self._root, self._wanted = path, [wanted] if isinstance(wanted, str) else wanted
        footers = {file: self._footer(file) for file in files_in(path)}
        self._files = [file for file, types in footers.items() if types is not None]
        if not self._files:
            raise ValueError(f"{path} has no rows.")
        self._types = footers[self._files[0]] or {}
        for file in self._files[1:]:
            types = footers[file] or {}
            for name in self._types | types:
                own, usual = types.get(name, "missing"), self._types.get(name, "missing")
                if own != usual:
                    raise ValueError(
                        f"The column {name!r} is {own} in {file}, but {usual} in {self._files[0]}. "
                        "Rewrite the files with one schema, or choose columns with gpukm.Parquet."
                    )

    def _keys(self, file: Path) -> dict[str, str]:
        """The columns that a partitioned folder keeps in its subfolders' names."""
        names = (part.partition("=") for part in file.relative_to(self._root).parts[:-1])
        return {key: value for key, equals, value in names if equals}

    def _footer(self, file: Path) -> dict[str, str] | None:
        """The types of the wanted columns, unless the file has no rows."""
        with naming(file, "Parquet"), _opened(file) as opened:
            schema, rows = opened.schema_arrow, opened.metadata.num_rows
        if not rows:
            return None
        names, keys = self._wanted, [key for key in self._keys(file) if key not in schema.names]
        if names is None and keys:
            raise ValueError(
                f"{self._root} is partitioned by {keys}, which may or may not be features. "
                f"Choose with gpukm.Parquet, from: {', '.join([*keys, *schema.names][:30])}."
            )
        if names is None:
            names = [name for name in schema.names if name not in index_columns(schema)]
        for name in names:
            if (count := [*schema.names, *keys].count(name)) != 1:
                raise ValueError(
                    f"{file} has {'several columns' if count else 'no column'} {name!r}. "
                    f"It has: {', '.join(schema.names[:30])}."
                )
        return {
            name: _KEY if name in keys else _described(schema.field(name).type) for name in names
        }

    def batches(self, batch_bytes: int) -> Iterator[np.ndarray | Csr]:
        import pyarrow as pa

        for file in self._files:
            done = 0
            for batch in self._arrow_batches(file, batch_bytes):
                with _within(file):
                    matrix, names, _ = from_arrow(self._completed(batch, file), done)
                    matrix = matrix if isinstance(matrix, Csr) else as_matrix(matrix)
                    if len(names or ()) != len(self.names or names or ()):
                        raise ValueError(
                            f"X at row {done} has {matrix.shape[1]} features, but the first row "
                            f"has {len(self.names or ())}. Make every row the same length."
                        )
                self.names, done = names, done + len(matrix)
                yield matrix
        pa.default_memory_pool().release_unused()

    def _completed(self, batch: Any, file: Path) -> Any:
        """The wanted columns in order, with those that come from the file's path."""
        import pyarrow as pa

        def column(name: str) -> Any:
            if self._types[name] != _KEY:
                return batch[name]
            key = pa.repeat(self._keys(file)[name], len(batch))
            with suppress(pa.ArrowInvalid):
                return key.cast(pa.float64())
            return key

        return pa.table({name: column(name) for name in self._types})

    def _arrow_batches(self, file: Path, batch_bytes: int) -> Iterator[Any]:
        stored = [name for name, kind in self._types.items() if kind != _KEY]
        with naming(file, "Parquet"), _opened(file) as opened:
            for number in range(opened.num_row_groups):
                group = opened.metadata.row_group(number)
                values = sum(group.column(j).num_values for j in range(group.num_columns))
                rows = 1 + batch_bytes * group.num_rows // (8 * values + 1)
                yield from filter(len, opened.iter_batches(rows, [number], stored))


def _opened(file: Path) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        file, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
    )


def _described(kind: Any) -> str:
    """Libraries write the same vectors as different kinds of list."""
    return f"a list of {kind.value_type}" if "list<" in str(kind).partition(":")[0] else str(kind)


def files_in(path: Path) -> list[Path]:
    """A folder's data files, in the order in which pandas, polars and Arrow read them."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists() or (path / ".hoodie").exists():
        raise ValueError(
            f"{path} is a versioned table, whose files include deleted rows. Read it with its own "
            "library, or export it as plain Parquet."
        )

    def refuse(error: OSError) -> None:
        raise error

    def shown(names: list[str]) -> list[str]:
        return [name for name in names if name[0] not in "._" or (name[0] == "_" and "=" in name)]

    files = []
    for folder, subfolders, names in os.walk(path, onerror=refuse, followlinks=True):
        subfolders[:] = shown(subfolders)
        files += [Path(folder, name) for name in shown(names)]
    if not files:
        raise ValueError(f"The folder {path} has no Parquet files.")
    return sorted(files, key=str)


@contextmanager
def naming(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged header can fail in any way.
        raise ValueError(
            f"{file} cannot be read as {kind}: {str(error).strip().rstrip('.')}. "
            "It may be truncated or corrupt; write it again, or move it away."
        ) from None


@contextmanager
def _within(file: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        remedy = " Or choose columns with gpukm.Parquet." if "not numeric" in str(error) else ""
        raise ValueError(f"In {file}: {error}{remedy}") from None
