"""Fixtures that run a test on each back end, and a note on what this machine could not run."""

import contextlib
import functools
import importlib

import numpy as np
import pytest
from hypothesis import settings

from gpukm.backends import selection
from gpukm.backends.cuda import compiler, discovery
from gpukm.errors import DeviceError
from tests import compiling, emulator

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

_SMALL_JOB = selection.Job(rows=1, width=1, clusters=1, passes=1, itemsize=8)
_REMEDIES = {
    "g++": "the CUDA back end was not run on the emulator. It needs Linux and g++: "
    "`apt install g++`, or `dnf install gcc-c++`.",
    "nvrtc": 'the kernels were not compiled for GPUs. Install NVRTC: `pip install -e ".[dev]"`.',
    "java": "Spark did not run. Install Java 17: `apt install openjdk-17-jre-headless`.",
    "pyspark": 'the Spark layer was not tested. Install PySpark: `pip install -e ".[dev]"`.',
    "spark 3.5": "only one version of Spark was tested. `make test` installs the other.",
    "real gpu": "they need an NVIDIA card, and CuPy: "
    '`pip install -e ".[cuda12]"` or `".[cuda13]"`. `gpukm doctor` says what is missing.',
}


@functools.cache
def _has_card() -> bool:
    try:
        discovery.pick_card()
    except DeviceError:
        return False
    return True


@functools.cache
def _has_nvrtc() -> bool:
    try:
        compiler.nvrtc_version()
    except (ImportError, OSError, RuntimeError):
        return False
    return True


@contextlib.contextmanager
def _a_gpu():
    if _has_card():
        yield
    elif emulator.available():
        with emulator.installed():
            yield
    else:
        pytest.skip("the emulator needs g++")


@pytest.fixture
def cuda():
    """The `cupy` module, on a real card if there is one and otherwise on the emulator."""
    with _a_gpu():
        yield importlib.import_module("cupy")


@pytest.fixture
def numba(monkeypatch):
    """Makes device="cpu" mean the Numba kernels, however small the job."""
    monkeypatch.setattr(selection, "_work_left_to_numpy", -1)
    assert selection.select("cpu", _SMALL_JOB).name == "numba"


@pytest.fixture
def int16(numba, monkeypatch):
    """Puts the 16-bit stage before the others, however small the job or poor its results."""
    cascade = importlib.import_module("gpukm.backends.cpu.cascade")
    for name in "_FEW_TERMS", "_FEW_TERMS_IN_NUMPY", "_FEW_ROWS":
        monkeypatch.setattr(f"gpukm.backends.cpu.assigning.{name}", 0)
    for name in "_FEW_TO_COMPARE", "_FEW_TERMS_A_SEED":
        monkeypatch.setattr(f"gpukm.backends.cpu.backend.{name}", 0)
    monkeypatch.setattr(cascade, "_FEWEST_INTEGER_PRODUCTS", 0)
    monkeypatch.setattr(cascade, "_CENTRES_TO_REPAY_ROUNDING", 0)
    monkeypatch.setattr(cascade, "_MOST_UNDECIDED", 1)


@pytest.fixture
def int8(int16, monkeypatch):
    """The same for the 8-bit stage, on any processor."""
    cascade = importlib.import_module("gpukm.backends.cpu.cascade")
    monkeypatch.setattr(cascade, "HAS_QUAD_PRODUCTS", True)
    monkeypatch.setattr(cascade, "row_times", lambda k, d: {8: 0, 16: 1e18, 32: 0})


@pytest.fixture
def nvrtc():
    """Skips a test that compiles for a real GPU where the compiler is missing."""
    if not _has_nvrtc():
        pytest.skip("NVRTC is not installed")


@pytest.fixture(params=["numpy", "cpu", "int16", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """The `device` parameter of each back end in turn."""
    if request.param != "numpy":
        request.getfixturevalue("numba" if request.param == "cpu" else request.param)
    return "cpu" if request.param == "int16" else request.param


@pytest.fixture
def backend(device):
    """The back end of `device`, in the context that a fit gives it."""
    chosen = selection.select(device, _SMALL_JOB)
    with chosen.activate(), np.errstate(all="ignore"):
        yield chosen


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the marks that are added here.
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: item.get_closest_marker("long") is None)
    # Asked now, since inside the emulator the answer would be the emulator's.
    has_card, _ = _has_card(), _has_nvrtc()
    for item in items:
        on_spark = "spark" in getattr(item, "fixturenames", ())
        if on_spark and not item.get_closest_marker("xdist_group"):  # One worker, one session.
            item.add_marker(pytest.mark.xdist_group("spark"))
        if "cuda" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.cuda)
        if item.get_closest_marker("cuda"):  # Or the plain kernels would pass for the fast ones.
            item.add_marker(pytest.mark.filterwarnings("error:The fast kernels failed"))
        if item.get_closest_marker("gpu") and not has_card:
            item.add_marker(pytest.mark.skip(reason="needs a real GPU"))


def pytest_collection_finish():
    compiling.share_numba_kernels()
    compiling.collect_garbage_seldom()


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = [report.longrepr[-1].lower() for report in skipped]
    counts = {cause: sum(cause in reason for reason in reasons) for cause in _REMEDIES}
    if any(counts.values()):
        terminalreporter.section("what this machine could not run")
    for cause, count in counts.items():
        if count:
            terminalreporter.line(f"{count} skipped: {_REMEDIES[cause]}")
