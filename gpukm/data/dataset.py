"""The seam between algorithms and the places where rows live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, ParamSpec, Self, TypeVar

from gpukm.arrays import Array
from gpukm.backends import Backend
from gpukm.data.block import Block
from gpukm.data.steps import Step
from gpukm.data.tensors import centres_type

P = ParamSpec("P")
R = TypeVar("R")


class Dataset(ABC):
    """Rows in blocks, somewhere. An algorithm sees nothing else, and never asks where.

    Results arrive as arrays of `xp`, and `backend` is where the algorithm's own small work runs.
    """

    weighted = True
    """False if the rows are known to have no weights, which saves looking."""
    streamed = False
    """Whether blocks take turns on their device."""

    def __init__(self, backend: Backend, size: int, width: int, dtype: Any) -> None:
        self.backend, self.size, self.width, self.dtype = backend, size, width, dtype
        self.xp, self.device, self.queue_depth = backend.xp, backend.device, backend.queue_depth
        self._numbers_used = 0

    def run(self, step: Step[P, R], /, *arguments: P.args, **_: P.kwargs) -> R:
        """Run `step` on every block, and combine the results. Arguments are positional."""
        return self._run(step, self.fresh_number(), arguments, **_)

    def fresh_number(self) -> int:
        """A number not given out before, to name a step or something that blocks may cache."""
        self._numbers_used += 1
        return self._numbers_used

    @property
    def delegates(self) -> bool:
        """Whether it is worth a step to offer a whole loop to the back end of a sole block."""
        return self.queue_depth > 1 or isinstance(self, LocalDataset)

    def local(self, values: Array, weights: Array | None = None) -> "LocalDataset":
        """A Dataset of a few rows that the algorithm holds itself, such as a sample."""
        return LocalDataset([Block(self.backend, values, weights)])

    @abstractmethod
    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R: ...

    @abstractmethod
    def subset(self, column: str, value: int) -> "Dataset":
        """The rows at which a durable column equals `value`, numbered afresh. Some must."""

    @abstractmethod
    def derive(self, column: str) -> "Dataset":
        """The Dataset whose rows are a durable column of vectors, with the same weights."""


class OwnDataset(Dataset):
    """One whose blocks are in this process, so that per-row results can be handed to a user."""

    @abstractmethod
    def column(self, name: str) -> Array:
        """A durable column, whole, on the host or on the Dataset's device."""


class LocalDataset(OwnDataset):
    """Blocks in this process's memory, or on one of its GPUs."""

    def __init__(self, blocks: Sequence[Block], dtype: Any = None) -> None:
        first = blocks[0]
        size = sum(map(len, blocks))
        dtype = centres_type(first.values.dtype) if dtype is None else dtype
        super().__init__(first.backend, size, first.values.shape[1], dtype)
        self.blocks, self.weighted = list(blocks), first.weights is not None

    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        return reduce(step.combine, [step.apply(block, number, arguments) for block in self.blocks])

    def column(self, name: str) -> Array:
        parts = [block.columns[name] for block in self.blocks]
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts)

    def subset(self, column: str, value: int) -> Self:
        blocks, offset = [], 0
        for block in self.blocks:
            kept = self.xp.flatnonzero(block.columns[column] == value)
            if len(kept):
                weights = None if block.weights is None else block.weights[kept]
                blocks.append(Block(block.backend, block.values[kept], weights, offset))
                offset += len(kept)
        if not blocks:
            raise ValueError(f"No row has {column} equal to {value}.")
        return type(self)(blocks, self.dtype)

    def derive(self, column: str) -> Self:
        return type(self)(
            [Block(b.backend, b.columns[column], b.weights, b.offset) for b in self.blocks]
        )
