"""Lloyd's iterations with the host out of the way.

An iteration is a fixed script of launches on fixed arrays. Its last kernel raises a flag once the
centres may have settled, and the launches that were queued behind it then return at once.
"""

from collections.abc import Callable

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.assigning import HalfCopy
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.cascade import Cascade
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.descent import Descent, Stop
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import Frame

STATE = np.dtype(
    [
        ("list_sizes", "i4", tiling.LISTS),
        ("blocks_done", "i4"),
        ("iterations", "i4"),
        ("halt", "?"),
        ("calm", "?"),
        ("unrest", "f8"),
    ],
    align=True,
)
STATE_HALT = 4 * (tiling.LISTS + 2)
QUEUE_DEPTH = 10
_MOST_FIGURES = 2**22


class Descender:
    """The arrays and the script of one descent. They are handed on to its result."""

    def __init__(
        self, card: Card, rows: Rows, centres: Array, known: tuple[Array | None, Array], most: int
    ) -> None:
        xp, (k, d), (labels, totals) = card.xp, centres.shape, known
        self._card, self._rows = card, rows
        self._script: list[Callable[[], None]] = []
        self._kernels = Kernels(card, self._script)
        self._labels = xp.full(len(rows), -1, dtype="int32") if labels is None else labels.copy()
        self._totals, self._centres = totals.copy(), centres.copy()
        self._before, self._weights = xp.empty((k, d), centres.dtype), xp.empty(k)
        self._means = xp.empty((k, d))
        self._figures = xp.empty((min(most, 1 + _MOST_FIGURES // (3 * k)), 3, k))
        self._state = xp.zeros(STATE.itemsize, dtype="bool")

    def run(
        self,
        points: Array,
        frame: Frame,
        copy: HalfCopy | None,
        number_format: FixedPoint,
        stop: Stop,
        origin: Array,
    ) -> tuple[Descent, Array]:
        """`points` are those of the first centres. They are overwritten."""
        in_use = self._write_script(points, frame, copy, number_format, stop, origin)
        done, halt = 0, False
        while not halt:
            for _ in range(min(QUEUE_DEPTH, len(self._figures) - done)):
                for launch in self._script:
                    launch()
            state = self._state.get().view(STATE)[0]
            done, halt = int(state["iterations"]), bool(state["halt"])
        del in_use
        reviews = self._figures[: done - 1]
        last = self._before, self._totals, self._weights, self._means, self._centres
        return Descent(*last, bool(state["calm"]), reviews), self._labels

    def _write_script(
        self,
        points: Array,
        frame: Frame,
        copy: HalfCopy | None,
        number_format: FixedPoint,
        stop: Stop,
        origin: Array,
    ) -> object:
        """The result holds further arrays that the script uses."""
        kernels, rows, geometry = self._kernels, self._rows, frame.geometry
        halt, labels = self._state[STATE_HALT:], kernels.xp.empty(len(rows), "int32")
        tiles = tiling.tiles_for(self._card, *points.shape) if copy else None
        packed = kernels.pack_centres(frame, points, tiles)
        cascade = Cascade(kernels, rows, labels, halt, self._state)
        cascade.narrow_down(frame, packed, copy)
        cascade.direct(points)
        kernels.gradient_sums(rows, number_format, labels, self._labels, self._totals, halt)
        results = self._weights, self._means, self._centres
        given = geometry, number_format, self._totals, self._centres
        kernels.update_centres(*given, results, halt, (points, self._before))
        reviewed = self._before, self._centres, self._weights, self._means, origin
        watch = structs.watch(self._state, stop, len(self._figures))
        kernels.review_centres(geometry, reviewed, self._figures, watch)
        return packed, cascade
