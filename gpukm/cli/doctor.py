"""What `gpukm doctor` prints."""

import platform
from collections.abc import Iterator
from importlib import metadata

from gpukm import __version__
from gpukm.backends.cuda import compiler, discovery
from gpukm.backends.cuda.card import open_card
from gpukm.backends.cuda.self_check import run_check
from gpukm.backends.selection import numba_backend
from gpukm.errors import DeviceError

_LIBRARIES = "numpy", "scikit-learn", "numba", "pyarrow"


def report() -> Iterator[str]:
    """Lines as they are ready, since a self-check may have kernels to compile."""
    yield "Versions"
    versions = {"gpukm": __version__, "Python": platform.python_version()}
    versions |= {name: _version(name) for name in _LIBRARIES} | discovery.versions()
    yield from (f"  {name:<14}{version}" for name, version in versions.items())
    yield "CPU"
    backend = numba_backend()
    yield f"  {backend().describe() if backend else 'NumPy only: Numba cannot load'}"
    yield "GPU"
    yield f"  kernel sources: {compiler.source_directory()}"
    yield f"  kernel cache:   {compiler.cache_directory()}"
    yield from _gpus()


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def _gpus() -> Iterator[str]:
    try:
        for card in discovery.find_cards():
            major, minor = card.capability
            free, total = card.free_memory / 2**30, card.total_memory / 2**30
            yield (
                f"  cuda:{card.index}  {card.name}, compute capability {major}.{minor}, "
                f"{free:.1f} of {total:.1f} GiB free"
            )
            yield f"          {card.problem or _self_check(card.index)}"
        chosen = discovery.pick_card()
    except DeviceError as reason:
        yield f"  No GPU is used, so device='auto' runs on the CPU. {reason}"
    else:
        yield f"  device='auto' tries cuda:{chosen.index}, except for small jobs on the host."


def _self_check(index: int) -> str:
    verdict = run_check(open_card(index))
    if verdict.plain_problem:
        return f"self-check FAILED, so the card is not used: {verdict.plain_problem}"
    if verdict.fast_problem:
        return f"self-check FAILED for the fast kernels, so plain ones run: {verdict.fast_problem}"
    return "self-check passed"
