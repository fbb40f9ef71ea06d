"""`make gpu-check`: everything that needs a real card, from a bare checkout, in under 8 minutes."""

import json
import os
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from bench.gpu import report, stages
from bench.gpu.rows import ROWS, Ceilings
from bench.gpu.stages import Stage
from bench.results import Measurement
from gpukm.backends.cuda.compiler import source_directory

PARTS = ("doctor", "tests", "sanitizer", "table", "tiles")

# Deadlines, in seconds. The whole leaves room to stop the last stage and to write the report.
_WHOLE = 465
_CARD = 30
_DOCTOR = 45
_CORRECTNESS = 170
_ROW = 60
_PYTEST_GRACE = 15  # xdist waits up to 10 s for a busy worker before it prints any failure.
_REHEARSAL_PATIENCE = 5  # The emulator compiles with g++, and runs on one core.

_SANITIZER_TOOLS = ("memcheck", "racecheck")
_SANITIZED = ("3", "40", "300", "estimators")


def kernel_names() -> list[str]:
    """The names of gpukm's own kernels."""
    sources = "".join(path.read_text() for path in sorted(source_directory().glob("*.cu")))
    return re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", sources)


class Check:
    """One run, which rewrites its report after every stage."""

    def __init__(self, scratch: Path, output: Path, rehearse: bool) -> None:
        self.stages: list[Stage] = []
        self._found = report.Findings()
        self._scratch = scratch
        self._output = output
        self._rehearse, self._flags = rehearse, ["--rehearse"] * rehearse
        self._patience = _REHEARSAL_PATIENCE if rehearse else 1
        self._end = time.monotonic() + _WHOLE * self._patience
        paths = filter(None, [str(scratch / "peers"), os.environ.get("PYTHONPATH")])
        self._env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}

    def run(self, parts: Sequence[str], numbers: Sequence[int]) -> None:
        self._run_together({"card": self._module("bench.gpu.identify")}, _CARD)
        if "doctor" in parts:
            self._run_together({"doctor": self._module("gpukm", "doctor")}, _DOCTOR)
        if self.stages[0].problem:
            return  # The tests would fall back on the emulator, and pass for the wrong reason.

        # These time nothing, so they can share the card.
        commands = self._tests() if "tests" in parts else {}
        commands |= self._sanitizers() if "sanitizer" in parts else {}
        self._run_together(commands, _CORRECTNESS, _PYTEST_GRACE)

        if "tiles" in parts:
            self._run_together({"tiles": self._module("bench.gpu.tiles", *self._flags)}, _ROW)
        if "table" in parts and not self._rehearse:
            self._run_together({"ceilings": self._module("bench.gpu.ceilings")}, _ROW)
            if not (stage := self.stages[-1]).problem:
                self._found.ceilings = Ceilings(*json.loads(stage.output.splitlines()[-1]))
        for number in numbers if "table" in parts else ():
            self._measure(number)

    def write(self) -> str:
        """Write the report, and beside it the figures and every stage's whole output."""
        text = report.render(self.stages, found := self._found, self._rehearse)
        figures = {
            "rehearsal": self._rehearse,
            "stages": [asdict(stage) for stage in self.stages],
            "table": {str(row): list(map(asdict, each)) for row, each in found.table.items()},
            "kernels": {str(row): kernels for row, kernels in found.kernels.items()},
        }
        self._output.parent.mkdir(parents=True, exist_ok=True)
        self._output.write_text(text, encoding="utf-8")
        self._output.with_suffix(".json").write_text(json.dumps(figures, indent=1))
        return text

    def _tests(self) -> dict[str, list[str]]:
        options = ["-q", "--tb=short", "-n", "auto", "--maxprocesses", "8", "-m", "cuda or gpu"]
        return {"tests": [sys.executable, "-m", "pytest", *options]}

    def _sanitizers(self) -> dict[str, list[str]]:
        scripts = {
            f"d = {part}" if part.isdecimal() else part: self._module("bench.gpu.sanitize", part)
            for part in _SANITIZED
        }
        if self._rehearse:
            return {f"the sanitizer's fits, unwatched, {part}": scripts[part] for part in scripts}
        # CUDA's bindings probe for functions that a driver may lack, which is no fault.
        options = ["--error-exitcode", "1", "--print-limit", "20", "--report-api-errors", "no"]
        # Most launches are CuPy's. Watching them takes time, and their reports would hide ours.
        for name in kernel_names():
            options += ["--kernel-name", f"kns={name}"]
        return {
            f"{tool}, {part}": ["compute-sanitizer", "--tool", tool, *options, *script]
            for tool in _SANITIZER_TOOLS
            for part, script in scripts.items()
        }

    def _measure(self, number: int) -> None:
        row = ROWS[number].tiny() if self._rehearse else ROWS[number]
        results = self._scratch / f"row-{number}.jsonl"
        arguments = [str(number), str(results), *self._flags]
        self._run_together({f"table: {row}": self._module("bench.gpu.measure", *arguments)}, _ROW)
        if results.exists():
            lines = [*map(json.loads, results.read_text().splitlines())]
            if "kernels" in lines[-1]:
                self._found.kernels[row] = lines.pop()["kernels"]
            self._found.table[row] = [Measurement(**line) for line in lines]
            self.write()

    def _module(self, *arguments: str) -> list[str]:
        emulator = ["bench.gpu.emulate"] if self._rehearse else []
        return [sys.executable, "-m", *emulator, *arguments]

    def _run_together(
        self, commands: dict[str, list[str]], deadline: float, grace: float = stages.GRACE_SECONDS
    ) -> None:
        limit = min(deadline * self._patience, self._end - time.monotonic())
        for stage in stages.run(commands, limit, self._env, grace):
            self.stages.append(stage)
            click.echo(f"  {stage.name}: {stage.problem or 'passed'}", err=True)
            self.write()


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--row",
    "numbers",
    multiple=True,
    type=click.IntRange(0, len(ROWS) - 1),
    help="Measure only this row of the table. Can be repeated.",
)
@click.option(
    "--peers",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of pure-Python wheels (flashlib, flash-kmeans) to unpack and import.",
)
@click.option("--rehearse", is_flag=True, help="Use the emulator, at tiny sizes.")
@click.option(
    "--out",
    envvar="OUT",
    default="build",
    type=click.Path(file_okay=False, path_type=Path),
    help="The report's folder: $OUT, or else build.",
)
def main(
    parts: tuple[str, ...], numbers: tuple[int, ...], peers: Path | None, rehearse: bool, out: Path
) -> None:
    """Test and time gpukm on a GPU. With no part named, run them all."""
    output = out / ("gpu-check-rehearsal.md" if rehearse else "gpu-check.md")
    with tempfile.TemporaryDirectory() as scratch:
        for wheel in sorted(peers.glob("*.whl")) if peers else ():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(Path(scratch, "peers"))
        check = Check(Path(scratch), output, rehearse)
        check.run(parts or PARTS, numbers or range(len(ROWS)))
    click.echo(f"\n{check.write()}\nThe report is in {output}.")
    sys.exit(any(stage.problem for stage in check.stages))


if __name__ == "__main__":
    main()
