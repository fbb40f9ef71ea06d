"""Launching a kernel now or adding it to a script, and choosing its functor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.cuda import tiling
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.tiling import SMALL_BLOCK, WARP
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import EUCLIDEAN, Geometry

FUNCTORS = {
    "squared_euclidean": "SquaredEuclidean",
    "spherical": "Spherical",
    "l1": "L1",
    "kl": "KullbackLeibler",
    "generalized_i": "GeneralizedI",
    "itakura_saito": "ItakuraSaito",
    "logistic": "Logistic",
}

Struct = np.ndarray


def is_native(geometry: Geometry) -> bool:
    """Whether kernels know all that is done with the geometry's centres."""
    return (
        type(geometry) is Geometry and geometry.name in FUNCTORS and not geometry.averages_gradients
    )


def functor_of(geometry: Geometry) -> tuple[str]:
    return (f"DIVERGENCE={FUNCTORS[geometry.name]}",)


def functor(rows: Rows, needed: bool = True) -> tuple[str]:
    """Where a kernel would not use the functor, every divergence shares one compilation."""
    return functor_of(rows.geometry if needed else EUCLIDEAN)


def warps(items: int) -> tuple[int, int, int]:
    """The work of a kernel that gives a warp to each item."""
    return items, SMALL_BLOCK // WARP, SMALL_BLOCK


class Launcher:
    """With a `script`, launches are added to it and not made. Their arrays must outlive it."""

    def __init__(self, card: Card, script: list[Callable[[], None]] | None = None) -> None:
        self.card, self.xp, self._script = card, card.xp, script

    def launch(self, file: str, *terms: Any, shared: int = 0) -> None:
        launch = self.card.prepare(f"{file}.cu", *terms, shared=shared)
        if self._script is None:
            launch()
        else:
            self._script.append(launch)

    def stride(
        self,
        name: str,
        defines: tuple[str, ...],
        work: tuple[int, int, int],
        *arguments: object,
        file: str | None = None,
        shared: int = 0,
    ) -> None:
        """Launch a kernel that strides over its `work`: items, items a block, threads a block."""
        items, items_a_block, threads = work
        grid = tiling.grid(self.card, items, items_a_block)
        self.launch(file or name, name, defines, grid, threads, *arguments, shared=shared)
