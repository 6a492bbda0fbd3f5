"""The regressor's methods against enumeration, hmmlearn and scikit-learn."""

import numpy as np
import pytest
from enumeration import enumerate_paths, random_parameters, tables
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from numpy.testing import assert_allclose, assert_array_equal
from panel import panel, regressor
from scipy import stats
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.metrics import r2_score

from skhmmgmm import ConditionalHMMRegressor

KINDS = ["full", "tied", "diag", "spherical", "poisson"]
X, _, OUTCOMES = panel()


def family(kind):
    return {"family": kind} if kind == "poisson" else {"covariance_type": kind}


def random_model(kind, n_outputs, n_features, random, n_states=3, **options):
    """Return a model, its arrays, and each state's covariance as a full matrix."""
    parameters = random_parameters(random, n_states, n_outputs, n_features)
    roots = random.normal(size=(n_states, n_outputs, n_outputs + 2))
    full, identity = roots @ roots.mT / 3, np.eye(n_outputs)
    given, matrices = {
        "full": (full, full),
        "tied": (full[0], full[[0] * n_states]),
        "diag": (full.diagonal(0, 1, 2), full * identity),
        "spherical": (full[:, 0, 0], full[:, :1, :1] * identity),
        "poisson": (None, None),
    }[kind]
    model = ConditionalHMMRegressor.from_parameters(
        np.empty((1, 1, n_features)),
        **parameters,
        emission_covariance=given,
        start_features="all",
        **family(kind),
        **options,
    )
    return model, parameters, matrices


def likelihood(y, mean, covariance):
    seen = ~np.isnan(y)
    if covariance is None or not seen.any():
        return stats.poisson.pmf(y[seen], mean[seen]).prod()
    return stats.multivariate_normal.pdf(y[seen], mean[seen], covariance[np.ix_(seen, seen)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_every_result_equals_enumeration(kind, n_outputs, device):
    random = np.random.default_rng(n_outputs)
    model, parameters, matrices = random_model(kind, n_outputs, 2, random, device=device)
    X = random.normal(size=(1, 7, 2))
    y = model.sample(X, random_state=0)[0].astype(float)
    outputs = y.reshape(7, n_outputs)
    outputs[2], outputs[0, 0], outputs[4, 1:], outputs[5, 0] = [np.nan] * 4

    start, moves, _ = tables(parameters, X[0])
    means = parameters["emission_intercept"] + np.einsum(
        "kmd,td->tkm", parameters["emission_coef"], X[0]
    )
    means = np.exp(means) if kind == "poisson" else means
    covariances = [None] * 3 if kind == "poisson" else matrices
    likelihoods = [
        list(map(likelihood, [outputs[t]] * 3, means[t], covariances)) for t in range(7)
    ]
    truth = enumerate_paths(start, moves, np.array(likelihoods))

    for name in "predicted", "filtered", "smoothed":
        assert_allclose(model.state_proba(X, y, kind=name)[0], getattr(truth, name), atol=1e-12)
    assert_allclose(model.log_likelihood(X, y, per_row=True)[0], truth.per_row, atol=1e-11)
    assert_array_equal(model.decode(X, y)[0], truth.path)
    assert_allclose(model.emission_mean(X)[0], means.squeeze())
    assert_allclose(
        model.predict(X, y)[0], np.einsum("tk,tkm->tm", truth.predicted, means).squeeze()
    )

    limits = model.predict_interval(X, y, coverage=0.8)
    assert limits.shape == (*y.shape, 2)
    limits = limits.reshape(7, 1, n_outputs, 2)

    def below(values):
        if kind == "poisson":
            shares = stats.poisson.cdf(values, means[..., None])
        else:
            deviations = np.sqrt(matrices.diagonal(0, 1, 2))[..., None]
            shares = stats.norm.cdf(values, means[..., None], deviations)
        return np.einsum("tk,tkmq->tmq", truth.predicted, shares) - [0.1, 0.9]

    if kind == "poisson":
        assert (below(limits - 1) < 0).all() and (below(limits) >= 0).all()
    else:
        assert_allclose(below(limits), 0, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_without_inputs_it_replaces_hmmlearn(kind, device):
    random = np.random.default_rng(1)
    X, lengths = np.empty((4, 150, 0)), [150] * 4
    states = np.cumsum(random.random((4, 150, 1)) < 0.1, axis=1) % 2
    y = random.poisson(np.where(states, [9, 3], [2, 6]))
    model = ConditionalHMMRegressor(
        alpha=0, n_init=2, random_state=0, device=device, **family(kind)
    )
    model.fit(X, y)

    # At an optimum, the peer's own EM has nowhere to go.
    if kind == "poisson":
        peer = PoissonHMM(2, init_params="", n_iter=1)
        peer.lambdas_ = np.exp(model.emission_intercept_)
    else:
        peer = GaussianHMM(2, kind, init_params="", n_iter=1, covars_prior=0)
        peer.n_features = 2
        peer.means_, peer.covars_ = model.emission_intercept_, model.emission_covariance_
    peer.startprob_, peer.transmat_ = (
        model.start_proba(X)[0, 0],
        model.transition_proba(X)[0, 0],
    )
    flat = y.reshape(-1, 2)
    total, smoothed = peer.score_samples(flat, lengths)
    assert_allclose([model.log_likelihood(X, y), model.log_likelihood_], total)
    assert_allclose(
        model.state_proba(X, y, kind="smoothed").reshape(-1, 2), smoothed, atol=1e-9
    )
    assert_array_equal(model.decode(X, y).ravel(), peer.predict(flat, lengths))
    assert_allclose(
        [model.aic(X, y), model.bic(X, y)], [peer.aic(flat, lengths), peer.bic(flat, lengths)]
    )
    assert_allclose(peer.fit(flat, lengths).score(flat, lengths), total, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "twin"),
    [("gaussian", LinearRegression()), ("poisson", PoissonRegressor(alpha=0, tol=1e-10))],
)
def test_one_state_is_a_plain_regression_on_the_rows_with_an_outcome(name, twin):
    y = np.where(X["t"] % 6 == 1, np.nan, np.abs(OUTCOMES).round())
    known, inputs = ~np.isnan(y), X[["a", "b"]]
    model = regressor(n_components=1, family=name, alpha=0, tol=1e-12).fit(X, y)
    assert_allclose(
        model.predict(X, y), twin.fit(inputs[known], y[known]).predict(inputs), 1e-5
    )
    assert_allclose(
        model.score(X, y, X["a"]),
        r2_score(y[known], model.predict(X)[known], sample_weight=X["a"][known]),
    )


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e7), ([1e-4, 1e5], [3, -1e6])]
)
def test_the_units_of_y_change_only_the_units_of_predictions(kind, scale, shift):
    if kind == "spherical":  # one variance for all outputs gives them one unit
        scale = np.max(scale)
    y = np.c_[OUTCOMES, OUTCOMES / 2 + np.random.default_rng(0).normal(size=240)]
    y[::11, 0] = y[::7, 1] = np.nan
    moved = y * scale + shift
    plain, model = (regressor(covariance_type=kind, alpha=30).fit(X, own) for own in (y, moved))
    assert_allclose((model.predict(X, moved) - shift) / scale, plain.predict(X, y), atol=1e-3)
    assert_allclose(
        (model.predict_interval(X, moved).mT - shift) / scale,
        plain.predict_interval(X, y).mT,
        atol=2e-3,
    )


