"""Records of arrays, and their form as plain bytes.

A step's arguments and results are records, so that they can cross to another process. The bytes
are JSON and raw arrays, never pickle: decoding builds registered records and nothing else.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from gpukm.arrays import Array, on_device, to_host

T = TypeVar("T")

_KINDS: dict[str, type] = {}
_ALIGNMENT = 16


@dataclass_transform()
def record(kind: type[T]) -> type[T]:
    """Make a dataclass that `encode` accepts. Treat its instances as read-only.

    A field annotated as `np.ndarray` stays on the host, wherever the record is decoded.
    """
    if (known := _KINDS.get(kind.__name__, kind)).__module__ != kind.__module__:
        raise TypeError(f"{known.__module__} has a record named {kind.__name__} already.")
    _KINDS[kind.__name__] = dataclass(eq=False)(kind)
    return kind


def encode(value: Any) -> bytes:
    """Serialise records, tuples, arrays and JSON scalars, nested to any depth."""
    arrays: list[np.ndarray] = []
    parts: list[Any] = [json.dumps(_describe(value, arrays)).encode(), b"\n"]
    size = len(parts[0]) + 1
    for array in arrays:
        parts += [bytes(-size % _ALIGNMENT), array.ravel().data]
        size += -size % _ALIGNMENT + array.nbytes
    return b"".join(parts)


def _describe(item: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(item, np.ndarray | np.generic) or on_device(item):
        arrays.append(array := to_host(item))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"A step cannot carry an array of {array.dtype}; use numbers.")
        return {"dtype": array.dtype.str, "shape": array.shape}
    if (kind := _KINDS.get(type(item).__name__)) is type(item):
        values = [_describe(getattr(item, spec.name), arrays) for spec in fields(kind)]
        return {"record": type(item).__name__, "fields": values}
    if isinstance(item, tuple):
        return [_describe(part, arrays) for part in item]
    if item is None or isinstance(item, bool | int | float | str):
        return item
    raise TypeError(f"A step cannot carry a {type(item).__name__}; use records of arrays.")


def decode(data: bytes | bytearray, to_device: Callable[[np.ndarray], Array] = np.asarray) -> Any:
    """The value that `encode` was given, with its arrays put through `to_device`.

    Host arrays are views of a `bytearray`, which is not copied.
    """
    buffer = data if isinstance(data, bytearray) else bytearray(data)
    end = buffer.index(b"\n") + 1
    description = json.loads(buffer[:end])

    def next_array(dtype: str, shape: list[int], on_host: bool) -> Array:
        nonlocal end
        end += -end % _ALIGNMENT
        array = np.frombuffer(buffer, dtype, math.prod(shape), end).reshape(shape)
        end += array.nbytes
        return array if on_host else to_device(array)

    return _build(description, next_array, False)


def _build(item: Any, next_array: Callable[..., Array], on_host: bool) -> Any:
    if isinstance(item, list):
        return tuple(_build(part, next_array, on_host) for part in item)
    if not isinstance(item, dict):
        return item
    if "record" not in item:
        return next_array(item["dtype"], item["shape"], on_host)
    kind = _KINDS[item["record"]]
    pairs = zip(item["fields"], fields(kind), strict=True)
    return kind(*(_build(value, next_array, spec.type is np.ndarray) for value, spec in pairs))
