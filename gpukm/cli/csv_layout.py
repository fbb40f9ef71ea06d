"""Where the table is in a CSV file: its delimiter, the lines above it, and its header.

They are read off its first lines. What those leave open is an error that names the option for it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from gpukm.cli.csv_cells import Line, given, is_figure, lines_of, mostly_figures, padded
from gpukm.cli.csv_header import is_header

_DELIMITERS = "\t", ";", "|", ",", " "
_HEAD_LINES = 200
_WITH_DECIMAL_COMMA = re.compile(r"[+-]?\d+([.'\s]\d{3})*,\d+")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})*([.,]\d+)?")


@dataclass
class Layout:
    delimiter: str
    names: list[str] | None
    width: int
    numeric: list[int]
    """The columns whose first cells are numbers."""
    titles: int
    """The lines with text that are passed over."""
    start: int
    """All lines before the first row."""


def find_layout(
    text: Iterable[str], delimiter: str | None, header: bool | None, skip: int | None, ragged: bool
) -> Layout:
    """What is None is to be found. `ragged` rows can end early, as time series do."""
    head, guessed = list(islice(text, (skip or 0) + _HEAD_LINES)), delimiter is None
    delimiter = delimiter or max(_DELIMITERS, key=lambda each: _fitness(head, each, skip or 0))
    if not (lines := list(lines_of(head, delimiter, skip or 0))):
        raise ValueError("It has no rows.")
    lines = _evened(lines) if ragged else lines
    width = _usual_width(lines)
    if not (numeric := _numeric_columns(lines, width)):
        raise ValueError(
            "No column holds numbers. If cells are parted by other than a comma, a semicolon, a "
            "tab, a bar or spaces, give --delimiter."
        )
    first = 0 if skip is not None else _first_of_table(lines, width, numeric)
    titles, (top, *body) = lines[:first], lines[first:]
    if not header and len(top.cells) != width and mostly_figures(top.cells):
        raise _misfit(top, width)
    if header is None:
        header = len(top.cells) != width or is_header(top, body, numeric)
    if guessed and delimiter == " ":
        _refuse_spaced_thousands(body if header else [top, *body])
    if guessed and delimiter == "," and not header and skip is None:
        _refuse_decimal_commas(titles, [top, *body])
    if titles and not header:
        _refuse_lost_line(titles[-1], width)
    names = _names(top, body, width) if header else None
    start = top.number if header else titles[-1].number if titles else skip or 0
    return Layout(delimiter, names, width, numeric, first, start)


def _fitness(head: list[str], delimiter: str, skip: int) -> tuple[bool, bool]:
    """Whether it cuts the lines into several cells with a number among them; or leaves one."""
    try:
        lines = list(lines_of(head, delimiter, skip))
    except csv.Error:
        return False, False
    if not lines:
        return False, False
    width = _usual_width(lines)
    # A lone column of 1,5 and 12 has decimal commas: as two columns its lines would be ragged.
    lone = delimiter in ", " and width == 2 and any(map(_is_lone_number, lines[1:]))
    numbers = bool(_numeric_columns(lines, width)) and not lone
    return numbers and width > 1, numbers


def _is_lone_number(line: Line) -> bool:
    return len(line.cells) == 1 and line.cells[0].lstrip("+-").isdecimal()


def _evened(lines: list[Line]) -> list[Line]:
    width = max(len(line.cells) for line in lines)
    return [Line(n, padded(cells, width) if mostly_figures(cells) else cells) for n, cells in lines]


def _usual_width(lines: list[Line]) -> int:
    with_figures = [line for line in lines if any(map(is_figure, line.cells))]
    return Counter(len(line.cells) for line in reversed(with_figures or lines)).most_common(1)[0][0]


def _numeric_columns(lines: list[Line], width: int) -> list[int]:
    """Judged by the later half of the rows, which titles and headers do not reach."""
    rows = [line.cells for line in lines if len(line.cells) == width]
    columns = zip(*rows[len(rows) // 2 :][-20:], strict=True)
    return [j for j, cells in enumerate(columns) if mostly_figures(cells)]


def _first_of_table(lines: list[Line], width: int, numeric: list[int]) -> int:
    """The header, or else the first row. A title fills under half of the cells, or only one."""

    def is_title(cells: list[str], below: list[str]) -> bool:
        filled = sum(map(bool, cells))
        if mostly_figures(cells):
            return False
        if len(cells) != width:
            return not (1 < filled == len(cells) and heads(cells, below))
        if width == 1:
            return bool(given(below)) and not is_figure(below[0])
        return 2 * filled < width or (filled == 1 and bool(cells[0]))

    def heads(cells: list[str], row: list[str]) -> bool:
        """Though it has a cell more or less than the row."""
        if len(row) != width or not mostly_figures([row[j] for j in numeric]):
            return False
        has_row_name = row[0] == "1" or not is_figure(row[0])
        if len(cells) == width + 1:
            return cells[0] == "#"
        return len(cells) == width - 1 and (has_row_name or not row[-1])

    pairs = enumerate(zip(lines, [*lines[1:], lines[-1]], strict=True))
    return next((i for i, (line, below) in pairs if not is_title(line.cells, below.cells)), 0)


def _names(top: Line, body: list[Line], width: int) -> list[str]:
    names = [top.cells[0].removeprefix("# "), *top.cells[1:]]  # As NumPy writes a header.
    if len(names) == width + 1 and names[0] == "#":
        return names[1:]
    if len(names) == width - 1 and not any(line.cells[-1] for line in body):
        return [*names, ""]  # A delimiter ends each row.
    if len(names) == width - 1 and all(line.cells[-1] for line in body):
        return ["", *names]  # R gives the row names no heading.
    if len(names) != width:
        raise _misfit(top, width)
    return names


def _misfit(line: Line, width: int) -> ValueError:
    return ValueError(
        f"Line {line.number} has {len(line.cells)} cells, but most have {width}. Mend it, or "
        "give --skip with the number of lines above the table."
    )


def _refuse_lost_line(title: Line, width: int) -> None:
    """With no header below it, a title in several cells may be the header, or a row with gaps."""
    if len(title.cells) > 1:
        raise ValueError(
            f"Line {title.number} ({', '.join(title.cells[:4])}) may be a title, or a header or a "
            f"row that lacks some of the table's {width} cells. Give --skip {title.number} if it "
            "is a title, and otherwise mend it."
        )


def _refuse_spaced_thousands(rows: list[Line]) -> None:
    texts = [" ".join(row.cells) for row in rows]
    if texts and all(map(_SPACED_THOUSANDS.fullmatch, texts)):
        raise ValueError(
            f"The spaces in {texts[0]} may part thousands or columns. Give --delimiter ';' for "
            "the first, or --delimiter space for the second."
        )


def _refuse_decimal_commas(titles: list[Line], rows: list[Line]) -> None:
    """Two columns of whole numbers may be one column of fractions."""
    texts = [",".join(row.cells) for row in rows]
    if not all(map(_WITH_DECIMAL_COMMA.fullmatch, texts)):
        return
    if titles and len(titles[-1].cells) == 1:
        number = titles[-1].number
        raise ValueError(
            f"Line {number} may head one column with decimal commas, or be a title above two "
            f"columns. Give --delimiter ';' for the first, or --skip {number} for the second."
        )
    if odd := [text for text in texts if re.search(r",0\d", text)]:
        raise ValueError(
            f"{odd[0]} may be one number or two. Give --delimiter ';' for the first, or "
            "--delimiter ',' for the second."
        )
