"""Assignment as a cascade: each stage decides the rows it can, and lists the rest for the next.

    fp16 tensor cores → shortlists in float64 → float32 scan → float64 scan → direct formula

The lists and their lengths stay on the device, so the host waits for nothing. On ordinary data the
first two stages leave no rows, and the others return at once.
"""

from gpukm.arrays import Array
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.assigning import HalfCopy, PackedCentres
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.launcher import Struct
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import Frame


class Cascade:
    """The stages for one span of rows, which write into `labels`.

    `sizes` holds those of the lists, which must be zero at the start.
    """

    def __init__(
        self,
        kernels: Kernels,
        rows: Rows,
        labels: Array,
        halt: Array | None,
        sizes: Array | None = None,
    ) -> None:
        self.kernels, self.rows, self.labels, self.halt = kernels, rows, labels, halt
        self._numbers = kernels.xp.empty((tiling.LISTS, len(rows)), dtype="int32")
        self._sizes = kernels.xp.zeros(tiling.LISTS, dtype="int32") if sizes is None else sizes
        self._lists = structs.row_lists(self._numbers, self._sizes)
        self._pending, self._shortlists = structs.every_row(halt), structs.shortlists()

    def narrow_down(self, frame: Frame, packed: PackedCentres, copy: HalfCopy | None) -> None:
        """Every stage that suits the rows, but for the last."""
        narrow, manhattan = self.rows.width < tiling.NARROWEST_FOR_TENSOR, frame.geometry.manhattan
        if narrow and frame.centred and not manhattan:
            self.narrow(frame, packed)
        else:
            if copy:
                self.tensor_cores(copy, packed)
                self.recheck(frame, packed, copy)
            self.scan(frame, packed, "float", into=1)
        self.scan(frame, packed, "double", into=2)

    def narrow(self, frame: Frame, packed: PackedCentres) -> None:
        self._pending = self._lists[0]
        self.kernels.assign_narrow(self.rows, frame, packed, self.halt, self.labels, self._pending)

    def tensor_cores(self, copy: HalfCopy, packed: PackedCentres) -> None:
        """It leaves a negative label and a shortlist for each row that it cannot decide."""
        assert packed.tiles is not None
        self._notes = self.kernels.xp.empty((len(self.rows), 4), dtype="uint64")
        longest = tiling.longest_shortlist(len(packed), packed.tiles)
        self._shortlists = structs.shortlists(self._notes, packed.tiles.positions, longest)
        self.kernels.assign_tensor(copy, packed, self.halt, self.labels, self._shortlists)

    def recheck(self, frame: Frame, packed: PackedCentres, copy: HalfCopy) -> None:
        """Rows with too many candidates go on to the scans, and ties straight to the last list."""
        self._pending, found = self._lists[0], (copy.lengths, self._shortlists)
        lists = self._pending, self._lists[-1]
        self.kernels.recheck(self.rows, frame, packed, found, self.halt, self.labels, *lists)

    def scan(self, frame: Frame, packed: PackedCentres, precision: str, into: int) -> None:
        lists: tuple[Struct, Struct] = self._pending, self._lists[into]
        self.kernels.assign_scan(self.rows, frame, packed, lists, self.labels, precision)
        self._pending = lists[1]

    def direct(self, centres: Array) -> None:
        self.kernels.assign_direct(self.rows, centres, self._shortlists, self._pending, self.labels)

    def listed(self, number: int = -1) -> Array:
        """The rows of a list, by default the last. This waits for the device."""
        return self._numbers[number, : int(self._sizes[number])].astype("int64")
