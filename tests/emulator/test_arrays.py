"""The stand-in for CuPy refuses what CuPy refuses, and counts what costs time on a GPU."""

import importlib
import inspect
import os
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpukm.arrays import namespace, to_host
from gpukm.backends.cuda import compiler
from tests import emulator
from tests.emulator import creation, modules, routines

HOST = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, x: x + HOST,
        lambda xp, x: HOST + x,
        lambda xp, x: x == HOST,
        lambda xp, x: HOST < x,  # noqa: SIM300
        lambda xp, x: x * np.array(2.0),
        lambda xp, x: x @ HOST.T,
        lambda xp, x: x.__setitem__(..., HOST),
        lambda xp, x: HOST.copy().__setitem__(..., x),
        lambda xp, x: HOST[x.argmin()],
        lambda xp, x: np.asarray(x),
        lambda xp, x: xp.sqrt(HOST),
        lambda xp, x: xp.sum(HOST),
        lambda xp, x: xp.concatenate([x, HOST]),
        lambda xp, x: xp.where(x > 0, x, [1, 2, 3]),
        lambda xp, x: xp.ascontiguousarray(HOST),
        lambda xp, x: xp.lexsort((x[0], x[1])),
        lambda xp, x: xp.zeros(x.argmax()),
        lambda xp, x: range(x.argmax()),
        lambda xp, x: x.max(initial=0),
        lambda xp, x: xp.divide(x, x, where=x > 0),
        lambda xp, x: xp.add.at(x.astype("i2"), 0, 1),
    ],
)
def test_what_cupy_refuses_is_refused(xp, mistake):
    with pytest.raises((TypeError, IndexError)):
        mistake(xp, xp.asarray(HOST))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, x: xp.add.at(x, 0, 1.0),
        lambda xp, x: xp.minimum.at(x, 0, 0.1),
        lambda xp, x: xp.bincount(x[0].astype(int), weights=x[1]),
        lambda xp, x: x**3,
        lambda xp, x: x.__setitem__(xp.asarray([0, 0]), x.copy()),
        lambda xp, x: x.__setitem__(0, x[1:]),
    ],
)
def test_what_a_gpu_does_otherwise_than_numpy_is_refused(xp, mistake):
    with pytest.raises((TypeError, ValueError)):
        mistake(xp, xp.asarray(HOST))


def test_subnormal_float32_numbers_are_flushed_but_not_in_copies(cuda):
    small = cuda.asarray(np.full(1, 1e-40, "float32"))
    assert small.copy().get()[0] > 0
    assert small.astype("float64").tolist() == (small * 2).tolist() == [0]
    assert cuda.full(1, 1e-40).astype("float32").tolist() == [0]


