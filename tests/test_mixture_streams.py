"""Online EM."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skhmmgmm import GaussianMixtureEM
from skhmmgmm.datasets import make_gaussian_mixture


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
    assert len(pickle.dumps(model)) < len(stored) + 20 < 3000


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
