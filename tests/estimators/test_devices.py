"""Choosing a device, and arrays that come from one and stay there."""

import numpy as np
import pytest

import gpukm
from gpukm.backends import selection
from tests import emulator, samples
from tests.fits import assert_identical, fit, run_python

needs_emulator = pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
LARGE_JOB = selection.Job(rows=100_000, width=16, clusters=100, passes=30, itemsize=4)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1", "spherical"])
def test_results_come_back_where_the_input_was(cuda, name):
    X, weights = samples.cloud(name, dtype="float32"), samples.whole_weights(60)
    on_card, options = cuda.asarray(X), {"divergence": name, "max_iter": 2}
    models = [
        fit(on_card, 3, "auto", cuda.asarray(weights), **options),
        fit(X, 3, "cuda", weights, **options),
    ]
    assert_identical(*models)
    for model, kind in zip(models, (cuda.ndarray, np.ndarray), strict=True):
        assert type(model.labels_) is type(model.cluster_centers_) is kind
        assert model.summary_.device.startswith("cuda:")
        for rows in (on_card, X):
            results = model.predict(rows), model.transform(rows), *model.nearest(rows, 2)
            assert {type(result) for result in results} == {type(rows)}
            assert results[0].tolist() == model.labels_.tolist()
        assert model.score(on_card) == pytest.approx(model.score(X), rel=1e-12)
    np.testing.assert_array_equal(on_card.get(), X)


@pytest.mark.parametrize("dtype", ["float16", "int32"])
@pytest.mark.parametrize("layout", ["fortran", "reversed"])
def test_device_arrays_of_other_types_and_strides(cuda, dtype, layout):
    X = samples.counts().astype(dtype)
    on_card = samples.LAYOUTS[layout](cuda, X)
    assert_identical(fit(on_card, 3, "cuda", max_iter=2), fit(X, 3, "cuda", max_iter=2))


def test_first_centres_may_be_on_the_device(cuda):
    X = samples.cloud()
    model = gpukm.GeneralizedKMeans(3, init=cuda.asarray(X[:3]), max_iter=2).fit(cuda.asarray(X))
    assert_identical(model, fit(X, X[:3], "cuda", max_iter=2))


def test_a_model_fitted_on_device_rows_saves_and_opens_on_the_host(cuda, tmp_path):
    X = samples.cloud()
    model = fit(cuda.asarray(X), 3, "cuda", max_iter=2)
    model.save(tmp_path / "model")
    loaded = gpukm.load(tmp_path / "model")
    assert type(loaded.cluster_centers_) is np.ndarray
    np.testing.assert_array_equal(loaded.predict(X), model.labels_.get())


def test_device_rows_are_not_moved_to_the_cpu_in_silence(cuda):
    with pytest.raises(ValueError, match=r"X is on GPU \d+, but device='cpu'. Pass X.get\(\)"):
        fit(cuda.asarray(samples.cloud()), 2, "cpu")


def test_a_gpu_that_does_not_exist_is_an_error_that_lists_those_that_do(cuda):
    with pytest.raises(gpukm.DeviceError, match=r"There is no GPU 99\. CUDA shows: 0"):
        fit(samples.cloud(), 2, "cuda:99")


@needs_emulator
@pytest.mark.cuda
@pytest.mark.parametrize("name", ["squared_euclidean", "l1"])
def test_nothing_as_long_as_the_rows_crosses_to_or_from_the_host(name):
    with emulator.installed() as machine:
        import cupy

        fit(cupy.asarray(samples.cloud()), 2, "cuda", max_iter=1)  # The self-check runs once.
        X = cupy.asarray(samples.cloud(n=6000, d=2, dtype="float32"))
        machine.reset_counters()
        fit(X, 2, "cuda", divergence=name, max_iter=2).predict(X)
        assert machine.bytes_to_host < len(X)
        assert machine.bytes_to_device < len(X)


@needs_emulator
@pytest.mark.cuda
def test_auto_takes_the_freest_gpu_and_the_cpu_when_the_job_fits_on_none():
    with emulator.installed(cards=2) as machine:
        machine.cards[0].used_by_others = 2**29
        assert selection.select("auto", LARGE_JOB).device == "cuda:1"
        assert fit(samples.cloud(), 2, "cuda:1", max_iter=1).summary_.device == "cuda:1"
        for card in machine.cards:
            card.used_by_others = card.memory - 2**22
        assert selection.select("auto", LARGE_JOB).device == "cpu"
        with pytest.raises(MemoryError, match=r"needs [\d.]+ MB on Emulated GPU"):
            selection.select("cuda", LARGE_JOB)


def test_without_a_gpu_auto_uses_the_cpu_and_cuda_says_why_not():
    script = """
        import numpy as np, gpukm
        from gpukm.backends import selection
        print(selection.select("auto", selection.Job(10**6, 64, 100, 30, 4)).name)
        try:
            gpukm.GeneralizedKMeans(2, device="cuda").fit(np.eye(3))
        except gpukm.DeviceError as error:
            print(error)
    """
    chosen, reason = run_python(script, CUDA_VISIBLE_DEVICES="").splitlines()
    assert chosen == "numba"
    assert "CUDA_VISIBLE_DEVICES is empty" in reason


def test_where_numba_cannot_load_numpy_takes_over_with_a_warning():
    script = """
        import sys, warnings
        sys.modules["numba"] = None
        from gpukm.backends import selection
        with warnings.catch_warnings(record=True) as caught:
            print(selection.select("cpu", selection.Job(10**6, 64, 100, 30, 4)).name)
        print(caught[0].message)
    """
    assert run_python(script).startswith("numpy\nNumba cannot load")
