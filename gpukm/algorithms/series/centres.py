"""The costs of series under centres that are series too."""

from collections.abc import Callable

from gpukm.algorithms.assignment import Centres, costs_of, labels_of
from gpukm.algorithms.tabled import Tabled
from gpukm.arrays import Array, row_minima
from gpukm.backends import Backend
from gpukm.backends.series import Pairs, Series
from gpukm.data import Block
from gpukm.divergences.elastic import Elastic
from gpukm.records import record

_GUESS_STEPS, _LEAST_STRIDE = 20, 3
"""A guess at the nearest centre looks at about so many steps, if that leaves most of them out."""


def spans_of(block: Block, centres: int) -> list[slice]:
    """Tiles of series, with room for their pairs with so many centres."""
    return list(block.backend.spans(len(block), 1 + (block.values.shape[1] + 4 * centres) // 8))


def in_lockstep(backend: Backend, series: Series, labels: Array | None = None) -> Array:
    """An order of the series in which neighbours are alike: by their label, then their length."""
    keys = series.lengths.astype("int64")
    keys = keys if labels is None else keys + labels.astype("int64") * (series.steps + 1)
    return backend.xp.argsort(keys, kind="stable")


def cost_table(
    backend: Backend,
    geometry: Elastic,
    series: Series,
    centres: Series,
    limits: Array | None = None,
    order: Array | None = None,
) -> Array:
    """The costs of each series under each centre, not normalised. `limits` broadcasts on them."""
    xp, n, k = backend.xp, series.size, centres.size
    order = in_lockstep(backend, series) if order is None else order
    pairs = Pairs(centres, series, xp.repeat(xp.arange(k), n), xp.tile(order, k))
    if limits is not None:
        limits = xp.ascontiguousarray(xp.broadcast_to(limits[order], (n, k)).T).ravel()
    table = xp.empty((n, k))
    table[order] = backend.warp_costs(pairs, geometry, limits).reshape(k, n).T
    return table


def own_costs(backend: Backend, geometry: Elastic, series: Series) -> Array:
    """The cost of each series under itself."""
    order, costs = in_lockstep(backend, series), backend.xp.empty(series.size)
    costs[order] = backend.warp_costs(Pairs(series, series, order, order), geometry)
    return costs


@record
class Warped(Tabled):
    """Under `gak` a cost is -log k(x, c) for the normalised kernel, so it is 0 where x is c."""

    geometry: Elastic

    def spans(self, block: Block) -> list[slice]:
        return spans_of(block, len(self))

    def as_distances(self, costs: Array) -> Array:
        return self.geometry.distance(costs)

    @property
    def normalises(self) -> bool:
        return self.geometry.normalised

    def reader(self, block: Block) -> Callable[[slice], Array]:
        backend, geometry = block.backend, self.geometry
        centres = Series.of(self.values, geometry)

        def read(span: slice) -> Array:
            return cost_table(backend, geometry, Series.of(block.values[span], geometry), centres)

        if not self.normalises:
            return read
        of_rows, of_centres = self._own_costs(block), own_costs(backend, geometry, centres)
        return lambda span: read(span) - (of_rows[span, None] + of_centres) / 2

    def _own_costs(self, block: Block) -> Array:
        def build() -> Array:
            tiles = (Series.of(block.values[span], self.geometry) for span in spans_of(block, 1))
            costs = [own_costs(block.backend, self.geometry, series) for series in tiles]
            return block.backend.xp.concatenate(costs)

        return block.rows(self.geometry).cache.get("own costs", None, build)

    def nearest(self, block: Block, m: int) -> tuple[Array, Array]:
        centres, xp = Series.of(self.values, self.geometry), block.backend.xp
        stride = centres.steps // _GUESS_STEPS
        if m > 1 or not self.geometry.hard or len(self) < 3 or stride < _LEAST_STRIDE:
            return super().nearest(block, m)
        labels, costs = xp.empty((len(block), 1), dtype="int32"), xp.empty((len(block), 1))
        for span in self.spans(block):
            series = Series.of(block.values[span], self.geometry)
            table = self._pruned_table(block.backend, series, centres, stride)
            labels[span, 0], costs[span, 0] = table.argmin(axis=1), row_minima(table)
        return labels, costs

    def _pruned_table(
        self, backend: Backend, series: Series, centres: Series, stride: int
    ) -> Array:
        """Costs, of which only those that could be a series' least are finite.

        The cost under a guessed centre limits the work on the others. A bad guess loses only time.
        """
        xp, geometry = backend.xp, self.geometry
        window = None if geometry.window is None else geometry.window // stride
        coarse = Elastic(geometry.name, channels=geometry.channels, window=window)
        rough = cost_table(backend, coarse, series.thinned(stride), centres.thinned(stride))
        guesses, limits = rough.argmin(axis=1), xp.empty((series.size, 1))
        order, guessed = (
            in_lockstep(backend, series, guesses),
            guesses[:, None] == xp.arange(len(self)),
        )
        limits[order, 0] = backend.warp_costs(
            Pairs(centres, series, guesses[order], order), geometry
        )
        others = cost_table(
            backend, geometry, series, centres, xp.where(guessed, -1, limits), order
        )
        return xp.where(guessed, limits, others)


@record
class Separations(Warped):
    """What silhouettes are taken in. Soft-DTW is normalised too, as in tslearn's."""

    @property
    def normalises(self) -> bool:
        return not self.geometry.hard


@record
class SquaredDistances(Centres):
    """The labels of `rule`, with the squares of its distances for costs."""

    rule: Centres

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return labels_of(block, self.rule)

    def costs(self, block: Block) -> Array:
        return self.geometry.distance(costs_of(block, self.rule)) ** 2
