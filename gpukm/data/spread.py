"""Rows shared out among several GPUs of one machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from gpukm.arrays import Array, to_host
from gpukm.backends.selection import Job, Site
from gpukm.data.dataset import OwnDataset
from gpukm.data.inputs import Input
from gpukm.data.steps import Step
from gpukm.data.streamed import StreamedDataset, job_like, subset_of
from gpukm.records import decode, encode

R = TypeVar("R")


class SpreadDataset(OwnDataset):
    """Each GPU has an equal run of the rows, and a thread. The first also works on the centres.

    Arguments and results pass through the host. They are small, and so need no peer access, and no
    ordering between the cards' streams.
    """

    def __init__(
        self,
        sites: Sequence[Site],
        job: Job,
        X: Input,
        weights: Array | None,
        threads: ThreadPoolExecutor | None = None,
    ) -> None:
        self._sites, self._job, self._matrix = sites, job, X.matrix
        self._weights = None if weights is None else to_host(weights)
        count, self._shares = min(len(sites), job.rows), []
        cuts = [job.rows * share // count for share in range(count + 1)]
        for site, (start, stop) in zip(sites, pairwise(cuts), strict=False):
            part = replace(X, matrix=X.matrix[start:stop])
            own = None if self._weights is None else self._weights[start:stop]
            self._shares.append(StreamedDataset(site, job_like(job, part), part, own, start))
        super().__init__(self._shares[0].backend, job.rows, job.width, X.dtype)
        self.weighted, self.queue_depth = weights is not None, 1
        self.device = ", ".join(share.device for share in self._shares)
        if job.card is not None:  # The threads' streams know nothing of the one that made X.
            with self.xp.cuda.Device(job.card):
                self.xp.cuda.get_current_stream().synchronize()
        self._threads = threads or ThreadPoolExecutor(len(sites), "gpukm card")

    def close(self) -> None:
        self._threads.shutdown()

    def _on_each(self, work: Callable[[StreamedDataset], R]) -> list[R]:
        def on_card(share: StreamedDataset) -> R:
            with share.backend.activate(), np.errstate(all="ignore"):
                return work(share)

        return list(self._threads.map(on_card, self._shares))

    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        orders, put = encode(arguments), self.xp.asarray
        replies = self._on_each(lambda share: encode(share._run(step, number, decode(orders, put))))
        self.streamed = any(share.streamed for share in self._shares)
        result: R = reduce(step.combine, (decode(reply, put) for reply in replies))
        return result

    def column(self, name: str) -> Array:
        return np.concatenate(self._on_each(lambda share: to_host(share.column(name))))

    def subset(self, column: str, value: int) -> "SpreadDataset":
        return self._of(*subset_of(self, self._matrix, self._weights, column, value))

    def derive(self, column: str) -> "SpreadDataset":
        return self._of(Input(self.column(column), self.dtype), self._weights)

    def _of(self, X: Input, weights: Array | None) -> "SpreadDataset":
        return SpreadDataset(self._sites, job_like(self._job, X), X, weights, self._threads)
