"""Weights, missing values and imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer
from skhmmgmm.datasets import make_gaussian_mixture


def holed(X, share=0.25):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)


def full_covariances(model):
    count, d = model.means_.shape
    covariances = model.covariances_
    if model.covariance_type in ("diag", "spherical"):
        return covariances.reshape(count, -1, 1) * np.eye(d)
    return np.broadcast_to(covariances, (count, d, d))


def conditionals(model, X):
    """Return log-joints (n, K), and each row's means and covariances, by the textbook."""
    (count, d), n_rows = model.means_.shape, len(X)
    joints = np.tile(np.log(model.weights_), (n_rows, 1))
    means, spreads = np.empty((n_rows, count, d)), np.empty((n_rows, count, d, d))
    for k, (mean, cov) in enumerate(zip(model.means_, full_covariances(model), strict=True)):
        for t, x in enumerate(X):
            seen = ~np.isnan(x)
            inner = cov[np.ix_(seen, seen)]
            gain = cov[:, seen] @ np.linalg.inv(inner)
            means[t, k] = mean + gain @ (x - mean)[seen]
            spreads[t, k] = cov - gain @ cov[seen]
            if seen.any():
                joints[t, k] += multivariate_normal.logpdf(x[seen], mean[seen], inner)
    return joints, means, spreads


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("d", "count"), [(1, 2), (4, 3), (3, 9)])
@pytest.mark.kernels
def test_gaps_are_integrated_out_exactly(d, count, kind, device):
    complete = make_gaussian_mixture(400, n_components=count, n_features=d, random_state=0).X
    X, weights = holed(complete[:70]), np.random.default_rng(1).random(70)
    X[0] = np.nan
    model = GaussianMixtureEM(
        count, covariance_type=kind, n_init=1, reg_covar=0.1, max_iter=3, random_state=0
    ).fit(complete)
    model.set_params(device=device)
    joints, means, spreads = conditionals(model, X)
    proba = softmax(joints, axis=1)
    assert_allclose(model.score_samples(X), logsumexp(joints, axis=1), atol=1e-12)
    assert_allclose(model.predict_proba(X), proba, atol=1e-12)
    assert_allclose(model.predict_proba(X)[0], model.weights_)
    assert_array_equal(model.predict(X), proba.argmax(axis=1))
    filled = GaussianMixtureImputer(FrozenEstimator(model)).fit_transform(X)
    assert_allclose(filled, np.einsum("tk,tkd->td", proba, means), atol=1e-12)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])

    shares = proba * weights[:, None]
    counts = shares.sum(axis=0)
    centres = np.einsum("tk,tkd->kd", shares, means) / counts[:, None]
    spreads += np.einsum("tki,tkj->tkij", means - centres, means - centres)
    expected = np.einsum("tk,tkij->kij", shares, spreads) / counts[:, None, None]
    expected = {
        "full": expected,
        "tied": np.average(expected, axis=0, weights=counts) + 0 * expected,
        "diag": expected * np.eye(d),
        "spherical": np.trace(expected, 0, 1, 2)[:, None, None] / d * np.eye(d),
    }[kind]
    model.set_params(warm_start=True, max_iter=1).fit(X, sample_weight=weights)
    assert_allclose(model.weights_, counts / counts.sum())
    assert_allclose(model.means_, centres)
    assert_allclose(full_covariances(model), expected + 0.1 * np.eye(d), atol=1e-12)


def test_a_default_fit_sees_through_gaps(kind):
    X = make_gaussian_mixture(5000, n_features=4, covariance_type=kind, random_state=0).X
    model = GaussianMixtureEM(3, covariance_type=kind, random_state=0)
    assert clone(model).fit(holed(X)).score(X) > model.fit(X).score(X) - 0.01


def test_an_empty_column_is_named():
    X = pd.DataFrame({"age": [1.0, 2, 4], "dose": np.nan})
    with pytest.raises(ValueError, match=r"missing in column 'dose'.*Drop it"):
        GaussianMixtureEM().fit(X)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_integer_weights_equal_repeated_rows(has_gaps, kind, device):
    X = make_gaussian_mixture(200, n_components=2, random_state=0).X
    X = holed(X, 0.1) if has_gaps else X
    weights = np.random.default_rng(0).integers(4, size=len(X))
    X[weights == 0] += 1000
    repeated = X.repeat(weights, axis=0)
    options = {"covariance_type": kind, "tol": 1e-12, "n_init": 2, "random_state": 0}
    model = GaussianMixtureEM(2, device=device, **options)
    labels = model.fit_predict(X, sample_weight=weights)
    plain = GaussianMixtureEM(2, **options).fit(repeated)
    assert_allclose(model.means_, plain.means_, atol=1e-5)
    assert_allclose(model.covariances_, plain.covariances_, atol=1e-5)
    assert_array_equal(labels.repeat(weights), plain.predict(repeated))
    for name in "score", "aic", "bic":
        weighted = getattr(model, name)(X, sample_weight=weights)
        assert_allclose(weighted, getattr(plain, name)(repeated))


def test_a_large_histogram_fits_as_its_raw_data():
    X = make_gaussian_mixture(200_000, separation=8, random_state=0).X.round(1)
    cells, counts = np.unique(X, axis=0, return_counts=True)
    model = GaussianMixtureEM(3, random_state=0)
    assert_allclose(
        clone(model).fit(cells, sample_weight=counts).means_, model.fit(X).means_, atol=1e-3
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "negative"), (np.nan, "NaN"), (np.inf, "infinite"), (0, "Every sample weight")],
)
def test_bad_weights_leave_the_model_as_it_was(method, weight, message):
    X = make_gaussian_mixture(100, random_state=0).X
    model = GaussianMixtureEM(2, random_state=0).fit(X)
    before = model.score_samples(X)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(X + 1, sample_weight=np.full(100, weight))
    assert_array_equal(model.score_samples(X), before)


def test_imputed_draws_have_the_conditional_mean_and_covariance(kind):
    X = make_gaussian_mixture(500, n_features=3, separation=3, random_state=0).X
    model = GaussianMixtureEM(2, covariance_type=kind, random_state=0).fit(X)
    row = np.array([[np.nan, 0.5, np.nan]])
    (joints,), (means,), (spreads,) = conditionals(model, row)
    proba = softmax(joints)
    mean = proba @ means
    spread = np.einsum("k,kij->ij", proba, spreads + means[:, :, None] * means[:, None])
    imputer = GaussianMixtureImputer(FrozenEstimator(model), sample_posterior=True)
    draws = imputer.set_params(random_state=0).fit(X).transform(row.repeat(50_000, axis=0))
    assert (draws[:, 1] == 0.5).all()
    assert_allclose(draws.mean(axis=0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), spread - np.outer(mean, mean), atol=0.06)


@pytest.mark.filterwarnings("ignore:The largest size tried")
def test_the_imputer_keeps_a_frames_names_and_index():
    X = make_gaussian_mixture(300, random_state=0).X
    frame = pd.DataFrame(holed(X), columns=["a", "b"], index=range(300, 0, -1))
    imputer = GaussianMixtureImputer(GaussianMixtureIC(3), random_state=0)
    filled = imputer.set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(filled.where(frame.notna()), frame)
    assert ((filled - X) ** 2).sum().sum() < ((frame.fillna(frame.mean()) - X) ** 2).sum().sum()
    with pytest.raises(TypeError, match="must be a GaussianMixtureEM"):
        GaussianMixtureImputer(imputer).fit(frame)
