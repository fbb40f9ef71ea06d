"""Whether the first line of a table is its header. Years and wavelengths head columns too."""

from collections.abc import Callable

import numpy as np

from gpukm.cli.csv_cells import Line, given, is_figure

_FEWEST_TO_RISE = 6
"""So many values are in rising order by chance in one row of 720."""


def is_header(top: Line, body: list[Line], numeric: list[int]) -> bool:
    """Judged in the `numeric` columns. If it could be either, the error says how to choose."""
    cells = [top.cells[j] for j in numeric]
    figures = [cell for cell in cells if is_figure(cell)]
    words = [cell for cell in given(cells) if not is_figure(cell)]
    steps = np.diff(_values(figures))
    numbered = figures == ["0"] or (len(figures) > 1 and (steps == 1).all())
    # pandas gives its index no heading.
    if (words and not figures) or (numbered and (words or not top.cells[0])):
        return True
    rows = [[line.cells[j] for j in numeric] for line in body if len(line.cells) == len(top.cells)]
    if words or (rows and _stands_out(cells, rows)):
        raise ValueError(
            f"Line {top.number} ({', '.join(top.cells[:4])}) may be a header or a row. Give "
            "--header or --no-header."
        )
    return False


def _stands_out(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether its numbers are ordered as headings are, in some way that the rows' are not."""
    if any(map(_is_dressed, cells)) and not any(map(_is_dressed, rows[0])):
        return True
    top, body = _values(cells), np.array([_values(row) for row in rows])
    if len(top) == 1:
        return cells == ["0"] and _all_have_fractions(rows)
    if not _in_order(top):
        return False

    def share(test: Callable[[np.ndarray], bool]) -> float:
        return float(np.mean([test(row) for row in body]))

    if _counts_from_zero(top):
        return share(_counts_from_zero) <= 0.5
    low, high = np.fmin.reduce(body), np.fmax.reduce(body)
    far = len(rows) >= 5 and ((top < 2 * low - high) | (top > 2 * high - low)).all()
    return bool(
        far
        or (_evenly_spaced(top) and not share(_evenly_spaced))
        or (len(top) >= _FEWEST_TO_RISE and not share(_in_order))
        or (all(map(str.isdecimal, cells)) and _all_have_fractions(rows))
    )


def _values(cells: list[str]) -> np.ndarray:
    def value(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return np.nan

    values = np.array([value(cell) for cell in cells])
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _is_dressed(cell: str) -> bool:
    return is_figure(cell) and not cell[-1].isdecimal() and cell[-1] != "."


def _all_have_fractions(rows: list[list[str]]) -> bool:
    """Or nearly all, since a spreadsheet writes 2.0 as 2."""
    cells = given(cell for row in rows for cell in row)
    return len(rows) >= 5 and sum(map(str.isdecimal, cells)) < 0.03 * len(cells)


def _in_order(row: np.ndarray) -> bool:
    return bool(((steps := np.diff(row)) > 0).all() or (len(row) > 2 and (steps < 0).all()))


def _counts_from_zero(row: np.ndarray) -> bool:
    return bool((row == np.arange(len(row))).all())


def _evenly_spaced(row: np.ndarray) -> bool:
    """Any two values are, so they must be one apart."""
    steps = np.diff(row)
    return bool(np.allclose(steps, steps[0] if len(row) > 2 else 1)) and _in_order(row)
