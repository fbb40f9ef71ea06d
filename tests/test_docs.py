"""The manual's examples run, and its table of parameters is the estimator's."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from gpukm import GeneralizedKMeans

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_without_a_warning(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-W", "error::UserWarning", "-c", EXAMPLES[name]]
    if "pyspark" in EXAMPLES[name]:
        sessions = pytest.importorskip("tests.spark.sessions", reason="PySpark is not installed")
        sessions.require_java()
        monkeypatch.setenv("SPARK_SUBMIT_OPTS", sessions.JAVA_OPTIONS)
        monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
        monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    subprocess.run(command, cwd=tmp_path, check=True)


def test_the_manual_lists_every_parameter_with_its_default():
    table = (ROOT / "docs" / "api.md").read_text().split("## Parameters")[1].split("##")[0]
    listed = {}
    for names, defaults in re.findall(r"^\| (`.*?) \| (.*?) \|", table, re.MULTILINE):
        values = [eval(value.strip("`")) for value in defaults.split(", ")]
        listed |= dict(zip(re.findall(r"\w+", names), values, strict=True))
    assert listed == GeneralizedKMeans().get_params()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("topics", r"documents: .*\bfilter\b"),
        ("spectra", r"itakura_saito +(\d)\1{7,}(?!\1)(\d)\2{7,}(?!\1|\2)\d{7}"),
        ("codebook", r"16 times smaller.*\n(9\d|100)%"),
    ],
)
def test_a_worked_example_finds_what_it_says(name, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(expected, capsys.readouterr().out)
