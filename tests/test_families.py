"""Every family is its distribution, and one from outside the package can do everything."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from enumeration import enumerate_paths
from gamma_family import Gamma
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from skhmmgmm import ConditionalHMMRegressor
from skhmmgmm._backends.devices import HOST
from skhmmgmm.exceptions import DegenerateWarning
from skhmmgmm.families import BY_NAME, Gaussian

FAMILIES = BY_NAME | {"gamma": Gamma()}
# A family that is added to the package fails here until it has its twin in SciPy.
TWINS = {
    "gaussian": lambda mean, log_scale: stats.norm(mean, np.exp(log_scale)),
    "poisson": lambda log_rate: stats.poisson(np.exp(log_rate)),
    "gamma": lambda log_mean, log_shape: stats.gamma(
        np.exp(log_shape), scale=np.exp(log_mean - log_shape)
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_its_distribution(name):
    family, xp, random = FAMILIES[name], HOST.xp, np.random.default_rng(0)
    predictors = random.uniform(-0.5, 2, (len(family.links), 3, 1))
    twin = TWINS[name](*predictors)
    y = family.sample(random, *predictors.repeat(40_000, axis=2)).astype(float)
    assert not family.support.excludes(np.append(y, family.support.example)).any()
    cuts = twin.ppf([0.1, 0.5, 0.9])
    assert_allclose((y[:, None] <= cuts[..., None]).mean(axis=2), twin.cdf(cuts), atol=0.01)

    def log_density(predictors):
        return family.log_density(xp, y, *predictors) + family.log_base(xp, y)

    wanted = twin.logpmf(y) if family.support.is_integer else twin.logpdf(y)
    assert_allclose(log_density(predictors), wanted, atol=1e-11)
    assert_allclose(family.cdf(y, *predictors), twin.cdf(y), atol=1e-14)
    assert_allclose(family.mean(xp, *predictors), twin.mean())
    guessed = TWINS[name](*family.guess(twin.mean(), twin.var()))
    assert_allclose(guessed.stats(), twin.stats())
    steps = 1e-6 * np.eye(len(predictors))[..., None, None]
    derivatives = family.score(xp, y, *predictors), family.information(xp, *predictors)
    for step, score, information in zip(steps, *derivatives, strict=True):
        change = log_density(predictors + step) - log_density(predictors - step)
        assert_allclose(score, change / 2e-6, rtol=1e-6, atol=1e-6)
        assert_allclose(score.var(axis=1, keepdims=True) / information, 1, atol=0.1)


@pytest.fixture(scope="module")
def study():
    """Return the true model, and X and y, some of it missing, drawn from it."""
    random = np.random.default_rng(0)
    X = random.normal(size=(8, 250, 1))
    truth = ConditionalHMMRegressor.from_parameters(
        X,
        family=Gamma(),
        transition_intercept=np.log([[0.95, 0.05], [0.1, 0.9]]),
        emission_intercept=[[0.0], [2.0]],
        emission_coef=[[[0.5]], [[-0.3]]],
        emission_shape=[[2.0], [12.0]],
    )
    y = truth.sample(X, random_state=0)[0]
    y[random.random(y.shape) < 0.05] = np.nan
    return truth, X, y


@pytest.fixture(scope="module")
def fitted(study):
    return ConditionalHMMRegressor(family=Gamma(), random_state=0).fit(*study[1:])


def test_a_new_family_fits(study, fitted):
    truth, X, y = study
    assert 0 < fitted.log_likelihood_ - truth.log_likelihood(X, y) < 12
    assert_allclose(fitted.emission_intercept_, truth.emission_intercept_, atol=0.06)
    assert_allclose(fitted.emission_coef_, truth.emission_coef_, atol=0.06)
    assert_allclose(fitted.emission_shape_, truth.emission_shape_, rtol=0.15)
    assert_allclose(fitted.aic(X, y), 2 * (1 + 4 + 4 + 2) - 2 * fitted.log_likelihood_)
    again = pickle.loads(pickle.dumps(fitted)).set_params(warm_start=True).fit(X, y)
    assert_allclose(again.emission_shape_, fitted.emission_shape_, rtol=1e-3)


def test_a_new_family_gives_the_same_on_every_core(study, fitted, device):
    _, X, y = study
    model = clone(fitted).set_params(device=device, n_init=3).fit(X, y)
    assert_allclose(model.log_likelihood_, fitted.log_likelihood_, atol=1e-3)
    assert_allclose(model.predict(X, y), fitted.predict(X, y), rtol=2e-3)


def test_a_new_family_runs_on_dask(study, fitted):
    _, X, y = study
    lazy = da.from_array(X, chunks=(3, -1, -1)), da.from_array(y, chunks=(3, -1))
    model = clone(fitted).fit(*lazy)
    assert_allclose(model.log_likelihood_, fitted.log_likelihood_, atol=1e-3)
    assert_allclose(model.predict_interval(*lazy), fitted.predict_interval(X, y), rtol=2e-3)


@pytest.mark.kernels
def test_a_new_family_predicts_and_streams_as_enumeration_does(study, device):
    truth, X, y = study
    truth, X, y = truth.set_params(device=device), X[:1, :7], y[:1, :7]
    twin = TWINS["gamma"]([0, 2] + X[0] * [0.5, -0.3], np.log([2, 12]))
    likelihoods = np.nan_to_num(twin.pdf(y[0, :, None]), nan=1)
    moves = np.tile([[0.95, 0.05], [0.1, 0.9]], (7, 1, 1))
    wanted = enumerate_paths(np.full(2, 0.5), moves, likelihoods)
    means = (wanted.predicted * twin.mean()).sum(axis=1)
    assert_allclose(truth.log_likelihood(X, y, per_row=True)[0], wanted.per_row, atol=1e-12)
    assert_allclose(truth.predict(X, y)[0], means)
    assert_array_equal(truth.decode(X, y)[0], wanted.path)
    limits = truth.predict_interval(X, y, coverage=0.999)[0].T
    reached = (wanted.predicted * twin.cdf(limits[..., None])).sum(axis=2)
    assert_allclose(reached, np.tile([[0.0005], [0.9995]], 7))
    stream = truth.stream()
    for t in range(7):
        assert_allclose(stream.predict(X[0, t]), means[t])
        assert_allclose(stream.update(X[0, t], y[0, t]).state_proba, wanted.filtered[t])


def test_a_new_family_has_the_errors_of_its_glm(device):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 2))
    y = random.gamma(3, np.exp(1 + X @ [0.5, -0.2]) / 3)
    model = ConditionalHMMRegressor(1, family=Gamma(), alpha=0, tol=1e-13, device=device)
    table = pd.DataFrame(model.fit(X, y).coef_table(X, y))
    glm = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()))
    peer = glm.fit(method="newton", scale=1 / model.emission_shape_.item())
    assert_allclose(table["estimate"], peer.params, rtol=1e-5)
    assert_allclose(table["std_error"], peer.bse, rtol=1e-4)


def test_a_new_family_names_what_it_cannot_take(study, fitted):
    _, X, y = study
    with pytest.raises(ValueError, match=r"family='gamma' needs.*0"):
        clone(fitted).fit(X, np.where(y < 0.1, 0, y))
    with pytest.raises(ValueError, match="family='gamma' needs"):
        fitted.stream().update(X[0, 0], -1.0)
    given = {"family": Gamma(), "emission_intercept": [[0.0]]}
    with pytest.raises(ValueError, match="Give emission_shape"):
        ConditionalHMMRegressor.from_parameters(X, **given)
    with pytest.raises(ValueError, match="emission_shape lies outside"):
        ConditionalHMMRegressor.from_parameters(X, emission_shape=[[-1.0]], **given)


class Described(Gaussian):
    """Fitted from its description, not in closed form."""


def test_the_gaussian_s_closed_form_equals_its_description():
    random = np.random.default_rng(0)
    X = random.normal(size=(4, 100, 1))
    y = X * [2, -1] + 5 * (np.arange(100) // 20 % 2)[:, None] + random.normal(size=(4, 100, 2))
    y[random.random(y.shape) < 0.1] = np.nan
    options = {"covariance_type": "diag", "alpha": 0, "tol": 1e-12, "random_state": 0}
    closed = ConditionalHMMRegressor(family=Gaussian(), **options).fit(1e3 * X, 1e-4 * y)
    described = ConditionalHMMRegressor(family=Described(), **options).fit(1e3 * X, 1e-4 * y)
    assert_allclose(described.log_likelihood_, closed.log_likelihood_, atol=1e-4)
    assert_allclose(described.emission_coef_, closed.emission_coef_, rtol=1e-4)
    assert_allclose(described.emission_scale_**2, closed.emission_covariance_, rtol=1e-4)


def test_a_new_family_s_collapse_is_bounded_and_reported():
    y = np.where(np.arange(200) // 50 % 2, 5.0, np.random.default_rng(0).normal(size=200))
    model = ConditionalHMMRegressor(family=Described(), n_init=1, random_state=0)
    with pytest.warns(DegenerateWarning):
        model.fit(np.empty((1, 200, 0)), y[None])
    assert_allclose(np.sort(model.emission_scale_.ravel()), [0, y[y != 5].std()], atol=1e-3)
    assert model.emission_scale_.min() > 1e-9


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (
            {
                "score": lambda *given: np.multiply(
                    Gamma.score(*given), [[[1]], [[-1]]]
                ).tolist()
            },
            "'shape'",
        ),
        ({"score": lambda *given: Gamma.score(*given)[:1]}, "score must return"),
        ({"guess": lambda _, mean, variance: (np.log(-mean), 0.0)}, "guess is not finite"),
        ({"links": {"mean": "log", "shape": "softplus"}}, "one of"),
        ({"links": {"mean": "log", "intercept": "log"}}, "Rename"),
    ],
)
def test_a_slip_in_a_family_is_named(slip, message, study):
    with pytest.raises(ValueError, match=message):
        ConditionalHMMRegressor(family=type("Slipped", (Gamma,), slip)()).fit(*study[1:])


@pytest.mark.parametrize("level", [0, 1e-3, 1e9, 1e15])
def test_a_sound_family_passes_its_check_at_any_level(level):
    y = np.random.default_rng(0).poisson(level, 2000)
    model = ConditionalHMMRegressor(1, family="poisson", alpha=0).fit(np.zeros((2000, 1)), y)
    assert_allclose(model.predict([[0]]), y.mean(), rtol=1e-6, atol=1e-6)
