"""Steps: the named functions that a Dataset runs on each of its blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from gpukm import records
from gpukm.data.block import Block

P = ParamSpec("P")
R = TypeVar("R")

_STEPS: dict[str, "Step[Any, Any]"] = {}


@dataclass(frozen=True)
class Step(Generic[P, R]):
    """A function of a block and some records, and the way to join two of its results.

    `combine` is associative and commutative, since blocks answer in any order. A result is
    absolute, never a change since the last call, so running a step again is harmless.
    """

    name: str
    function: Callable[Concatenate[Block, P], R]
    combine: Callable[[R, R], R]

    def apply(self, block: Block, number: int, arguments: tuple[Any, ...]) -> R:
        block.columns.begin(number)
        return self.function(block, *arguments)  # type: ignore[call-arg]

    def request(self, number: int, arguments: tuple[Any, ...]) -> bytes:
        """A call of this step, as bytes for `answer`."""
        return records.encode((self.name, number, arguments))


def step(
    combine: Callable[[Any, Any], Any],
) -> Callable[[Callable[Concatenate[Block, P], R]], Step[P, R]]:
    """Register a module-level function as a step."""

    def register(function: Callable[Concatenate[Block, P], R]) -> Step[P, R]:
        name = f"{function.__module__}.{function.__qualname__}"
        if "<" in name:
            raise TypeError(f"{name} is not a module-level function, so it cannot be a step.")
        _STEPS[name] = Step(name, function, combine)
        return _STEPS[name]

    return register


def named(name: str) -> Step[Any, Any]:
    """The registered step of that name."""
    return _STEPS[name]


def answer(block: Block, request: bytes) -> bytes:
    """Run a request on a block, wherever that is. Only registered steps can be named."""
    with block.backend.activate():
        name, number, arguments = records.decode(request, block.backend.xp.asarray)
        return records.encode(named(name).apply(block, number, arguments))


def nothing(left: None, right: None) -> None:
    """The `combine` of a step that has no result. A Dataset may put it off until the next."""
