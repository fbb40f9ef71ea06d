"""The rows to cluster in a Parquet file, or a folder of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gpukm.cli.columns import Choice, Data, refuse_ids
from gpukm.data.files import Parquet, files_in, naming
from gpukm.data.tables import index_columns

_SAMPLE = 2**16


def from_parquet(path: Path, choice: Choice, ragged: bool) -> Data:
    files = files_in(path)
    with naming(files[0], "Parquet"):
        types = {field.name: field.type for field in pq.read_schema(files[0])}
        index = index_columns(pq.read_schema(files[0]))
    keys = [key for key in _keys(path, files[0]) if key not in types]
    names = [name for name in (*types, *keys) if name not in index]
    # A model knows each entry of a vector by a name of its own.
    stems = (name if name in names else name.partition("[")[0] for name in choice.fitted or ())
    choice = replace(choice, fitted=[*dict.fromkeys(stems)])
    used = [names[j] for j in choice.used(names, lambda j: _holds_numbers(types.get(names[j])))]
    guessed = [name for name in used if choice.is_guess(name) and pa.types.is_integer(types[name])]
    if guessed and len(used) > 1:
        with naming(files[0], "Parquet"):
            batch = next(pq.ParquetFile(files[0]).iter_batches(_SAMPLE, columns=guessed), None)
        if batch is not None:
            refuse_ids((name, batch[name].drop_null().to_numpy(), False) for name in guessed)
    flat = [name for name, kind in types.items() if not pa.types.is_nested(kind)]
    carried = [name for name in (*flat, *keys) if name not in used]
    return Data(
        _whole(path, used) if ragged else Parquet(path, used),
        used,
        lambda: dict(zip(carried, _whole(path, carried).columns, strict=True)),
        [name for name in names if name not in (*used, choice.weights)],
        _weights(path, choice.weights) if choice.weights else None,
        headed=True,
    )


def _keys(root: Path, file: Path) -> dict[str, str]:
    """The columns that a partitioned folder keeps in its subfolders' names."""
    names = (part.partition("=") for part in file.relative_to(root).parts[:-1])
    return {key: unquote(value) for key, equals, value in names if equals}


def _whole(root: Path, names: list[str]) -> Any:
    """These columns of all the files, in memory. One that a file lacks is null there."""

    def part(file: Path) -> Any:
        with naming(file, "Parquet"):
            opened = pq.ParquetFile(file)
            stored = opened.read([name for name in names if name in opened.schema_arrow.names])
        keys, count = _keys(root, file), opened.metadata.num_rows
        columns = (
            _decoded(stored[name])
            if name in stored.schema.names
            else pa.repeat(keys.get(name), count)
            for name in names
        )
        return pa.table([*columns], names)

    return pa.concat_tables(map(part, files_in(root)), promote_options="permissive")


def _decoded(column: Any) -> Any:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _weights(root: Path, name: str) -> Any:
    try:
        return _whole(root, [name])[0].cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ValueError(
            f"--weights must name a column of numbers, and {name!r} is none."
        ) from None


def _holds_numbers(kind: Any) -> bool:
    """Or vectors of them. A partition key, which has no type, does not."""
    if kind is None or pa.types.is_struct(kind):
        return kind is not None and "values" in kind.names
    while pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        kind = kind.value_type
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)
