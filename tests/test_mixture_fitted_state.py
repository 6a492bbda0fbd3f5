"""What a fitted mixture depends on: its attributes, set by a fit or by hand, and no more."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer

X = load_iris().data
INCOMPLETE = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
ATTRIBUTES = "weights_", "means_", "covariances_", "precisions_cholesky_"
METHODS = "predict", "predict_proba", "score_samples", "score", "aic", "bic"

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def by_hand(source, names=ATTRIBUTES, model=None, convert=np.array):
    model = model or GaussianMixtureEM(3, covariance_type=source.covariance_type)
    for name in names:
        setattr(model, name, convert(getattr(source, name)))
    return model


def assert_same_methods(model, peer):
    for name in METHODS:
        assert_allclose(getattr(model, name)(X), getattr(peer, name)(X), 1e-9, 1e-12)


@pytest.mark.parametrize("names", [ATTRIBUTES, ATTRIBUTES[:3]])
@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist])
def test_attributes_set_by_hand_predict_and_sample(names, convert, kind):
    peer = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    model = by_hand(peer, names, convert=convert)
    assert_same_methods(model, peer)
    rows, labels = model.sample(9000, random_state=0)
    assert_allclose([rows[labels == k].mean(axis=0) for k in range(3)], peer.means_, atol=0.06)
    filled = GaussianMixtureImputer(FrozenEstimator(model)).fit_transform(INCOMPLETE)
    assert np.abs(filled - X).mean() < 0.05
    assert clone(model).fit(X).n_iter_ > 0
    assert by_hand(peer, names, convert=convert).partial_fit(X).score(X) > peer.score(X)
    assert model.set_params(warm_start=True).fit(X).score(X) > peer.score(X)


def test_a_lower_triangular_factor_set_by_hand_gives_the_same_model(device):
    peer = GaussianMixture(3, random_state=0).fit(X)
    peer.precisions_cholesky_ = np.linalg.cholesky(peer.precisions_)
    assert_same_methods(by_hand(peer).set_params(device=device), peer)


def test_attributes_of_another_type_may_replace_fitted_ones():
    peer = GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    model = GaussianMixtureEM(3, n_init=1).fit(X).set_params(covariance_type="diag")
    assert_same_methods(by_hand(peer, model=model), peer)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes_that_disagree_in_shape_are_named(name):
    model = by_hand(GaussianMixture(3, random_state=0).fit(X))
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.predict(X[:, :3])
    setattr(model, name, getattr(model, name)[:2])
    with pytest.raises(ValueError, match=f"{name}.*shape|shape.*{name}"):
        model.sample()


def results(model):
    if isinstance(model, GaussianMixtureImputer):
        return [model.transform(INCOMPLETE)]
    return [*(getattr(model, name)(INCOMPLETE) for name in METHODS), *model.sample(9)]


@pytest.mark.parametrize(
    "model",
    [
        # With as many components as features, "tied" and "diag" have one shape.
        GaussianMixtureEM(4, covariance_type="tied", n_init=1, random_state=0),
        GaussianMixtureIC(2, covariance_type="diag", random_state=0),
        GaussianMixtureImputer(GaussianMixtureEM(2, n_init=1), random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("value", ["diag", "spherical", 1, None])
@pytest.mark.filterwarnings("ignore:The largest size tried")
def test_no_parameter_changes_a_fitted_model(model, value):
    model = clone(model).fit(INCOMPLETE)
    before = results(model)
    names = model.get_params(deep=False).keys() - {"device", "random_state"}
    model.set_params(**dict.fromkeys(names, value))
    for stored in model, pickle.loads(pickle.dumps(model)):
        for pair in zip(results(stored), before, strict=True):
            assert_array_equal(*pair)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:The largest size tried")
def test_no_parameter_changes_a_model_of_the_first_release():
    stored = pickle.loads((Path(__file__).parent / "stored" / "0.1.0.pickle").read_bytes())
    for name, change in {
        "mixture": {"covariance_type": "diag"},
        "search": {"criterion": "icl"},
        "imputer": {"sample_posterior": True},
    }.items():
        model, calls = stored[name]
        for method, arguments, wanted in calls:
            assert_allclose(getattr(model.set_params(**change), method)(*arguments), wanted)
        assert clone(model).fit(X).n_features_in_ == model.fit(X).n_features_in_


def test_a_warm_start_notices_a_new_type_of_the_same_shape():
    model = GaussianMixtureEM(4, covariance_type="tied", n_init=1, warm_start=True).fit(X)
    with pytest.raises(ValueError, match="covariance_type changed"):
        model.set_params(covariance_type="diag").fit(X)


@unconverged
@pytest.mark.parametrize("max_iter", [1, 2, 5])
def test_short_warm_starts_converge_as_one_long_fit_does(max_iter, kind):
    options = {"covariance_type": kind, "means_init": X[[0, 50, 100]]}
    whole = GaussianMixtureEM(3, accelerate=False, **options).fit(X)
    model = GaussianMixtureEM(3, warm_start=True, max_iter=max_iter, **options)
    n_calls = next(n for n in range(1, 200) if model.fit(X).converged_)
    assert n_calls <= -(-whole.n_iter_ // max_iter) + 1
    assert model.score(X) > whole.score(X) - 1e-6
    assert not model.set_params(max_iter=1).fit(X * 1.1).converged_


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_probabilities_are_in_range_and_an_empty_row_has_no_evidence(dtype, kind, device):
    model = GaussianMixtureEM(3, covariance_type=kind, n_init=1, random_state=0)
    model.fit(X.astype(dtype)).set_params(device=device)
    empty = np.full((2, 4), np.nan)
    rows = np.r_[empty, INCOMPLETE, 3 * INCOMPLETE, 1e6 * INCOMPLETE].astype(dtype)
    proba = model.predict_proba(rows)
    assert proba.min() >= 0
    assert proba.max() == 1
    assert_array_equal(model.score_samples(rows)[:2], 0)
    assert model.score(rows[:2]) == 0
