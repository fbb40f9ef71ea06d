"""`python -m gpukm` is the `gpukm` command."""

from gpukm.cli import main

main(prog_name="gpukm")
