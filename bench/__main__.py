"""`make bench`: run the CPU suites, print their tables, and save the figures as JSON."""

import json
import os
import platform
import re
import sys
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from bench import markdown
from bench.cpu import suites as cpu
from bench.cpu.inputs import inputs, streaming, text
from bench.cpu.pairwise import million, pairwise
from bench.cpu.suites import Case, Options
from bench.cpu.variants import growth, overheads, variants
from bench.problems import Shape
from bench.spark.suite import spark

SUITES = cpu.SUITES | {
    suite.__name__: suite
    for suite in (inputs, streaming, text, variants, overheads, growth, pairwise, million, spark)
}
_PACKAGES = ("gpukm", "numpy", "numba", "scikit-learn", "faiss-cpu", "superkmeans", "pyspark")
_METHOD = """\
Each library runs in its own process, and they take turns. A warm time is the best of the repeats,
unless a table says otherwise. The first call includes the import, and any compiling that is not
yet cached on disk. Extra memory is the rise in resident memory during a warm call. Other load is
the share of the cores that other processes took. One float64 routine recomputes every cost. A
target counts only on a quiet machine, and at equal quality: the same iterations from the same
centres, or a cost at most 0.5% above the peer's."""


def _parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"\d+,\d+,\d+", text):
        raise ValueError(f"{text!r} is not n,d,k, such as 100000,32,64.")
    shape = Shape(*map(int, text.split(",")))
    if not (shape.d >= 1 and 1 <= shape.k <= shape.n):
        raise ValueError(f"{text!r} needs d ≥ 1 and 1 ≤ k ≤ n.")
    return shape


@click.command(context_settings={"show_default": True})
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    type=_parse_shape,
    metavar="N,D,K",
    help="Run this shape instead of the standard ones. Can be repeated.",
)
@click.option("--quick", is_flag=True, help="Fewer rows and two rounds: a trial of the set-up.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of .npz files, each with rows X and labels y, for the data suite.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Draws the unseen suite.")
@click.option("--repeats", default=5, type=click.IntRange(1), help="The most warm rounds.")
@click.option("--seeds", default=3, type=click.IntRange(1), help="Default fits to average.")
@click.option(
    "--output",
    default="build/bench.json",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the figures go.",
)
def main(suites: tuple[str, ...], output: Path, **settings: Any) -> None:
    """Time gpukm on the CPU beside its peers. With no suite named, run them all."""
    if settings["quick"]:
        settings |= {name: min(settings[name], 2) for name in ("repeats", "seeds")}
    options = Options(**settings)
    if "data" in suites and not options.data:
        raise click.UsageError("The data suite needs --data DIR.")

    machine = _machine()
    click.echo(f"# gpukm on the CPU\n\n{'; '.join(f'{k} {v}' for k, v in machine.items())}\n")
    click.echo(_METHOD)
    figures: dict[str, Any] = {"machine": machine, "options": asdict(options), "suites": {}}
    output.parent.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in suites or [name for name in SUITES if name not in ("data", "text") or options.data]:
        cases = _run_suite(name, options)
        failed |= any(row.verdict == "gpukm failed" for case in cases for row in case.comparisons)
        figures["suites"][name] = [_as_json(case) for case in cases]
        # After every suite, so that an interrupted run keeps what it finished.
        output.write_text(json.dumps(figures, indent=1, default=str))
    click.echo(f"\nThe figures are in {output}.")
    sys.exit(failed)


def _run_suite(name: str, options: Options) -> list[Case]:
    suite = SUITES[name]
    click.echo(f"\n## {name}\n\n{' '.join(suite.__doc__.split())}\n")
    cases = []
    for case in suite(options):
        cases.append(case)
        click.echo(f"  measured {case.name}", err=True)
    click.echo(markdown.comparisons(row for case in cases for row in case.comparisons) + "\n")
    click.echo(markdown.measurements({case.name: case.measurements for case in cases}))
    return cases


def _as_json(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "measurements": [asdict(each) for each in case.measurements],
        "comparisons": [asdict(each) for each in case.comparisons],
    }


def _machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts = {"processor": processor, "cores": cores, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


if __name__ == "__main__":
    main()
