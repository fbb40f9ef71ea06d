"""CuPy's functions that make arrays, and that move them to and from the device."""

import numpy as np

from tests.emulator import memory
from tests.emulator.array import ndarray, unwrap, upload, wrap
from tests.emulator.machine import active

__all__ = [
    "array",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "asnumpy",
    "empty",
    "empty_like",
    "from_dlpack",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = (fill_value if isinstance(fill_value, ndarray) else np.array(fill_value)).dtype
    result = empty(shape, dtype, order)
    result[...] = fill_value
    return result


def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(prototype, dtype=None):
    if not isinstance(prototype, ndarray):
        raise TypeError(f"Unsupported type {type(prototype)}: a device array is needed")
    order = "F" if prototype._values.flags.fnc else "C"
    return empty(prototype.shape, prototype.dtype if dtype is None else dtype, order)


def full_like(a, fill_value, dtype=None):
    result = empty_like(a, dtype)
    result[...] = fill_value
    return result


def zeros_like(a, dtype=None):
    return full_like(a, 0, dtype)


def ones_like(a, dtype=None):
    return full_like(a, 1, dtype)


def array(obj, dtype=None, copy=True, order="K"):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _view_of(obj.__cuda_array_interface__)
    if isinstance(obj, ndarray):
        if obj._allocation.card is not active().current_card:
            obj, copy = obj.copy("K"), False
        return obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
    if isinstance(obj, list | tuple) and any(isinstance(item, ndarray) for item in obj):
        return wrap(np.array([unwrap(item) for item in obj], dtype))
    return upload(np.array(obj, dtype, order=order))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, copy=False, order=order or "K")


def ascontiguousarray(a, dtype=None):
    """Unlike `asarray`, this takes no host array."""
    return _with_order(a, dtype, "C")


def asfortranarray(a, dtype=None):
    return _with_order(a, dtype, "F")


def asnumpy(a, *, order="C"):
    if hasattr(a, "__cuda_array_interface__"):
        return _view_of(a.__cuda_array_interface__).get(order=order)
    return np.asarray(a, order=order)


def from_dlpack(array):
    if array.__dlpack_device__()[0] != 2:
        raise ValueError("The array is not on a CUDA device.")
    return wrap(array.__dlpack__(stream=1).values)


def _with_order(a, dtype, order):
    if not isinstance(a, ndarray):
        raise TypeError(f"Unsupported type {type(a)}: a device array is needed")
    result = a.astype(a.dtype if dtype is None else dtype, order, copy=False)
    return result if result.ndim else result.reshape(1)


def _view_of(interface):
    address, _ = interface["data"]
    shape, dtype = interface["shape"], interface["typestr"]
    if 0 in shape:
        return empty(shape, dtype)
    if not (allocation := memory.allocation_at(address)):
        raise ValueError("__cuda_array_interface__ points to no live device array")
    offset = address - allocation.address
    return wrap(np.ndarray(shape, dtype, np.asarray(allocation), offset, interface.get("strides")))
