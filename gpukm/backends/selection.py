"""Choosing a back end for a job. The choice changes how long it takes, not its labels."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from gpukm.arrays import Array, on_device
from gpukm.backends import Backend
from gpukm.backends.csr import Csr
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.workbench import free_host_memory
from gpukm.errors import DeviceError, in_bytes

T = TypeVar("T")

DEVICE_NAMES = re.compile(r"auto|cpu|numpy|cuda(:\d+)?")

_BYTES_A_ROW, _MORE_BYTES_A_SPARSE_ROW = 64, 48
"""The most that a fit keeps for each row: labels, weights, scales and costs; and bounds."""

_BYTES_A_CENTRE_ENTRY, _LEAST_BYTES_A_CENTRE_ENTRY = 256, 48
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
    mapped: bool = False
    """Whether the rows are in a file, and take memory only while they are read."""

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
    def centre_bytes(self) -> int:
        return _BYTES_A_CENTRE_ENTRY * self.clusters * self.width

    @property
    def state_bytes_a_row(self) -> int:
        return _BYTES_A_ROW + (0 if self.sparse_bytes is None else _MORE_BYTES_A_SPARSE_ROW)

    @property
    def state_bytes(self) -> int:
        return self.state_bytes_a_row * self.rows + self.centre_bytes


@dataclass(frozen=True)
class Site:
    """A device, and the bytes that a job may take there."""

    room: int
    backend: Callable[[int], Backend]
    """Makes the back end, with a workspace of so many bytes."""
    card: int | None = None
    name: str = ""
    """The card's name, if it is its free memory that sets `room`."""

    def holds(self, job: Job) -> bool:
        """Whether the rows are in this device's memory already."""
        return job.card == self.card and not job.mapped

    def needs(self, job: Job) -> int:
        """The bytes that the job takes with all its rows here, beside its workspace."""
        return job.state_bytes + (0 if self.holds(job) else job.input_bytes)

    def fits(self, needed: int) -> bool:
        return self.room >= needed + _SMALLEST_WORKSPACE

    def spare(self, needed: int) -> int:
        """What `needed` bytes leave for tiles and caches."""
        if self.fits(needed):
            return self.room - needed
        need, have = in_bytes(needed + _SMALLEST_WORKSPACE), in_bytes(self.room)
        if self.name:
            raise MemoryError(
                f"This job needs {need} on {self.name}, which has {have} free. "
                "Free some, or pass a host array with device='cpu'."
            )
        raise MemoryError(f"This job needs {need}, but memory_limit is {have}. Raise the limit.")


def card_of(X: Array | Csr) -> int | None:
    """The GPU that holds a matrix, if one does."""
    stored = X.values if isinstance(X, Csr) else X
    return stored.device.id if on_device(stored) else None


def select(device: str, job: Job, memory_limit: int | None = None) -> Backend:
    """The back end for the `device` parameter, with room for all the rows at once."""
    return settle(device, job, memory_limit, lambda site: site.backend(site.spare(site.needs(job))))


def settle(device: str, job: Job, memory_limit: int | None, build: Callable[[Site], T]) -> T:
    """What `build` makes of the site for the `device` parameter. Rows on a GPU stay on it."""
    if device.startswith("cuda") or (device == "auto" and job.card is not None):
        index = int(device[5:]) if ":" in device else job.card
        if job.card not in (None, index):
            raise ValueError(
                f"X is on GPU {job.card}, but device={device!r}. Move X, or use device='auto'."
            )
        return build(gpu_site(index, memory_limit))
    if job.card is not None:
        raise ValueError(
            f"X is on GPU {job.card}, but device={device!r}. Pass X.get(), or use device='auto'."
        )
    if device == "auto" and job.worth_a_gpu:
        with suppress(DeviceError, MemoryError):  # `gpukm doctor` says why.
            return build(gpu_site(None, memory_limit))
    compiled = device != "numpy" and _worth_compiling(job) and numba_backend()
    plain = partial(ReferenceBackend, may_compile=device != "numpy")
    return build(Site(memory_limit or _host_room(job), compiled or plain))


def _host_room(job: Job) -> int:
    # Short of memory, a fit goes without its optional copy. It is not refused: the host can swap.
    least = _AMPLE_WORKSPACE + (job.centre_bytes + 16 * job.rows if job.mapped else job.state_bytes)
    needed = _LEAST_BYTES_A_CENTRE_ENTRY * job.clusters * job.width * (job.passes > 1)
    if needed > _AMPLE_WORKSPACE and needed > (free := 2 * free_host_memory()):
        raise MemoryError(
            f"{job.clusters:,} centres of {job.width:,} features need {in_bytes(needed)} or more "
            f"to work on, but {in_bytes(free)} is free. Lower n_clusters, or use fewer features."
        )
    small = job.input_bytes < _AMPLE_WORKSPACE and not job.mapped
    return least if small else max(free_host_memory(), least)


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


def gpu_site(index: int | None, memory_limit: int | None) -> Site:
    """The GPU `index`, or the one with the most free memory."""
    from gpukm.backends.cuda.discovery import pick_card

    info = pick_card(index)

    from gpukm.backends.cuda.card import open_card
    from gpukm.backends.cuda.self_check import trusted_backend

    card = open_card(info.index)
    free = card.free_memory() * 15 // 16  # The pool rounds up, and modules take some.
    if memory_limit is not None and memory_limit < free:
        return Site(memory_limit, partial(trusted_backend, card), info.index)
    return Site(free, partial(trusted_backend, card), info.index, info.name)
