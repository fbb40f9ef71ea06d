import enum
import os
import sys

import pytest

from gpukm.backends.cuda import discovery
from gpukm.errors import DeviceError
from tests import emulator

pytestmark = pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")

DRIVER = "cuda.bindings.driver"


@pytest.fixture
def machine():
    with emulator.installed(cards=3, memory=1000) as machine:
        yield machine


def failing_with(name):
    return lambda *args: (enum.IntEnum("CUresult", [name])[name],)


def raising(error):
    def call(*args):
        raise error

    return call


def test_cards_are_described(machine):
    machine.cards[1].used_by_others = 300
    uuid = "GPU-e3000000-0000-0000-0000-000000000001"
    expected = discovery.CardInfo(1, "Emulated GPU 1", uuid, (8, 0), 1000, 700, None)
    assert discovery.find_cards()[1] == expected


def test_the_usable_card_with_most_free_memory_now_is_picked(machine):
    machine.cards[0].capability = (7, 0)
    machine.cards[1].used_by_others = 500
    assert discovery.pick_card(None).index == 2
    assert discovery.pick_card(1).index == 1
    machine.cards[2].used_by_others = 600
    assert discovery.pick_card(None).index == 1


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (0, "GPU 0 .* 7.0, and gpukm needs 7.5"),
        (2, "NVRTC does not know"),
        (None, "GPU 0 .* GPU 1 .* GPU 2 "),
        (3, "no GPU 3"),
        (-1, "no GPU -1"),
    ],
)
def test_an_unusable_choice_is_explained(machine, index, message):
    for card, capability in zip(machine.cards, [(7, 0), (6, 1), (99, 0)], strict=True):
        card.capability = capability
    with pytest.raises(DeviceError, match=message):
        discovery.pick_card(index)


@pytest.mark.parametrize("call", ["nvmlInit", "nvmlDeviceGetMemoryInfo"])
def test_all_memory_counts_as_free_where_nvml_cannot_tell(machine, call):
    machine.cards[0].used_by_others = 300
    nvml = sys.modules["pynvml"]
    setattr(nvml, call, raising(nvml.NVMLError()))
    assert discovery.find_cards()[0].free_memory == 1000


def test_a_mig_instance_is_found_under_its_own_prefix(machine):
    machine.cards[0].used_by_others = 300
    nvml = sys.modules["pynvml"]
    find, swapped = nvml.nvmlDeviceGetHandleByUUID, {"GPU": "MIG", "MIG": "GPU"}
    nvml.nvmlDeviceGetHandleByUUID = lambda uuid: find(swapped[uuid[:3]] + uuid[3:])
    assert discovery.find_cards()[0].free_memory == 700


@pytest.mark.parametrize("module", ["cupy", "pynvml", DRIVER, "cuda.bindings.nvrtc"])
def test_a_missing_library_names_the_extras(machine, module):
    sys.modules[module] = None
    with pytest.raises(DeviceError, match=r"\[cuda12\].*\[cuda13\]"):
        discovery.find_cards()


@pytest.mark.parametrize(
    ("call", "behaviour", "message"),
    [
        ("cuInit", raising(RuntimeError("no libcuda")), "No NVIDIA driver"),
        ("cuInit", failing_with("CUDA_ERROR_NO_DEVICE"), "shows no GPU"),
        ("cuInit", failing_with("CUDA_ERROR_NOT_INITIALIZED"), 'forked .* "spawn"'),
        ("cuInit", failing_with("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"), "Reboot"),
        ("cuInit", failing_with("CUDA_ERROR_UNKNOWN"), "CUDA_ERROR_UNKNOWN"),
        ("cuDriverGetVersion", lambda: (0, 12040), r"too old.* 12\.4.* need CUDA 13.*\[cuda12\]"),
    ],
)
def test_a_driver_problem_is_explained(machine, call, behaviour, message):
    setattr(sys.modules[DRIVER], call, behaviour)
    with pytest.raises(DeviceError, match=message):
        discovery.find_cards()


@pytest.mark.parametrize(("visible", "message"), [("", "is empty"), ("7", "=7 names no GPU")])
def test_hidden_cards_are_explained(machine, visible, message):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible  # The emulator restores it.
    machine.cards.clear()
    with pytest.raises(DeviceError, match=f"CUDA_VISIBLE_DEVICES.*{message}"):
        discovery.find_cards()


def test_a_negative_answer_needs_no_cupy_and_is_remembered(machine):
    sys.modules["cupy"] = None
    for behaviour in (raising(RuntimeError()), raising(AssertionError("asked twice"))):
        sys.modules[DRIVER].cuInit = behaviour
        with pytest.raises(DeviceError, match="No NVIDIA driver"):
            discovery.pick_card(None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_asks_again(machine):
    discovery.find_cards()
    sys.modules[DRIVER].cuInit = failing_with("CUDA_ERROR_NOT_INITIALIZED")
    if (child := os.fork()) == 0:
        try:
            discovery.find_cards()
        finally:
            os._exit(0 if isinstance(sys.exception(), DeviceError) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_versions_reports_what_it_can(machine):
    sys.modules["cupy"] = None
    found = discovery.versions()
    assert (found["CuPy"], found["NVRTC"], found["CUDA (driver)"]) == ("not found", "13.0", "13.0")
