"""A CSV file as Arrow columns. Every cell is read as text, and numbers are then made of it."""

import csv
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpukm.cli.csv_cells import MISSING, Line, is_figure, lines_of
from gpukm.cli.csv_layout import Layout, find_layout
from gpukm.cli.csv_numbers import NotANumberError, as_numbers, decimal_mark

_BLOCK_BYTES = 2**23
_BATCH_LINES = 2**14
_MOST_LONG_CELLS = 1000


@dataclass
class CsvFile:
    """`cells` has a column of trimmed text for each of the file's, less the blank lines."""

    path: Path
    ragged: bool = False
    """Whether rows can end early, as time series do."""
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        self.blanks = 0
        """The blank lines between rows."""
        delimiter = _checked_delimiter(self.delimiter)
        try:
            with self._opened() as text:
                self.layout: Layout = find_layout(
                    text, delimiter, self.header, self.skip, self.ragged
                )
            by_line = self.ragged or self.layout.delimiter == " "
            self.cells = self._read_by_line() if by_line else self._less_blanks(self._read())
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"It is not text in {self.encoding or 'UTF-8'} ({error}). Give --encoding, such as "
                "cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            raise ValueError(f"It cannot be read as CSV: {error}.") from None
        if not self.cells or not len(self.cells[0]):
            raise ValueError("It has no rows.")

    def _opened(self) -> TextIO:
        return self.path.open(encoding=self.encoding or "utf-8-sig", newline="")

    def _read(self) -> list[Any]:
        names = [str(j) for j in range(self.layout.width)]
        reading = {"skip_rows": self.layout.start, "encoding": self.encoding or "utf8"}
        try:
            columns = arrow_csv.read_csv(
                self.path,
                arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, **reading),
                arrow_csv.ParseOptions(
                    delimiter=self.layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._skip_if_blank,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ).columns
        except pa.ArrowInvalid as error:
            self._read_by_line()  # It knows the line at fault.
            raise ValueError(f"It cannot be read as CSV: {error}.") from None
        for j, column in enumerate(columns):  # In place, so that the text is not held twice.
            columns[j] = pc.utf8_trim_whitespace(column)
        return list(columns)

    def _skip_if_blank(self, row: Any) -> str:
        return "error" if row.text.replace(self.layout.delimiter, "").strip() else "skip"

    def _less_blanks(self, columns: list[Any]) -> list[Any]:
        filled = pc.not_equal(columns[0], "")
        if pc.all(filled).as_py():
            return columns
        for column in columns[1:]:
            filled = pc.or_(filled, pc.not_equal(column, ""))
        if len(places := filled.to_numpy().nonzero()[0]):
            self.blanks = int(places[-1] - places[0] + 1 - len(places))
        for j, column in enumerate(columns):
            columns[j] = column.filter(filled)
        return columns

    def _read_by_line(self) -> list[Any]:
        """For what Arrow cannot read: runs of spaces, and rows of several lengths."""
        batches, first, last = [], 0, 0
        with self._opened() as text:
            lines = lines_of(text, self.layout.delimiter, self.layout.start)
            while batch := list(islice(lines, _BATCH_LINES)):
                rows = [[""] * self.layout.width, *map(self._fitting, batch)]
                columns = zip_longest(*rows, fillvalue="")
                batches.append(pa.table({str(j): cells[1:] for j, cells in enumerate(columns)}))
                first, last = first or batch[0].number, batch[-1].number
        if not batches:
            return []
        table = pa.concat_tables(batches, promote_options="default")
        self.blanks = last - first + 1 - len(table)
        return [column.fill_null("") for column in table.columns]

    def _fitting(self, line: Line) -> list[str]:
        """A series can be shorter than the first ones, or if no header bounds it, longer."""
        count, width = len(line.cells), self.layout.width
        if count == width or (self.ragged and (count < width or self.layout.names is None)):
            return line.cells
        raise ValueError(
            f"Line {line.number} has {count} cells, but the table has {width} columns. Mend or "
            "delete that line."
        )

    def line_of(self, row: int) -> int:
        with self._opened() as text:
            lines = lines_of(text, self.layout.delimiter, self.layout.start)
            return next(islice(lines, row, None)).number

    def numbers(self, wanted: dict[int, str]) -> dict[int, Any]:
        """The columns with these places and names, in float64. It settles `decimal`."""
        named = [(name, self.cells[j]) for j, name in wanted.items()]
        self.decimal = decimal = self.decimal or decimal_mark(named, self.layout.delimiter)
        values = {}
        for j, name in wanted.items():
            try:
                values[j] = as_numbers(self.cells[j], decimal, gaps=self.ragged)
            except NotANumberError as error:
                raise self._no_number(error.row, j, name) from None
        return values

    def _no_number(self, row: int, j: int, name: str) -> ValueError:
        line, value = self.line_of(row), self.cells[j][row].as_py()
        fault = "has no value" if value.lower() in MISSING else f"has {value!r}, not a number"
        remedy = f"Mend it, or give --ignore {name!r}."
        if value and not any(is_figure(cells[row].as_py()) for cells in self.cells):
            remedy = "If that line is no row, delete it"
            remedy += f"; if it is the header, give --skip {line - 1}." if row < 3 else "."
        elif any(mark in value for mark in ".,") and value.strip("+-.,0123456789") == "":
            fault += f" with {self.decimal!r} as its decimal mark"
        return ValueError(f"On line {line}, the column {name!r} {fault}. {remedy}")

    def refuse_stray_quote(self, j: int) -> None:
        """A quotation mark that is not closed draws the rows below it into its cell."""
        long = pc.match_substring(self.cells[j], "\n").to_numpy().nonzero()[0]
        for row in long[:_MOST_LONG_CELLS].tolist():
            for line in self.cells[j][row].as_py().splitlines()[1:]:
                cells = line.split(self.layout.delimiter)
                if len(cells) == self.layout.width > 1 and all(
                    is_figure(cells[place].strip()) for place in self.layout.numeric
                ):
                    raise ValueError(
                        f"The row {line!r} is inside a quoted cell that begins above it. Close or "
                        "delete the stray quotation mark."
                    )


def _checked_delimiter(delimiter: str | None) -> str | None:
    delimiter = {"tab": "\t", r"\t": "\t", "space": " "}.get(delimiter or "", delimiter)
    if delimiter is None or (
        len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\n'
    ):
        return delimiter
    raise ValueError(
        f"--delimiter must be 'tab', 'space' or one ASCII character other than a quotation mark, "
        f"not {delimiter!r}."
    )