@pytest.mark.parametrize("kind", ["full", "poisson"])
def test_intervals_of_a_fitted_model_cover_new_data(kind):
    random = np.random.default_rng(3)
    truth, *_ = random_model(kind, 1, 1, random, n_states=2)
    truth.emission_intercept_ += [[7], [8]]  # counts so large that few tie with a limit
    truth.emission_coef_ *= 0.3
    X, new = random.normal(size=(2, 50, 200, 1))
    model = ConditionalHMMRegressor(n_init=2, random_state=0, **family(kind))
    model.fit(X, truth.sample(X, random_state=1)[0])
    y = truth.sample(new, random_state=2)[0]
    for coverage, history in (0.5, y), (0.95, y), (0.8, None):
        low, high = np.moveaxis(model.predict_interval(new, history, coverage=coverage), -1, 0)
        assert ((low <= y) & (y <= high)).mean() == pytest.approx(coverage, abs=0.02)


@pytest.mark.parametrize("gap", [1e3, 1e12])
def test_intervals_across_states_that_lie_far_apart(gap):
    X = np.empty((1, 1, 0))
    model = ConditionalHMMRegressor.from_parameters(
        X, emission_intercept=[[0], [gap]], emission_covariance=[[[1]], [[4]]]
    )
    reach = stats.norm.ppf(0.95)
    assert_allclose(model.predict_interval(X)[0, 0], [-reach, gap + 2 * reach], 1e-12)


def test_an_interval_is_infinite_where_a_rate_overflows():
    X = np.empty((1, 1, 0))
    model = ConditionalHMMRegressor.from_parameters(
        X, emission_intercept=[[np.log(20)], [800]], family="poisson"
    )
    assert_array_equal(model.predict_interval(X)[0, 0], [stats.poisson.ppf(0.05, 20), np.inf])


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_model(kind):
    random = np.random.default_rng(0)
    model, _, matrices = random_model(kind, 2, 1, random, n_states=2)
    X = random.uniform(-1, 1, size=(4000, 5, 1))
    y, states = model.sample(X, random_state=0)
    means = np.take_along_axis(model.emission_mean(X), states[..., None, None], 2)[:, :, 0]
    noise = (y - means) / (np.sqrt(means) if kind == "poisson" else 1)
    for state in 0, 1:
        own = noise[states == state]
        wanted = np.eye(2) if kind == "poisson" else matrices[state]
        assert_allclose(own.T @ own / len(own), wanted, atol=0.08 * wanted.max())
    assert y.dtype.kind == ("i" if kind == "poisson" else "f")


def test_y_keeps_its_output_axis():
    model = regressor().fit(X, OUTCOMES[:, None])
    assert model.predict(X, OUTCOMES).shape == model.sample(X)[0].shape == (240, 1)
    assert model.predict_interval(X).shape == (240, 1, 2)
    assert not hasattr(
        model.set_params(family="poisson").fit(X, X["a"] // 2 + X["t"] % 2),
        "emission_covariance_",
    )


@pytest.mark.parametrize("held", ["cpu", "torch:cpu", "shuffled", "dask"])
def test_a_regime_too_rare_for_a_random_excerpt_gets_its_state(held):
    random = np.random.default_rng(0)
    states = np.cumsum(random.random(150_000) < 0.02) % 2
    states[77_000:77_100] = 2
    y = np.array([0, 3, 12])[states] + random.normal(size=len(states))
    X = np.c_[np.divmod(np.arange(len(y)), 5000)]
    model = ConditionalHMMRegressor(3, sequence_col=0, time_col=1, tol=1e-5, random_state=0)
    if held == "shuffled":
        order = random.permutation(len(y))
        X, y = X[order], y[order]
    elif held == "dask":
        X = pytest.importorskip("dask.array").from_array(X, (40_000, -1))
    elif held == "torch:cpu":
        pytest.importorskip("torch")
        model.set_params(device=held)
    assert_allclose(np.sort(model.fit(X, y).emission_intercept_[:, 0]), [0, 3, 12], atol=0.3)
