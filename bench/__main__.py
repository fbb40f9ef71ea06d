"""`make bench`: run the CPU suites, print their tables, and keep the figures."""

import json
import re
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bench import markdown, page, processes, record
from bench.cpu import suites as cpu
from bench.cpu.bottleneck import bottleneck
from bench.cpu.inputs import inputs, streaming, text
from bench.cpu.pairwise import million, pairwise
from bench.cpu.refine import refine
from bench.cpu.series import series
from bench.cpu.shortcuts import accelerated, filter_
from bench.cpu.suites import Case, Options
from bench.cpu.variants import growth, overheads, variants
from bench.cpu.wide import wide
from bench.machine import describe_machine
from bench.problems import Shape
from bench.results import worst_first
from bench.spark.suite import spark
from bench.spark.wide import wide_spark

SUITES = {
    suite.__name__.rstrip("_"): suite
    for suite in (
        *(cpu.lloyd, cpu.avx2, cpu.unseen, cpu.default, cpu.float64, cpu.predict, cpu.batches),
        *(cpu.divergences, filter_, accelerated, refine, cpu.data, cpu.sparse, text, inputs),
        *(streaming, variants, overheads, growth, pairwise, million, series, bottleneck),
        *(wide, spark, wide_spark),
    )
}
_NEED_DATA = "data", "text"


def _parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"\d+,\d+,\d+", text):
        raise ValueError(f"{text!r} is not n,d,k, such as 100000,32,64.")
    shape = Shape(*map(int, text.split(",")))
    if not (shape.d >= 1 and 1 <= shape.k <= shape.n):
        raise ValueError(f"{text!r} needs d ≥ 1 and 1 ≤ k ≤ n.")
    return shape


def _parse_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None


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
    "--only",
    default="",
    type=_parse_pattern,
    metavar="REGEX",
    help="Run the cases of a sweep whose names match.",
)
@click.option("--no-record", is_flag=True, help="Leave the docs as they are.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of .npz files, each with rows X and labels y.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Draws the unseen and wide suites.")
@click.option("--repeats", default=5, type=click.IntRange(1), help="The most warm rounds.")
@click.option("--seeds", default=3, type=click.IntRange(1), help="Default fits to average.")
@click.option(
    "--output",
    default="build/bench.json",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the figures go.",
)
def main(suites: tuple[str, ...], output: Path, no_record: bool, **settings: Any) -> None:
    """Time gpukm on the CPU beside its peers. With no suite named, run them all.

    Each finished suite goes into docs/benchmarks.json and the pages made from it, unless --quick,
    --shape or --only changed its cases.
    """
    if settings["quick"]:
        settings |= {name: min(settings[name], 2) for name in ("repeats", "seeds")}
    options = Options(**settings)
    if not options.data and (lacking := [name for name in suites if name in _NEED_DATA]):
        raise click.UsageError(f"The {lacking[0]} suite needs --data DIR.")
    if options.only and not (suites and {*suites} <= {*page.SWEEPS}):
        raise click.UsageError(f"--only is for the suites {' and '.join(page.SWEEPS)}.")

    machine = describe_machine()
    click.echo(f"# gpukm on the CPU\n\n{'; '.join(machine.values())}\n\n{page.METHOD}")
    figures: dict[str, Any] = {"machine": machine, "options": asdict(options), "suites": {}}
    output.parent.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in suites or [name for name in SUITES if name not in _NEED_DATA or options.data]:
        about, cases, start = " ".join(SUITES[name].__doc__.split()), [], time.monotonic()
        click.echo(f"\n## {name}\n\n{about}\n")
        for case in SUITES[name](options):
            cases.append(case)
            _show_progress(case)
            figures["suites"].setdefault(name, []).append(_as_json(case))
            output.write_text(json.dumps(figures, indent=1, default=str))
        rows = [row for case in cases for row in case.comparisons]
        failed |= any(row.verdict == "gpukm failed" for row in rows)
        click.echo(markdown.comparisons(worst_first(rows) if name in page.SWEEPS else rows) + "\n")
        if name not in page.SWEEPS:
            click.echo(markdown.measurements({case.name: case.measurements for case in cases}))
        click.echo(f"\n{name} took {time.monotonic() - start:.0f} s.")
        if rows and not (no_record or options.quick or options.shapes or options.only):
            page.write(record.merge(name, about, options.seed, machine, rows, list(SUITES)))
    click.echo(f"\nThe figures are in {output}.")
    sys.exit(failed)


def _show_progress(case: Case) -> None:
    for row in case.comparisons:
        click.echo(f"  {markdown.line(row)}", err=True)
    for each in case.measurements:
        if each.error:
            click.echo(f"    {each.name}: {each.error}", err=True)


def _as_json(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "measurements": [asdict(each) for each in case.measurements],
        "comparisons": [asdict(each) for each in case.comparisons],
    }


if __name__ == "__main__":
    try:
        main()
    finally:
        processes.close_all()
