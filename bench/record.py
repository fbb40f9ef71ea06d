"""docs/benchmarks.json: the last full run of each suite, from which the pages are made."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from bench.results import Comparison

ROOT = Path(__file__).resolve().parents[1]
FILE = Path("docs/benchmarks.json")


class Run(NamedTuple):
    about: str
    date: str
    seed: int
    hardware: str
    software: str
    rows: list[Comparison]


def read(root: Path = ROOT) -> dict[str, Run]:
    found = json.loads((root / FILE).read_text("utf-8")) if (root / FILE).exists() else {}
    return {
        name: Run(**run | {"rows": [Comparison(**row) for row in run["rows"]]})
        for name, run in found.items()
    }


def merge(
    name: str,
    about: str,
    seed: int,
    machine: dict[str, str],
    rows: list[Comparison],
    order: list[str],
    root: Path = ROOT,
) -> dict[str, Run]:
    """Put one suite's run in place of its last. Returns the file as it then reads."""
    today = datetime.now(UTC).date().isoformat()
    runs = read(root) | {name: Run(about, today, seed, rows=rows, **machine)}
    suites = ",\n".join(_suite(each, runs[each]) for each in order if each in runs)
    (root / FILE).write_text(f"{{\n{suites}\n}}\n", "utf-8")
    return read(root)


def _suite(name: str, run: Run) -> str:
    """With a row to a line, so that a diff shows what changed."""
    facts = [f'  "{key}": {_json(value)},' for key, value in run._asdict().items() if key != "rows"]
    rows = ",\n".join(f"   {_json(_brief(row))}" for row in run.rows)
    return "\n".join([f' "{name}": {{', *facts, '  "rows": [', rows, "  ]", " }"])


def _brief(row: Comparison) -> dict[str, Any]:
    return {
        key: float(f"{value:.4g}") if isinstance(value, float) else value
        for key, value in asdict(row).items()
        if value is not None and value is not False
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
