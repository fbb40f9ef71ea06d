"""The `gpukm` command. Each subcommand imports what it needs when it runs, so help is quick."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpukm import __version__
from gpukm.cli.options import ESTIMATORS, FitCommand
from gpukm.errors import DeviceError

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOUND = click.Path(exists=True, path_type=Path)


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _reads_data(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--columns", callback=_names, metavar="A,B", help="The columns to use."),
        click.option("--ignore", callback=_names, metavar="A,B", help="Columns to leave out."),
        click.option("--keep", callback=_names, metavar="A,B", help="Columns that are no ids."),
        click.option("--array", metavar="NAME", help="Which array of an .npz file."),
        click.option("--delimiter", metavar="CHAR", help="Between cells; or tab, or space."),
        click.option("--decimal", type=click.Choice([".", ","]), help="A CSV's decimal mark."),
        click.option("--header/--no-header", default=None, help="Whether a CSV names its columns."),
        click.option("--skip", type=click.IntRange(0), metavar="N", help="Lines above the table."),
        click.option("--encoding", metavar="NAME", help="A CSV's encoding, if it is not UTF-8."),
        click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def _plainly() -> Iterator[None]:
    """Warnings and errors as a line each, with options for the names of parameters."""
    from gpukm.cli.options import in_command_terms

    def show(message: Any, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {in_command_terms(str(message))}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (ValueError, TypeError, OSError, MemoryError, ImportError, DeviceError) as error:
            raise click.ClickException(in_command_terms(" ".join(str(error).split()))) from None


@click.group()
@click.version_option(__version__, prog_name="gpukm")
def main() -> None:
    """Exact, fast k-means for Bregman divergences, on GPUs and CPUs."""


@main.command(cls=FitCommand)
@click.argument("data", type=_FOUND)
@click.option(
    "--estimator",
    type=click.Choice(list(ESTIMATORS), case_sensitive=False),
    default="kmeans",
    metavar="NAME",
    help=f"One of {', '.join(ESTIMATORS)}. The first is the default.",
)
@click.option("--weights", metavar="COLUMN", help="The column that has each row's weight.")
@click.option("--model", type=click.Path(path_type=Path), metavar="DIR", help="Save the model.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is in DIR.")
@click.option("--labels", type=_FILE, help="Write each row's cluster: .csv, .tsv, .parquet, .npy.")
@click.option("--plot", type=_FILE, help="Draw the clusters: .png, .svg or .pdf.")
@_reads_data
def fit(**options: Any) -> None:
    """Cluster the rows of DATA: .csv, .tsv, .npy, .npz, .parquet, or a folder of Parquet files.

    Columns of text and of ids are left out, and are written beside the labels. With --estimator,
    --help lists that estimator's further options.
    """
    with _plainly():
        from gpukm.cli.commands import fit

        click.echo(fit(**options))


@main.command()
@click.argument("model", type=_FOUND)
@click.argument("data", type=_FOUND)
@click.option("--labels", type=_FILE, required=True, help="A .csv, .tsv, .parquet or .npy file.")
@click.option("--device", default="auto", help="cpu, cuda, cuda:N, or by default auto.")
@_reads_data
def predict(**options: Any) -> None:
    """Write the cluster of each row of DATA under a saved MODEL. Columns are matched by name."""
    with _plainly():
        from gpukm.cli.commands import predict

        click.echo(predict(**options))


@main.command()
def doctor() -> None:
    """Report versions, devices and self-checks, and why a GPU is not used."""
    from gpukm.cli.doctor import report

    for line in report():
        click.echo(line)
