"""Where the table is in a CSV file: its delimiter, the lines above it, and its header.

They are read off its first lines. What those leave open is an error that names the option for it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"
NUMBER = r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
DRESSED = r"[^\pL\d]{0,3}\d[\d.,'\x{2019} \xa0\x{202f}]*[^\pL\d]{0,3}"
"""A number with thousands separators or a unit's sign, in the syntax of Arrow's patterns."""
_FIGURE = re.compile(rf"{NUMBER}|\W{{0,3}}\d[\d.,'\u2019\s]*\W{{0,3}}")
_DELIMITERS = "\t", ";", "|", ","
_HEAD_LINES = 200


class Line(NamedTuple):
    number: int
    """That of its last line, since a quoted cell can hold several."""
    cells: list[str]


@dataclass
class Layout:
    delimiter: str
    names: list[str] | None
    width: int
    titles: int
    """The lines with text that are passed over."""
    start: int
    """All lines before the first row."""


def lines_of(text: Iterable[str], delimiter: str, skip: int = 0) -> Iterable[Line]:
    """Those that are not blank."""
    reader = csv.reader(islice(text, skip, None), delimiter=delimiter, skipinitialspace=True)
    lines = (Line(skip + reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return (line for line in lines if any(line.cells))


def find_layout(
    text: Iterable[str], delimiter: str | None, header: bool | None, skip: int | None
) -> Layout:
    head = list(islice(text, (skip or 0) + _HEAD_LINES))
    delimiter = delimiter or max(_DELIMITERS, key=lambda each: _fitness(head, each, skip or 0))
    if not (lines := list(lines_of(head, delimiter, skip or 0))):
        raise ValueError("It has no rows.")
    width = _usual_width(lines)
    numeric = _numeric_columns([line.cells for line in lines if len(line.cells) == width])
    if not numeric:
        raise ValueError(
            "No column holds numbers. If cells are parted by other than a comma, a semicolon, a "
            "tab or a bar, give --delimiter."
        )
    first = 0 if skip is not None else _first_of_table(lines, width, numeric)
    top, *body = lines[first:]
    if header is None:
        header = _is_header(top, body, numeric)
        if first and not header and delimiter == "," and width == 2 and len(lines[0].cells) == 1:
            _refuse_one_column(lines[first - 1], body)
    start = top.number if header else lines[first - 1].number if first else skip or 0
    if header and len(top.cells) == width - 1:  # R leaves out the heading of the row names.
        top.cells.insert(0, "")
    if len(top.cells) != width:
        raise ValueError(
            f"Line {top.number} has {len(top.cells)} cells, but most have {width}. Mend it, or "
            "give --skip with the number of lines above the table."
        )
    return Layout(delimiter, top.cells if header else None, width, first, start)


def _usual_width(lines: list[Line]) -> int:
    with_figures = [line for line in lines if any(map(_FIGURE.fullmatch, line.cells))]
    return Counter(len(line.cells) for line in reversed(with_figures or lines)).most_common(1)[0][0]


def _fitness(head: list[str], delimiter: str, skip: int) -> tuple[bool, bool]:
    """Whether it cuts the lines into several cells with a number among them; or leaves one."""
    try:
        lines = list(lines_of(head, delimiter, skip))
    except csv.Error:
        return False, False
    if not lines:
        return False, False
    width = _usual_width(lines)
    rows = [line.cells for line in lines if len(line.cells) == width]
    numbers = bool(_numeric_columns(rows))
    # A lone column of 1,5 and 12 has decimal commas: as two columns its lines would be ragged.
    ragged = delimiter == "," and width == 2 and any(_is_lone_number(line) for line in lines)
    return numbers and width > 1 and not ragged, numbers and not ragged


def _is_lone_number(line: Line) -> bool:
    return len(line.cells) == 1 and line.cells[0].lstrip("+-").isdecimal()


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Judged by the later half of the rows, which titles and headers do not reach."""
    columns = zip(*rows[len(rows) // 2 :], strict=True)
    given = ([cell for cell in cells if cell.lower() not in MISSING] for cells in columns)
    return [j for j, cells in enumerate(given) if _share_of_figures(cells) > 0.5]


def _share_of_figures(cells: list[str]) -> float:
    return sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) / max(len(cells), 1)


def _first_of_table(lines: list[Line], width: int, numeric: list[int]) -> int:
    """The header, or else the first row. A title fills under half of the cells, or only one."""

    def is_title(cells: list[str], following: list[str]) -> bool:
        filled = sum(map(bool, cells))
        if _share_of_figures([cell for cell in cells if cell]) > 0.5:
            return False
        if len(cells) != width:
            return not (1 < filled == len(cells) == width - 1 and has_row_name(following))
        return width > 1 and (2 * filled < width or (filled == 1 and bool(cells[0])))

    def has_row_name(cells: list[str]) -> bool:
        named = cells[0] == "1" or not _FIGURE.fullmatch(cells[0])
        return (
            len(cells) == width and named and _share_of_figures([cells[j] for j in numeric]) > 0.5
        )

    pairs = enumerate(zip(lines, [*lines[1:], lines[-1]], strict=True))
    first = next((i for i, (line, after) in pairs if not is_title(line.cells, after.cells)), 0)
    while (
        width == 1 and first + 2 < len(lines) and not _FIGURE.fullmatch(lines[first + 1].cells[0])
    ):
        first += 1
    return first


def _is_header(top: Line, body: list[Line], numeric: list[int]) -> bool:
    if len(top.cells) != len(body[0].cells if body else top.cells):
        return _share_of_figures(top.cells) <= 0.5
    cells = [top.cells[j] for j in numeric]
    words = [c for c in cells if c.lower() not in MISSING and not _FIGURE.fullmatch(c)]
    others = [cell for cell in cells if cell and cell not in words]
    if words and (not others or _counts_up(others)):
        return True
    rows = [
        [line.cells[j] for j in numeric] for line in body[:20] if len(line.cells) == len(top.cells)
    ]
    if "" in top.cells[:1] and _counts_up(others):  # pandas' index, and then 0, 1, 2.
        return True
    if words or (_counts_up(cells) and not any(map(_counts_up, rows))):
        raise ValueError(
            f"Line {top.number} ({', '.join(top.cells[:4])}) may be a header or a row. Give "
            "--header or --no-header."
        )
    return False


def _counts_up(cells: list[str]) -> bool:
    """As 0, 1, 2 and years do."""
    if len(cells) < 2 or not all(map(str.isdecimal, cells)):
        return False
    return all(int(after) == int(before) + 1 for before, after in pairwise(cells))


def _refuse_one_column(title: Line, body: list[Line]) -> None:
    if all(line.cells[-1].isdecimal() and "." not in line.cells[0] for line in body):
        raise ValueError(
            f"Line {title.number} may head one column with decimal commas, or be a title above two "
            f"columns. Give --delimiter ';' for the first, or --skip {title.number} for the second."
        )
