from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpukm.backends.cuda import compiler
from gpukm.backends.cuda.card import open_card
from gpukm.errors import DeviceError
from tests import emulator
from tests.emulator.probes import SCALING, WRAPPERS

pytestmark = pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")


@pytest.fixture(autouse=True)
def machine():
    with emulator.installed(cards=2, memory=10_000, shared_memory_limit=65536) as machine:
        yield machine


def stamp(card, defines=(), shared=0):
    with card.activate():
        out = card.xp.empty(1, np.int32)
    card.launch(WRAPPERS, "stamp", defines, 1, 1, out, shared=shared)
    return out.item()


def test_a_card_is_opened_once_and_knows_its_limits():
    card = open_card(1)
    assert card is open_card(1)
    assert (card.index, card.multiprocessors, card.shared_memory_limit) == (1, 2, 65536)
    with pytest.raises(DeviceError, match="no GPU 2"):
        open_card(2)


def test_free_memory_is_the_cards_own_and_includes_the_pool(monkeypatch):
    card = open_card(1)
    with card.activate():
        held = card.xp.empty(1000, np.uint8)
    assert (open_card(0).free_memory(), card.free_memory()) == (10_000, 10_000 - held.nbytes)
    monkeypatch.setattr(card.xp.get_default_memory_pool(), "free_bytes", lambda: 64)
    assert card.free_memory() == 9064


def test_activation_nests_and_belongs_to_one_thread():
    first, second = open_card(0), open_card(1)
    current = first.xp.cuda.runtime.getDevice
    with second.activate(), ThreadPoolExecutor(1) as pool:
        with first.activate(), second.activate():
            assert current() == 1
        assert (current(), pool.submit(current).result()) == (1, 0)
    assert current() == 0


def test_threads_launch_on_their_own_cards_and_compile_once_a_card(machine, monkeypatch):
    calls, real = [], compiler.compile_kernels
    monkeypatch.setattr(compiler, "compile_kernels", lambda *a: calls.append(a) or real(*a))
    cards = [open_card(0), open_card(1)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stamp, cards * 4)) == [0] * 8
    assert calls == [(WRAPPERS, (), "sm_80")] * 2
    assert machine.launches == {"stamp": 8}


def test_defines_choose_the_variant():
    assert [stamp(open_card(0), defines) for defines in [(), ("STAMP=7",), ()]] == [0, 7, 0]


def test_the_shared_allowance_grows_as_needed(machine):
    for shared in (0, 50_000, 65_536, 50_000):
        stamp(open_card(0), shared=shared)
    assert machine.launches["stamp"] == 4


@pytest.mark.parametrize("form", [lambda struct: struct, lambda struct: struct[()]])
def test_structs_and_null_pointers_are_passed(form):
    card = open_card(0)
    values, scaled = card.xp.arange(4, dtype=np.float32), card.xp.zeros(4)
    scaling = np.array((values.data.ptr, 3, 0.5, (10, 20)), SCALING)
    card.launch(WRAPPERS, "scale", (), 1, 32, form(scaling), scaled, None)
    assert scaled.tolist() == [10, 20.5, 11, 0]


@pytest.mark.parametrize("value", [1, 1.0, True, np.zeros(1), np.zeros(()), np.zeros(2, SCALING)])
def test_python_numbers_and_host_arrays_are_refused(value):
    with pytest.raises(TypeError, match="stamp cannot take"):
        open_card(0).launch(WRAPPERS, "stamp", (), 1, 1, value)


def test_an_empty_grid_is_refused():
    with pytest.raises(ValueError, match="0 blocks"):
        open_card(0).launch(WRAPPERS, "stamp", (), 0, 1, None)
