"""What a fit asks of an emulated machine: which card, how much memory, how many waits."""

import importlib

import numpy as np
import pytest
from click.testing import CliRunner

from gpukm import DeviceError, GeneralizedKMeans
from gpukm.backends import selection
from gpukm.backends.cuda import assigning, kernels, self_check, tiling
from gpukm.backends.cuda.backend import CudaBackend
from gpukm.backends.cuda.card import open_card
from gpukm.cli import main
from tests import emulator

pytestmark = pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")

LARGE_JOB = selection.Job(rows=100_000, width=64, clusters=64, passes=20, itemsize=4)


@pytest.fixture
def machine():
    with emulator.installed() as emulated:
        self_check.verdict(open_card(0))
        yield emulated


def rows(n, d):
    return (np.random.default_rng(n).random((n, d)) + 0.1).astype("float32")


def on_card(array):
    return importlib.import_module("cupy").asarray(array)


@pytest.mark.parametrize(
    "parameters",
    [
        {"init": "k-means++"},
        {"init": "k-means||", "divergence": "kl", "input_transform": "normalize"},
        {"init": "random", "divergence": "l1"},
    ],
    ids=str,
)
def test_nothing_of_size_n_crosses_to_or_from_the_host(machine, parameters):
    X = on_card(rows(16000, 6))
    machine.reset_counters()
    model = GeneralizedKMeans(3, max_iter=2, random_state=0, **parameters).fit(X)
    results = model.labels_, model.cluster_centers_, model.predict(X), model.transform(X)
    assert all(isinstance(result, type(X)) for result in results)
    assert machine.bytes_to_host + machine.bytes_to_device < len(X)


def test_the_host_does_not_wait_for_each_iteration(machine):
    X, waits = on_card(rows(3000, 12)), []
    for iterations in (7, 23):
        machine.reset_counters()
        model = GeneralizedKMeans(12, init=X[:12].get(), max_iter=iterations, tol=0).fit(X)
        assert model.n_iter_ == iterations
        waits.append(machine.synchronisations)
    assert waits[1] - waits[0] == (23 - 7) // CudaBackend.queue_depth


@pytest.mark.parametrize(
    ("d", "parameters"),
    [
        (3, {"init": "k-means++"}),
        (9, {"init": "k-means||", "divergence": "spherical"}),
        (9, {"init": "k-means++", "divergence": "kl", "input_transform": "normalize"}),
        (33, {"init": "random", "divergence": "kl", "centroid": "dual"}),
        (2, {"init": "random", "divergence": "l1"}),
    ],
    ids=str,
)
def test_a_fit_takes_at_most_three_fifths_of_the_input_and_64_bytes_a_row(
    machine, monkeypatch, d, parameters
):
    monkeypatch.setattr(tiling, "LONGEST_SPAN", 1024)  # The fixed workspace, made small.
    monkeypatch.setattr(CudaBackend, "largest_tile", 2048)
    peaks, sizes = [], (6144, 18432)
    for n in sizes:
        X, weights = on_card(rows(n, d)), on_card(np.linspace(1, 2, n))
        machine.reset_counters()
        held = machine.device_bytes
        GeneralizedKMeans(4, max_iter=2, random_state=0, **parameters).fit(X, sample_weight=weights)
        peaks.append(machine.peak_device_bytes - held)
    assert (peaks[1] - peaks[0]) / (sizes[1] - sizes[0]) <= 0.6 * 4 * d + 64


def test_auto_takes_the_card_with_most_free_memory():
    with emulator.installed(cards=2) as machine:
        machine.cards[0].used_by_others = 2**28
        assert selection.select("auto", LARGE_JOB).device == "cuda:1"
        assert selection.select("cuda:0", LARGE_JOB).device == "cuda:0"


def test_rows_on_a_card_stay_on_it():
    with emulator.installed(cards=2):
        with importlib.import_module("cupy").cuda.Device(1):
            X = on_card(rows(100, 5))
        model = GeneralizedKMeans(3, random_state=0).fit(X)
        assert (model.summary_.device, model.labels_.device.id) == ("cuda:1", 1)
        np.testing.assert_array_equal(model.predict(on_card(X.get())).get(), model.labels_.get())
        for device in ("cuda:0", "cpu"):
            with pytest.raises(ValueError, match="X is on GPU 1"):
                GeneralizedKMeans(3, device=device).fit(X)


def test_a_job_too_large_for_the_card_goes_to_the_cpu_unless_the_card_was_asked_for():
    with emulator.installed(memory=2**24):
        assert selection.select("auto", LARGE_JOB).device == "cpu"
        with pytest.raises(MemoryError, match=r"needs 34\.\d MB"):
            selection.select("cuda", LARGE_JOB)


def test_the_self_check_runs_once_and_is_remembered_on_disk(tmp_path):
    launches = []
    for _ in range(2):
        with emulator.installed(cache=tmp_path) as machine:
            assert self_check.verdict(open_card(0)).fast
            launches.append(machine.launches["assign_tensor"])
    assert launches[0] > 0
    assert launches[1] == 0


def test_a_card_that_rounds_worse_than_assumed_gets_the_plain_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(assigning, "tensor_rounding", lambda d: -(2.0**-11))
    X = rows(200, 9)
    expected = GeneralizedKMeans(4, random_state=0, device="numpy").fit(X)
    with emulator.installed(cache=tmp_path) as machine:
        assert "FAILED for the fast kernels" in CliRunner().invoke(main, ["doctor"]).output
        assert not self_check.verdict(open_card(0)).fast
        machine.reset_counters()
        with pytest.warns(RuntimeWarning, match="labels were wrong"):
            model = GeneralizedKMeans(4, random_state=0, device="cuda").fit(X)
        assert not machine.launches["assign_tensor"]
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_a_card_whose_plain_kernels_fail_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels.Kernels, "gradient_sums", lambda *arguments: None)
    with emulator.installed(cache=tmp_path):
        with pytest.raises(DeviceError, match="cluster sums were wrong"):
            selection.select("cuda", LARGE_JOB)
        assert selection.select("auto", LARGE_JOB).device == "cpu"


@pytest.mark.parametrize(("setting", "kernel"), [("", "assign_tensor"), ("1", "assign_hopper")])
def test_hoppers_kernel_runs_only_when_asked_for_and_has_its_own_self_check(
    monkeypatch, setting, kernel
):
    monkeypatch.setenv("GPUKM_WGMMA", "0" if setting else "1")
    X = rows(900, 20)
    with emulator.installed(capability=(9, 0), shared_memory_limit=227 * 1024) as machine:
        other_mark = self_check._pass_mark(open_card(0))
        monkeypatch.setenv("GPUKM_WGMMA", setting)
        assert self_check._pass_mark(open_card(0)) != other_mark
        model = GeneralizedKMeans(9, init=X[:9], max_iter=3, device="cuda").fit(X)
        assert {*machine.launches} & {"assign_tensor", "assign_hopper"} == {kernel}
    expected = GeneralizedKMeans(9, init=X[:9], max_iter=3, device="numpy").fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_doctor_reports_each_card_and_its_self_check(machine):
    output = CliRunner().invoke(main, ["doctor"]).output
    assert "cuda:0" in output
    assert "self-check passed" in output
