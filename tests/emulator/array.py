"""`cupy.ndarray`: a NumPy array in device memory, behind a wrapper as strict as CuPy.

Its arithmetic and most of its methods are attached from the tables in `routines`.
"""

from types import SimpleNamespace

import numpy as np

from tests.emulator import memory, streams
from tests.emulator.machine import Device, active

SCALARS = (bool, int, float, complex, np.bool_, np.number)


class ndarray:  # noqa: N801 - CuPy's name
    __slots__ = ("__weakref__", "_allocation", "_values")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, *, order="C"):
        self._values = memory.allocate(shape, dtype, order)
        self._allocation = memory.owner(self._values)

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    device = property(lambda self: Device(self._allocation.card.index))
    T = property(lambda self: wrap(self._values.T))

    @property
    def data(self):
        address = self._values.__array_interface__["data"][0] if self._allocation.size else 0
        return SimpleNamespace(ptr=address, device_id=self._allocation.card.index)

    @property
    def flags(self):
        flags = self._values.flags
        return _Flags(C_CONTIGUOUS=flags.c_contiguous, F_CONTIGUOUS=flags.f_contiguous)

    # Leaving the device

    def get(self, *, order="C"):
        machine = active()
        machine.synchronisations += 1
        machine.bytes_to_host += self.nbytes
        return self._values.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return f"device {self._values!r}"  # Uncounted, so that pytest can print after the exit.

    def __reduce__(self):
        return upload, (self.get(order="A"),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr, False),
            "stream": 1,
        }

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return SimpleNamespace(values=self._values)  # Only this emulator could use a real capsule.

    def __dlpack_device__(self):
        return 2, self.device.id  # kDLCUDA

    # Views and copies

    def view(self, dtype=None):
        return wrap(self._values.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape):
        return self._rearranged(self._values.reshape(*shape))

    def ravel(self):
        return self._rearranged(self._values.ravel())

    def transpose(self, *axes):
        return wrap(self._values.transpose(*axes))

    def flatten(self):
        return wrap(unwrap(self).flatten())

    def copy(self, order="C"):
        """A copy on the current card. This is how an array moves between cards."""
        return wrap(self._values.copy(order), keep_order=True)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def astype(self, dtype, order="K", *, copy=True):
        with np.errstate(all="ignore"):
            if self.dtype != dtype:
                unwrap(self)
                return wrap(flushed(flushed(self._values).astype(dtype, order)), keep_order=True)
            converted = self._values.astype(dtype, order, copy=copy)
        return self if converted is self._values else self._rearranged(converted, keep_order=True)

    def _rearranged(self, values, keep_order=False):
        if memory.owner(values) is None:
            unwrap(self)  # A view can be taken from anywhere, but a copy runs a kernel.
        return wrap(values, keep_order)

    # Indexing and writing

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        # An index out of range raises here. CuPy would wrap an array of them around in silence.
        return self._rearranged(self._values[unwrap_key(key)])

    def __setitem__(self, key, value):
        target, key, value = unwrap(self), unwrap_key(key), unwrap_operand(value)
        with np.errstate(all="ignore"):
            if isinstance(value, np.ndarray) and value.ndim:
                if value.shape[0] == 1 and value.ndim > target[key].ndim:
                    raise ValueError("Out shape is mismatched")  # NumPy would drop the axis.
                if value.dtype != self.dtype:
                    value = flushed(flushed(value).astype(self.dtype))
            target[key] = value
            if np.ndim(value) and any(isinstance(part, np.ndarray) for part in key):
                _refuse_rival_writes(target[key], value)

    def fill(self, value):
        if np.ndim(unwrap_operand(value)):
            raise ValueError("non-scalar cupy.ndarray cannot be used for fill")
        self[...] = value

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"Only a NumPy array of {self.dtype} can be copied to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch: {self.shape} and {arr.shape}")
        if not self._values.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        active().bytes_to_device += arr.nbytes
        if stream is None:
            self._values[...] = arr
        elif not streams.is_pinned(arr):
            raise ValueError("A copy from pageable memory would not overlap with kernels")
        else:
            active().overlapped_copies += 1
            stream.queue(lambda: np.copyto(self._values, arr))


class _Flags(dict):
    c_contiguous = property(lambda self: self["C_CONTIGUOUS"])
    f_contiguous = property(lambda self: self["F_CONTIGUOUS"])


def flushed(values):
    """With subnormal float32 numbers as zeros, which is how CuPy's kernels read and write them."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype != np.float32:
        return values
    small = (abs(values) < np.finfo("float32").tiny) & (values != 0)
    return np.where(small, np.copysign(np.float32(0), values), values) if small.any() else values


def _refuse_rival_writes(written: np.ndarray, values: np.ndarray) -> None:
    if not ((written == values) | (values != values)).all():
        raise ValueError("An index repeats with different values. On a GPU any of them may win.")


def wrap(values, keep_order=False) -> ndarray:
    """NumPy's result as a device array: a view if it is in device memory, or else a copy there.

    CuPy lays results out in C order whatever the order of the operands, except in conversions.
    """
    values = np.asarray(values)
    if (allocation := memory.owner(values)) is None:
        fortran = keep_order and values.flags.fnc
        result = ndarray(values.shape, values.dtype, order="F" if fortran else "C")
        result._values[...] = values
        return result
    view = object.__new__(ndarray)
    view._values, view._allocation = values, allocation
    return view


def upload(values: np.ndarray) -> ndarray:
    """A copy of a host array on the current card."""
    active().bytes_to_device += values.nbytes
    return wrap(values, keep_order=True)


def unwrap(array) -> np.ndarray:
    """The values of an array that a kernel on the current card is about to use."""
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}: a device array is needed")
    if array._allocation.card is not active().current_card:
        raise ValueError(
            f"The array is on device {array._allocation.card.index} (or on an earlier emulated "
            f"machine), and the current device is {active().current_card.index}."
        )
    return array._values


def unwrap_operand(value):
    """Like `unwrap`, where a scalar will do as well."""
    return value if isinstance(value, SCALARS) else unwrap(value)


def unwrap_key(key) -> tuple:
    """An index for NumPy. Unlike an operand, it may hold host arrays."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | np.ndarray):
            part = upload(np.asarray(part))
        if isinstance(part, ndarray):
            part = unwrap(part)
            if part.dtype == bool:
                active().synchronisations += 1  # The host must learn how many are selected.
        parts.append(part)
    # With an ellipsis, NumPy gives one element as CuPy does: as a 0-d view.
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)
