"""The primitives that compare rows with centres, against brute force."""

import math

import numpy as np
import pytest

from gpukm.arrays import to_host
from gpukm.data import Block
from gpukm.divergences.geometry import Geometry
from tests import references, samples

FLOOR = 1e-50
DTYPES = ["float32", "float64"]
COSTS = [(name, "mean") for name in references.NAMES if name != "generalized_i"]
COSTS += [(name, "dual") for name in ("generalized_i", "itakura_saito", "logistic")]


class Scene:
    """Rows and centres on a back end, beside the brute-force answers."""

    def __init__(self, backend, name, rule, X, C, weights=None, transform=None, layout=None):
        xp, geometry = backend.xp, Geometry(name, "{}", rule, transform, floor=FLOOR)
        values = layout(xp, X) if layout else xp.asarray(X)
        block = Block(backend, values, None if weights is None else xp.asarray(weights))
        self.backend, self.rows = backend, block.rows(geometry)
        self.centres = geometry.points(xp.asarray(C))
        self.problem = name, references.transformed(X, transform), C, rule, FLOOR
        self.costs = references.costs(*self.problem)
        self.slack = references.rounding(*self.problem)

    def direct(self):
        """The back end's own float64 costs: its logarithm may round in its own way."""
        n, k = self.costs.shape
        labels = self.backend.xp.asarray(np.tile(np.arange(k, dtype="int32"), n))
        index = self.backend.xp.asarray(np.repeat(np.arange(n), k))
        return to_host(self.backend.paired(self.rows, self.centres, labels, index)).reshape(n, k)

    def assert_costs(self, found, relative=0.0):
        assert (found >= 0).all()
        assert (abs(found - self.costs) <= self.slack + relative * self.costs).all()

    def assert_assigned(self):
        labels = to_host(self.backend.assign(self.rows, self.centres))
        references.assert_nearest(labels, *self.problem)
        np.testing.assert_array_equal(
            labels, self.direct().argmin(axis=1).astype("int32"), strict=True
        )

    def assert_screened(self, weights):
        """Screens every centre as a trial, with the last as the only seed so far."""
        direct = self.direct()
        closest = direct[:, -1].copy()
        gains, reached = self.backend.screen(
            self.rows, self.centres, self.backend.xp.asarray(closest)
        )
        falls = np.maximum(closest[:, None] - direct, 0)
        exact = np.array([math.fsum(weights * column) for column in falls.T])
        least, most = to_host(gains)
        # Summing the bounds rounds too, which seeding allows for with ten times this margin.
        assert (least <= exact * (1 + 1e-7)).all()
        assert (most >= exact * (1 - 1e-7)).all()
        flagged = (to_host(reached)[:, None] >> np.arange(len(exact))) & 1
        assert flagged[(falls > 0) & (weights[:, None] > 0)].all()
        return least, most


@pytest.mark.parametrize("kind", samples.AWKWARD)
@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_labels_are_the_argmin_of_the_direct_cost(backend, name, rule, kind):
    for dtype in DTYPES:
        scene = Scene(backend, name, rule, *samples.awkward(kind, name, dtype))
        scene.assert_costs(scene.direct())
        scene.assert_assigned()


@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_nearest_ranks_by_direct_cost_and_pairwise_has_nine_digits(backend, name, rule):
    for number, kind in enumerate(samples.AWKWARD):
        scene = Scene(backend, name, rule, *samples.awkward(kind, name, DTYPES[number % 2], n=24))
        direct = scene.direct()
        labels, costs = map(to_host, backend.nearest(scene.rows, scene.centres, 4))
        np.testing.assert_array_equal(labels, direct.argsort(kind="stable")[:, :4], kind)
        np.testing.assert_array_equal(costs, np.sort(direct)[:, :4], kind)
        matrix = backend.pairwise(scene.rows, scene.centres, "float64", False)
        scene.assert_costs(to_host(matrix), relative=2e-9)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_screening_bounds_contain_the_exact_gains(backend, name, rule, dtype):
    for kind in samples.AWKWARD:
        X, C = samples.awkward(kind, name, dtype, n=40)
        weights = samples.whole_weights(40) if dtype == "float64" else None
        counted = np.ones(40) if weights is None else weights
        if name == "spherical":
            counted = counted * X.any(axis=1)
        least, most = Scene(backend, name, rule, X, C, weights).assert_screened(counted)
        if kind == "plain":
            assert (most - least).max() < 0.05 * most.max()


