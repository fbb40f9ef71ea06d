"""The rows of the GPU table."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from bench.problems import Shape
from gpukm.backends.cuda.tiling import NARROWEST_FOR_TENSOR


class Ceilings(NamedTuple):
    """Bytes read and written in a second, and cuBLAS's operations a second in two types."""

    bandwidth: float
    float16: float
    float32: float

    def floor(self, shape: Shape) -> float:
        """The seconds of an iteration's product, or of reading fp16 rows and two sets of labels."""
        n, d, k = shape
        rate = self.float16 if d >= NARROWEST_FOR_TENSOR else self.float32
        return max(2 * n * d * k / rate, n * (2 * d + 8) / self.bandwidth)


@dataclass(frozen=True)
class Row:
    shape: Shape
    target: float | None
    """The speed-up wanted over the faster peer, on an H100."""
    divergence: str = "squared_euclidean"
    dtype: str = "float32"
    weighted: bool = False
    to_convergence: bool = False
    """Whether each library seeds and stops in its own way."""

    def __str__(self) -> str:
        notes = (
            self.divergence != "squared_euclidean" and self.divergence,
            self.weighted and "weighted",
            self.to_convergence and "to convergence",
        )
        return " ".join([str(self.shape), self.dtype, *filter(None, notes)])

    def tiny(self) -> "Row":
        """The same kind of problem, at a size for the emulator."""
        return replace(self, shape=Shape(600, min(self.shape.d, 100), 12), target=None)


# The most telling come first, in case time runs out.
ROWS = (
    Row(Shape(1_000_000, 128, 1024), 2.4),
    Row(Shape(16_000_000, 3, 256), 3.0),
    Row(Shape(10_000_000, 32, 64), 3.0),
    Row(Shape(2_000_000, 256, 512), 4.0, divergence="kl"),
    Row(Shape(100_000, 64, 256), 4.0),
    Row(Shape(1_000_000, 100, 1000), 2.5, weighted=True),
    Row(Shape(1_000_000, 768, 4096), 2.5, divergence="spherical"),
    Row(Shape(4_000_000, 128, 16384), 1.3, dtype="float16"),
    Row(Shape(1_000_000, 128, 1024), None, to_convergence=True),
)
