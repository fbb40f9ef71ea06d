"""How the estimator behaves in a process: imports, output, threads, forks and memory."""

import gc
import os
import pickle
import platform
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpukm
from tests import samples
from tests.fits import assert_identical, fit, run_python


def test_importing_loads_no_framework_and_a_small_fit_no_compiler():
    script = """
        import sys
        heavy = {"sklearn", "scipy", "numba", "cupy", "pynvml", "cuda.bindings.driver"}
        import gpukm
        gpukm.divergences.get("kl")
        print(sorted(heavy & set(sys.modules)))
        gpukm.GeneralizedKMeans(2).fit([[0.0], [1.0], [5.0]])
        print(sorted(heavy & set(sys.modules)))
    """
    assert run_python(script).splitlines() == ["[]", "['scipy', 'sklearn']"]


def test_every_exported_name_exists_and_no_other():
    assert all(getattr(gpukm, name) for name in gpukm.__all__)
    assert not hasattr(gpukm, "NoSuchKMeans")


def test_verbose_shows_a_bar_that_counts_seeds_and_iterations(capsys):
    model = fit(samples.cloud(), 4, verbose=True)
    out, err = capsys.readouterr()
    seeding, iterating = (line.rpartition("\r")[2] for line in err.rstrip("\n").split("\n"))
    assert out == ""
    assert seeding.startswith("seeding: 100%")
    assert " 4/4 " in seeding
    assert iterating.startswith("iterating: 100%")
    assert f" {model.n_iter_}/{model.n_iter_} " in iterating
    fit(samples.cloud(), 4, verbose=True, n_init=2)
    assert "run 2/2" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["kl", "itakura_saito", "spherical", "l1"])
def test_a_fit_with_zeros_and_an_empty_cluster_is_silent(device, name, capsys):
    X = samples.counts(30, 2)
    model = fit(X, [[1, 2], [1, 2], [2, 1]], device, divergence=name, max_iter=2)
    summary = model.summary_
    figures = summary.bcss, summary.davies_bouldin_index, summary.calinski_harabasz_index
    assert np.isfinite([*figures, summary.silhouette(X), model.transform(X).sum()]).all()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "l1"])
def test_a_model_lets_go_of_its_rows_at_once(device, name):
    X, weights = samples.cloud(n=300, d=20), np.ones(300)
    gc.disable()  # A cycle would keep gigabytes until the collector came by.
    try:
        model = fit(X, 2, device, weights, divergence=name, max_iter=1)
        model.predict(X)
        watched, size = [weakref.ref(X), weakref.ref(weights)], X.nbytes
        del X, weights
        assert [reference() is None for reference in watched] == [True, True]
    finally:
        gc.enable()
    assert len(pickle.dumps(model)) < size / 5


def test_fits_and_predictions_from_several_threads(device):
    X = samples.cloud(n=30_000 if device == "cpu" else 200, d=20, dtype="float32")

    def job(seed):
        model = fit(X, 4, device, max_iter=3, random_state=seed)
        return model, shared.predict(X)

    shared = fit(X, 4, device, max_iter=1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(job, range(4)))
    for seed, (model, labels) in enumerate(results):
        assert_identical(model, job(seed)[0])
        np.testing.assert_array_equal(labels, shared.labels_)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="processes cannot fork here")
def test_a_forked_child_fits_after_its_parent_has():
    script = """
        import multiprocessing
        from gpukm.backends import selection
        from tests import fits, samples

        selection._work_left_to_numpy = -1

        def cost():
            return fits.fit(samples.cloud(n=100_000, d=20), 5, "cpu", max_iter=2).cost_

        expected = cost()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(cost).get(300) == expected == cost())
    """
    assert run_python(script) == "True"


@pytest.mark.long
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 targets")
def test_the_kernels_give_the_same_bits_with_narrower_vectors():
    from llvmlite.binding import get_host_cpu_features

    script = """
        import hashlib
        from gpukm.backends import selection
        from scipy import sparse
        from tests import compiling, fits, samples

        compiling.collect_garbage_seldom()
        selection._work_left_to_numpy = -1
        for name in ("squared_euclidean", "kl", "l1"):
            X, _ = samples.awkward("exact_ties", name, "float32", n=3000, d=21)
            model = fits.fit(X, 19, "cpu", divergence=name, max_iter=4)
            rows = sparse.csr_array(X * (X > 0.5))
            bits = model.labels_.tobytes() + model.cluster_centers_.tobytes()
            bits += model.predict(rows).tobytes() + model.nearest(rows, 2)[1].tobytes()
            print(model.summary_.backend, model.cost_, hashlib.sha256(bits).hexdigest())
    """
    targets = [{}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}]
    if get_host_cpu_features().get("avx2"):
        targets.append({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"})
    with ThreadPoolExecutor(2) as pool:
        native, *others = pool.map(lambda target: run_python(script, **target), targets)
    assert native.count("numba") == 3
    assert others == [native] * len(others)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def bytes_a_row(work, X):
    """How the peak grows with the rows. Between two sizes the fixed workspace cancels."""
    half = len(X) // 2
    work(X)  # Compiling takes memory too, and fewer rows would not call every kernel.
    return (peak_bytes(lambda: work(X)) - peak_bytes(lambda: work(X[:half]))) / half


@pytest.mark.parametrize(
    "parameters",
    [
        {"init": "k-means++"},
        {"init": "k-means||"},
        {"divergence": "spherical"},
        {"divergence": "l1"},
        {"divergence": "kl", "input_transform": "normalize"},
        {"divergence": "itakura_saito", "centroid": "dual", "input_transform": "log1p"},
    ],
    ids=lambda parameters: "-".join(parameters.values()),
)
@pytest.mark.parametrize(("n", "d"), [(400_000, 2), (40_000, 64)])
def test_a_fit_needs_at_most_six_tenths_of_the_input_and_64_bytes_a_row(
    numba, monkeypatch, parameters, n, d
):
    # With more threads, how many of their tiles are alive at the peak is a matter of chance.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    X, weights = samples.cloud("kl", n, d, dtype="float32"), samples.whole_weights(n)

    def work(rows):
        fit(rows, 4, "cpu", weights[: len(rows)], max_iter=2, **parameters)

    assert bytes_a_row(work, X) <= 0.6 * X[0].nbytes + 64


@pytest.mark.parametrize("device", ["numpy", "cpu"], indirect=True)
def test_nothing_builds_a_matrix_of_rows_by_centres(device):
    X = samples.cloud(n=40_000, d=2, dtype="float32")

    def work(rows):
        model = fit(rows, 200, device, init="random", max_iter=1)
        model.score(rows)
        model.nearest(rows, 2)

    assert bytes_a_row(work, X) <= 64
