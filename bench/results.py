"""What a benchmark measured, and when that meets a target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bench.problems import ITERATIONS

COST_TOLERANCE = 1.005

# With one core taken, an OpenMP peer can run a hundred times slower, which would flatter us.
_BUSY_LOAD = 0.15


@dataclass
class Measurement:
    """One library on one problem. What could not be measured is None."""

    name: str
    first_seconds: float | None = None
    seconds: float | None = None
    """The statistic of `samples` that the table states."""
    samples: list[float] = field(default_factory=list)
    other_load: float | None = None
    """The share of the cores that other processes took while `seconds` was measured."""
    peak_bytes: int | None = None
    iterations: float | None = None
    cost: float | None = None
    shared_start: bool = False
    """Whether it began from the problem's own initial centres."""
    wrong_labels: int | None = None
    repeatable: bool | None = None
    blas: str | None = None
    stopped: bool = False
    """Whether it was stopped unfinished, so that `seconds` is a lower bound."""
    error: str | None = None


@dataclass
class Comparison:
    """Our time against another's. A verdict of None means that there is no target."""

    case: str
    seconds: float | None = None
    against: str | None = None
    against_seconds: float | None = None
    ratio: float | None = None
    cost_ratio: float | None = None
    target: str | None = None
    verdict: str | None = None
    speed_up: bool = False
    """Whether `ratio` is its time ÷ ours. Otherwise it is ours ÷ its."""
    bound: bool = False
    """Whether the other was stopped, so that its time and the ratio are lower bounds."""
    gap: float | None = None
    """Our time ÷ the longest that would meet the target."""
    peak_bytes: int | None = None
    against_peak_bytes: int | None = None


def speed_up(
    case: str,
    ours: Measurement,
    peers: Sequence[Measurement],
    target: float | None,
    tolerance: float | None = None,
) -> Comparison:
    """How many times faster we are than the fastest peer. It counts only at equal quality."""
    row = Comparison(case, ours.seconds, target=None if target is None else f"≥ {target:g}×")
    finished = [peer for peer in peers if not peer.error]
    if ours.error or not finished:
        row.verdict = "gpukm failed" if ours.error else "no peer ran"
        return row
    peer = min(finished, key=lambda each: each.seconds)
    _set_against(row, ours, peer)
    row.speed_up, row.bound, row.ratio = True, peer.stopped, peer.seconds / ours.seconds
    row.gap = target and target / row.ratio
    row.cost_ratio = ours.cost / peer.cost if peer.cost else None

    same_start = ours.shared_start and peer.shared_start
    same_work = ours.cost is None or (same_start and ours.iterations == peer.iterations)
    if _busy(ours, *finished):
        row.verdict = "machine too busy to count"
    elif peer.stopped:
        if target is not None and row.ratio < target:
            row.verdict = "peer stopped too soon to tell"
        elif target is not None:
            row.verdict = "met" if same_work or same_start else "met, but its cost is unknown"
    elif not (same_work or ours.cost <= (tolerance or COST_TOLERANCE) * peer.cost):
        row.verdict = "cost too high to count"
    elif target is not None:
        row.verdict = "met" if row.ratio >= target else "missed"
    return row


def slow_down(
    case: str,
    ours: Measurement,
    base: Measurement,
    limit: float | None,
    same_iterations: bool = True,
) -> Comparison:
    """How many times longer one of our fits takes than another, at the same iteration count."""
    row = Comparison(case, ours.seconds, target=None if limit is None else f"≤ {limit:g}×")
    if ours.error or base.error:
        row.verdict = "gpukm failed"
        return row
    _set_against(row, ours, base)
    row.ratio = ours.seconds / base.seconds
    row.gap = limit and row.ratio / limit
    if _busy(ours, base):
        row.verdict = "machine too busy to count"
    elif same_iterations and not ours.iterations == base.iterations == ITERATIONS:
        row.verdict = "converged too early to count"
    elif limit is not None:
        row.verdict = "met" if row.ratio <= limit else "missed"
    return row


def alone(case: str, ours: Measurement) -> Comparison:
    """A row for what has nothing to be set against."""
    verdict = "gpukm failed" if ours.error else None
    return Comparison(case, ours.seconds, verdict=verdict, peak_bytes=ours.peak_bytes)


def _set_against(row: Comparison, ours: Measurement, other: Measurement) -> None:
    row.against, row.against_seconds = other.name, other.seconds
    row.peak_bytes, row.against_peak_bytes = ours.peak_bytes, other.peak_bytes


def worst_first(rows: Iterable[Comparison]) -> list[Comparison]:
    """Failures, then the rows by their gap to the target, then those that have none."""
    return sorted(rows, key=lambda row: (row.verdict != "gpukm failed", -(row.gap or 0)))


def _busy(*measured: Measurement) -> bool:
    return any((each.other_load or 0) > _BUSY_LOAD for each in measured)


def describe(error: BaseException) -> str:
    """`error` in one line that fits a table."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:160]}"
