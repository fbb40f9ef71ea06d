"""The speed-ups as an SVG that reads on a light page and on a dark one."""

from pathlib import Path

from bench import markdown
from bench.results import Comparison

# The ground is transparent, so these are tones that stand out from both white and near-black.
_INK, _MET, _MISSED = "#767e88", "#2f81f7", "#d9730d"
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _INK),
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpukm",  # The same figures give the same file.
}


def draw(groups: dict[str, list[Comparison]], path: Path) -> None:
    """A bar from 1× for each row, on a logarithmic axis, under a heading for each group."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    lines = [line for title, rows in groups.items() for line in (title, *rows)]
    rows = {place: line for place, line in enumerate(lines) if isinstance(line, Comparison)}
    ends = [1.0, *(end for row in rows.values() for end in (row.ratio, _target(row)))]
    low, high = min(ends) / 1.1, max(ends) * 1.6
    with rc_context(_STYLE):
        figure = Figure((9, 0.9 + 0.25 * len(lines)), layout="constrained")
        axes = figure.subplots()
        for place, line in enumerate(lines):
            if place not in rows:
                axes.text(1.03, place, line, va="center", weight="bold")
                continue
            target, colour = _target(line), _MET if line.verdict == "met" else _MISSED
            axes.barh(place, line.ratio - 1, 0.6, left=1, color=colour)
            axes.vlines(target, place - 0.45, place + 0.45, _INK, linewidth=2)
            axes.text(1.04 * max(line.ratio, target), place, markdown.ratio(line), va="center")
        axes.axvline(1, color=_INK, linewidth=0.8)
        axes.set(xscale="log", xlim=(low, high), ylim=(len(lines) - 0.4, -0.6))
        ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
        axes.set_yticks([*rows], [row.case for row in rows.values()])
        axes.set_xlabel("Speed-up. The upright mark is the target, and orange misses it.")
        axes.minorticks_off()
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _target(row: Comparison) -> float:
    return row.gap * row.ratio
