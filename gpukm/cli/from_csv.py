"""The rows to cluster in a CSV file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.cli.columns import Choice, Data, listed, refuse_ids
from gpukm.cli.csv_file import CsvFile
from gpukm.cli.csv_numbers import has_leading_zeros, share_of_numbers

_A_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_BY_NUMBER = "column "
"""Before the number of a column with no heading, where a model has to remember it."""


def from_csv(file: CsvFile, choice: Choice) -> Data:
    headed = file.layout.names is not None
    names = file.layout.names or [str(j + 1) for j in range(len(file.cells))]
    choice = choice if headed else replace(choice, fitted=_numbers_in(choice.fitted or ()))
    share = cache(lambda j: share_of_numbers(file.cells[j]))
    # Where most cells are numbers, the others are mistakes.
    used = choice.used(names, lambda j: share(j) > 0.5)
    rest = sorted({*range(len(names))} - {*used})
    others = [j for j in rest if (headed and names[j]) or not _is_blank(file.cells[j])]
    if file.ragged and choice.fitted and not choice.columns:
        _refuse_longer_series(names, used[-1] + 1, choice, share)
    for j in others:
        file.refuse_stray_quote(j)
        _refuse_total(file, file.cells[j])
    weights = [names.index(choice.weights)] if choice.weights else []
    values = file.numbers({j: names[j] for j in (*used, *weights)})
    refuse_ids(
        (names[j], values[j].to_numpy(), has_leading_zeros(file.cells[j]))
        for j in used
        if len(used) > 1 and choice.is_guess(names[j])
    )
    unnamed = [j for j in others if not choice.wanted and names[j] not in (choice.ignore or ())]
    notes = _notes(file, [names[j] for j in unnamed if 0.1 <= share(j) <= 0.5])
    carried = _uniquely_named([(names[j], file.cells[j]) for j in others])
    file.cells.clear()  # The text takes more room than the numbers.
    pa.default_memory_pool().release_unused()
    return Data(
        _rows([values[j] for j in used], used, file.layout.names),
        [names[j] for j in used],
        lambda: carried,
        [names[j] for j in others if j not in weights],
        values[weights[0]].to_numpy() if weights else None,
        notes,
        file.line_of,
        headed,
    )


def _rows(columns: list[Any], used: list[int], names: list[str] | None) -> Any:
    if names:
        return pa.table(columns, [names[j] for j in used])
    if used != sorted(used):  # Or `predict` would take them in the file's order.
        return pa.table(columns, [f"{_BY_NUMBER}{j + 1}" for j in used])
    return np.column_stack([column.to_numpy() for column in columns])


def _numbers_in(fitted: Sequence[str]) -> list[str] | None:
    if all(re.fullmatch(rf"{_BY_NUMBER}\d+", name) for name in fitted):
        return [name.removeprefix(_BY_NUMBER) for name in fitted]
    return None


def _notes(file: CsvFile, mixed: list[str]) -> list[str]:
    notes = {
        f"Passed over {file.layout.titles} line(s) of title.": file.layout.titles,
        f"Passed over {file.blanks:,} blank line(s) between rows, which get no label.": file.blanks,
        "There is no header, so columns go by number.": file.layout.names is None,
        "The decimal mark is a comma.": file.decimal == ",",
        f"There is more text than numbers in {listed(mixed)}.": mixed,
    }
    return [note for note, holds in notes.items() if holds]


def _is_blank(cells: Any) -> bool:
    return bool(pc.all(pc.equal(cells, "")).as_py())


def _refuse_longer_series(
    names: list[str], after: int, choice: Choice, share: Callable[[int], float]
) -> None:
    """Taking only the model's columns would cut them short."""
    known = *(choice.fitted or ()), *(choice.ignore or ())
    if after < len(names) and names[after] not in known and share(after) > 0.5:
        raise ValueError(
            f"The column {names[after]!r} may be a step beyond those that the model was fitted "
            f"on. Name every step in --columns, or give --ignore {names[after]!r}."
        )


def _refuse_total(file: CsvFile, cells: Any) -> None:
    for row in len(cells) - 1, 0:
        word = cells[row].as_py()
        if _A_TOTAL.fullmatch(word) and pc.sum(pc.equal(cells, word)).as_py() == 1:
            raise ValueError(
                f"Line {file.line_of(row)} is a {word!r}, which would be clustered. Delete it, or "
                "if it is a row like the others, rename it."
            )


def _uniquely_named(columns: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, column in columns:
        while name in named:
            name += "_"
        named[name] = column
    return named
