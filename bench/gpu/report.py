"""The report of `make gpu-check`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench import markdown
from bench.gpu.libraries import entrants
from bench.gpu.rows import Ceilings, Row
from bench.gpu.stages import Stage
from bench.results import Comparison, Measurement, speed_up

_TAIL_LINES = 40
_ALWAYS_SHOWN = ("card", "doctor", "tests", "tiles")

_REHEARSAL = """\
**This is a rehearsal. No GPU was used.** The kernels ran on the host emulator at tiny sizes,
without compute-sanitizer and without the peers. It shows that the check itself works, and says
nothing about speed or about a real card."""

_SPEED = """\
Whole fits of 20 iterations from the same centres, set-up included, with the rows already on the
card; the best of the warm repeats. The ratio is our speed-up over the faster of FlashLib and
Flash-KMeans on the same input (under KL, over plain PyTorch). Those take no weights. To
convergence, each library seeds and stops in its own way. The targets are for an H100."""

_DETAIL = """\
One float64 routine recomputes every cost on the original rows, and counts the labels that are not
the nearest of the library's own centres. A first call includes compiling, but not the import."""

_FLOOR = """\
An iteration's floor is the longer of its product and of reading the rows once in fp16, at the rates
that this card reached in the same run: {:.2f} TB/s for a copy, and for cuBLAS {:.0f} TFLOP/s in
fp16 and {:.0f} in float32. Times are those of the whole fit, over its iterations."""

_PROFILE = "Milliseconds in one of gpukm's fits. The rest of its time the card waited for the host."
_KERNELS_SHOWN = 7


@dataclass
class Findings:
    """What a run has measured."""

    table: dict[Row, list[Measurement]] = field(default_factory=dict)
    kernels: dict[Row, dict[str, float]] = field(default_factory=dict)
    ceilings: Ceilings | None = None


def render(stages: Sequence[Stage], found: Findings, rehearsal: bool) -> str:
    failed = [stage.name for stage in stages if stage.problem]
    parts = ["# GPU check: rehearsal", _REHEARSAL] if rehearsal else ["# GPU check"]
    parts.append(f"**Failed:** {'; '.join(failed)}." if failed else "Every stage passed.")
    parts.append(markdown.table([_summary(stage, rehearsal) for stage in stages]))
    if found.table and not rehearsal:
        rows = [_compare(row, measured) for row, measured in found.table.items()]
        parts += ["## Speed", _SPEED, markdown.comparisons(rows)]
    if found.table and found.ceilings:
        rates = (rate / 1e12 for rate in found.ceilings)
        floors = [_floor(*pair, found.ceilings) for pair in found.table.items()]
        parts += ["## Against the floor", _FLOOR.format(*rates), markdown.table(floors)]
    if found.kernels:
        profiles = [_profile(*pair) for pair in found.kernels.items()]
        parts += ["## Where the time goes", _PROFILE, markdown.table(profiles)]
    if found.table:
        cases = {str(row): measured for row, measured in found.table.items()}
        parts += ["## Each library", _DETAIL, markdown.measurements(cases)]
    for stage in stages:
        if stage.output and (stage.problem or stage.name in _ALWAYS_SHOWN):
            tail = "\n".join(stage.output.splitlines()[-_TAIL_LINES:])
            parts += [f"## Output of {stage.name}", f"```\n{tail}\n```"]
    return "\n\n".join(parts) + "\n"


def _summary(stage: Stage, rehearsal: bool) -> dict[str, str | None]:
    took = None if rehearsal else f"{stage.seconds:.0f} s"
    return {"Stage": stage.name, "Result": stage.problem or "passed", "Took": took}


def _compare(row: Row, measured: Sequence[Measurement]) -> Comparison:
    ours, *others = measured
    rivals = {library.name for library in entrants(row) if library.sets_target}
    return speed_up(str(row), ours, [each for each in others if each.name in rivals], row.target)


def _floor(row: Row, measured: Sequence[Measurement], ceilings: Ceilings) -> dict[str, str | None]:
    floor, compared = ceilings.floor(row.shape), _compare(row, measured)

    def over_floor(name: str | None) -> str | None:
        each = next((each for each in measured if each.name == name), None)
        if not (each and each.seconds and each.iterations):
            return None
        took = each.seconds / each.iterations
        return f"{markdown.duration(took)}, {took / floor:.1f}×"

    times = {"gpukm": over_floor("gpukm"), "The peer": over_floor(compared.against)}
    return {"Case": str(row), "Floor": markdown.duration(floor), **times}


def _profile(row: Row, kernels: Mapping[str, float]) -> dict[str, str | None]:
    longest = list(kernels.items())[:_KERNELS_SHOWN]
    return {
        "Case": str(row),
        "All kernels": f"{1000 * sum(kernels.values()):.3g}",
        "The longest": ", ".join(f"{name[:24]} {1000 * took:.3g}" for name, took in longest),
    }
