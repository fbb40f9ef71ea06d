"""Some consecutive rows of a Dataset, with the state that stays beside them."""

from collections.abc import Callable

from gpukm.arrays import Array
from gpukm.backends import Backend
from gpukm.backends.rows import Cache, Rows
from gpukm.divergences.geometry import Geometry


class Columns:
    """Durable per-row state: it outlives caches, and a step that is run again counts once.

    A step that is retried reads what its first attempt read, not what that attempt wrote.
    """

    def __init__(self) -> None:
        self.values: dict[str, Array] = {}
        self._before_step: dict[str, Array] = {}
        self._step = -1

    def begin(self, step_number: int) -> None:
        if step_number == self._step:
            self.values = dict(self._before_step)
        else:
            self._step, self._before_step = step_number, dict(self.values)

    def move(self, to: Callable[[Array], Array]) -> None:
        """Put every column on the host, or on a device."""
        before = self._before_step
        moved = {name: to(column) for name, column in self.values.items()}
        self._before_step = {
            name: moved[name] if column is self.values.get(name) else to(column)
            for name, column in before.items()
        }
        self.values = moved

    @property
    def written(self) -> bool:
        """Whether the present step has set a column."""
        return any(self._before_step.get(name) is not array for name, array in self.values.items())

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    def __setitem__(self, name: str, column: Array) -> None:
        """Set a column to a new array. A step must not write into one that it has read."""
        self.values[name] = column


class Block:
    """At least one row. `offset` is the number of the first in the whole Dataset.

    `values` is a dense matrix or a `Csr`, from `backend.put`. Steps never ask which: they read
    rows through the back end.
    """

    def __init__(
        self, backend: Backend, values: Array, weights: Array | None = None, offset: int = 0
    ) -> None:
        self.backend, self.values, self.weights, self.offset = backend, values, weights, offset
        self.cache = Cache()
        self.shared: Cache | None = None
        """A cache that it has in common with other blocks, which run in turn."""
        self.columns = Columns()

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, geometry: Geometry) -> Rows:
        """The block as the rows of `geometry`, with all that is cached about them."""
        scales, weights = None, self.weights
        if geometry.scales_rows:
            scales, weights = self.cache.get(
                "scales",
                (geometry.spherical, geometry.transform, geometry.smoothing),
                lambda: self.backend.row_scales(self.values, self.weights, geometry),
            )
        known = self.cache.get("rows", geometry.key, Cache)
        shared = self.shared and self.shared.get("rows", geometry.key, Cache)
        return Rows(self.values, weights, geometry, scales, known, shared)

    def identities(self, index: Array) -> Array:
        """What the rows `index` are known by: the column `id`, or else their numbers."""
        ids = self.columns.values.get("id")
        return index + self.offset if ids is None else ids[index]

    def find(self, identities: Array) -> tuple[Array, Array]:
        """The rows that have one of these rising identities, and the place of each in the list."""
        xp, ids = self.backend.xp, self.columns.values.get("id")
        if ids is None or not len(identities):
            rows = identities - self.offset
            places = xp.flatnonzero((rows >= 0) & (rows < len(self)))
            return rows[places], places
        places = xp.minimum(xp.searchsorted(identities, ids), len(identities) - 1)
        rows = xp.flatnonzero(identities[places] == ids)
        return rows, places[rows]
