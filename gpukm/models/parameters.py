"""Declaring a parameter once: its default, its range and its help, for every interface."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any, TypeVar, dataclass_transform

import numpy as np

T = TypeVar("T")
Check = Callable[[Any], Any]
"""Returns a value in its plain form, or raises `Expected`."""


class Expected(ValueError):  # noqa: N818
    """Says what a value should have been."""


def parameter(default: Any, check: Check, help: str, *, positional: bool = False) -> Any:
    """A dataclass field that carries its check and its help text."""
    return field(default=default, kw_only=not positional, metadata={"check": check, "help": help})


def taken_from(kind: type, name: str) -> Any:
    """One parameter of a group, without the rest."""
    spec = next(spec for spec in fields(kind) if spec.name == name)
    return parameter(spec.default, **spec.metadata)


@dataclass_transform(eq_default=False, kw_only_default=True)
def group(kind: type[T]) -> type[T]:
    """Make a class of parameters, which leaves equality and printing to the estimator."""
    return dataclass(eq=False, repr=False)(kind)


@cache
def _checks(kind: type) -> dict[str, Check]:
    return {spec.name: spec.metadata["check"] for spec in fields(kind)}


def checked(parameters: Any, *names: str) -> SimpleNamespace:
    """The named parameters of a dataclass, or all, in plain form. It is left as it is.

    All of them are also checked against each other, if the dataclass has `_check_together`.
    """
    values, checks = SimpleNamespace(), _checks(type(parameters))  # type: ignore[arg-type]
    for name in names or checks:
        value = getattr(parameters, name)
        try:
            setattr(values, name, checks[name](value))
        except Expected as wanted:
            raise ValueError(f"{name} must be {wanted}, but is {value!r}.") from None
    if not names and hasattr(parameters, "_check_together"):
        parameters._check_together(values)
    return values


def refuse_unused(
    kind: type, settings: SimpleNamespace, mode: str, *names: str, remedy: str = ""
) -> None:
    """These parameters mean nothing under the value of `mode`, and must be left as they are."""
    for name in names:
        value, default = getattr(settings, name), getattr(kind, name)
        if isinstance(value, np.ndarray) or value != default:
            chosen = getattr(settings, mode)
            case = f"{mode} given" if isinstance(chosen, np.ndarray) else f"{mode}={chosen!r}"
            raise ValueError(
                f"{name} has no effect with {case}. Leave it out, or {remedy or f'change {mode}'}."
            )


def documented(kind: type) -> str:
    """The parameters of a dataclass, as the section of a docstring."""
    lines = ["Parameters", "----------"]
    for spec in fields(kind):
        lines += [f"{spec.name} : default={spec.default!r}", f"    {spec.metadata['help']}"]
    return "\n".join(lines)


def whole_number(least: int) -> Check:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, int | Integral) or value < least:
            raise Expected(f"a whole number of at least {least}")
        return int(value)

    return check


def real_number(*, zero_allowed: bool) -> Check:
    def check(value: Any) -> float:
        finite = isinstance(value, float | Real) and math.isfinite(value)
        if isinstance(value, bool) or not finite or value < 0 or (value == 0 and not zero_allowed):
            raise Expected("a number of at least 0" if zero_allowed else "a number above 0")
        return float(value)

    return check


def share(*, one_allowed: bool) -> Check:
    def check(value: Any) -> float:
        with suppress(Expected):
            if (number := real_number(zero_allowed=True)(value)) < 1 or (
                one_allowed and number == 1
            ):
                return float(number)
        raise Expected("a number from 0 to 1" if one_allowed else "at least 0 and below 1")

    return check


def or_else(check: Check, special: str | None) -> Check:
    """`check`, or one special value, such as None or "auto"."""

    def either(value: Any) -> Any:
        if isinstance(value, str | None) and value == special:
            return value
        try:
            return check(value)
        except Expected as wanted:
            raise Expected(f"{wanted}, or {special!r}") from None

    return either


def one_of(*choices: str | None) -> Check:
    def check(value: Any) -> str | None:
        if not isinstance(value, str | None) or value not in choices:
            raise Expected("one of " + ", ".join(map(repr, choices)))
        return value

    return check


def switch(value: Any) -> bool:
    if not isinstance(value, int | Integral | np.bool_):
        raise Expected("True or False")
    return bool(value)


_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def byte_count(value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        value = float(number) * (1024 if binary else 1000) ** power
    try:
        return int(real_number(zero_allowed=False)(value))
    except Expected:
        raise Expected("a positive number of bytes, or a size such as '2GB' or '512MiB'") from None


def random_source(value: Any) -> Any:
    if value is None or isinstance(value, np.random.RandomState | np.random.Generator):
        return value
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise Expected("None, a whole number, or a NumPy RandomState or Generator")
    return int(value)


def draw_seed(source: Any) -> int:
    """The seed of one fit. As in scikit-learn, None follows `numpy.random.seed`."""
    if isinstance(source, int):
        return source
    return int.from_bytes((np.random if source is None else source).bytes(4))


POSITIVE, NOT_NEGATIVE = real_number(zero_allowed=False), real_number(zero_allowed=True)
