"""Rows that do not fit their device, and rows on several, give the result of one plain block."""

import contextlib

import numpy as np
import pytest
from scipy import sparse

from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.data import inputs
from gpukm.data.placing import Placement, open_dataset
from gpukm.data.streamed import StreamedDataset
from tests import emulator, probes, samples
from tests.fits import assert_identical, fit

emulated = pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")


@pytest.fixture(autouse=True)
def _tiny_workspaces(monkeypatch):
    monkeypatch.setattr(selection, "_SMALLEST_WORKSPACE", 2**12)


CASES = [
    {},
    {"divergence": "kl", "init": "k-means||"},
    {"divergence": "spherical", "init": "k-means++"},
    {"divergence": "l1", "init": "random", "max_iter": 1},
]


@pytest.mark.parametrize("options", CASES)
def test_data_three_times_the_limit(device, options):
    X, weights = samples.cloud("kl", 1500, 12), samples.whole_weights(1500)
    options = {"max_iter": 2} | options
    model = fit(X, 3, device, weights, memory_limit=X.nbytes // 3 + 40_000, **options)
    assert model.summary_.streamed
    expected = fit(X, 3, device, weights, **options)
    assert_identical(model, expected)
    np.testing.assert_equal(model.nearest(X, 2), expected.nearest(X, 2))


def test_sparse_text_is_streamed_and_refined(device):
    X = sparse.csr_array(samples.topics(2500, 60, length=9)[0])
    options = {"divergence": "kl", "input_transform": "normalize", "max_iter": 1}
    model = fit(X, 2, device, memory_limit=180_000, **options)
    assert (model.summary_.streamed, model.summary_.refined) == (True, True)
    assert_identical(model, fit(X, 2, device, **options))


@emulated
@pytest.mark.cuda
def test_a_host_array_larger_than_the_card():
    X = samples.cloud(n=12_000, d=16, dtype="float32")
    with emulator.installed() as machine:
        expected = fit(X, X[:3], "cuda", max_iter=3)
        machine.cards[0].memory = X.nbytes // 2
        machine.reset_counters()
        assert_identical(fit(X, X[:3], "cuda", max_iter=3), expected)
        assert machine.overlapped_copies > 50
        assert machine.device_bytes == 0


@emulated
@pytest.mark.cuda
@pytest.mark.parametrize("when", [1, 4, 9])
@pytest.mark.parametrize("text", [False, True])
def test_running_out_of_memory_leads_to_smaller_blocks(monkeypatch, when, text):
    X = samples.topics(6000, 30, length=9)[0] if text else samples.cloud(n=6000, d=30)
    options = {"divergence": "kl"} if text else {"init": "random"}
    run, shrunk = StreamedDataset._run, []

    def squeezed(dataset, step, number, arguments):
        if number >= when and not shrunk:  # Another process takes all that is free.
            card.used_by_others = card.free - (0 if card.allocated > X.nbytes else X.nbytes // 2)
            shrunk.append(dataset)
        return run(dataset, step, number, arguments)

    with emulator.installed() as machine:
        expected, card = fit(X, 2, "cuda", max_iter=1, **options), machine.cards[0]
        monkeypatch.setattr(StreamedDataset, "_run", squeezed)
        assert_identical(fit(X, 2, "cuda", max_iter=1, **options), expected)
    assert len(shrunk[0].blocks) > 1


@emulated
@pytest.mark.cuda
@pytest.mark.parametrize("options", CASES)
def test_several_gpus_give_the_result_of_one(options):
    X, weights = samples.cloud("kl", 200, 6), samples.whole_weights(200)
    options = {"max_iter": 3} | options
    with emulator.installed(cards=3):
        expected = fit(X, 3, "cuda", weights, **options)
        model = fit(X, 3, [2, 0], weights, **options)
        assert_identical(model, expected)
        assert model.summary_.device == "cuda:2, cuda:0"
        np.testing.assert_array_equal(model.predict(X[:1]), expected.labels_[:1])


@emulated
@pytest.mark.cuda
def test_several_gpus_with_rows_on_one_of_them_and_too_little_memory():
    X = samples.cloud(n=3000, d=12)
    with emulator.installed(cards=3):
        import cupy

        with cupy.cuda.Device(1):
            on_card = cupy.asarray(X)
        model = fit(on_card, X[:3], ["cuda:0", "cuda:1", 2], max_iter=2, memory_limit=70_000)
        assert model.summary_.streamed
        assert model.labels_.device.id == model.cluster_centers_.device.id == 1
        assert_identical(model, fit(X, X[:3], "cuda", max_iter=2))


@pytest.mark.parametrize("device", [[], [0, 0], [-1], ["cpu"], [0.5]])
def test_a_list_of_gpus_is_checked(device):
    with pytest.raises(ValueError, match="distinct GPUs"):
        fit(samples.cloud(), 2, device)


@pytest.mark.parametrize(
    "device", ["numpy", pytest.param([0, 1], marks=[emulated, pytest.mark.cuda])]
)
def test_durable_columns_make_new_datasets(device, tmp_path):
    np.save(tmp_path / "rows.npy", X := samples.cloud(n=900))
    rows, weights = inputs.read(tmp_path / "rows.npy"), np.arange(900.0)
    with (
        emulator.installed(cards=2) if device != "numpy" else contextlib.nullcontext(),
        open_dataset(rows, weights, Placement(device, 30_000), 1, 1, True) as dataset,
    ):
        dataset.run(probes.number_rows)
        assert [dataset.run(probes.increment, 1) for _ in "ab"] == [450 * 901, 450 * 903]
        assert dataset.streamed
        np.testing.assert_array_equal(to_host(dataset.column("count")), weights + 2)
        expected = np.column_stack([range(300), X[2::3], weights[2::3]])
        np.testing.assert_array_equal(dataset.subset("third", 2).run(probes.contents), expected)
        expected = np.column_stack([weights, -X[:, 0], weights])
        np.testing.assert_array_equal(dataset.derive("negated").run(probes.contents), expected)
