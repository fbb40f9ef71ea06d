"""The report of `make gpu-check`."""

from collections.abc import Mapping, Sequence

from bench import markdown
from bench.gpu.libraries import entrants
from bench.gpu.rows import Row
from bench.gpu.stages import Stage
from bench.results import Comparison, Measurement, speed_up

_TAIL_LINES = 40
_ALWAYS_SHOWN = ("card", "doctor", "tests")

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


def render(
    stages: Sequence[Stage], table: Mapping[Row, Sequence[Measurement]], rehearsal: bool
) -> str:
    failed = [stage.name for stage in stages if stage.problem]
    parts = ["# GPU check: rehearsal", _REHEARSAL] if rehearsal else ["# GPU check"]
    parts.append(f"**Failed:** {'; '.join(failed)}." if failed else "Every stage passed.")
    parts.append(markdown.table([_summary(stage, rehearsal) for stage in stages]))
    if table and not rehearsal:
        rows = [_compare(row, measured) for row, measured in table.items()]
        parts += ["## Speed", _SPEED, markdown.comparisons(rows)]
    if table:
        cases = {str(row): measured for row, measured in table.items()}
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
