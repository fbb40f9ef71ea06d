"""Rows of counts, weighted by how likely each one is."""

from operator import add
from typing import Any, TypeVar

from gpukm.arrays import Array
from gpukm.backends.rows import Cache
from gpukm.data import Block, Dataset, Step, step
from gpukm.data.steps import named
from gpukm.divergences.geometry import Geometry
from gpukm.errors import NoRowsError
from gpukm.records import record

R = TypeVar("R")


@record
class RowPrior:
    """A row's weight is multiplied by its total count, or else by whether it has any."""

    geometry: Geometry
    """One that normalises rows."""
    by_counts: bool

    def weights(self, block: Block) -> Array:
        xp, scales = block.backend.xp, _scales(block, self.geometry)
        weights = xp.where(scales > 0, 1.0 / scales if self.by_counts else 1.0, 0.0)
        return weights if block.weights is None else weights * block.weights

    def applied(self, block: Block) -> Block:
        """The same rows and columns. It is not kept, since a streamed block gives up its rows."""
        cache = block.cache.get("under a prior", self.by_counts, Cache)
        weights = cache.get("weights", None, lambda: self.weights(block))
        view = Block(block.backend, block.values, weights, block.offset)
        view.cache, view.shared, view.columns = cache, block.shared, block.columns
        return view


def under_prior(dataset: Dataset, prior: RowPrior) -> Dataset:
    """`dataset`, whose rows have been checked, with the weights of `prior`."""
    counting, empty = (int(count) for count in dataset.run(count_rows, prior.geometry))
    if not counting:
        raise NoRowsError("Every row of X that has weight is zero, so none has a distribution.")
    return UnderPrior(dataset, prior) if empty or prior.by_counts else dataset


class UnderPrior(Dataset):
    """Each step is handed on, inside one that reweighs the block. So any Dataset can be beneath."""

    def __init__(self, beneath: Dataset, prior: RowPrior) -> None:
        super().__init__(beneath.backend, beneath.size, beneath.width, beneath.dtype)
        self._beneath, self._prior = beneath, prior
        self.device, self.queue_depth = beneath.device, beneath.queue_depth
        self.streamed = beneath.streamed

    def fresh_number(self) -> int:
        return self._beneath.fresh_number()

    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        result: R = self._beneath.run(reweighed, self._prior, step.name, arguments)[1]
        self.streamed = self._beneath.streamed
        return result

    def subset(self, column: str, value: int) -> Dataset:
        return UnderPrior(self._beneath.subset(column, value), self._prior)

    def derive(self, column: str) -> Dataset:
        raise TypeError("A prior follows from a row's counts, which derived rows do not have.")


@step(lambda left, right: (left[0], named(left[0]).combine(left[1], right[1])))
def reweighed(block: Block, prior: RowPrior, name: str, arguments: Any) -> tuple[str, Any]:
    """The result of another step, with its name, by which two results are combined."""
    return name, named(name).function(prior.applied(block), *arguments)


@step(add)
def count_rows(block: Block, geometry: Geometry) -> Array:
    """Among the rows with weight, those that have counts and those that have none."""
    xp, scales = block.backend.xp, _scales(block, geometry)
    scales = scales if block.weights is None else scales[xp.flatnonzero(block.weights > 0)]
    return xp.stack([(scales > 0).sum(), (scales == 0).sum()])


def _scales(block: Block, geometry: Geometry) -> Array:
    return block.rows(geometry).scales
