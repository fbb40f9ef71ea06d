"""`python -m bench.page`: write the benchmarks page, its chart and the README's headline."""

import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import chart, markdown, record
from bench.record import Run
from bench.results import Comparison, worst_first

PAGE, CHART = Path("docs/benchmarks.md"), Path("docs/benchmarks.svg")
SWEEPS = "wide", "wide_spark"

METHOD = """\
Each library runs in its own process, through its public API, and they take turns. A time is the
best of up to five warm rounds, or for default fits the mean over seeds; a slow library gets
fewer. One float64 routine recomputes every cost. A ratio counts only on a quiet machine and at
equal quality: the same iterations from the same centres, or a cost at most 0.5% above the
peer's. A peer that is far behind is stopped, and its time and the ratio are then bounds, marked
"over". Extra memory is the rise in resident memory during a call. Unless a suite says
otherwise, rows are float32, from overlapping clusters with a non-zero mean and background
noise. Shapes are n, d, k."""

_OPENING = """\
<!-- Generated from benchmarks.json by `python -m bench.page`. -->
# Benchmarks

Everything here is on the CPU. **There are no GPU timings yet**; `make gpu-check` takes them.

```sh
make bench DATA=folder                  # every suite, with real sets from .npz files
make bench ARGS="lloyd spark"           # some suites; ARGS=--help lists them
make bench ARGS="wide --only KMedoids"  # part of a sweep
```

A full run of a suite replaces its figures in [benchmarks.json](benchmarks.json), and
rewrites this page."""

_READING = """\
A speed-up is the other's time ÷ ours, and has a target of the form ≥. Against another of our
own fits, "takes" is our time ÷ its, with a limit of the form ≤. **Bold** marks a row that falls
short. A virtual machine's speed drifts between runs, so compare times only within a row."""

_NOTES = {
    "lloyd": "Small fits run in NumPy until a process has done enough of them to "
    "[load Numba](devices.md#the-cpu).",
    "streaming": "A fit in memory keeps a rounded copy of every row. A streamed one has no room "
    "for most of it, which shows where there are few centres for each row to meet.",
    "variants": "Every `partial_fit` checks its parameters and its batch, which shows in "
    "small batches.",
    "sparse": "On small sets, exact costs and sums take about as long as the assignments. With "
    "few rows and wide centres, the time goes to dense k × d arrays.",
    "wide": "A save is checksummed and synced to the disk, and the peers' pickles are neither.",
    "wide_spark": "On rows this narrow, a Python UDF that does nothing takes about as long as "
    "MLlib's whole `transform`.",
    "spark": "On narrow rows, much of a resident fit is Spark handing them to Python once.",
}
_HEADLINES: tuple[tuple[str, str, str, Callable[[Comparison], object]], ...] = (
    (
        "lloyd",
        "20 iterations",
        "the fastest of scikit-learn, FAISS and SuperKMeans",
        lambda row: row.target != "≥ 1×",
    ),
    ("default", "A default fit", "scikit-learn", lambda row: True),
    ("predict", "`predict`", "scikit-learn", lambda row: True),
    ("refine", "`refine=True`", "scikit-learn with ten restarts", lambda row: True),
    ("wide", "The estimators' fits", "each one's own peer", lambda row: _is_large_fit(row)),
    ("spark", "A fit on Spark", "MLlib's defaults", lambda row: row.case.endswith("resident")),
)
_MARKED = re.compile(r"(<!-- benchmarks -->\n).*?(<!-- /benchmarks -->)", re.DOTALL)
_WORST_OF_A_SWEEP = 12


def write(runs: dict[str, Run], root: Path = record.ROOT) -> None:
    (root / PAGE).write_text(page(runs), "utf-8")
    path = root / "README.md"
    path.write_text(readme(path.read_text("utf-8"), runs), "utf-8")
    if groups := _charted(runs):
        chart.draw(groups, root / CHART)


def page(runs: dict[str, Run]) -> str:
    parts = [_OPENING]
    if _charted(runs):
        parts.append(f"![Speed-ups over the peers, with their targets]({CHART.name})")
    parts += ["## Method", METHOD, _READING, *_machines(runs)]
    parts += ["## Where gpukm loses or misses a target", _shortfalls(runs)]
    for name, run in runs.items():
        parts += [
            f"## `{name}`",
            _wrap(f"{run.about} {_NOTES.get(name, '')}"),
            *_figures(name, run),
        ]
    return "\n\n".join(parts) + "\n"


def readme(text: str, runs: dict[str, Run]) -> str:
    """`text`, with the headline between its markers."""
    lines = []
    for label, peer, rows in _headlines(runs):
        low, high = (pick(rows, key=lambda row: row.ratio) for pick in (min, max))
        span = " to ".join(dict.fromkeys(map(markdown.ratio, (low, high))))
        lines.append({"Work": label, "Against": peer, "Speed-up": span})
    shown = (runs[name] for name, *_ in _HEADLINES if name in runs)
    hardware = " and ".join(dict.fromkeys(run.hardware for run in shown))
    headline = f"On {hardware}, at equal quality:\n\n{_table(lines)}\n" if lines else ""
    return _MARKED.sub(lambda found: found[1] + headline + found[2], text)


