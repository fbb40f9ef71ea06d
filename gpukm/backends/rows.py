"""A block's rows as a back end reads them, and the store for what it learns about them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpukm.arrays import Array, namespace, to_host
from gpukm.backends.csr import Csr, dense
from gpukm.divergences.geometry import EUCLIDEAN, Geometry
from gpukm.divergences.linear_form import Frame

T = TypeVar("T")

_FRAME_SAMPLE, _LEAST_FRAME_SAMPLE = 32, 4
_BULKY = {"int8", "rounded", "halves", "features", "jobs", "slack"}


class Cache:
    """Derived values that may vanish between any two steps.

    Each slot holds one value, for one key, so what a cache holds is bounded.
    """

    def __init__(self) -> None:
        self._slots: dict[str, tuple[Hashable, Any]] = {}

    def get(self, slot: str, key: Hashable, build: Callable[[], T]) -> T:
        """The value in `slot`, built afresh unless it is there for this `key`."""
        if slot in self._slots:
            if self._slots[slot][0] == key:
                return self._slots[slot][1]
            del self._slots[slot]  # First, so that the old and the new never take memory together.
        value = build()
        self._slots[slot] = key, value
        return value

    def drop(self, slot: str) -> None:
        self._slots.pop(slot, None)

    def clear(self) -> None:
        self._slots.clear()

    def shed(self) -> None:
        """Drop whatever copies the rows, or points at them."""
        for slot, (_, value) in list(self._slots.items()):
            if isinstance(value, Cache):
                value.shed()
            elif slot in _BULKY:
                del self._slots[slot]

    @property
    def light_bytes(self) -> int:
        """The size of what `shed` would leave."""
        return sum(
            _bytes_in(value) for slot, (_, value) in self._slots.items() if slot not in _BULKY
        )


def _bytes_in(value: Any) -> int:
    """Those of an array, or of the arrays that a tuple or an object holds."""
    if isinstance(value, Cache):
        return value.light_bytes
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    parts = value if isinstance(value, tuple | set) else vars(value).values()
    return sum(getattr(part, "nbytes", 0) for part in parts)


@dataclass
class Rows:
    """A matrix of real numbers with any strides, or a `Csr`, and how to make points of its rows.

    Points are made on the fly, since a transformed copy would double the memory.
    """

    values: Array
    weights: Array | None = None
    geometry: Geometry = EUCLIDEAN
    scales: Array | None = None
    """The factor that gives each row unit sum or unit length, where the geometry asks for one."""
    cache: Cache = field(default_factory=Cache)
    shared: Cache | None = None
    """For what other rows can use too: the frame, and centres that are prepared in it."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def sparse(self) -> bool:
        return isinstance(self.values, Csr)

    @property
    def by_entries(self) -> bool:
        """Whether kernels need read only stored entries. Other sparse rows go by dense tiles."""
        return isinstance(self.values, Csr) and self.geometry.skips_zeros

    def points(self, index: slice | Array = slice(None)) -> Array:
        """Some rows as dense points. The result may be a view of the input: do not write to it."""
        points = self.geometry.transformed(dense(self.values[index]))
        return points if self.scales is None else points * self.scales[index][:, None]

    def stored(self, tile: int) -> Iterator[tuple[slice, Csr, "Rows"]]:
        """Spans of sparse rows, each with its entries, which also come as rows of one column."""
        for span in self.values.spans(tile):
            part = self.values[span].trimmed()
            scales = None if self.scales is None else part.for_each_entry(self.scales[span])
            if part.entries:
                yield span, part, Rows(part.values[:, None], None, self.geometry, scales)

    def weights_of(self, index: slice | Array) -> Array | None:
        return None if self.weights is None else self.weights[index]

    def part(self, index: slice | Array, same_frame: bool = False) -> "Rows":
        """Some of the rows, with no cache. Parts that are much alike can share one frame."""
        scales = None if self.scales is None else self.scales[index]
        shared = (self.shared or self.cache) if same_frame else None
        return Rows(
            self.values[index], self.weights_of(index), self.geometry, scales, Cache(), shared
        )

    def dense_part(self, index: slice | Array) -> "Rows":
        part = self.part(index)
        part.values = dense(part.values)
        return part

    def frame(self, centres: Array) -> Frame:
        """The frame for scoring these rows. The first centres to be scored help to choose it."""

        def build() -> Frame:
            count = _frame_sample(len(self), self.width, len(centres))
            rows = self.points(slice(None, None, -(-len(self) // count)))
            sample = [rows, centres[:: -(-len(centres) // count)]]
            # On the host, since a GPU would take a launch for each of many small steps.
            found = Frame.around(self.geometry, np.concatenate([*map(to_host, sample)]))
            return found.on(namespace(rows))

        return (self.shared or self.cache).get("frame", None, build)


def _frame_sample(rows: int, width: int, k: int) -> int:
    """One row of it takes as long as scoring hundreds, so a few wide rows get a smaller sample."""
    affordable = max(1024 // width, rows // 256, k // 8, _LEAST_FRAME_SAMPLE)
    return min(affordable, _FRAME_SAMPLE)
