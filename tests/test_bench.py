"""The benchmarks judge correctly and run from end to end. No test here looks at a speed."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import kl_div, rel_entr
from sklearn.cluster import KMeans

import gpukm
from bench import markdown, page, processes, record, referee
from bench.cpu import wide
from bench.cpu.suites import Options
from bench.gpu import report, stages
from bench.gpu.rows import ROWS, Ceilings
from bench.problems import (
    ITERATIONS,
    Shape,
    documents,
    overlapping_clusters,
    starting_centers,
    unit_interval_clusters,
)
from bench.results import Measurement, slow_down, speed_up, worst_first
from tests import emulator

ROOT = Path(__file__).resolve().parents[1]

DEFINITIONS = {
    "squared_euclidean": lambda x, c: np.sum((x - c) ** 2) / 2,
    "spherical": "cosine",
    "l1": "cityblock",
    "kl": lambda x, c: kl_div(x, c).sum(),
    "generalized_i": lambda x, c: kl_div(x, c).sum(),
    "itakura_saito": lambda x, c: np.sum(x / c - np.log(x / c) - 1),
    "logistic": lambda x, c: np.sum(rel_entr(x, c) + rel_entr(1 - x, 1 - c)),
}


def run_module(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def result(name, seconds, cost=1.0, iterations=ITERATIONS, shared_start=True):
    return Measurement(
        name, seconds=seconds, cost=cost, iterations=iterations, shared_start=shared_start
    )


@pytest.mark.parametrize("divergence", DEFINITIONS)
def test_the_referee_agrees_with_the_definitions(divergence, monkeypatch):
    monkeypatch.setattr(referee, "_HOST_CHUNK_VALUES", 300)
    rows = unit_interval_clusters(Shape(207, 5, 7))
    X, C, weights = rows[:200], rows[200:], np.linspace(0, 2, 200)
    D = cdist(X.astype(float), C.astype(float), DEFINITIONS[divergence])
    assert referee.cost(X, C, divergence, weights=weights) == pytest.approx(weights @ D.min(1))

    labels = D.argmin(axis=1)
    labels[::50] = (labels[::50] + 1) % 7
    assert referee.wrong_labels(X, C, divergence, labels) == 4
    assert referee.cost(X, C, divergence, labels=labels) == pytest.approx(
        D[np.arange(200), labels].sum()
    )


@pytest.mark.parametrize("shape", [Shape(2000, 8, 5), Shape(6400, 128, 64)], ids=str)
def test_the_clusters_overlap_enough_to_need_every_iteration(shape):
    X = overlapping_clusters(shape)
    model = KMeans(shape.k, init=starting_centers(X, shape.k), tol=0).fit(X)
    assert model.n_iter_ > ITERATIONS


@pytest.mark.parametrize(
    ("ours", "fastest", "verdict"),
    [
        (result("ours", 1), result("fast", 3), "met"),
        (result("ours", 1), result("fast", 2.9), "missed"),
        (result("ours", 1, cost=1.1), result("fast", 3), "met"),
        (result("ours", 1, cost=1.004), result("fast", 3, shared_start=False), "met"),
        (result("ours", 1, cost=1.006), result("fast", 3, shared_start=False), "cost too high"),
        (result("ours", 1, cost=1.006, iterations=9), result("fast", 3), "cost too high"),
        (result("ours", 1), Measurement("fast", seconds=3, cost=1, other_load=0.5), "machine"),
    ],
)
def test_a_target_counts_against_the_fastest_peer_at_equal_quality(ours, fastest, verdict):
    peers = [result("slow", 9), fastest, Measurement("broken", error="crashed")]
    row = speed_up("case", ours, peers, target=3)
    assert (row.against, row.ratio) == ("fast", fastest.seconds)
    assert row.verdict.startswith(verdict)


def test_a_divergence_gains_nothing_by_stopping_early():
    base = result("base", 1)
    assert slow_down("case", result("kl", 1.4), base, 1.5).verdict == "met"
    assert slow_down("case", result("kl", 1.6), base, 1.5).verdict == "missed"
    assert "early" in slow_down("case", result("kl", 0.5, iterations=5), base, 1.5).verdict


def test_the_cpu_benchmark_gives_every_library_the_same_work(tmp_path):
    output = tmp_path / "figures.json"
    options = ["--shape", "2500,8,5", "--repeats", 1, "--output", output]
    text = run_module("bench", "lloyd", "predict", *options)
    suites = json.loads(output.read_text())["suites"]
    assert "| 2500, 8, 5 | scikit-learn" in text

    for [case] in suites.values():
        ours, *peers = [each for each in case["measurements"] if each["error"] != "not installed"]
        for peer in peers:
            assert peer["error"] is None
            assert peer["iterations"] == ours["iterations"]
            tolerance = 0.05 if peer["name"] == "SuperKMeans" else 1e-4
            assert peer["cost"] == pytest.approx(ours["cost"], rel=tolerance)
    assert suites["lloyd"][0]["measurements"][0]["iterations"] == ITERATIONS


@pytest.mark.parametrize(
    ("seconds", "shared_start", "verdict"),
    [
        (3, True, "met"),
        (3, False, "met, but its cost is unknown"),
        (2, True, "peer stopped too soon to tell"),
    ],
)
def test_a_stopped_peer_gives_only_a_bound(seconds, shared_start, verdict):
    peer = Measurement("peer", seconds=seconds, stopped=True, shared_start=shared_start)
    row = speed_up("case", result("ours", 1), [peer], target=3)
    assert row.verdict == verdict
    assert markdown.ratio(row) == f"over {seconds}.00×"


def test_a_process_is_kept_until_it_is_stopped():
    environment = (("BENCH_MARK", "set"),)
    try:
        process = processes.kept("test", environment)
        first = process.ask(os.getpid)
        with pytest.raises(processes.WorkerError, match="ValueError"):
            process.ask(int, "no number")
        assert processes.kept("test", environment).ask(os.getpid) == first
        with pytest.raises(TimeoutError):
            process.ask(time.sleep, 600, limit=0.05)
        assert not process.alive
        assert processes.kept("test", environment).ask(os.getenv, "BENCH_MARK") == "set"
        assert "BENCH_MARK" not in os.environ
    finally:
        processes.close_all()


def test_the_sweep_has_every_estimator_on_shapes_that_follow_the_seed():
    assert {*wide.FITS} == {name for name in gpukm.__all__ if hasattr(getattr(gpukm, name), "fit")}
    first, again, other = (wide.drawn_shapes(Options(seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_part_of_a_sweep_runs_and_is_not_recorded(tmp_path):
    before, output = (ROOT / record.FILE).read_bytes(), tmp_path / "figures.json"
    only = ["--only", "^ISODATA (metrics|save)", "--shape", "300,4,3"]
    run_module("bench", "wide", *only, "--output", output)
    rows = [case["comparisons"][0] for case in json.loads(output.read_text())["suites"]["wide"]]
    assert [row["against"] for row in rows] == ["sklearn.cluster.KMeans"] * 2
    assert (ROOT / record.FILE).read_bytes() == before


def test_rows_rank_by_their_gap_to_the_target():
    base = result("base", 6)
    rows = [
        speed_up("no target", result("ours", 60), [base], None),
        speed_up("met", result("ours", 1), [base], 3),
        slow_down("half as long again", result("ours", 18), base, 2),
        speed_up("twice as long", result("ours", 4), [base], 3),
        speed_up("failed", Measurement("ours", error="crashed"), [base], 3),
    ]
    assert worst_first(rows) == rows[::-1]
    assert [row.gap for row in rows] == [None, 0.5, 1.5, 2, None]


def test_a_run_replaces_its_own_suite_and_the_page_lists_what_falls_short(tmp_path):
    (tmp_path / "docs").mkdir()

    def merge(name, **seconds):
        rows = [speed_up(c, result("ours", s), [result("peer", 6)], 3) for c, s in seconds.items()]
        machine = {"hardware": "an abacus", "software": "beads"}
        return record.merge(name, "About.", 0, machine, rows, ["lloyd", "default"], tmp_path)

    merge("default", kept=1)
    merge("lloyd", replaced=1)
    runs = merge("lloyd", quick=1.5, slow=3)
    assert [row.case for run in runs.values() for row in run.rows] == ["quick", "slow", "kept"]
    listed = [line for line in page.page(runs).splitlines() if line.startswith("- ")]
    assert listed == ["- `lloyd`, slow: 2.00× the speed of peer; target ≥ 3×."]
    assert "2.00× to 4.00×" in page.readme("<!-- benchmarks -->\n<!-- /benchmarks -->", runs)


def test_the_page_and_the_readme_are_what_the_record_generates():
    runs, readme = record.read(), (ROOT / "README.md").read_text("utf-8")
    remedy = "Run `python -m bench.page`."
    assert (ROOT / page.PAGE).read_text("utf-8") == page.page(runs), remedy
    assert "<!-- benchmarks -->\n" in readme
    assert readme == page.readme(readme, runs), remedy


def test_sparse_rows_are_judged_as_dense_ones():
    X = documents(Shape(60, 200, 4), 10)
    centers, labels = starting_centers(X, 4), np.arange(60) % 4
    np.testing.assert_allclose(np.linalg.norm(X.toarray(), axis=1), 1, rtol=1e-6)
    for given in {}, {"labels": labels, "weights": labels + 0.5}:
        expected = referee.cost(X.toarray(), centers, "squared_euclidean", **given)
        assert referee.cost(X, centers, "squared_euclidean", **given) == pytest.approx(expected)


@pytest.mark.skipif(os.name != "posix", reason="stages run in process groups")
@pytest.mark.parametrize(
    ("ending", "limit", "problem"),
    [
        ("true", 60, None),
        ("exit 3", 60, "failed with status 3"),
        ("sleep 600", 1, "stopped at its deadline of 1 s"),
        ("trap '' INT; sleep 600", 1, "stopped at its deadline of 1 s"),
    ],
)
def test_a_stage_keeps_its_output_however_it_ends(ending, limit, problem):
    [stage] = stages.run({"stage": ["sh", "-c", f"echo begun; {ending}"]}, limit, os.environ)
    assert (stage.problem, stage.output) == (problem, "begun\n")


def test_the_gpu_report_names_failures_and_compares_on_the_same_input():
    measured = [result("gpukm", 1), result("FlashLib", 3), result("FlashLib on float16", 0.5)]
    failure = stages.Stage("memcheck", "failed with status 1", 5, "Invalid write")
    found = report.Findings({ROWS[0]: measured}, ceilings=Ceilings(1e12, 2.62144e13, 1e12))
    text = report.render([failure], found, rehearsal=False)
    assert "| 10 ms | 50 ms, 5.0× | 150 ms, 15.0× |" in text
    assert "**Failed:** memcheck" in text
    assert "Invalid write" in text
    assert "| 3.00× " in text


@pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
def test_a_rehearsal_checks_labels_and_reports_no_times(tmp_path):
    run_module("bench.gpu_check", "table", "--row", 3, "--rehearse", "--out", tmp_path)
    text = (tmp_path / "gpu-check-rehearsal.md").read_text()
    assert "This is a rehearsal. No GPU was used." in text
    assert not any(column in text for column in ("| Warm", "| Ratio", "| Took"))

    [[ours, _]] = json.loads((tmp_path / "gpu-check-rehearsal.json").read_text())["table"].values()
    assert (ours["wrong_labels"], ours["repeatable"], ours["seconds"]) == (0, True, None)
    X = unit_interval_clusters(ROWS[3].tiny().shape)
    assert 0 < ours["cost"] < referee.cost(X, starting_centers(X, ROWS[3].tiny().shape.k), "kl")