def _headlines(runs: dict[str, Run]) -> list[tuple[str, str, list[Comparison]]]:
    found = []
    for name, label, peer, chosen in _HEADLINES:
        rows = runs[name].rows if name in runs else []
        if rows := [row for row in rows if row.speed_up and _counts(row) and chosen(row)]:
            found.append((label, peer, rows))
    return found


def _charted(runs: dict[str, Run]) -> dict[str, list[Comparison]]:
    return {
        f"{label.replace('`', '')}, against {peer}": rows for label, peer, rows in _headlines(runs)
    }


def _is_large_fit(row: Comparison) -> bool:
    is_fit = row.case.partition(" ")[2].startswith("fit (")
    return is_fit and row.target != "≥ 1×" and row.against != "gpukm"


def _counts(row: Comparison) -> bool:
    return row.verdict in ("met", "missed")


def _falls_short(row: Comparison) -> bool:
    if row.verdict is None:
        return row.speed_up and row.ratio < 1
    return not row.verdict.startswith("met")


def _machines(runs: dict[str, Run]) -> list[str]:
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, run in runs.items():
        facts = run.date, str(run.seed), run.hardware, run.software
        groups.setdefault(facts, []).append(f"`{name}`")
    return [
        _wrap(
            f"{', '.join(names) if len(groups) > 1 else 'Everything here'} ran on {date} with seed "
            f"{seed}, on {hardware}, with {software}."
        )
        for (date, seed, hardware, software), names in groups.items()
    ]


def _shortfalls(runs: dict[str, Run]) -> str:
    lines = []
    for name, run in runs.items():
        short = worst_first(filter(_falls_short, run.rows))
        if name in SWEEPS and short:
            lost = sum(row.speed_up and row.ratio < 1 for row in short)
            lines.append(
                f"- [`{name}`](#{name}): {len(short)} of {len(run.rows)} rows, of which {lost} are "
                "slower than the other. Its table has the worst."
            )
        else:
            lines += [f"- `{name}`, {row.case}: {_shortfall(row)}." for row in short]
    return "\n".join(lines) or "Nowhere, in the suites below."


def _shortfall(row: Comparison) -> str:
    ratio = (
        row.ratio
        and f"{markdown.ratio(row)} the {'speed' if row.speed_up else 'time'} of {row.against}"
    )
    target = row.target and f"target {row.target}"
    return "; ".join(filter(None, (ratio, target, None if _counts(row) else row.verdict)))


def _figures(name: str, run: Run) -> list[str]:
    if name not in SWEEPS:
        return [_table([_cells(row) for row in run.rows])]
    ranked = worst_first(run.rows)
    # Saving is slow for one reason in every estimator, and would fill the table.
    repeats = [row for row in ranked if "save and load" in row.case][2:]
    worst = [row for row in ranked if row not in repeats][:_WORST_OF_A_SWEEP]
    rest = [row for row in ranked if row not in worst]
    short = sum(map(_falls_short, rest))
    met = sum((row.verdict or "").startswith("met") for row in rest)
    saving = (
        "Two rows stand for saving: a save is atomic, checksummed and synced to disk, and the "
        "peers' pickles are none of these. "
    ) * any("save and load" in row.case for row in worst)
    count = (
        f"These are furthest from their targets. {saving}"
        f"Of the other {len(rest)} rows, {met} meet theirs, "
        f"{short} fall short, and {len(rest) - met - short} have none."
    )
    return [_table([_cells(row) for row in worst]), _wrap(count)]


def _cells(row: Comparison) -> dict[str, str | None]:
    ratio = markdown.ratio(row)
    ratio = f"**{ratio}**" if ratio and _falls_short(row) else ratio
    sizes = [
        markdown.megabytes(size)
        for size in (row.peak_bytes, row.against_peak_bytes)
        if size is not None
    ]
    return {
        "Case": row.case,
        "gpukm": row.seconds and markdown.duration(row.seconds),
        "Against": row.against and f"{row.against}, {markdown.its_time(row)}",
        "Speed-up": ratio if row.speed_up else None,
        "Takes": None if row.speed_up else ratio,
        "Target": row.target,
        "Our cost ÷ its": row.cost_ratio and f"{row.cost_ratio:.3f}",
        "Extra memory: ours, its": ", ".join(sizes),
        "Note": None if row.ratio and _counts(row) else row.verdict,
    }


def _table(rows: Sequence[dict[str, str | None]]) -> str:
    """Without the padding, so that one new figure changes one line."""
    return re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", markdown.table(rows)))


def _wrap(text: str) -> str:
    return textwrap.fill(text.strip(), 105, break_on_hyphens=False)


if __name__ == "__main__":
    write(record.read())
