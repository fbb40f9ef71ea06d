"""The `gpukm` command. Each subcommand imports what it needs when it runs, so help is quick."""

import click

from gpukm import __version__


@click.group()
@click.version_option(__version__, prog_name="gpukm")
def main() -> None:
    """Exact, fast k-means for Bregman divergences, on GPUs and CPUs."""


@main.command()
def doctor() -> None:
    """Report versions, devices and self-checks, and why a GPU is not used."""
    from gpukm.cli.doctor import report

    for line in report():
        click.echo(line)
