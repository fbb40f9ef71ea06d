"""Results as Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bench.results import Comparison, Measurement


def table(rows: Sequence[Mapping[str, str | None]]) -> str:
    """A table with the columns that hold something in at least one row."""
    if not rows:
        return "Nothing was measured."
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, *([(row[name] or "").replace("|", r"\|") for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)


def comparisons(rows: Iterable[Comparison]) -> str:
    return table(
        [
            {
                "Case": row.case,
                "gpukm": _show(row.seconds, duration),
                "Against": row.against,
                "Its time": its_time(row),
                "Ratio": ratio(row),
                "Our cost ÷ its": _show(row.cost_ratio, "{:.4f}".format),
                "Target": row.target,
                "Gap": _show(row.gap, "{:.2f}".format),
                "Verdict": row.verdict,
            }
            for row in rows
        ]
    )


def measurements(cases: Mapping[str, Sequence[Measurement]]) -> str:
    return table(
        [
            {
                "Case": case,
                "Library": each.name,
                "Warm": _show(each.seconds, duration, each.stopped),
                "Repeats": _show(len(each.samples) or None, str),
                "Other load": _show(each.other_load, "{:.0%}".format),
                "First call": _show(each.first_seconds, duration),
                "Extra memory": _show(each.peak_bytes, megabytes),
                "Iterations": _show(each.iterations, "{:.4g}".format),
                "Cost": _show(each.cost, "{:.6g}".format),
                "Wrong labels": _show(each.wrong_labels, "{:,}".format),
                "Repeats exactly": _show(each.repeatable, lambda same: "yes" if same else "no"),
                "BLAS kernel": each.blas,
                "Error": each.error,
            }
            for case, measured in cases.items()
            for each in measured
        ]
    )


def line(row: Comparison) -> str:
    """One comparison, for following a run."""
    ours = _show(row.seconds, duration)
    theirs = row.against and f"{row.against} {its_time(row)}"
    parts = ours, theirs, ratio(row), row.target and f"target {row.target}", row.verdict
    return f"{row.case}: {'; '.join(filter(None, parts))}"


def ratio(row: Comparison) -> str | None:
    return _show(row.ratio, lambda value: f"{value:,.{2 if value < 10 else 0}f}×", row.bound)


def its_time(row: Comparison) -> str | None:
    return _show(row.against_seconds, duration, row.bound)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _show(value: Any, render: Callable[[Any], str], bound: bool = False) -> str | None:
    return None if value is None else "over " * bound + render(value)
