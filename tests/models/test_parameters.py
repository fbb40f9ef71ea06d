import re

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import gpukm
from gpukm import (
    ConstrainedKMeans,
    GeneralizedKMeans,
    MiniBatchKMeans,
    RobustKMeans,
    StreamingKMeans,
)
from gpukm.models.kmeans_parameters import KMeansParameters
from gpukm.models.parameters import checked
from tests import samples
from tests.fits import assert_identical, fit


def test_the_defaults_and_their_documentation():
    defaults = GeneralizedKMeans().get_params()
    assert defaults == {
        "n_clusters": 8,
        "divergence": "squared_euclidean",
        "centroid": "mean",
        "smoothing": 1e-10,
        "input_transform": None,
        "init": "auto",
        "init_steps": 2,
        "n_init": 1,
        "random_state": None,
        "max_iter": 300,
        "tol": 1e-4,
        "convergence": "relative",
        "empty_cluster": "reseed_farthest",
        "algorithm": "auto",
        "refine": "auto",
        "device": "auto",
        "memory_limit": None,
        "verbose": False,
    }
    for name, value in defaults.items():
        assert f"{name} : default={value!r}" in GeneralizedKMeans.__doc__


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_clusters", value) for value in (0, 2.5, True, "3")),
        *(("tol", value) for value in (-1, np.nan, None)),
        *(("init", value) for value in ("kmeans++", [1.0, 2.0], None)),
        *(("device", value) for value in ("gpu", "cuda:", 0)),
        *(("memory_limit", value) for value in (0, -5, "lots", "2 GB of it")),
        ("divergence", len),
        ("centroid", "median"),
        ("smoothing", 0),
        ("input_transform", "sqrt"),
        ("init_steps", 0),
        ("n_init", 0),
        ("max_iter", 0),
        ("convergence", "never"),
        ("empty_cluster", "keep"),
        ("algorithm", "fast"),
        ("verbose", "yes"),
        ("random_state", 0.5),
    ],
)
def test_a_bad_value_is_refused_at_fit_with_its_name_and_what_would_do(name, value):
    model = GeneralizedKMeans(**{name: value})
    with pytest.raises(ValueError, match=f"^{name} must be .+, but is ") as refusal:
        model.fit(samples.cloud())
    assert repr(value) in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "name", "value", "mode"),
    [
        (RobustKMeans, "outlier_threshold", 2.0, {"robust_mode": "noise"}),
        (StreamingKMeans, "time_unit", "points", {"decay_factor": 0.9}),
        (StreamingKMeans, "time_unit", "points", {"half_life": 100}),
        (ConstrainedKMeans, "constraint_weight", 1.0, {"constraint_mode": "soft"}),
    ],
)
def test_a_parameter_is_refused_outside_its_mode(kind, name, value, mode):
    model = kind(2, random_state=0, **{name: value})
    with pytest.raises(ValueError, match=f"^{name} has no effect with"):
        model.fit(samples.cloud())
    assert model.set_params(**mode).fit(samples.cloud()).n_clusters_ == 2


WITH_ROUNDS = [name for name in gpukm.__all__ if hasattr(getattr(gpukm, name), "init_steps")]
CENTRES = samples.cloud()[:2]


@pytest.mark.parametrize("name", WITH_ROUNDS)
@pytest.mark.parametrize(
    ("init", "case"),
    [("k-means++", "init='k-means++'"), ("random", "init='random'"), (CENTRES, "init given")],
)
def test_init_steps_is_refused_where_the_seeding_has_no_rounds(name, init, case):
    words = f"init_steps has no effect with {case}. Leave it out, or seed with init='k-means||'"
    with pytest.raises(ValueError, match=re.escape(words)):
        getattr(gpukm, name)(2, init=init, init_steps=3).fit(samples.cloud())


@pytest.mark.parametrize("init", ["auto", "k-means||"])
def test_init_steps_acts_where_it_is_accepted(init):
    model = fit(samples.cloud(n=800), 8, init=init, init_steps=7, max_iter=1)
    assert (model.summary_.init, model.summary_.init_steps) == ("k-means||", 7)


@pytest.mark.parametrize("mode", ["noise", "mestimator"])
@pytest.mark.parametrize("init", ["random", CENTRES])
def test_outlier_fraction_is_refused_where_nothing_is_trimmed(mode, init):
    model = RobustKMeans(2, robust_mode=mode, init=init, outlier_fraction=0.2, random_state=0)
    with pytest.raises(ValueError, match=r"^outlier_fraction has no effect with init.*'trim'"):
        model.fit(samples.cloud())
    for remedy in {"outlier_fraction": 0.05}, {"robust_mode": "trim"}, {"init": "k-means++"}:
        assert RobustKMeans(**model.get_params() | remedy).fit(samples.cloud()).n_clusters_ == 2


def test_one_smoothing_serves_a_search_and_acts_where_its_help_says():
    X, names = samples.counts(60), ["squared_euclidean", "l1", "spherical", "kl", "itakura_saito"]
    model = GeneralizedKMeans(2, smoothing=0.01, random_state=0, device="numpy")
    GridSearchCV(model, {"divergence": names}, cv=2, error_score="raise").fit(X)
    for name in names:
        coarse, fine = (fit(X, 2, divergence=name, smoothing=s) for s in (0.01, 1e-10))
        acts = coarse._model.geometry.floor != fine._model.geometry.floor
        assert acts == (name in KMeansParameters.__dataclass_fields__["smoothing"].metadata["help"])
        if not acts:
            assert_identical(coarse, fine)


def test_partial_fit_takes_all_its_rows_as_one_batch_as_in_scikit_learn():
    X, options = samples.cloud(), {"batch_size": 7, "max_iter": 1, "max_no_improvement": 1}
    plain, tuned = (MiniBatchKMeans(2, random_state=0, **given) for given in ({}, options))
    for _ in range(4):
        assert_identical(tuned.partial_fit(X), plain.partial_fit(X))
    assert (tuned.n_steps_, tuned.cluster_weights_.sum()) == (4, 4 * len(X))
    assert "apply only to `fit`" in MiniBatchKMeans.__doc__


@pytest.mark.parametrize(
    ("value", "size"), [(1000, 1000), (2e9, 2 * 10**9), ("2GB", 2 * 10**9), ("1.5 MiB", 3 * 2**19)]
)
def test_sizes(value, size):
    assert checked(KMeansParameters(memory_limit=value)).memory_limit == size


def test_numpy_scalars_serve_as_numbers():
    X = samples.cloud()
    model = fit(X, np.int32(3), tol=np.float32(0.5), random_state=np.uint8(7))
    assert_identical(model, fit(X, 3, tol=0.5, random_state=7))


@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_a_generator_gives_a_new_seed_each_time_and_the_summary_has_it(source):
    X, generator = samples.cloud(), source(5)
    first, second = (fit(X, 6, random_state=generator) for _ in range(2))
    assert first.cost_ != second.cost_
    assert_identical(first, fit(X, 6, random_state=source(5)))
    assert_identical(second, fit(X, 6, random_state=second.summary_.seed))
