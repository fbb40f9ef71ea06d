"""DATA as rows to cluster, with the columns that name them, and an account of what was used."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpukm.cli.csv_file import CsvFile
from gpukm.data.files import Parquet, files_in, naming
from gpukm.data.tables import index_columns

_CSV_OPTIONS = "delimiter", "decimal", "header", "skip", "encoding"
_AN_ID = re.compile(r"(.*[\W_])?(?i:id|index|key)|(?i:row|no\.?|nr\.?|#|unnamed: 0)|.*[a-z]I[dD]|")
_A_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_FEWEST_TO_COUNT = 10


@dataclass
class Data:
    """`rows` is what an estimator takes, and `carried` what is written beside the labels."""

    rows: Any
    used: list[str] | None = None
    carried: Callable[[], dict[str, Any]] = dict
    left_out: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    line_of: Callable[[int], int] | None = None


@dataclass(frozen=True)
class Choice:
    """The columns that were asked for. A model's own `names` count if the file has a header."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    weights: str | None = None
    names: Sequence[str] | None = None

    def used(self, names: list[str], numeric: Callable[[int], bool], headed: bool) -> list[int]:
        wanted = self.columns or (self.names if headed else None)
        unwanted = [*(self.ignore or ()), *filter(None, [self.weights])]
        for name in (*(wanted or ()), *unwanted):
            if names.count(name) != 1:
                raise ValueError(
                    f"It has {'several columns' if name in names else 'no column'} {name!r}. It "
                    f"has: {listed(names)}."
                )
        if wanted:
            return [names.index(name) for name in wanted if name not in unwanted]
        kept = (j for j, name in enumerate(names) if name not in unwanted)
        return [j for j in kept if not _AN_ID.fullmatch(names[j]) and numeric(j)]


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name or "(unnamed)" for name in names[:most]) + rest


def read_data(path: Path, choice: Choice, array: str | None, **csv_options: Any) -> Data:
    kind = "parquet" if path.is_dir() else path.suffix.lower()[1:]
    given = [f"--{name}" for name in _CSV_OPTIONS if csv_options[name] is not None]
    is_text, is_array = kind in ("csv", "tsv", "txt"), kind in ("npy", "npz")
    misplaced = [*(() if is_text else given), *["--array"] * (array is not None and kind != "npz")]
    misplaced += [
        f"--{name}"
        for name in ("columns", "ignore", "weights")
        if is_array and getattr(choice, name)
    ]
    if misplaced:
        raise ValueError(f"{misplaced[0]} does not apply to {path}. Leave it out.")
    if not (is_text or is_array or kind in ("parquet", "pq")):
        raise ValueError(f"{path} is not a .csv, .tsv, .npy, .npz or .parquet file.")
    try:
        if is_array:
            return Data(path) if kind == "npy" else _from_npz(path, array)
        data = (
            _from_csv(CsvFile(path, **csv_options), choice)
            if is_text
            else _from_parquet(path, choice)
        )
    except ValueError as error:
        raise ValueError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    return data


def _require_some(used: list[int], names: list[str]) -> None:
    if not used:
        raise ValueError(f"No column of numbers is left among {listed(names)}. Give --columns.")


def _from_csv(file: CsvFile, choice: Choice) -> Data:
    headed = file.layout.names is not None
    names = file.layout.names or [str(j + 1) for j in range(file.layout.width)]
    used = choice.used(names, file.holds_numbers, headed)
    _require_some(used, names)
    weights = [names.index(choice.weights)] if choice.weights else []
    values = file.numbers({j: names[j] for j in (*used, *weights)})
    if not (choice.columns or (choice.names and headed)):
        for j, column in zip(used, values, strict=False):
            _refuse_row_numbers(names[j], column, len(used))
    others = [j for j in range(len(names)) if j not in used and not _is_blank(file.cells[j])]
    for j in others:
        if (
            _A_TOTAL.fullmatch(last := file.cells[j][-1].as_py())
            and pc.sum(pc.equal(file.cells[j], last)).as_py() == 1
        ):
            line = file.line_of(len(values[0]) - 1)
            raise ValueError(f"Line {line} is a {last!r}, which would be clustered. Delete it.")
    table = pa.table(values[: len(used)], [names[j] for j in used])
    notes = [f"Passed over {file.layout.titles} line(s) of title."] if file.layout.titles else []
    return Data(
        table if headed else np.column_stack([column.to_numpy() for column in table.columns]),
        table.column_names,
        lambda: _uniquely_named([(names[j], file.cells[j]) for j in others]),
        [names[j] for j in others if j not in weights],
        values[-1].to_numpy() if weights else None,
        notes + ["There is no header, so columns go by number."] * (not headed),
        file.line_of,
    )


def _is_blank(cells: Any) -> bool:
    return bool(pc.all(pc.equal(cells, "")).as_py())


def _refuse_row_numbers(name: str, column: Any, columns: int) -> None:
    if columns > 1 and len(column) >= _FEWEST_TO_COUNT and (np.diff(column.to_numpy()) == 1).all():
        raise ValueError(
            f"The column {name!r} counts up by one, as an id does. Give --ignore {name!r}, or name "
            "it in --columns."
        )


def _uniquely_named(columns: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, column in columns:
        while name in named:
            name += "_"
        named[name] = column
    return named


def _from_parquet(path: Path, choice: Choice) -> Data:
    files = files_in(path)
    with naming(files[0], "Parquet"):
        schema = pq.read_schema(files[0])
    names = [name for name in schema.names if name not in index_columns(schema)]
    keys = {part.partition("=")[0] for part in files[0].relative_to(path).parts[:-1] if "=" in part}
    names += sorted(keys - {*names})

    def numeric(j: int) -> bool:
        if names[j] not in schema.names:
            return False
        kind = schema.field(names[j]).type
        return bool(_holds_numbers(kind) or (pa.types.is_struct(kind) and "values" in kind.names))

    def whole(columns: list[str]) -> Any:
        return pa.concat_tables(pq.ParquetFile(file).read(columns) for file in files)

    # A model knows each entry of a vector by a name of its own.
    stems = (name if name in names else name.partition("[")[0] for name in choice.names or ())
    used = [
        names[j] for j in replace(choice, names=[*dict.fromkeys(stems)]).used(names, numeric, True)
    ]
    _require_some([*map(names.index, used)], names)
    for name in () if choice.columns or choice.names else used:
        if pa.types.is_integer(schema.field(name).type):
            _refuse_row_numbers(
                name, pq.ParquetFile(files[0]).read_row_group(0, [name])[0], len(used)
            )
    others = [name for name in schema.names if name not in used]
    flat = [name for name in others if not pa.types.is_nested(schema.field(name).type)]
    return Data(
        Parquet(path, used),
        used,
        lambda: dict(zip(flat, whole(flat).columns, strict=True)) if flat else {},
        [name for name in names if name not in (*used, choice.weights)],
        whole([choice.weights])[0].to_numpy() if choice.weights else None,
    )


def _holds_numbers(kind: Any) -> bool:
    while pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        kind = kind.value_type
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _from_npz(path: Path, wanted: str | None) -> Data:
    from scipy import sparse

    with naming(path, "NumPy's .npz"), np.load(path) as file:
        if wanted is None and "format" in file:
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
    return Data(rows, notes=[f"Used the array {name!r}."] * (len(names) > 1))
