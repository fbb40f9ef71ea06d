"""Output files: checked before any work, and written whole or not at all."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

LABEL_FORMATS, PICTURE_FORMATS = (".csv", ".tsv", ".parquet", ".npy"), (".png", ".svg", ".pdf")
_A_FORMULA = r"^([=+\-@\t\r].*)"
_A_NUMBER = r"^[+-]\d*[.,]?\d+([eE][+-]?\d+)?$"


def check_output(option: str, path: Path, endings: Sequence[str], inputs: Sequence[Path]) -> None:
    if endings and path.suffix.lower() not in endings:
        raise ValueError(f"{option} must end in {', '.join(endings)}, but is {path}.")
    for source in inputs:
        if any(
            place.exists() and place.samefile(source) for place in (path, *path.resolve().parents)
        ):
            raise ValueError(f"{option} {path} would write over or into {source}. Choose another.")
    folder = path.parent if endings else next(p for p in path.resolve().parents if p.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{option} needs a folder that can be written to, and {folder} is none.")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A draft beside `path`, which takes its place if no error is raised."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix.lower()}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_labels(path: Path, labels: np.ndarray, carried: dict[str, Any]) -> None:
    """A row for each of the input's, in order: the `carried` columns, and then `cluster`."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    name, ending = "cluster", path.suffix.lower()
    while name in carried:
        name = f"new_{name}"
    table = pa.table(carried | {name: labels})
    with atomically(path) as draft:
        if ending == ".npy":
            with draft.open("wb") as file:
                np.save(file, labels)
        elif ending == ".parquet":
            pyarrow.parquet.write_table(table, draft)
        else:
            names = _as_text(pa.array(table.column_names)).to_pylist()
            options = pyarrow.csv.WriteOptions(delimiter="," if ending == ".csv" else "\t")
            pyarrow.csv.write_csv(pa.table([*map(_as_text, table.columns)], names), draft, options)


def _as_text(column: Any) -> Any:
    """An apostrophe goes before whatever a spreadsheet would run as a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    if "binary" in str(column.type) or "uuid" in str(column.type):
        cells = (getattr(cell, "bytes", cell) for cell in column.to_pylist())
        column = pa.array([cell.hex() if cell else None for cell in cells], pa.string())
    text = column.cast(pa.large_string())
    guarded = pc.replace_substring_regex(text, _A_FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(text, _A_NUMBER), text, guarded)
