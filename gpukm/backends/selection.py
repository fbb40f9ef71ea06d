"""Choosing a back end for a job. The choice changes how long it takes, not its labels."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from gpukm.arrays import Array, on_device
from gpukm.backends import Backend
from gpukm.backends.csr import Csr
from gpukm.backends.reference import ReferenceBackend
from gpukm.errors import DeviceError

DEVICE_NAMES = re.compile(r"auto|cpu|numpy|cuda(:\d+)?")

BYTES_A_ROW = 64
"""The most that a fit keeps for each row: labels, weights, scales and costs."""

_BYTES_A_CENTRE_ENTRY = 256
_SMALLEST_WORKSPACE = 2**20
_AMPLE_WORKSPACE = 2**28
_WORTH_A_GPU = 2**24
_WORTH_COMPILING = 2**25
"""In units of `Job.work`: about as long as loading Numba and its cached kernels takes."""

_work_left_to_numpy = _WORTH_COMPILING


@dataclass(frozen=True)
class Job:
    """The size of what is to be done, and where its rows are."""

    rows: int
    width: int
    clusters: int
    passes: int
    itemsize: int
    card: int | None = None
    """The GPU that already holds the rows, if one does."""
    linear: bool = True
    """Whether scores are a matrix product. Those of L1 are not, and cost NumPy far more."""
    sparse_bytes: int | None = None
    """The size of the rows, if they are sparse."""

    @classmethod
    def on(cls, X: Array | Csr, clusters: int, passes: int, linear: bool) -> "Job":
        sparse_bytes = X.nbytes if isinstance(X, Csr) else None
        sizes = len(X), X.shape[1], clusters, passes, X.dtype.itemsize
        return cls(*sizes, card_of(X), linear, sparse_bytes)

    @property
    def input_bytes(self) -> int:
        dense = self.rows * self.width * self.itemsize
        return dense if self.sparse_bytes is None else self.sparse_bytes

    def share(self, parts: int) -> "Job":
        """The same job on one of `parts` equal parts of the rows."""
        sparse_bytes = self.sparse_bytes and -(-self.sparse_bytes // parts)
        return replace(self, rows=-(-self.rows // parts), sparse_bytes=sparse_bytes)

    @property
    def work(self) -> int:
        """Roughly, the time that NumPy would take, in units of 20 ns. It skips no zeros."""
        a_score = self.width + 256 if self.linear else 256 * self.width
        return self.rows * (self.clusters * a_score + 128 * self.width) * self.passes // 1024

    @property
    def worth_a_gpu(self) -> bool:
        share = 1.0
        if self.sparse_bytes is not None:  # An entry costs as many dense values as it has bytes.
            values = self.sparse_bytes + self.clusters * self.width
            share = min(share, values / (self.rows * self.width))
        return self.work * share >= _WORTH_A_GPU

    @property
    def state_bytes(self) -> int:
        return BYTES_A_ROW * self.rows + _BYTES_A_CENTRE_ENTRY * self.clusters * self.width


def card_of(X: Array | Csr) -> int | None:
    """The GPU that holds a matrix, if one does."""
    stored = X.values if isinstance(X, Csr) else X
    return stored.device.id if on_device(stored) else None


def select(device: str, job: Job, memory_limit: int | None = None) -> Backend:
    """The back end for the `device` parameter. Rows that are on a GPU stay on it."""
    if device.startswith("cuda") or (device == "auto" and job.card is not None):
        index = int(device[5:]) if ":" in device else job.card
        if job.card not in (None, index):
            raise ValueError(
                f"X is on GPU {job.card}, but device={device!r}. Move X, or use device='auto'."
            )
        return _gpu(index, job, memory_limit)
    if job.card is not None:
        raise ValueError(
            f"X is on GPU {job.card}, but device={device!r}. Pass X.get(), or use device='auto'."
        )
    if device == "auto" and job.worth_a_gpu:
        try:
            return _gpu(None, job, memory_limit)
        except (DeviceError, MemoryError):
            pass  # `gpukm doctor` says why.
    workspace = _host_workspace(job, memory_limit)
    if device != "numpy" and _worth_compiling(job) and (backend := numba_backend()):
        return backend(workspace)
    return ReferenceBackend(workspace)


def _host_workspace(job: Job, memory_limit: int | None) -> int:
    if memory_limit is not None:
        return _workspace(job.state_bytes, memory_limit, "")
    if job.input_bytes < _AMPLE_WORKSPACE:
        return _AMPLE_WORKSPACE
    import psutil

    # Short of memory, a fit goes without its optional copy. It is not refused: the host can swap.
    return max(int(psutil.virtual_memory().available) // 2 - job.state_bytes, _AMPLE_WORKSPACE)


def _worth_compiling(job: Job) -> bool:
    """Small jobs go to NumPy until together they have cost as much as loading Numba would."""
    global _work_left_to_numpy
    _work_left_to_numpy -= job.work + 2**13 * job.passes
    return _work_left_to_numpy < 0


@cache
def numba_backend() -> Any:
    """The class of the Numba back end, or None with a warning."""
    try:
        from gpukm.backends.cpu.backend import NumbaBackend
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(f"Numba cannot load, so gpukm uses slower NumPy code: {error}", stacklevel=2)
        return None
    return NumbaBackend


def _gpu(index: int | None, job: Job, memory_limit: int | None) -> Backend:
    from gpukm.backends.cuda.discovery import pick_card

    info = pick_card(index)

    from gpukm.backends.cuda.card import open_card
    from gpukm.backends.cuda.self_check import trusted_backend

    card = open_card(info.index)
    needed = job.state_bytes + (job.input_bytes if job.card is None else 0)
    free = card.free_memory() * 15 // 16  # The pool rounds up, and modules take some.
    if memory_limit is not None and memory_limit < free:
        workspace = _workspace(needed, memory_limit, "")
    else:
        workspace = _workspace(needed, free, info.name)
    return trusted_backend(card, workspace)


def _workspace(needed: int, available: int, card_name: str) -> int:
    """What is left of `available` bytes for tiles and caches."""
    if available >= needed + _SMALLEST_WORKSPACE:
        return available - needed
    need, have = (f"{size / 1e6:,.1f} MB" for size in (needed + _SMALLEST_WORKSPACE, available))
    if card_name:
        raise MemoryError(
            f"This job needs {need} on {card_name}, which has {have} free. "
            "Free some, or pass a host array with device='cpu'."
        )
    raise MemoryError(f"This job needs {need}, but memory_limit is {have}. Raise the limit.")
