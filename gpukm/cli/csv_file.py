"""A CSV file as an Arrow table. Arrow reads every cell as text, and numbers are then made of it."""

import csv
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpukm.cli.csv_layout import DRESSED, MISSING, NUMBER, Layout, find_layout, lines_of

_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{0}]\d{{3}})+"
_SPACES = "'\u2019 \xa0\u202f"
_DATE = r"\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d?\.\d\d?"
_SAMPLE = 1000
_BLOCK_BYTES = 2**23


@dataclass
class CsvFile:
    path: Path
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        self.delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"--delimiter must be one character or 'tab', not {self.delimiter!r}.")
        try:
            with self._opened() as text:
                self.layout: Layout = find_layout(text, self.delimiter, self.header, self.skip)
            self.cells = self._read()
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"It is not text in {self.encoding or 'UTF-8'} ({error}). Give --encoding, such as "
                "cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            raise ValueError(f"It cannot be read as CSV: {error}.") from None

    def _opened(self) -> TextIO:
        return self.path.open(encoding=self.encoding or "utf-8-sig", newline="")

    def _read(self) -> list[Any]:
        """A column of trimmed text for each of the file's, less the lines that are blank."""
        names = [str(j) for j in range(self.layout.width)]
        reading = {"skip_rows": self.layout.start, "encoding": self.encoding or "utf8"}
        try:
            table = arrow_csv.read_csv(
                self.path,
                arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, **reading),
                arrow_csv.ParseOptions(
                    delimiter=self.layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=self._misfit,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid as error:
            raise self._explained(error) from None
        columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = pc.not_equal(columns[0], "")
        for column in columns[1:] if not pc.all(filled).as_py() else ():
            filled = pc.or_(filled, pc.not_equal(column, ""))
        if not pc.any(filled).as_py():
            raise ValueError("It has no rows.")
        return columns if pc.all(filled).as_py() else [column.filter(filled) for column in columns]

    def _misfit(self, row: Any) -> str:
        return "error" if row.text.replace(self.layout.delimiter, "").strip() else "skip"

    def _explained(self, error: Exception) -> ValueError:
        with self._opened() as text:
            for line in lines_of(text, self.layout.delimiter, self.layout.start):
                if len(line.cells) != self.layout.width:
                    return ValueError(
                        f"Line {line.number} has {len(line.cells)} cells, but the table has "
                        f"{self.layout.width} columns. Mend or delete that line."
                    )
        return ValueError(f"It cannot be read as CSV: {error}.")

    def line_of(self, row: int) -> int:
        with self._opened() as text:
            lines = lines_of(text, self.layout.delimiter, self.layout.start)
            return next(islice(lines, row, None)).number

    def holds_numbers(self, j: int) -> bool:
        """Whether most of the cells that are not missing do. The others are then mistakes."""
        cells = self.cells[j][:: 1 + len(self.cells[j]) // _SAMPLE]
        given = cells.filter(pc.invert(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING))))
        return bool(2 * (_count(given, f"{NUMBER}|{DRESSED}") - _count(given, _DATE)) > len(given))

    def numbers(self, wanted: dict[int, str]) -> list[Any]:
        """The columns with these places and names, in float64."""
        decimal = self.decimal or self._decimal_mark(wanted)
        return [self._converted(self.cells[j], name, decimal) for j, name in wanted.items()]

    def _decimal_mark(self, wanted: dict[int, str]) -> str:
        """The mark that some number shows to be one. In 1,234 it could part the thousands."""
        shown, unclear = set(), {}
        for mark in ".,":
            for j, name in wanted.items():
                marked = self.cells[j].filter(pc.match_substring(self.cells[j], mark))[:_SAMPLE]
                grouped = _count(marked, _GROUPED.format(mark))
                if _count(marked, rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?") > grouped:
                    shown.add(mark)
                    break
                if grouped:
                    unclear[mark] = name, marked[0].as_py()
        if self.layout.delimiter != ";":
            unclear.pop(".", None)
        for mark, (name, value) in unclear.items():
            if not shown:
                raise ValueError(
                    f"In the column {name!r}, the {mark!r} of {value} may be a decimal mark or "
                    "part the thousands. Give the decimal mark with --decimal."
                )
        return "," if shown == {","} else "."

    def _converted(self, cells: Any, name: str, decimal: str) -> Any:
        plain = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
        if decimal == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                if pc.all(pc.is_finite(values := plain.cast(pa.float64()))).as_py():
                    return values
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        separators = _SPACES + ("," if decimal == "." else ".")
        grouped = rf"{_GROUPED.format(separators)}([{decimal}]\d*)?"
        good = _matching(cells, f"{grouped}|{NUMBER.replace('.,', decimal)}")
        if not pc.all(good).as_py():
            row = pc.index(good, False).as_py()
            value = cells[row].as_py()
            fault = "has no value" if value.lower() in MISSING else f"has {value!r}, not a number"
            raise ValueError(
                f"On line {self.line_of(row)}, the column {name!r} {fault}. Mend it, or give "
                f"--ignore {name!r}."
            )
        plain = pc.replace_substring_regex(cells, f"[{separators}]", "")
        return pc.replace_substring(plain, ",", ".").cast(pa.float64())


def _matching(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def _count(cells: Any, pattern: str) -> int:
    return int(pc.sum(_matching(cells, pattern)).as_py() or 0)
