"""Centres whose costs are no divergence, and come a tile of rows at a time."""

from collections.abc import Callable

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.arrays import Array
from gpukm.data import Block
from gpukm.records import record


@record
class Tabled(Centres):
    """A subclass gives `reader`. Labels, costs, neighbours and distances all follow from it."""

    def reader(self, block: Block) -> Callable[[slice], Array]:
        """A function from a span of rows to their float64 costs under every centre."""
        raise NotImplementedError

    def spans(self, block: Block) -> list[slice]:
        """The spans to read. They are read in turn, so a reader can use all the threads."""
        return list(block.backend.spans(len(block), 1 + len(self) // 16))

    def as_distances(self, costs: Array) -> Array:
        return costs

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return self._best(block)[0]

    def costs(self, block: Block) -> Array:
        return self._best(block)[1]

    def _best(self, block: Block) -> tuple[Array, ...]:
        def build() -> tuple[Array, ...]:
            return tuple(found[:, 0] for found in self.nearest(block, 1))

        return block.rows(self.geometry).cache.get("best", self.number, build)

    def nearest(self, block: Block, m: int) -> tuple[Array, Array]:
        xp, read = block.backend.xp, self.reader(block)
        labels, costs = xp.empty((len(block), m), dtype="int32"), xp.empty((len(block), m))
        for span in self.spans(block):
            tile = read(span)
            best = tile.argmin(axis=1)[:, None] if m == 1 else xp.argsort(tile, 1, "stable")[:, :m]
            labels[span], costs[span] = best, xp.take_along_axis(tile, best, 1)
        return labels, costs

    def distances(self, block: Block, dtype: str) -> Array:
        matrix = block.backend.xp.empty((len(block), len(self)), dtype=dtype)
        read = self.reader(block)
        for span in self.spans(block):
            matrix[span] = self.as_distances(read(span))
        return matrix


@record
class Relabelled(Centres):
    """Centres in a geometry, with the labels of another rule."""

    rule: Centres

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return labels_of(block, self.rule)
