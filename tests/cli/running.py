"""Running the command in this process."""

import json

from click.testing import CliRunner

from gpukm.cli import main


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def facts(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def error(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    return result.stderr
