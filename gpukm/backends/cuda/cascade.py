"""Assignment as a cascade: each stage decides the rows it can, and lists the rest for the next.

    fp16 tensor cores → candidates in float64 → float32 scan → float64 scan → direct formula

The lists and their lengths stay on the device, so the host waits for nothing. On ordinary data the
first two stages leave no rows, and the others return at once.
"""

from gpukm.arrays import Array
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.kernels import Candidates, Kernels, PackedCentres, Struct
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import Frame

_MOST_LISTS = 4


class Cascade:
    """The stages for one span of rows, which write into `labels`."""

    def __init__(self, kernels: Kernels, rows: Rows, labels: Array, halt: Array | None) -> None:
        self.kernels, self.rows, self.labels = kernels, rows, labels
        self._numbers = kernels.xp.empty((2, len(rows)), dtype="int32")
        self._counts = kernels.xp.zeros(_MOST_LISTS, dtype="int32")
        self._lists_made = 0
        self._pending = structs.every_row(halt)

    def tensor_cores(
        self, copy: tuple[Array, Array], packed: PackedCentres, centres: Array | None
    ) -> None:
        """The first stage and, if there is a functor for `centres`, the second."""
        xp, count = self.kernels.xp, len(self.rows)
        found = Candidates(
            xp.empty(count, dtype="float32"),
            xp.empty(count, dtype="int32"),
            xp.empty((count, tiling.CANDIDATES), dtype="int32"),
        )
        recheck = centres is not None
        self.kernels.assign_tensor(copy, packed, self._next_lists(), self.labels, found, recheck)
        if recheck:
            self.kernels.recheck_candidates(
                self.rows, centres, self._next_lists(), self.labels, found
            )

    def scan(self, frame: Frame, packed: PackedCentres, precision: str) -> None:
        self.kernels.assign_scan(
            self.rows, frame, packed, self._next_lists(), self.labels, precision
        )

    def direct(self, centres: Array) -> None:
        self.kernels.assign_direct(self.rows, centres, self._pending, self.labels)

    def undecided(self) -> Array:
        """The rows that are left after at least one stage. This waits for the device."""
        last = self._lists_made - 1
        return self._numbers[last % 2, : int(self._counts[last])].astype("int64")

    def _next_lists(self) -> tuple[Struct, Struct]:
        """The list that a stage reads, and an empty one for it to fill."""
        made, read = self._lists_made, self._pending
        self._pending = structs.row_list(self._numbers[made % 2], self._counts[made:])
        self._lists_made += 1
        return read, self._pending
