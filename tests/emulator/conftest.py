import pytest

from gpukm.backends.cuda.card import open_card
from tests import emulator


@pytest.fixture
def machine():
    if not emulator.available():
        pytest.skip("the emulator needs g++")
    with emulator.installed(cards=2, memory=2**24) as machine:
        yield machine


@pytest.fixture
def card(machine):
    return open_card(0)


@pytest.fixture
def xp(card):
    return card.xp
