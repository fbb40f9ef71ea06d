"""What a divergence is, and the register of those known by name."""

import inspect
import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np

from gpukm.arrays import Array, converted, namespace, ordered_sum
from gpukm.divergences.domain import REALS, Domain


def as_float64(values: Array) -> Array:
    """`values` as a float64 array, on the device where they already are."""
    if (xp := namespace(values)) is np:
        return np.asarray(values, dtype="float64")
    return converted(xp.asarray(values), "float64")


class Divergence(ABC):
    """A Bregman divergence, D(x, y) = F(x) - F(y) - <grad F(y), x - y>.

    To add one, give a subclass a `name` and the three abstract methods, and decorate it with
    `register`. Methods get float64 arrays whose last axis holds the features; `namespace(x)`
    gives the module (NumPy or CuPy) to work with. Constructor arguments must be JSON values,
    kept under attributes of the same names, because they are saved with a model.
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    domain: ClassVar[Domain] = REALS
    logarithmic: ClassVar[bool] = False
    """Whether the gradient is infinite at the ends of the domain, and so uses `smooth`."""
    floor: float = 1e-10
    """What an exact zero stands for in `smooth`. A fit sets it from its data, on its own copy."""

    @abstractmethod
    def generator(self, x: Array) -> Array:
        """F(x), one number a row."""

    @abstractmethod
    def grad(self, x: Array) -> Array:
        """The gradient of F at x."""

    @abstractmethod
    def inv_grad(self, theta: Array) -> Array:
        """The point at which the gradient of F is theta."""

    def divergence(self, x: Array, y: Array) -> Array:
        """D(x, y), in float64. Leading axes broadcast."""
        x = as_float64(x)
        return namespace(x).maximum(self._direct(x, as_float64(y)), 0.0)

    def pairwise(self, X: Array, C: Array) -> Array:
        """The matrix of D(x, c) for each row x of X and c of C."""
        X, C = as_float64(X), as_float64(C)
        if X.ndim != 2 or C.shape[1:] != X.shape[1:]:
            raise ValueError(f"X and C must be matrices of one width, not {X.shape} and {C.shape}.")
        return namespace(X).stack([self.divergence(X, c) for c in C], axis=1)

    def validate(self, X: Array) -> None:
        """Raise a ValueError that names the first value outside the domain, if there is one."""
        X = as_float64(X)
        self.domain.check(X.reshape(-1, X.shape[-1]), "X", f"divergence {self.name!r}")

    def smooth(self, x: Array) -> Array:
        """x with `floor` in place of each exact zero, ready for a logarithm or a reciprocal."""
        x = as_float64(x)
        return namespace(x).where(x == 0, self.floor, x)

    def parameters(self) -> dict[str, Any]:
        """The constructor arguments that rebuild this divergence."""
        if type(self).__init__ is object.__init__:
            return {}
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def magnitude(self, x: Array) -> Array:
        """The size of the terms that cancel in D near x, which sets its rounding error."""
        return abs(self.generator(x)) + abs(x * self.grad(x)).sum(axis=-1)

    def shortfall(self, x: Array) -> Array:
        """How far below zero smoothing can take the formula for D(x, y), for any y."""
        return 0.0

    def _direct(self, x: Array, y: Array) -> Array:
        return self.generator(x) - self.generator(y) - ordered_sum(self.grad(y) * (x - y))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.parameters().items())
        return f"{type(self).__name__}({arguments})"


Kind = TypeVar("Kind", bound=type[Divergence])

_REGISTER: dict[str, type[Divergence]] = {}


def canonical(name: str) -> str:
    """`name` without case or separators, so that `itakuraSaito` matches `itakura_saito`."""
    return name.lower().replace("_", "").replace("-", "")


def register(kind: Kind) -> Kind:
    """Make a Divergence subclass known by its `name`, to fits and to `load`."""
    if "name" not in vars(kind):
        raise ValueError(f"{kind.__name__} needs a class attribute `name` of its own.")
    spellings = [kind.name, *vars(kind).get("aliases", ())]
    for spelling in spellings:
        taken = _REGISTER.get(canonical(spelling), kind)
        # A class may replace itself, as it does when a notebook cell runs again.
        if (taken.__module__, taken.__qualname__) != (kind.__module__, kind.__qualname__):
            raise ValueError(f"The name {spelling!r} belongs to {taken.__name__}; choose another.")
    _REGISTER.update({canonical(spelling): kind for spelling in spellings})
    return kind


def names() -> list[str]:
    """The main name of each registered divergence."""
    return list(dict.fromkeys(kind.name for kind in _REGISTER.values()))


def get(name: str, /, **parameters: Any) -> Divergence:
    """A new instance of the divergence registered as `name`."""
    if canonical(name) not in _REGISTER:
        raise ValueError(
            f"Unknown divergence {name!r}. Choose from {', '.join(names())}; a custom one must "
            "first be defined in this process, with @gpukm.divergences.register."
        )
    return _REGISTER[canonical(name)](**parameters)


def describe(divergence: str | Divergence) -> tuple[str, str]:
    """The name and the JSON parameters from which `get` rebuilds `divergence`."""
    if isinstance(divergence, str):
        return get(divergence).name, "{}"
    kind = type(divergence)
    registered = _REGISTER.get(canonical(getattr(kind, "name", "")))
    if registered is not kind:
        raise ValueError(
            f"{kind.__name__} is not registered. Give it a `name`, decorate the class with "
            "@gpukm.divergences.register, and pass an instance of the class as last defined."
        )
    try:
        return kind.name, json.dumps(divergence.parameters(), sort_keys=True, allow_nan=False)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{kind.__name__} must keep each constructor argument under an attribute of the same "
            f"name, as a JSON value (a list, not an array): {error}"
        ) from None
