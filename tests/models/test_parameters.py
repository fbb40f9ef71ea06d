import numpy as np
import pytest

from gpukm import ConstrainedKMeans, GeneralizedKMeans, RobustKMeans, StreamingKMeans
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
