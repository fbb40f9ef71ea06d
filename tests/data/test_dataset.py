"""The promises of the seam, on a plain Dataset and on the hostile one."""

from operator import add

import numpy as np
import pytest

from gpukm import records
from gpukm.arrays import to_host
from gpukm.backends.rows import Cache
from gpukm.data import step, steps
from tests.fits import blocks_of, plain_dataset
from tests.hostile import HostileDataset
from tests.probes import contents, increment, number_rows

X = np.arange(24.0).reshape(12, 2)
WEIGHTS = np.arange(1.0, 13)


def numbered(values, weights):
    return np.column_stack([np.arange(len(values)), values, weights])


@pytest.fixture(params=["plain", "hostile"])
def dataset(request, backend):
    if request.param == "plain":
        return plain_dataset(backend, X, WEIGHTS, cuts=[1, 2, 7])
    return HostileDataset(backend, X, WEIGHTS, most_blocks=8)


def test_a_step_sees_each_row_once_under_its_own_number(dataset):
    assert (dataset.size, dataset.width, dataset.dtype) == (12, 2, np.float64)
    for _ in range(10):
        np.testing.assert_array_equal(sorted(dataset.run(contents)), numbered(X, WEIGHTS))


def test_a_durable_column_takes_each_step_once(dataset):
    dataset.run(number_rows)
    totals = [dataset.run(increment, 10) for _ in range(20)]
    assert totals == [66 + 120 * done for done in range(1, 21)]
    np.testing.assert_array_equal(to_host(dataset.column("count")), np.arange(12) + 200)


def test_a_retried_request_counts_once_and_a_new_one_counts_again(backend):
    (block,) = blocks_of(backend, X)
    steps.answer(block, number_rows.request(1, ()))
    answers = [steps.answer(block, increment.request(number, (1,))) for number in (2, 2, 2, 3)]
    assert list(map(records.decode, answers)) == [78, 78, 78, 90]


def test_a_subset_keeps_its_rows_and_weights_and_numbers_them_afresh(dataset):
    dataset.run(number_rows)
    subset = dataset.subset("third", 2)
    assert subset.size == 4
    np.testing.assert_array_equal(sorted(subset.run(contents)), numbered(X[2::3], WEIGHTS[2::3]))
    with pytest.raises(ValueError, match="No row has third equal to 5"):
        dataset.subset("third", 5)


def test_a_derived_dataset_has_the_column_as_rows_and_columns_of_its_own(dataset):
    dataset.run(number_rows)
    derived = dataset.derive("negated")
    assert (derived.size, derived.width) == (12, 1)
    np.testing.assert_array_equal(sorted(derived.run(contents)), numbered(-X[:, :1], WEIGHTS))
    derived.run(number_rows)
    np.testing.assert_array_equal(to_host(dataset.column("negated")), -X[:, :1])


def test_a_closure_cannot_be_a_step():
    def closure(block):
        return len(block)

    with pytest.raises(TypeError, match="module-level"):
        step(add)(closure)


def test_a_request_can_name_only_a_registered_step(backend):
    (block,) = blocks_of(backend, X)
    with pytest.raises(KeyError, match=r"builtins\.len"):
        steps.answer(block, records.encode(("builtins.len", 1, ())))


def test_a_cache_slot_holds_the_value_of_its_last_key_only():
    cache, builds = Cache(), iter(range(9))
    assert [cache.get("slot", key, builds.__next__) for key in "aabba"] == [0, 0, 1, 1, 2]
    cache.drop("slot")
    assert cache.get("slot", "a", builds.__next__) == 3
