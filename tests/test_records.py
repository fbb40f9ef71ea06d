import math

import numpy as np
import pytest

from gpukm import records
from gpukm.arrays import on_device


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


def test_only_arrays_that_were_on_a_device_go_back_to_one(cuda):
    host, device = records.decode(records.encode((np.ones(2), cuda.arange(3))), cuda.asarray)
    assert (on_device(host), on_device(device)) == (False, True)
    assert device.tolist() == [0, 1, 2]


@pytest.mark.parametrize("value", [[1], {"a": 1}, len, object(), Parcel("nested", {1})])
def test_anything_else_is_refused(value):
    with pytest.raises(TypeError, match="cannot carry"):
        records.encode(value)


def test_an_array_of_objects_is_not_pickled():
    with pytest.raises(ValueError, match="pickle"):
        records.encode(np.array([None]))
