"""A user's own divergence runs on every device, and saves."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

import gpukm
from gpukm.divergences import Domain, ItakuraSaito, namespace, register
from tests import samples
from tests.custom_divergences import MATRIX, Exponential, Mahalanobis
from tests.fits import fit, run_python

RULES = ["mean", "dual", "gradient"]


@register
class Burg(gpukm.Divergence):
    """Itakura-Saito again, through the generic route, with a domain and smoothing."""

    name, logarithmic, domain = "test_burg", True, Domain(0.0, remedy="Square the amplitudes.")

    def generator(self, x):
        return -namespace(x).log(self.smooth(x)).sum(axis=-1)

    def grad(self, x):
        return -1 / self.smooth(x)

    def inv_grad(self, theta):
        return -1 / theta


@pytest.mark.parametrize("rule", RULES)
def test_a_separable_divergence_ends_at_a_fixed_point_of_its_rule(device, rule):
    X = samples.cloud(n=40)
    model = fit(X, 3, device, divergence=Exponential(), centroid=rule, tol=0)
    x, c = X[:, None], model.cluster_centers_[None]
    x, c = (c, x) if rule == "dual" else (x, c)
    costs = (np.exp(x) - np.exp(c) * (1 + x - c)).sum(axis=2)
    np.testing.assert_array_equal(model.labels_, costs.argmin(axis=1))
    np.testing.assert_allclose(model.transform(X), costs, rtol=1e-8, atol=1e-13)
    assert model.cost_ == pytest.approx(costs.min(axis=1).sum(), rel=1e-12)
    for j, centre in enumerate(model.cluster_centers_):
        rows = X[model.labels_ == j]
        expected = rows.mean(axis=0) if rule == "mean" else np.log(np.exp(rows).mean(axis=0))
        np.testing.assert_allclose(centre, expected, atol=1e-13)


@pytest.mark.parametrize("rule", RULES)
def test_mahalanobis_is_k_means_on_whitened_rows(device, rule):
    X, whiten = samples.cloud(), np.linalg.cholesky(MATRIX)
    model = fit(X, X[:3], device, divergence=Mahalanobis(MATRIX), centroid=rule, tol=0)
    expected = KMeans(3, init=X[:3] @ whiten, n_init=1, tol=0).fit(X @ whiten)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_ @ whiten, expected.cluster_centers_)
    assert 2 * model.cost_ == pytest.approx(expected.inertia_)


@pytest.mark.parametrize("rule", RULES)
def test_a_copy_of_a_built_in_divergence_gives_its_clusters(device, rule):
    X = samples.cloud("itakura_saito", 40)
    ours, theirs = (
        fit(X, 3, device, divergence=divergence, centroid=rule, max_iter=4)
        for divergence in (Burg(), ItakuraSaito())
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.cost_ == pytest.approx(theirs.cost_, rel=1e-10)


def test_its_own_domain_is_enforced_with_its_own_remedy(device):
    with pytest.raises(ValueError, match=r"row 1, column 0 is -2\.0.*Square the amplitudes"):
        fit([[1.0], [-2.0]], 1, device, divergence="test_burg")


def test_it_saves_with_its_parameters(tmp_path):
    X = samples.cloud()
    model = fit(X, 3, divergence=Mahalanobis(MATRIX))
    model.save(tmp_path / "model")
    loaded = gpukm.load(tmp_path / "model")
    assert (type(loaded.divergence), loaded.divergence.matrix) == (Mahalanobis, MATRIX)
    np.testing.assert_allclose(loaded.transform(X), model.transform(X), rtol=1e-12)


def test_loading_it_where_it_is_not_registered_says_so_and_imports_nothing(tmp_path):
    fit(samples.cloud(), 3, divergence="test_exponential").save(tmp_path / "model")
    script = """
        import sys, gpukm
        try:
            gpukm.load(sys.argv[1])
        except ValueError as error:
            print(error)
        assert "tests.custom_divergences" not in sys.modules
    """
    message = run_python(script, tmp_path / "model")
    assert "test_exponential" in message
    assert "register" in message


def test_an_unregistered_subclass_does_not_pass_for_its_parent():
    class Changed(Exponential):
        pass

    with pytest.raises(ValueError, match="Changed is not registered"):
        fit(samples.cloud(), 3, divergence=Changed())
    with pytest.raises(ValueError, match="`name` of its own"):
        register(Changed)


def test_a_name_that_is_taken_is_refused():
    class Impostor(Exponential):
        name = "KL"

    with pytest.raises(ValueError, match="belongs to KullbackLeibler"):
        register(Impostor)


def test_parameters_must_be_json():
    with pytest.raises(ValueError, match="JSON value"):
        fit(samples.cloud(), 3, divergence=Mahalanobis(np.eye(3)))
