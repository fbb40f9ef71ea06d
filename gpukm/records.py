"""Records of arrays, and their form as plain bytes.

A step's arguments and results are records, so that they can cross to another process. The bytes
are JSON and raw arrays, never pickle: decoding builds registered records and nothing else.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from gpukm.arrays import Array, on_device, to_host

T = TypeVar("T")

_KINDS: dict[str, type] = {}


@dataclass_transform()
def record(kind: type[T]) -> type[T]:
    """Make a dataclass that `encode` accepts. Treat its instances as read-only."""
    _KINDS[kind.__name__] = dataclass(eq=False)(kind)
    return kind


def encode(value: Any) -> bytes:
    """Serialise records, tuples, arrays and JSON scalars, nested to any depth."""
    arrays: list[np.ndarray] = []

    def describe(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic) or on_device(item):
            arrays.append(to_host(item))
            return {"array": len(arrays) - 1, "device": on_device(item)}
        if type(item) in _KINDS.values():
            values = [describe(getattr(item, name)) for name in item.__dataclass_fields__]
            return {"record": type(item).__name__, "fields": values}
        if isinstance(item, tuple):
            return [describe(part) for part in item]
        if item is None or isinstance(item, bool | int | float | str):
            return item
        raise TypeError(f"A step cannot carry a {type(item).__name__}; use records of arrays.")

    stream = io.BytesIO()
    stream.write(json.dumps([describe(value), len(arrays)]).encode() + b"\n")
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode(data: bytes, to_device: Callable[[np.ndarray], Array] = np.asarray) -> Any:
    """The value that `encode` was given. Arrays that were on a device go through `to_device`."""
    stream = io.BytesIO(data)
    description, count = json.loads(stream.readline())
    arrays = [np.load(stream, allow_pickle=False) for _ in range(count)]

    def build(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(build, item))
        if not isinstance(item, dict):
            return item
        if "record" in item:
            return _KINDS[item["record"]](*map(build, item["fields"]))
        array = arrays[item["array"]]
        return to_device(array) if item["device"] else array

    return build(description)
