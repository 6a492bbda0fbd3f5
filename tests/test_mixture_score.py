"""The score that ranks a mixture's runs and sizes, and weights in a criterion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC

pytestmark = pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.DegenerateWarning")
LABELS = np.repeat([0, 1, 2], 200)


def blobs(random):
    return random.normal(size=(600, 2)) + 8 * np.eye(3)[LABELS, :2]


def point_mass(random):
    return ((LABELS > 0) * random.normal(100 * LABELS, 5))[:, None], LABELS


def marker_column(random):
    return np.c_[blobs(random), LABELS == 0], LABELS


def marker_with_missing_values(random):
    X, labels = marker_column(random)
    X[::7, 2] = np.nan
    return X, labels


def zero_in_one_cluster(random):
    return np.c_[blobs(random), (LABELS > 0) * random.normal(5, 1, 600)], LABELS


def two_units(random):
    celsius = random.normal(15, 8, 600)
    return np.c_[celsius, 1.8 * celsius + 32].round(), 0 * LABELS


def rounded_twice(random):
    return (random.normal(67, 3.5, (2000, 1)).round() * 2.54).round(), np.zeros(2000)


def rounded_with_strays(random):
    X = random.normal(0, 1.5, (600, 1))
    return np.r_[X[:12], X[12:].round()], 0 * LABELS


def slanted_bars(random):
    labels = np.arange(600) % 2
    X = random.normal(size=(600, 2)) * [30, 1] + np.outer(labels, [0, 9])
    return X @ [[0.8, 0.6], [-0.6, 0.8]], labels


@pytest.mark.parametrize(
    "make",
    [
        point_mass,
        marker_column,
        marker_with_missing_values,
        zero_in_one_cluster,
        two_units,
        rounded_twice,
        rounded_with_strays,
        slanted_bars,
    ],
)
def test_the_true_clusters_are_chosen(make):
    X, labels = make(np.random.default_rng(0))
    search = GaussianMixtureIC(random_state=0).fit(X)
    assert search.best_params_["n_components"] == len(set(labels))
    assert adjusted_rand_score(labels, search.predict(X)) > 0.99
    ranked = search.results_["adjusted_bic"][np.argsort(search.results_["rank"])]
    assert np.diff(ranked).min() > -0.01
    assert_allclose(search.results_["bic"][search.best_index_], search.bic(X), atol=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_point_mass_beside_two_clusters_gets_its_component(seed):
    X, labels = point_mass(np.random.default_rng(seed))
    model = GaussianMixtureEM(3, random_state=seed).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) == 1
    assert model.means_[model.degenerate_].round(6).tolist() == [[0]]


@pytest.mark.parametrize(
    ("d", "sizes"), [(10, (15, 20, 100)), (20, (23, 77)), (50, (10, 20, 30))]
)
def test_distant_clusters_of_few_rows_are_not_charged_away(d, sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    X = np.random.default_rng(0).normal(size=(len(labels), d)) + 12 * np.eye(d)[labels]
    found = GaussianMixtureEM(len(sizes), random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels, found) == 1


def test_a_column_repeated_in_other_units_changes_no_cluster(shared):
    X = shared("penguins.csv").drop(columns="label")
    search = GaussianMixtureIC(6, random_state=0)
    labels = search.fit_predict(X)
    both = X.assign(pounds=X["body_mass_g"] / 453.59237)
    assert adjusted_rand_score(labels, search.fit_predict(both)) == 1


@pytest.mark.parametrize("is_flat", [False, True])
def test_the_adjusted_criterion_is_that_of_rows_spread_over_their_cells(is_flat):
    steps = np.array([1.0, 0.5])
    X = (np.random.default_rng(0).normal(0, 1.5, (200, 2)) / steps).round() * steps
    X[:, 1] = X[:, 0] / 2 if is_flat else X[:, 1]
    # The mean of a quadratic over a cell is its mean over these four points.
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * steps / 12**0.5
    spread = (X[:, None] + corners).reshape(-1, 2)
    normal = multivariate_normal(spread.mean(axis=0), np.cov(spread.T, bias=True))
    expected = -2 * normal.logpdf(spread).sum() / 4 + 2 * 5 * 200 / (200 - 4)  # AICc
    search = GaussianMixtureIC(1, covariance_type="full", criterion="aic").fit(X)
    assert_allclose(search.results_["adjusted_aic"], expected, atol=1e-3)


@pytest.mark.parametrize("seed", [2, 3])
def test_survey_weights_give_the_true_size_at_any_scale(seed, device):
    random = np.random.default_rng(seed)
    X, weights = blobs(random), random.lognormal(0, 1, 600)
    search = GaussianMixtureIC(5, covariance_type="spherical", device=device, random_state=0)
    bic = search.fit(X, sample_weight=1000 * weights).results_["bic"][2]
    assert search.best_params_["n_components"] == 3
    n_rows = weights.sum() ** 2 / (weights @ weights)
    expected = -2 * n_rows * search.score(X, sample_weight=weights) + 11 * np.log(n_rows)
    assert_allclose([bic, search.bic(X, 1e-200 * weights)], expected, 1e-6)
    whole = (1e6 * weights).round()
    search.set_params(weight_type="sampling").fit(X, sample_weight=whole)
    assert_allclose([search.results_["bic"][2], search.bic(X, whole)], expected, 1e-6)


def test_a_histogram_is_chosen_as_its_rows_are():
    X = (2 * blobs(np.random.default_rng(0))).round() / 2
    cells, counts = np.unique(X, axis=0, return_counts=True)
    from_rows = GaussianMixtureIC(5, random_state=0).fit(X)
    from_counts = GaussianMixtureIC(5, random_state=0).fit(cells, sample_weight=counts)
    assert from_counts.best_params_["n_components"] == 3
    assert_allclose(*(fit.results_["adjusted_bic"].min() for fit in (from_rows, from_counts)))
