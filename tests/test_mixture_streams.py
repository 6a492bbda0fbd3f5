"""A mixture's `partial_fit`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

from skhmmgmm import GaussianMixtureEM
from skhmmgmm._search import summary
from skhmmgmm.datasets import make_gaussian_mixture
from skhmmgmm.exceptions import DegenerateWarning


def rows(kind="full", n_rows=20_000):
    return make_gaussian_mixture(
        n_rows, n_components=4, n_features=3, covariance_type=kind, separation=4, random_state=0
    ).X


def streamed(model, X, n_batches, **options):
    for batch in np.array_split(X, n_batches):
        model.partial_fit(batch, **options)
    return model


@pytest.mark.parametrize("has_gaps", [False, True])
def test_one_pass_comes_close_to_the_batch_fit(has_gaps, kind):
    X = rows(kind)
    X[np.random.default_rng(0).random(X.shape) < 0.1 * has_gaps] = np.nan
    model = GaussianMixtureEM(4, covariance_type=kind, random_state=0)
    assert streamed(model, X, 100).score(X) > model.fit(X).score(X) - 0.01


def test_one_pass_comes_close_on_real_data(shared):
    X = shared("gvhd.csv").drop(columns="sample").sample(frac=1, random_state=0).to_numpy()
    model = GaussianMixtureEM(3, random_state=0)
    assert streamed(model, X, 100).score(X) > model.fit(X).score(X) - 0.01


def test_a_stream_follows_fit_survives_pickling_and_does_not_grow(device):
    X = rows()
    model = GaussianMixtureEM(4, random_state=0).fit(X[:500]).set_params(device=device)
    first = model.score(X)
    stored = pickle.dumps(streamed(model, X[:10_000], 10))
    resumed = streamed(pickle.loads(stored), X[10_000:], 10)
    assert_array_equal(resumed.means_, streamed(model, X[10_000:], 10).means_)
    assert model.score(X) > first + 0.01
    assert len(pickle.dumps(model)) < len(stored) + 20 < 4000


def test_weights_equal_repeats_in_a_stream(kind):
    X, weights = rows(kind, 600), np.arange(300) % 3
    models = [GaussianMixtureEM(2, covariance_type=kind, random_state=0) for _ in range(2)]
    models[0].fit(X[:300]).partial_fit(X[300:], sample_weight=weights)
    models[1].fit(X[:300]).partial_fit(X[300:].repeat(weights, axis=0))
    assert_allclose(models[0].covariances_, models[1].covariances_)


def test_a_large_first_batch_is_a_full_fit():
    X, model = rows(), GaussianMixtureEM(4, random_state=0)
    assert_array_equal(model.partial_fit(X).means_, model.fit(X).means_)


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        ({}, 2, "X has 2 features"),
        ({"n_components": 3}, 3, "n_components or covariance_type changed"),
        ({"reg_covar": "auto"}, 3, "reg_covar changed"),
    ],
)
def test_a_stream_refuses_changes_and_stays_as_it_was(change, columns, message):
    X = rows(n_rows=300)
    model = GaussianMixtureEM(2, reg_covar=1e-6, random_state=0).fit(X)
    before = model.means_.copy()
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).partial_fit(X[:, :columns])
    assert_array_equal(model.means_, before)


def blobs(n_rows=4500):
    """Return three clusters of unlike shapes, one after the other."""
    random, labels = np.random.default_rng(1), np.arange(n_rows) * 3 // n_rows
    shapes = np.eye(3) + 0.3 * random.normal(size=(3, 3, 3))
    return np.vecdot(shapes[labels], random.normal(size=(n_rows, 1, 3))) + 7 * np.eye(3)[labels]


def shortfall(model, X, sample_weight=None):
    best = clone(model).fit(X, sample_weight=sample_weight)
    return best.score(X, None, sample_weight) - model.score(X, None, sample_weight)


@pytest.mark.parametrize("order", ["cluster", "column"])
def test_a_sorted_stream_comes_close_to_the_batch_fit(order, kind):
    X = blobs()
    X = X if order == "cluster" else X[np.argsort(X[:, 0])]
    model = streamed(GaussianMixtureEM(3, covariance_type=kind, random_state=0), X, 8)
    assert shortfall(model, X) < 0.02


def test_a_sorted_stream_of_real_data_comes_close(shared):
    X = shared("gvhd.csv").drop(columns="sample").sort_values("CD3").to_numpy()
    assert shortfall(streamed(GaussianMixtureEM(3, random_state=0), X, 10), X) < 0.02


def test_a_sorted_stream_takes_weights_missing_values_and_float32(device):
    X, random = blobs().astype(np.float32), np.random.default_rng(0)
    X[random.random(X.shape) < 0.1] = np.nan
    weights = random.exponential(np.linspace(0.1, 0.5, len(X)))
    model = GaussianMixtureEM(3, n_init=4, random_state=0, device=device)
    for part in np.array_split(np.arange(len(X)), 5):
        model.partial_fit(X[part], sample_weight=weights[part])
    assert model.means_.dtype == np.float32
    assert shortfall(model.set_params(device="cpu"), X, weights) < 0.02


@pytest.mark.filterwarnings("ignore:Components")  # the cluster's first row is a point mass
def test_a_late_cluster_is_found_row_by_row_after_a_fit():
    X = blobs(600)[:450]
    model = GaussianMixtureEM(3, random_state=0).fit(X[:400])
    assert shortfall(streamed(model, X[400:], 50), X) < 0.02


def test_rows_that_showed_no_drift_count_in_a_later_refit(kind):
    X, random = blobs(15_000), np.random.default_rng(0)
    X[:10_000] = random.permutation(X[:10_000])
    model = GaussianMixtureEM(3, covariance_type=kind, random_state=0)
    model.partial_fit(X[:2500]).partial_fit(X[2500:4000]).partial_fit(X[4000:10_000])
    assert model._stream["familiar"] is not None
    assert shortfall(model.partial_fit(X[10_000:]), X) < 0.02


def test_a_diagonal_stream_of_many_features_takes_a_late_cluster():
    X = np.c_[blobs(9000), np.random.default_rng(0).normal(size=(9000, 20))]
    X[:6000] = np.random.default_rng(0).permutation(X[:6000])
    model = streamed(GaussianMixtureEM(3, covariance_type="diag", random_state=0), X, 4)
    assert shortfall(model, X) < 0.02


def test_components_keep_their_numbers_while_the_weights_change():
    X = blobs()
    model = GaussianMixtureEM(3, random_state=0).partial_fit(X[::10])
    labels = model.predict(7 * np.eye(3))
    for batch in np.array_split(X, 6):
        assert_array_equal(model.partial_fit(batch).predict(7 * np.eye(3)), labels)


def test_a_stream_does_not_claim_to_have_converged():
    X, model = rows(n_rows=4000), GaussianMixtureEM(4, random_state=0)
    assert model.partial_fit(X[:3000]).converged_
    assert not model.partial_fit(X[3000:]).converged_
    assert not model.partial_fit(X[3000:] + 50).converged_


def test_a_constant_column_stays_flagged_through_refits():
    X, model = np.c_[blobs(900), np.full(900, 0.3)], GaussianMixtureEM(3, random_state=0)
    with pytest.warns(DegenerateWarning):
        streamed(model.fit(X[:300]), X[300:], 2)
    assert model.degenerate_.all()


def test_a_drifting_stream_s_pickle_is_bounded_and_holds_no_rows():
    X = rows(n_rows=6000) + np.linspace(0, 50, 6000)[:, None]
    model, sizes = GaussianMixtureEM(2, n_init=2, random_state=0), []
    for batch in np.split(X, 6):
        sizes.append(len(pickle.dumps(model.partial_fit(batch))))
        means = model._stream["clusters"][1]
        assert (cdist(X, means).min(axis=1) < 1e-9).mean() < 0.005
    assert max(sizes) < 18_000
    resumed = pickle.loads(pickle.dumps(model))
    assert_array_equal(resumed.partial_fit(X).means_, model.partial_fit(X).means_)


def test_a_summary_and_its_synthetic_rows_keep_the_moments_of_the_data():
    X = blobs(300)
    single = summary.Clusters(np.ones(300), X, np.zeros((300, 3, 3)))
    clusters = summary.condense(single, 7, np.ones(3))
    values, weights = summary.synthetic_rows(clusters, 100, np.random.default_rng(0))
    assert len(clusters.counts) == 7
    assert_allclose(weights @ values, X.sum(axis=0))
    assert_allclose(np.cov(values.T, aweights=weights, ddof=0), np.cov(X.T, ddof=0))


def test_rounding_errors_in_a_flat_column_do_not_widen_the_others():
    covariances = np.array([[[1, 1e-13], [1e-13, 1e-32]], np.eye(2)])
    clusters = summary.Clusters(np.ones(2), np.zeros((2, 2)), covariances)
    values, weights = summary.synthetic_rows(clusters, 50, np.random.default_rng(0))
    assert_allclose(np.average(values**2, 0, weights), [1, 0.5])


@pytest.mark.parametrize("name", ["mixture midway", "mixture"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_release_s_streams_go_on_to_a_new_cluster(name):
    model, _ = pickle.loads((Path(__file__).parent / "stored/0.1.0.pickle").read_bytes())[name]
    assert "early_rows" not in model._stream
    centre, n_rows = model.weights_ @ model.means_, 60 if name == "mixture midway" else 120
    late = np.random.default_rng(0).normal(50, size=(40, 2))
    order = np.argsort(model.partial_fit(late).means_[:, 0])
    assert_allclose(model.weights_[order], np.array([n_rows, 40]) / (n_rows + 40))
    # A summary gives each row with missing values to one component, and so fills it otherwise.
    assert_allclose(model.means_[order], [centre, late.mean(axis=0)], atol=0.15)
