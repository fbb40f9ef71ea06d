"""Clusters of cells: a row has the costs, the label and the shares of the cell that it lies in."""

from collections.abc import Callable

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.tabled import Tabled
from gpukm.arrays import Array
from gpukm.data import Block
from gpukm.records import record


@record
class ThroughCells(Tabled):
    cells: Centres
    table: Array
    """Each cell's cost in every cluster."""

    def cell_of(self, block: Block) -> Array:
        cache = block.rows(self.geometry).cache
        return cache.get("cells", self.cells.number, lambda: self.cells.assign(block))

    def reader(self, block: Block) -> Callable[[slice], Array]:
        cells = self.cell_of(block)
        return lambda span: self.table[cells[span]]


@record
class LabelledCells(ThroughCells):
    labels: Array
    posteriors: Array

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return self.labels[self.cell_of(block)]

    def costs(self, block: Block) -> Array:
        return self.table[self.cell_of(block), self.assign(block)]

    def shares(self, block: Block, dtype: str) -> Array:
        return self.posteriors.astype(dtype)[self.cell_of(block)]
