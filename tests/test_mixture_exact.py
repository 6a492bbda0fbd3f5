"""The mixture's steps and methods against scikit-learn's, and its freedom from units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from skhmmgmm import GaussianMixtureEM
from skhmmgmm._estimator.mixture_input import read_rows, read_settings
from skhmmgmm._search.mixture import MixtureSearch
from skhmmgmm._search.mixture_starts import StartingRows
from skhmmgmm.datasets import make_gaussian_mixture
from skhmmgmm.exceptions import DegenerateWarning

PARAMETERS = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"


def same_start(X, count, kind, **options):
    """Return both estimators after the same steps."""
    start = GaussianMixture(count, covariance_type=kind, tol=1e9, random_state=0).fit(X)
    options |= {
        "covariance_type": kind,
        "weights_init": np.full(count, 1 / count, X.dtype),
        "means_init": start.means_,
        "precisions_init": start.precisions_,
        "max_iter": 6,
        "tol": 0,
        "reg_covar": 1e-3,
    }
    device = options.pop("device")
    with pytest.warns(ConvergenceWarning):
        return (
            GaussianMixtureEM(count, accelerate=False, device=device, **options).fit(X),
            GaussianMixture(count, **options).fit(X),
        )


@pytest.mark.parametrize(
    ("n_rows", "d", "count", "separation"),
    [(203, 1, 2, 2), (1111, 3, 4, 3), (3001, 13, 9, 9), (700, 101, 2, 2)],
)
def test_steps_and_methods_equal_scikit_learns(n_rows, d, count, separation, kind, device):
    X = make_gaussian_mixture(
        n_rows, n_components=count, n_features=d, separation=separation, random_state=0
    ).X
    ours, peer = same_start(X, count, kind, device=device)
    for name in (*PARAMETERS, "lower_bound_", "lower_bounds_", "n_iter_", "converged_"):
        assert_allclose(getattr(ours, name), getattr(peer, name), 1e-8, 1e-10, err_msg=name)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(peer, name))
    for name in "predict", "predict_proba", "score_samples", "score", "aic", "bic":
        result, expected = getattr(ours, name)(X), getattr(peer, name)(X)
        assert_allclose(result, expected, 1e-8, 1e-12, err_msg=name)


def test_float32_keeps_its_dtype_and_agrees(kind, device):
    X = make_gaussian_mixture(2000, n_features=3, random_state=0).X.astype(np.float32)
    ours, peer = same_start(X, 4, kind, device=device)
    for name in PARAMETERS:
        assert_allclose(getattr(ours, name), getattr(peer, name), 2e-3, 2e-4, strict=True)
    for name in "predict_proba", "score_samples":
        assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), 2e-3, 2e-4, strict=True)


def test_tied_components_far_apart_lose_no_accuracy(device):
    noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    X = np.concat([noise[0], noise[1] + 1e8])
    model = GaussianMixtureEM(2, covariance_type="tied", device=device, random_state=0).fit(X)
    within = np.concat(noise - noise.mean(axis=1, keepdims=True))
    assert_allclose(model.covariances_, np.cov(within.T, bias=True), atol=1e-7)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e10)])
def test_default_clusters_are_free_of_units(scale, shift, kind):
    X = make_gaussian_mixture(600, n_features=3, separation=4, random_state=1).X
    model = GaussianMixtureEM(3, covariance_type=kind, random_state=0)
    assert_array_equal(model.fit_predict(X * scale + shift), model.fit_predict(X))


def test_tight_clusters_far_apart_keep_their_own_spread():
    noise = np.random.default_rng(0).normal(size=(2, 300, 1)) * 1e-6
    model = GaussianMixtureEM(2, random_state=0).fit(np.concat([noise[0], noise[1] + 1e3]))
    assert_allclose(np.sort(model.covariances_.ravel()), np.sort(noise.var(axis=(1, 2))), 1e-5)


def test_posteriors_sum_to_one_in_1000_dimensions(device):
    data = make_gaussian_mixture(
        200, n_features=1000, covariance_type="diag", separation=60, random_state=0
    )
    model = GaussianMixtureEM(
        3, covariance_type="diag", n_init=2, device=device, random_state=0
    )
    assert adjusted_rand_score(model.fit_predict(data.X), data.states) == 1
    assert_allclose(model.predict_proba(np.r_[data.X, data.X * 50]).sum(axis=1), 1)


def test_three_points_get_a_component_each(kind):
    X = np.array([[0, 0], [0, 1], [1, 0]])
    with pytest.warns(DegenerateWarning):
        model = GaussianMixtureEM(3, covariance_type=kind, random_state=0).fit(X)
    assert_allclose(model.means_[model.predict(X)], X, atol=1e-12)
    assert_allclose(model.weights_, 1 / 3)
    assert model.degenerate_.all()


def test_means_init_alone_starts_from_the_nearest_rows():
    X = make_gaussian_mixture(500, n_components=2, random_state=0).X
    means = np.array([[2.0, 0], [-2, 0]])
    model = GaussianMixtureEM(2, means_init=means, max_iter=0, reg_covar=0).fit(X)
    groups = X[X[:, 0] > 0], X[X[:, 0] <= 0]
    assert_allclose(model.means_, means)
    assert_allclose(model.weights_, [len(rows) / len(X) for rows in groups])
    assert_allclose(model.covariances_, [np.cov(rows.T, bias=True) for rows in groups])


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random_from_data", "random"])
def test_every_start_method_recovers_the_parameters(method, kind):
    data = make_gaussian_mixture(20_000, covariance_type=kind, separation=8, random_state=0)
    model = GaussianMixtureEM(3, covariance_type=kind, init_params=method, random_state=0)
    model.fit(data.X)
    truth = data.parameters
    order = np.argsort(-truth["weights"])
    covariances = truth["covariances"] if kind == "tied" else truth["covariances"][order]
    assert_allclose(model.weights_, truth["weights"][order], atol=0.02)
    assert_allclose(model.means_, truth["means"][order], atol=0.1)
    assert_allclose(model.covariances_, covariances, atol=0.15)


def test_acceleration_reaches_plain_ems_optimum_in_fewer_steps(kind):
    X = make_gaussian_mixture(3000, covariance_type=kind, separation=2.5, random_state=3).X
    options = {"covariance_type": kind, "means_init": X[:3], "tol": 1e-10, "max_iter": 50_000}
    plain = GaussianMixtureEM(3, accelerate=False, **options).fit(X)
    quick = GaussianMixtureEM(3, **options).fit(X)
    assert quick.score(X) > plain.score(X) - 1e-8
    assert quick.n_iter_ < plain.n_iter_ / 2


def test_many_clusters_are_all_found():
    data = make_gaussian_mixture(
        20_000,
        n_components=40,
        n_features=20,
        covariance_type="diag",
        separation=12,
        random_state=0,
    )
    model = GaussianMixtureEM(40, covariance_type="diag", random_state=0)
    assert adjusted_rand_score(model.fit_predict(data.X), data.states) > 0.999


def test_an_idle_component_moves_to_where_two_clusters_share_one():
    centres = np.array([[0, 0], [10, 0], [0, 10], [0, 14.0]])
    X = centres.repeat(2000, axis=0) + np.random.default_rng(0).normal(size=(8000, 2))
    estimator = GaussianMixtureEM(4)
    data = read_rows(estimator, X, None, "cpu")
    rows = StartingRows(data, 4, np.random.default_rng(0))
    search = MixtureSearch(rows, read_settings(estimator, 2))
    stuck = search.resumed(
        (
            np.array([0.24, 0.25, 0.5, 0.01]),
            np.array([[0, 0], [10, 0], [0, 12], [1.0, 1]]),
            np.tile(np.eye(2), (4, 1, 1)),
        )
    )
    means = search._mended(stuck.objective.model, stuck).points.details.current.means[0]
    assert np.abs(centres[:, None] - means).sum(axis=2).min(axis=1).max() < 0.2
    assert stuck.points.details.current.weights.max() > 0.49


def test_a_warm_start_goes_on_where_the_fit_stopped():
    X = make_gaussian_mixture(500, separation=2, random_state=0).X
    options = {"means_init": X[:3], "accelerate": False, "tol": 0, "warm_start": True}
    with pytest.warns(ConvergenceWarning):
        twice = GaussianMixtureEM(3, max_iter=3, **options).fit(X).fit(X)
        once = GaussianMixtureEM(3, max_iter=6, **options).fit(X)
    assert_allclose(twice.means_, once.means_)


def test_samples_follow_the_model_in_random_order(kind):
    X = make_gaussian_mixture(500, covariance_type=kind, random_state=0).X
    model = GaussianMixtureEM(3, covariance_type=kind, random_state=0).fit(X)
    rows, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels[:10_000]) / 10_000, model.weights_, atol=0.02)
    again = GaussianMixture(3, covariance_type=kind, means_init=model.means_, tol=1e-6).fit(
        rows
    )
    assert_allclose(again.means_, model.means_, atol=0.08)
    assert_allclose(again.covariances_, model.covariances_, atol=0.12)
    assert_array_equal(model.sample(5)[0], model.sample(5, random_state=0)[0])
    assert not np.allclose(model.sample(5)[0], model.sample(5, random_state=1)[0])


@pytest.mark.parametrize("d", [3, 30])
def test_each_component_s_draws_are_distinct_and_have_its_covariance(d):
    X = make_gaussian_mixture(2000, n_features=d, random_state=0).X
    model = GaussianMixtureEM(3, n_init=1, random_state=0).fit(X)
    rows, labels = model.sample(60_000)
    assert len(np.unique(rows[:, 0])) == len(rows)
    for k, factor in enumerate(model.precisions_cholesky_):
        white = (rows[labels == k] - model.means_[k]) @ factor
        assert_allclose(white.T @ white / len(white), np.eye(d), atol=0.06)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_without_regularisation_a_start_that_collapses_is_dropped(count):
    X = load_iris().data
    for seed in range(10):
        model = GaussianMixtureEM(count, reg_covar=0, random_state=seed).fit(X)
        assert np.linalg.eigvalsh(model.covariances_).min() > 1e-9
        assert not model.degenerate_.any()
        assert model.score(X) * len(X) > -180.2


@pytest.mark.parametrize("n_init", [1, "auto"])
def test_without_regularisation_it_is_an_error_if_every_start_collapses(n_init, kind):
    X = np.repeat([[0.0, 0], [1, 3], [5, 2]], 4, axis=0)
    with pytest.raises(ValueError, match="collapsed"):
        GaussianMixtureEM(3, covariance_type=kind, reg_covar=0, n_init=n_init).fit(X)


@pytest.mark.parametrize("spread", [1e-5, 1e-7])
@pytest.mark.parametrize("n_init", [1, "auto"])
def test_a_narrow_component_beside_a_wide_one_keeps_its_spread(spread, n_init):
    random = np.random.default_rng(0)
    narrow, wide = random.normal(1e-3, spread, 500), random.normal(20, 8, 500)
    model = GaussianMixtureEM(2, n_init=n_init, random_state=0).fit(
        np.r_[narrow, wide][:, None]
    )
    assert_allclose(np.sort(model.covariances_.ravel()), [narrow.var(), wide.var()], 1e-3)
