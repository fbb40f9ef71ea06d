"""CSV as people save it gives the clean file's numbers, or an error that names the remedy."""

import numpy as np
import pytest

from gpukm.cli.columns import Choice
from gpukm.cli.reading import read_data
from tests.cli.running import error, facts

VALUES = np.random.default_rng(0).normal(0, 900, (14, 3)).round(2)
CLEAN = "a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in VALUES)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, ragged=False, **choice):
        (path := tmp_path / "rows.csv").write_bytes(text.encode())
        return read_data(path, Choice(**choice), ragged=ragged)

    return read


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
    "aligned by spaces": each_value("{:12}".format, " "),
    "NumPy's header": "# a b c\n" + each_value("{:.18e}".format, " "),
    "minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_numbers_are_those_of_the_clean_file(kind, read):
    np.testing.assert_array_equal(read(SAME[kind]).rows, VALUES)


@pytest.mark.parametrize(
    "text", ["x\n1.5\n2\n3.25\n", "1,5\n2\n3,25\n", "Title\nx\n1.5\n2\n3.25", "x\n1,5\n2\n3,25"]
)
def test_a_single_column(text, read):
    np.testing.assert_array_equal(read(text).rows, [[1.5], [2], [3.25]])


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1,500", "2,5", [1.5, 2.5]),
        ("1,500", "2.5", [1500, 2.5]),
        ("1.500", "1.200.500", [1500, 1_200_500]),
        ("1.500", "1.200,5", [1500, 1200.5]),
        ("1,500", "1,200.5", [1500, 1200.5]),
    ],
)
def test_the_last_value_can_settle_the_decimal_mark(early, late, expected, read):
    rows = read("a;b\n" + f"{early};2\n" * 2500 + f"{late};3\n").rows
    assert rows["a"].to_pylist()[-2:] == expected


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("id,x,y\n1,2.5,3,\n2,4.5,1,\n", ["x", "y"]),
        ("Na,K\n1.5,2\n4,1\n", ["Na", "K"]),
        ("ID_NUM,price_index,key\n7,1.5,2.5\n3,4,1\n", ["price_index", "key"]),
        (",0\n0,1.5\n1,2.5\n", ["0"]),
        ("# a,b\n1.5,2\n4,1\n", ["a", "b"]),
    ],
)
def test_the_columns_that_are_used(text, used, read):
    assert read(text).used == used


def test_a_first_row_is_never_lost_and_seldom_doubted(read):
    rng, doubts = np.random.default_rng(0), 0
    for trial in range(120):
        rows = rng.normal(5, 3, (40, 2 + trial % 6)).round(trial % 4 * 2) + 0.0
        try:
            found = read("".join(",".join(f"{v:.10g}" for v in row) + "\n" for row in rows)).rows
        except ValueError:
            doubts += 1
        else:
            np.testing.assert_array_equal(found, rows)
    assert doubts <= 3


def test_what_is_passed_over_is_told(read):
    [blanks, mixed] = read("a,b\n1,low\n,\n\n5,7\n3,low\n\n").notes
    assert "2 blank line(s)" in blanks
    assert "more text than numbers in b" in mixed
    assert "1 blank line(s)" in read("5,1,2\n\n7,2\n4,4,1\n", ragged=True).notes[0]
    assert read("a,b,\n1.5,,\n7,,\n").left_out == ["b"]


@pytest.mark.parametrize(
    "text", ["5,1\n2,7,1,4\n3,1,8\n", "a,b,c,d\n5,1,,\n2,7,1,4\n3,1,8,NA", "5 1\n2 7 1 4\n3 1 8"]
)
def test_series_can_end_early(text, read):
    expected = [[5, 1, np.nan, np.nan], [2, 7, 1, 4], [3, 1, 8, np.nan]]
    np.testing.assert_array_equal(read(text, ragged=True).rows, expected)


def test_the_longest_series_can_come_late(read):
    rows = read("5,1,2\n" * 300 + "2,7,1,4\n", ragged=True).rows
    np.testing.assert_array_equal(rows[-2:], [[5, 1, 2, np.nan], [2, 7, 1, 4]])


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
        *[
            (f"{headings}{CLEAN[5:]}", "may be a header or a row", "--header")
            for headings in ("2000,2005,2010", "400.5,410.5,420.5", "3,7,30", "5%,9%,1%")
        ],
        ("1990,2020\n" + "1,5\n3,2\n" * 4, "may be a header or a row", "--header"),
        ("0,1,2\n1,2,3\n4,0,1\n0,1,2\n5,5,1\n", "may be a header or a row", "--header"),
        ("bob,,\nal,1.5,2\nx,3,9\ny,4,1\n", "Line 1 (bob, , ) may be a title", "--skip 1"),
        ("a,b\n1,5,2,25\n7,5,3,75\n", "Line 1 (a, b) may be a title, or a header", None),
        ("a,b\n5,2,\n3,1,7\n4,4,1\n", "Line 1 has 2 cells, but most have 3", None),
        ("1.5\noops\n2\n3\n7\n", "line 2, the column '1' has 'oops'", None),
        ("a,b\nkg,m\n1.5,2\n4,1\n3,3\n", "if it is the header, give --skip 1", "--skip 1"),
        ("1,5\n7,25\n10,05\n", "10,05 may be one number or two", "--delimiter ,"),
        ("1 200 300\n4 500 600\n", "may part thousands or columns", "--delimiter space"),
        ("a\tb\n1.500\t2\n900\t3\n", "may be a decimal mark or part the", "--decimal ,"),
        ("a,b\n" + "1.5,\n2.5,7\n" * 700, "the column 'b' has no value", "--ignore b"),
        ('a,n\n1.5,x\n7,"z\n4,w\n5,q\n', "The row '4,w' is inside a quoted cell", None),
        ("n,a\nTotal,10\nx,3\ny,7\n", "Line 2 is a 'Total'", None),
        (with_column("customer", range(7, 999, 3)), "only rise", "--keep customer"),
        ("place,a\n02134,1.5\n10001,2\n", "'place' has leading zeros", "--ignore place"),
        ("userid,key,a\n71,4,1.5\n23,4,2\n", "So may key be", "--ignore userid --keep key"),
        ("", "no rows", None),
        ("a,b\n", "No column holds numbers", None),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(text, words, remedy, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert words in error("fit", path, "-k", 1)
    if remedy:
        assert facts("fit", path, "-k", 1, *remedy.split())["rows"] >= 2
