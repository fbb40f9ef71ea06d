"""Arrow columns of text as numbers, whichever marks they are written with."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpukm.cli.csv_cells import MISSING, NUMBER, given, is_figure

_SPACES = "'\u2019 \xa0\u202f"
_MINUS = "\N{MINUS SIGN}"
_DATE = r"\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d?\.\d\d?"
_SAMPLE = 1000


class NotANumberError(Exception):
    def __init__(self, row: int) -> None:
        self.row = row


def share_of_numbers(cells: Any) -> float:
    """Among a sample of the cells that are not missing."""
    sample = _sample(cells)
    with suppress(pa.ArrowInvalid):
        if pc.any(pc.is_finite(sample.cast(pa.float64()))).as_py():
            return 1.0
    sample = _sample(cells.filter(pc.invert(_missing(cells))))
    texts = given(sample.filter(pc.invert(_matching(sample, _DATE))).to_pylist())
    return sum(map(is_figure, texts)) / max(len(sample), 1)


def decimal_mark(columns: list[tuple[str, Any]], delimiter: str) -> str:
    """The mark that some number shows to be one. In 1,234 it could part the thousands."""
    marked = {
        mark: [(name, cells) for name, cells in columns if _any_has(cells, mark)] for mark in ".,"
    }
    for mark, other in ".,", ",.":
        # Only the mark for thousands comes twice in a number.
        twice = rf"[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}"
        if any(_shows_decimal(cells, mark, other) for _, cells in marked[mark]) or any(
            _any_matches(cells, twice) for _, cells in marked[other]
        ):
            return mark
    for mark in ",.":
        for name, cells in marked[mark]:
            unclear = cells.filter(_matching(cells, _grouped(mark)))
            # Three places in every cell are a program's %.3f, unless semicolons suggest Europe.
            usual = delimiter == "," or (delimiter != ";" and len(unclear) == len(cells))
            if len(unclear) and not (mark == "." and usual):
                raise ValueError(
                    f"In the column {name!r}, the {mark!r} of {unclear[0]} may be a decimal mark "
                    "or part the thousands. Give the decimal mark with --decimal."
                )
    return "."


def as_numbers(cells: Any, decimal: str, gaps: bool) -> Any:
    """In float64. With `gaps`, a missing cell is NaN."""
    if gaps:
        cells = pc.if_else(_missing(cells), None, cells)
    if decimal == "." or not _any_has(cells, "."):
        with suppress(pa.ArrowInvalid):
            values = _cast(cells, decimal)
            if pc.all(pc.is_finite(values), min_count=0).as_py():
                return values.fill_null(float("nan"))
    cells = pc.replace_substring(cells, _MINUS, "-")
    separators = _SPACES + ("," if decimal == "." else ".")
    grouped = rf"{_grouped(separators)}([{decimal}]\d*)?"
    good = _matching(cells, f"{grouped}|{NUMBER.replace('.,', decimal)}")
    if not pc.all(good, min_count=0).as_py():
        raise NotANumberError(pc.index(good, False).as_py())
    plain = pc.replace_substring_regex(cells, f"[{separators}]", "")
    return _cast(plain, decimal).fill_null(float("nan"))


def has_leading_zeros(cells: Any) -> bool:
    return _any_matches(_sample(cells), r"0\d{3,}")


def _cast(cells: Any, decimal: str) -> Any:
    return (pc.replace_substring(cells, ",", ".") if decimal == "," else cells).cast(pa.float64())


def _shows_decimal(cells: Any, mark: str, other: str) -> bool:
    fraction = rf"[+\-{_MINUS}]?[\d{other}{_SPACES}]*[{mark}]\d+([eE][+-]?\d+)?"
    return any(
        pc.any(pc.and_not(_matching(part, fraction), _matching(part, _grouped(mark)))).as_py()
        for part in _first_few_then_all(cells)
    )


def _grouped(separators: str) -> str:
    return rf"[+\-{_MINUS}]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+"


def _sample(cells: Any) -> Any:
    return cells[:: 1 + len(cells) // _SAMPLE] if len(cells) > _SAMPLE else cells


def _first_few_then_all(cells: Any) -> Iterable[Any]:
    return (cells[:_SAMPLE], cells) if len(cells) > _SAMPLE else (cells,)


def _missing(cells: Any) -> Any:
    return pc.is_in(pc.utf8_lower(cells), pa.array(MISSING))


def _any_has(cells: Any, mark: str) -> bool:
    parts = _first_few_then_all(cells)
    return any(pc.any(pc.match_substring(part, mark)).as_py() for part in parts)


def _matching(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def _any_matches(cells: Any, pattern: str) -> bool:
    return bool(pc.any(_matching(cells, pattern)).as_py())
