"""What a back end does beside its primitives: holding arrays, and cutting work into tiles."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.compiling import jitted
from gpukm.backends.csr import Csr

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

TILE_ARRAYS = 16
"""How many float64 temporaries of a tile's size can be alive at once."""

_FEWEST_TILE_ROWS = 8
_WORTH_JIT = 1000


def free_host_memory() -> int:
    """What one job may take of it: half."""
    import psutil

    return int(psutil.virtual_memory().available) // 2


class Workbench:
    """`workspace` is the bytes that it may use beside the per-row state."""

    name = "numpy"
    device = "cpu"
    xp: Any = np
    queue_depth = 1
    """How many iterations are worth starting before the host looks at their results."""
    largest_tile = soft_tile = 2**16
    out_of_memory: tuple[type[Exception], ...] = ()
    """The errors that smaller blocks could cure."""

    def __init__(self, workspace: int | None = None, may_compile: bool = True) -> None:
        self.workspace, self.may_compile = workspace, may_compile
        self.tile = self.largest_tile
        if workspace is not None:
            self.tile = min(self.tile, workspace // (8 * TILE_ARRAYS))

    def activate(self) -> AbstractContextManager[Any]:
        """The context in which this back end's arrays may be used."""
        return nullcontext()

    def put(self, values: Array | Csr) -> Array | Csr:
        """A dense or sparse matrix on this back end's device. One that is there is not copied."""
        xp = self.xp
        if not isinstance(values, Csr):
            return xp.asarray(values)
        own = values.trimmed()
        arrays = (xp.asarray(array) for array in (own.indptr, own.indices, own.values))
        indptr, indices, entries = map(xp.ascontiguousarray, arrays)
        return Csr(indptr, indices, entries, own.width)

    def free_bytes(self) -> int:
        """What one job may take of the device's memory now."""
        return free_host_memory()

    def release(self) -> None:
        """Give the device's spare memory back, for other processes."""

    def feed(self, parts: Sequence[Array | Csr]) -> Generator[Array | Csr, None, None]:
        """`put` for each matrix in turn. A back end may copy the next while one is in use."""
        return (self.put(part) for part in parts)

    def spans(self, rows: int, width: int) -> Iterator[slice]:
        """Cut `rows` rows into tiles, for work that takes `width` numbers a row."""
        size = max(_FEWEST_TILE_ROWS, self.tile // width)
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def map_tiles(self, work: Callable[[slice], T], rows: int, width: int) -> list[T]:
        """`work` for each tile, in any order."""
        return self._map(work, list(self.spans(rows, width)))

    def _map(self, work: Callable[[Any], T], items: list[Any]) -> list[T]:
        return [work(item) for item in items]

    def by_rows(
        self, function: Callable[..., tuple[Array, ...]], *arrays: Array
    ) -> tuple[Array, ...]:
        """`function(*arrays)`, where each row of its results depends on the same row of theirs.

        Centres of sparse rows can hold many millions of values. In tiles, the temporaries stay in
        the caches, and threads can share the work.
        """
        count = len(arrays[0])
        size = max(1, 2 * self.tile * count // arrays[0].size)
        if count <= size:
            return function(*arrays)
        first = function(*(array[:1] for array in arrays))
        results = tuple(self.xp.empty((count, *one.shape[1:]), dtype=one.dtype) for one in first)

        def fill(span: slice, parts: tuple[Array, ...] = ()) -> None:
            parts = parts or function(*(array[span] for array in arrays))
            for result, part in zip(results, parts, strict=True):
                result[span] = part

        fill(slice(0, 1), first)
        self._map(fill, [slice(start, start + size) for start in range(1, count, size)])
        return results

    def compiled(self, function: F, work: int) -> F:
        """A function that loops over about `work` host values, compiled if that is worth it."""
        compiled: F = jitted(function) if self.may_compile and work >= _WORTH_JIT else function
        return compiled