@pytest.mark.parametrize(
    "expression",
    [
        lambda xp, x: np.float64(2) * x - 1 / (x + np.float32(1)) ** 2,
        lambda xp, x: (np.float64(1) < x) & ~(x == 4),
        lambda xp, x: (x.view(xp.uint64) >> np.uint64(52)) ^ 3,
        lambda xp, x: x.T @ x,
        lambda xp, x: x[x.argmax(axis=0), [0, 1, 2]],
        lambda xp, x: x[x > 2],
        lambda xp, x: x[1, 2],
        lambda xp, x: x.sum(),
        lambda xp, x: np.sum(x, axis=0),
        lambda xp, x: x.cumsum(axis=1),
        lambda xp, x: xp.ldexp(*xp.frexp(x)),
        lambda xp, x: xp.take_along_axis(x, xp.argsort(-x, axis=1), axis=1),
        lambda xp, x: xp.bincount(x[0].astype(int), minlength=5),
        lambda xp, x: xp.lexsort(xp.stack([-x[0], x[1] // 2])),
        lambda xp, x: xp.broadcast_to(x[0], (4, 3)).clip(1, None),
        lambda xp, x: xp.diff(xp.arange(2, 9, 3), prepend=0),
        lambda xp, x: xp.arange(4, dtype=xp.int32),
        lambda xp, x: xp.full_like(x, x.max(), dtype=xp.int32),
    ],
)
def test_results_are_numpys_and_stay_on_the_device(xp, expression):
    result = expression(xp, xp.asarray(HOST))
    assert namespace(result) is xp
    np.testing.assert_array_equal(to_host(result), expression(np, HOST), strict=True)


def test_views_share_memory(machine, xp):
    x = xp.zeros((2, 3), "int64")
    corner = x.T[2, 1]
    corner += 7
    xp.add.at(x.reshape(-1), xp.asarray([0, 0]), 1)
    assert x.tolist() == [[2, 0, 0], [0, 0, 7]]
    assert corner.data.ptr == x.data.ptr + 40
    assert machine.device_bytes == x.nbytes


def test_conversions_keep_fortran_order_and_arithmetic_does_not(xp):
    x = xp.asarray(HOST.T)
    assert not x.astype("f4").flags.c_contiguous
    assert (x + 1).flags.c_contiguous
    assert x.copy().flags["C_CONTIGUOUS"]


def test_cumsum_does_not_add_from_left_to_right(xp):
    terms = np.random.default_rng(0).random(100)
    sums = xp.asarray(terms).cumsum().get()
    np.testing.assert_allclose(sums, terms.cumsum(), rtol=1e-14)
    assert not np.array_equal(sums, terms.cumsum())


def test_empty_is_poisoned_even_when_memory_is_reused(xp):
    for dtype in ("f2", "f4", "f8"):
        xp.zeros(5, dtype)
        assert xp.isnan(xp.empty(5, dtype)).all()


def test_arithmetic_needs_the_card_to_be_current(xp):
    with xp.cuda.Device(1):
        x = xp.ones(3)
    with pytest.raises(ValueError, match="on device 1"):
        x[1:] + 1
    with x.device:
        assert (x + 1).device.id == 1
    assert xp.asarray(x).device.id == 0


def test_waits_and_copies_are_counted(machine, xp):
    x = xp.asarray(HOST)
    total = xp.where(x > 1, x, 0).sum() + x[x.argmin(), 0]
    assert (machine.synchronisations, machine.bytes_to_device) == (0, 48)
    for count, wait in enumerate([bool, int, float, xp.ndarray.item, xp.asnumpy], start=1):
        wait(total)
        assert (machine.synchronisations, machine.bytes_to_host) == (count, 8 * count)
    machine.reset_counters()
    x[x > 1] = x.nonzero()[0].size
    assert machine.synchronisations == 2


def test_nonzero_gives_strided_columns(xp):
    found = xp.nonzero(xp.asarray(HOST))
    np.testing.assert_array_equal([column.get() for column in found], np.nonzero(HOST))
    assert not any(column.flags.c_contiguous for column in found)


def test_memory_runs_out_and_comes_back(machine, xp):
    size = machine.cards[0].memory
    view = xp.empty(size, np.uint8)[:1]
    with pytest.raises(xp.cuda.memory.OutOfMemoryError):
        xp.empty(1)
    del view
    assert (machine.device_bytes, machine.peak_device_bytes) == (0, size)


def test_arrays_pickle_and_cross_the_array_protocols(xp):
    x = xp.asarray(HOST)[:, 1:]
    foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    for view in (xp.asarray(foreign), xp.from_dlpack(x)):
        assert (view.data.ptr, view.tolist()) == (x.data.ptr, x.tolist())
    assert pickle.loads(pickle.dumps(x)).tolist() == x.tolist()


def test_leaving_restores_the_process():
    if not emulator.available():
        pytest.skip("the emulator needs g++")

    def state():
        return dict(os.environ), [sys.modules.get(name) for name in modules.stand_ins()]

    before, cache = state(), compiler.cache_directory()
    with emulator.installed():
        assert compiler.cache_directory() != cache
        stale = sys.modules["cupy"].ones(1)
    assert state() == before
    with emulator.installed(), pytest.raises(ValueError, match="earlier emulated machine"):
        stale + 1


@pytest.mark.gpu  # CuPy is installed only beside a card.
def test_the_stand_in_offers_only_what_cupy_has():
    cupy = pytest.importorskip("cupy")
    for path, module in modules.stand_ins().items():
        if path.startswith("cupy"):
            assert public_names(module) <= public_names(importlib.import_module(path)), path
    stand_in = modules.stand_ins()["cupy"]
    assert public_names(stand_in.ndarray) <= public_names(cupy.ndarray)
    assert public_names(stand_in.cuda.Device) <= public_names(cupy.cuda.Device)

    for name in [*routines.FUNCTIONS, *creation.__all__]:
        if name in ("matmul", "empty_like", "from_dlpack"):  # CuPy gives these no usable signature.
            continue
        ours = inspect.signature(getattr(stand_in, name)).parameters
        theirs = list(inspect.signature(getattr(cupy, name)).parameters)
        positional = [key for key, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert positional == theirs[: len(positional)], name
        assert set(ours) <= set(theirs), name


def public_names(namespace):
    return {name for name in dir(namespace) if not name.startswith("_")}
