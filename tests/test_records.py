import math

import numpy as np
import pytest

from gpukm import records
from gpukm.arrays import Array, on_device


@records.record
class Parcel:
    label: str
    content: object


@pytest.mark.parametrize(
    "value", [None, True, 2**63 - 1, 0.1, -math.inf, 5e-324, "a\nµ", (), (1, (2.0, None))]
)
def test_plain_values_come_back_with_their_types(value):
    assert repr(records.decode(records.encode(value))) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.array([np.nan, np.inf, -0.0], "float32"),
        np.arange(12).reshape(3, 4)[::-1, ::2],
        np.ones((2, 3), order="F"),
        np.zeros((0, 5), "int32"),
        np.array(True),
    ],
)
def test_arrays_come_back_bit_for_bit_from_inside_records(array):
    parcel = records.decode(records.encode(Parcel("outer", (Parcel("inner", array), 7))))
    inner, seven = parcel.content
    assert (parcel.label, type(inner), seven) == ("outer", Parcel, 7)
    np.testing.assert_array_equal(inner.content, array, strict=True)
    assert inner.content.tobytes() == array.tobytes()


@records.record
class Split:
    host: np.ndarray
    anywhere: Array


def test_arrays_go_to_the_readers_device_unless_their_field_is_for_the_host(cuda):
    sent = Split(np.ones(2), np.ones(1)), cuda.arange(3)
    split, bare = records.decode(records.encode(sent), cuda.asarray)
    assert list(map(on_device, (split.host, split.anywhere, bare))) == [False, True, True]
    assert records.decode(records.encode(bare)).tolist() == [0, 1, 2]


def test_decoded_arrays_are_aligned_and_writable():
    arrays = records.decode(records.encode((np.ones(3, "int8"), np.ones(3), np.ones(1, "float32"))))
    assert all(array.flags.aligned and array.flags.writeable for array in arrays)


@pytest.mark.parametrize("value", [[1], {"a": 1}, len, object(), Parcel("nested", {1})])
def test_anything_else_is_refused(value):
    with pytest.raises(TypeError, match="cannot carry"):
        records.encode(value)


def test_an_array_of_objects_is_not_pickled():
    with pytest.raises(TypeError, match="array of object"):
        records.encode(np.array([None]))
