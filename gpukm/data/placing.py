"""Choosing the Dataset for an input: all in memory, streamed, or spread over several GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpukm.arrays import Array, to_host
from gpukm.backends import selection
from gpukm.backends.selection import Job, Site
from gpukm.backends.workbench import free_host_memory
from gpukm.data.block import Block
from gpukm.data.dataset import Dataset, LocalDataset, OwnDataset
from gpukm.data.inputs import Input, as_weights
from gpukm.data.mapped import in_row_order, is_mapped
from gpukm.data.spread import SpreadDataset
from gpukm.data.streamed import StreamedDataset
from gpukm.errors import in_bytes

_SURELY_FITS = 2**24


@dataclass(frozen=True)
class Placement:
    """The parameters that say where a job may run. The limit is for each device."""

    device: str | Sequence[int] = "auto"
    memory_limit: int | None = None


@contextmanager
def open_dataset(
    X: Input, weights: Any, placement: Placement, clusters: int, passes: int, linear: bool
) -> Iterator[OwnDataset]:
    """X as a Dataset, on the device that suits `passes` passes over `clusters` centres.

    Inside the context that device is current, and NumPy is silent about the divisions by zero
    that empty clusters and massless rows cause by design.
    """
    job, limit = Job.on(X.matrix, clusters, passes, linear), placement.memory_limit
    job = replace(job, mapped=True) if is_mapped(X.matrix) else job
    weights = as_weights(weights, job.rows)
    with ExitStack() as stack:
        if isinstance(placement.device, str):
            dataset = selection.settle(
                placement.device, job, limit, lambda site: _on_one(site, job, X, weights)
            )
        else:
            sites = [selection.gpu_site(index, limit) for index in placement.device]
            dataset = stack.enter_context(closing(SpreadDataset(sites, job, X, weights)))
        with dataset.backend.activate(), np.errstate(all="ignore"):
            yield dataset


def require_room_for(dataset: Dataset, X: Input, columns: int) -> None:
    """Refuse a result of so many columns that cannot fit beside X, before any of it is made."""
    if (size := dataset.size * columns * dataset.dtype.itemsize) < _SURELY_FITS:
        return
    on_host = selection.card_of(X.matrix) is None
    free = 2 * free_host_memory() if on_host else dataset.backend.free_bytes()
    if size > free:
        raise MemoryError(
            f"The result for {dataset.size:,} rows needs {in_bytes(size)}, but {in_bytes(free)} is "
            "free. Pass fewer rows at a time, or use predict, or nearest with a small m."
        )


def _on_one(site: Site, job: Job, X: Input, weights: Array | None) -> OwnDataset:
    if weights is not None and selection.card_of(weights) not in (None, site.card):
        weights = to_host(weights)
    if site.card is None and job.mapped and not site.fits(site.needs(job)):
        X = replace(X, matrix=in_row_order(X.matrix, site.room // 8))
    # A GPU can run out of memory at any time, and then has to stream.
    if site.card is not None or not site.fits(site.needs(job)):
        return StreamedDataset(site, job, X, weights)
    backend = site.backend(site.spare(site.needs(job)))
    return LocalDataset([Block(backend, backend.put(X.matrix), weights)], X.dtype)
