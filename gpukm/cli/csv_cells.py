"""What a cell of a CSV file looks like, and the file's lines as lists of cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"
NUMBER = r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
_FIGURE = re.compile(rf"{NUMBER}|\W{{0,3}}\d[\d.,'\u2019\s]*\W{{0,3}}")


class Line(NamedTuple):
    number: int
    """That of its last line, since a quoted cell can hold several."""
    cells: list[str]


def lines_of(text: Iterable[str], delimiter: str, skip: int = 0) -> Iterator[Line]:
    """Those that are not blank. A run of spaces counts as one."""
    rest: Iterable[str] = islice(text, skip, None)
    if delimiter == " ":
        rest = (line.strip() + "\n" for line in rest)
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
    lines = (Line(skip + reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return (line for line in lines if any(line.cells))


def padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def is_figure(cell: str) -> bool:
    """Whether it is a number, perhaps with thousands separators or a unit's sign."""
    return bool(_FIGURE.fullmatch(cell))


def given(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in MISSING]


def mostly_figures(cells: Sequence[str]) -> bool:
    """Of the cells that are not missing."""
    return 2 * sum(map(is_figure, present := given(cells))) > len(present)
