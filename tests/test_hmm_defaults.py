"""The default prior and floor give what the data determine; probabilities stay in range."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.exceptions import DegenerateWarning

STATES = np.arange(2000) // 50 % 2
SKEWED = {
    "lognormal": lambda random: random.lognormal(0, 2, 2000),
    "wilder": lambda random: random.lognormal(0, 4, 2000),
    "pareto": lambda random: random.pareto(0.7, 2000),
    "cauchy": lambda random: random.standard_cauchy(2000),
    "mostly zero": lambda random: random.lognormal(0, 3, 2000) * (random.random(2000) < 0.4),
}


@pytest.mark.parametrize("name", SKEWED)
def test_a_skewed_input_keeps_its_weights(name):
    random = np.random.default_rng(0)
    x = SKEWED[name](random)
    y = random.logistic(size=2000) < (2 * STATES - 1) * (x - 1)
    model = ConditionalHMMClassifier(random_state=0).fit(x[None, :, None], y[None])
    slopes = np.sort(np.diff(model.emission_coef_[..., 0]).ravel())
    assert_allclose(slopes, [-1, 1], atol=0.25)
    moved = 1e6 - 1e3 * x[None, :, None]
    assert_allclose(
        clone(model).fit(moved, y[None]).predict_proba(moved, y[None]),
        model.predict_proba(x[None, :, None], y[None]),
        atol=0.01,
    )


@pytest.mark.parametrize("stray", [9999, 1e12])
def test_a_row_with_no_outcome_sets_no_emission_s_scale(stray, device):
    random = np.random.default_rng(0)
    X = random.normal(size=(1, 2000, 1))
    y = (4 * STATES - 2) * X[..., 0] + random.normal(size=2000)
    y[0, 7] = np.nan
    model = ConditionalHMMRegressor(transition_features=None, n_init=3, random_state=0)
    wanted = model.fit(X, y).emission_coef_
    assert_allclose(np.sort(wanted.ravel()), [-2, 2], atol=0.1)
    X[0, 7] = stray
    assert_allclose(model.set_params(device=device).fit(X, y).emission_coef_, wanted, 1e-6)


def test_a_stray_input_erases_no_weight_of_the_transitions():
    random = np.random.default_rng(0)
    X = random.normal(size=(1, 3000, 1))
    truth = ConditionalHMMRegressor.from_parameters(
        X,
        transition_intercept=2 * np.eye(2),
        transition_coef=np.array([[0, 1.5], [0, 1.5]])[..., None],
        emission_intercept=[[0], [6]],
        emission_covariance=np.ones((2, 1, 1)),
    )
    X[0, 7] = 9999
    y = truth.sample(X, random_state=0)[0]
    model = ConditionalHMMRegressor(emission_features=None, random_state=0).fit(X, y)
    assert_allclose(np.abs(np.diff(model.transition_coef_[..., 0])), 1.5, atol=0.25)


@pytest.mark.parametrize("kind", ["steep", "skewed counts"])
def test_a_well_determined_weight_is_the_likeliest(kind):
    random = np.random.default_rng(0)
    truth = [0, 30] if kind == "steep" else [2, -0.5]
    if kind == "steep":
        x, model, peer = random.normal(size=20_000), ConditionalHMMClassifier(1), sm.Logit
        y = random.logistic(size=20_000) < 30 * x
    else:
        x, peer = random.lognormal(0, 2, 1000), sm.Poisson
        y, model = (
            random.poisson(np.exp(2 - x / 2)),
            ConditionalHMMRegressor(1, family="poisson"),
        )
    peer = peer(1.0 * y, sm.add_constant(x)).fit(truth, disp=False)
    slopes = model.fit(x[:, None], y).emission_coef_.ravel()
    assert abs(slopes[-1] - slopes[:-1].sum() - peer.params[1]) < 0.6 * peer.bse[1]


@pytest.mark.parametrize("name", ["lognormal", "cauchy"])
def test_separable_labels_give_weights_that_settle(name):
    X = SKEWED[name](np.random.default_rng(0))[:300, None]
    loose, tight = (
        ConditionalHMMClassifier(1, tol=tol).fit(X, X[:, 0] > 1).emission_coef_
        for tol in (1e-8, 1e-13)
    )
    assert_allclose(loose, tight, rtol=0.01)
    assert np.abs(tight).max() < 50


@pytest.mark.parametrize("spread", [1e-5, 1e-7])
@pytest.mark.parametrize("n_inputs", [0, 1])
def test_a_quiet_state_keeps_its_spread(spread, n_inputs, kind):
    random = np.random.default_rng(0)
    y = np.where(STATES, random.normal(40, 8, 2000), random.normal(1e-3, spread, 2000))
    X = random.normal(size=(1, 2000, n_inputs))
    model = ConditionalHMMRegressor(covariance_type=kind, random_state=0).fit(X, y[None])
    wanted = [8 / 2**0.5] if kind == "tied" else [spread, 8]
    assert_allclose(np.sort(model.emission_covariance_.ravel()) ** 0.5, wanted, rtol=0.1)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (ConditionalHMMClassifier, -999),
        (ConditionalHMMRegressor, -999),
        (ConditionalHMMRegressor, 1e6),
    ],
)
def test_a_missing_value_s_code_beside_its_flag_erases_no_weight(kind, code):
    random = np.random.default_rng(0)
    x, is_coded = random.normal(size=2000), random.random(2000) < 0.1
    y = 4 * STATES - 2 + 2 * x * ~is_coded + random.logistic(size=2000)
    y = y > 0 if kind is ConditionalHMMClassifier else y
    clean, coded = (
        kind(random_state=0).fit(np.c_[np.where(is_coded, value, x), is_coded][None], y[None])
        for value in (0, code)
    )
    # An erased weight costs over 150.
    assert coded.log_likelihood_ > clean.log_likelihood_ - 10


def test_a_flag_that_marks_a_far_tail_keeps_its_weight():
    random = np.random.default_rng(0)
    is_far = random.random(2000) < 0.1
    x = np.where(is_far, 1e8 * random.lognormal(size=2000), random.normal(size=2000))
    y = 5 * STATES + 3 * is_far + random.normal(size=2000)
    model = ConditionalHMMRegressor(transition_features=None, random_state=0)
    assert_allclose(
        model.fit(np.c_[x, is_far][None], y[None]).emission_coef_[..., 1], 3, atol=0.4
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_collinear_outputs_give_the_states_of_the_others(seed, kind):
    a, b = np.random.default_rng(seed).normal([5 * STATES, 0 * STATES])
    X, y = np.empty((1, 2000, 0)), np.c_[a, b, a + b + seed * STATES][None]
    model = ConditionalHMMRegressor(covariance_type=kind, warm_start=True, random_state=seed)
    for shift in 0, 0.5:
        with pytest.warns(DegenerateWarning):
            model.fit(X, y + np.array([shift, 0, shift]))
        assert_allclose(np.sort(model.emission_intercept_[:, 0]) - shift, [0, 5], atol=0.1)


@pytest.fixture(scope="module")
def confident():
    data = make_conditional_hmm(5, 400, n_components=3, emission_strength=20, random_state=1)
    model = ConditionalHMMClassifier(3, classes=[0, 1], random_state=0).fit(data.X, data.y)
    y = np.where(np.random.default_rng(0).random(data.y.shape) < 0.3, np.nan, data.y)
    return model, data.X, y


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("factor", [3, 1000])
def test_probabilities_lie_between_zero_and_one(confident, factor, dtype, device):
    model, X, y = confident
    model, X = model.set_params(device=device), (factor * X).astype(dtype)
    kinds = "predicted", "filtered", "smoothed"
    found = [model.state_proba(X, y, kind=kind) for kind in kinds]
    found += [model.predict_proba(X), model.predict_proba(X, y), model.predict_proba(X[:, :1])]
    found += [model.start_proba(X), model.transition_proba(X), model.emission_proba(X)]
    stream = model.stream()
    for x, label in zip(X[0], y[0], strict=True):
        found += [stream.predict_proba(x), stream.update(x, label).state_proba]
    assert all(0 <= proba.min() <= proba.max() <= 1 for proba in found)
    assert model.predict_log_proba(X, y).max() <= 0
    per_row = model.log_likelihood(X, y, per_row=True)
    assert per_row.max() <= 0
    assert_array_equal(per_row[np.isnan(y)], 0)
    assert model.log_likelihood(X, y * np.nan) == 0
