"""CSV as people save it gives the clean file's numbers, or an error that names the remedy."""

import numpy as np
import pytest

from gpukm.cli.reading import Choice, read_data
from tests.cli.running import error, facts

VALUES = np.random.default_rng(0).normal(0, 900, (14, 3)).round(2)
CLEAN = "a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in VALUES)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
NONE = dict.fromkeys(("delimiter", "decimal", "header", "skip", "encoding"))


def with_column(name, cells, text=CLEAN):
    lines = zip([name, *cells], text.splitlines(), strict=False)
    return "".join(f"{cell},{line}\n" for cell, line in lines)


def each_value(spell, delimiter):
    return "".join(delimiter.join(map(spell, row)) + "\n" for row in VALUES)


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_value(lambda v: f'"{v}"'.replace(".", ","), ","),
    "thousands": each_value(lambda v: f'"{v:,}"', ","),
    "european thousands": each_value(lambda v: f"{v:,}".translate(str.maketrans(",.", ".,")), ";"),
    "spaced thousands": each_value(lambda v: f"{v:,}".replace(",", "\xa0"), ";"),
    "exponents": each_value("{:+.8E}".format, ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "byte-order mark, no header": "\ufeff" + CLEAN[6:],
    "carriage returns": CLEAN.replace("\n", "\r"),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
    "title": "Sales by region, 2024\n\nExported today\n" + CLEAN,
    "padded title": "Report;;\n;;\n" + EUROPEAN,
    "title, no header": "# three columns\n" + CLEAN[6:],
    "sep line": "sep=;\n" + EUROPEAN,
    "no header": CLEAN[6:],
    "no header, decimal commas": EUROPEAN[6:],
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.strip(),
    "an id": with_column("customer_id", range(900, 0, -7)),
    "pandas' index": with_column("", range(99)),
    "pandas' index and numbered columns": with_column("", range(99), "0,1,2" + CLEAN[5:]),
    "R's row names": with_column("", ['"r"'] * 99)[1:],
    "text": with_column("note", ['"one, and\n""two"""', "7", *["x"] * 99]),
    "dates": with_column("day", ["2024-01-02"] * 99),
    "dotted dates": with_column("day", ["02.01.2024"] * 99),
    "minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_numbers_are_those_of_the_clean_file(kind, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(SAME[kind].encode())
    np.testing.assert_array_equal(read_data(path, Choice(), None, **NONE).rows, VALUES)


@pytest.mark.parametrize(
    "text", ["x\n1.5\n2\n3.25\n", "1,5\n2\n3,25\n", "Title\nx\n1.5\n2\n3.25", "x\n1,5\n2\n3,25"]
)
def test_a_single_column(text, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text)
    np.testing.assert_array_equal(
        read_data(path, Choice(), None, **NONE).rows, [[1.5], [2], [3.25]]
    )


@pytest.mark.parametrize(
    ("text", "words", "remedy"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "may be a decimal mark or part the thousands", "--decimal ,"),
        ("a;b\n1.234;5\n2.500;6\n", "may be a decimal mark or part the thousands", "--decimal ."),
        ("x\n1,5\n2,25\n3,5\n", "may head one column with decimal commas", "--delimiter ;"),
        ("2020,2021\n1.5,7\n9,2\n", "Line 1 (2020, 2021) may be a header or a row", "--header"),
        ("1.5x,3.5\n1.5,7\n9,2\n4,4\n", "may be a header or a row", "--header"),
        (with_column("n", range(99)), "'n' counts up by one", "--ignore n"),
        (
            with_column("price", ["$3.50"] * 99),
            "line 2, the column 'price' has '$3.50'",
            "--ignore price",
        ),
        ("a,b\n1,2\n\n3,NA\n5,6\n", "On line 4, the column 'b' has no value", "--ignore b"),
        ("a,b\n1,2\n3,inf\n5,6\n7,1\n", "the column 'b' has 'inf', not a number", "--columns a"),
        (CLEAN + "1,2\n", "Line 16 has 2 cells, but the table has 3", None),
        (with_column("who", ["x"] * 13 + ["Total"]), "Line 15 is a 'Total'", None),
        ("größe,b\n1,2\n3,5\n".encode("cp1252"), "not text in UTF-8", "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "not text in UTF-8", "--encoding utf-16"),
        ("", "no rows", None),
        ("a,b\n", "No column holds numbers", None),
    ],
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(text, words, remedy, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert words in error("fit", path, "-k", 1)
    if remedy:
        assert facts("fit", path, "-k", 1, *remedy.split())["rows"] >= 2