def test_screening_takes_31_trials(backend):
    X = samples.cloud(n=71, dtype="float32")
    Scene(backend, "squared_euclidean", "mean", X[:40], X[40:]).assert_screened(np.ones(40))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 2), (2, 3, 1), (17, 2, 17), (63, 15, 9), (65, 17, 33), (129, 33, 7), (257, 8, 130),
     (33, 130, 5), (5, 1537, 3)],
    ids=str,
)  # fmt: skip
def test_shapes_that_fill_no_tile(backend, name, shape):
    n, d, k = shape
    both = samples.cloud(name, n + k, d, dtype=DTYPES[d % 3 == 0])
    scene = Scene(backend, name, "mean", both[:n], both[n:])
    references.assert_nearest(to_host(backend.assign(scene.rows, scene.centres)), *scene.problem)


@pytest.mark.parametrize("name", ["squared_euclidean", "itakura_saito", "l1", "spherical"])
@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_any_strides(backend, name, layout):
    for dtype in DTYPES:
        X, C = samples.awkward("rows_between_centres", name, dtype, n=37, d=19)
        scene = Scene(backend, name, "mean", X, C, layout=samples.LAYOUTS[layout])
        scene.assert_costs(scene.direct())
        scene.assert_assigned()
        scene.assert_screened(np.ones(37))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "l1", "spherical"])
@pytest.mark.parametrize("transform", ["log1p", "epsilon_shift", "normalize"])
def test_rows_are_transformed_on_the_fly(backend, name, transform):
    X, C = samples.counts(40).astype("float32"), samples.cloud("logistic", 5, 5)
    X[3] = 0
    scene = Scene(backend, name, "mean", X, C, transform=transform)
    np.testing.assert_allclose(scene.direct(), scene.costs, rtol=1e-12, atol=1e-14)
    labels = to_host(backend.assign(scene.rows, scene.centres))
    np.testing.assert_array_equal(labels, scene.direct().argmin(axis=1))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "l1"])
def test_what_was_cached_for_other_centres_changes_no_label(backend, name):
    X, C = samples.awkward("centres_one_ulp_apart", name, "float32")
    for scale in (1e20, 1e-20):
        scene = Scene(backend, name, "mean", X, C)
        backend.assign(scene.rows, backend.xp.asarray(samples.cloud(name, 40, 9) * scale))
        scene.assert_assigned()


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_nothing_made_in_one_frame_is_used_in_the_next(backend, name):
    scene = Scene(backend, name, "mean", *samples.awkward("plain", name, "float32", n=20))
    others = backend.xp.asarray(samples.cloud(name, 30, 9, seed=1) + 5)
    backend.assign(scene.rows, others)
    backend.screen(scene.rows, others, backend.xp.ones(20))
    scene.rows.cache.drop("frame")
    scene.assert_assigned()
    scene.assert_screened(np.ones(20))


@pytest.mark.gpu
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True)
@pytest.mark.parametrize("kind", samples.AWKWARD)
@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "l1", "spherical"])
def test_many_tiles_of_awkward_rows_on_a_real_card(backend, name, kind):
    """Tensor cores round in their own way, which no emulator shows."""
    X, C = samples.awkward(kind, name, "float32", n=5000, d=200, k=150)
    geometry, xp = Geometry(name, floor=FLOOR), backend.xp
    rows, centres = Block(backend, xp.asarray(X)).rows(geometry), geometry.points(xp.asarray(C))
    direct = [to_host(backend.paired(rows, centres[j : j + 1])) for j in range(len(C))]
    np.testing.assert_array_equal(to_host(backend.assign(rows, centres)), np.argmin(direct, axis=0))


def test_paired_defaults_to_every_row_and_the_first_centre(backend):
    scene = Scene(backend, "l1", "mean", *samples.awkward("plain", "l1", "float32"))
    found = backend.paired(scene.rows, scene.centres)
    np.testing.assert_array_equal(to_host(found), scene.costs[:, 0])


def test_settle_takes_a_choice_of_rows(backend):
    scene = Scene(backend, "kl", "mean", *samples.awkward("plain", "kl", "float64"))
    index = np.array([69, 3, 3, 0])
    labels = backend.settle(scene.rows, scene.centres, backend.xp.asarray(index))
    np.testing.assert_array_equal(to_host(labels), scene.costs[index].argmin(axis=1))
