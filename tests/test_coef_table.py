"""Standard errors against statsmodels, a numerical Hessian, LMest and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import studies
from numpy.testing import assert_allclose, assert_array_equal
from panel import classifier, panel, regressor
from statsmodels.tools.numdiff import approx_hess

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor

X, LABELS, OUTCOMES = panel(20, 50)
EXACT = {"alpha": 0, "tol": 1e-13}


def table_of(model, X, y, **options):
    return pd.DataFrame(model.fit(X, y, **options).coef_table(X, y, **options))


@pytest.mark.parametrize(
    ("model", "y", "peer"),
    [
        (classifier(), LABELS, sm.MNLogit),
        (regressor(), OUTCOMES, sm.OLS),
        (regressor(family="poisson"), np.abs(OUTCOMES).round(), sm.Poisson),
    ],
)
def test_one_state_equals_statsmodels_in_the_user_s_units(model, y, peer, device):
    inputs = X.assign(a=X["a"] * 1e-3, b=X["b"] + 2000)
    table = table_of(model.set_params(n_components=1, device=device, **EXACT), inputs, y)
    peer = peer(y, sm.add_constant(inputs[["a", "b"]].to_numpy()))
    if isinstance(peer, sm.OLS):  # maximum likelihood divides by n
        peer.df_resid = len(y)
    wanted = peer.fit(disp=0, use_t=False)
    lower, upper = wanted.conf_int().reshape(-1, 2).T
    assert list(table)[:4] == ["part", "state", "target", "feature"]
    assert list(table["feature"][:3]) == ["intercept", "a", "b"]
    for name, values in {
        "estimate": wanted.params,
        "std_error": wanted.bse,
        "z": wanted.tvalues,
        "p_value": wanted.pvalues,
        "lower": lower,
        "upper": upper,
    }.items():
        assert_allclose(table[name], values.T.ravel(), rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "covariance"),
    [
        ("full", lambda v: v[[[[0, 1], [1, 2]], [[3, 4], [4, 5]]]]),
        ("tied", lambda v: v[[[0, 1], [1, 2]]]),
        ("diag", lambda v: v.reshape(2, 2)),
        ("spherical", lambda v: v),
    ],
)
def test_errors_equal_a_numerical_hessian_of_the_likelihood(kind, covariance):
    random = np.random.default_rng(0)
    y = np.c_[OUTCOMES, OUTCOMES / 2 + random.normal(size=1000)]
    y[::9, 0] = y[::5, 1] = np.nan
    X, y = random.normal(size=(20, 50, 1)), y.reshape(20, 50, 2)
    options = {"covariance_type": kind, "emission_features": None}
    model = ConditionalHMMRegressor(n_init=1, random_state=0, **options, **EXACT)
    table = table_of(model, X, y)

    def log_likelihood(v):
        return ConditionalHMMRegressor.from_parameters(
            X,
            start_intercept=[0, v[0]],
            transition_intercept=[[0, v[1]], [v[3], 0]],
            transition_coef=[[[0], [v[2]]], [[v[4]], [0]]],
            emission_intercept=v[5:9].reshape(2, 2),
            emission_covariance=covariance(v[9:]),
            **options,
        ).log_likelihood(X, y)

    spread = model.emission_covariance_
    spread = spread[..., *np.triu_indices(2)] if kind in ("full", "tied") else spread
    hessian = approx_hess(np.r_[table["estimate"], spread.ravel()], log_likelihood)
    assert_allclose(table["std_error"], np.sqrt(np.linalg.inv(-hessian).diagonal()[:9]), 2e-3)


def test_psid_reaches_lmest_s_coefficients(shared):
    model, X, y = studies.psid(shared)
    table = table_of(model.set_params(random_state=0), X, y)
    # From LMest (Bartolucci et al.), whose states are swapped.
    start = [
        -1.4473,
        0.0783,
        -0.0952,
        -0.5027,
        0.2170,
        -0.8882,
        -0.5797,
        0.1647,
        0.1014,
        -0.0189,
    ]
    up = [-3.5582, -0.1057, 0.0298, 0.2579, 0.1658, -0.1673, -0.2238, 0.0874, -0.0671, -0.0113]
    down = [
        -3.7495,
        -0.4382,
        -0.0497,
        0.2224,
        -0.0061,
        -0.2244,
        0.1116,
        -0.0968,
        0.1715,
        0.0088,
    ]
    assert_allclose(table["estimate"][:30], [*-np.array(start), *down, *up], atol=3e-3)
    assert_allclose(
        1 / (1 + np.exp(-table["estimate"][30:])), [0.0515, 0.1008, 0.9653, 0.0932], atol=2e-4
    )
    assert list(table["target"][30:]) == ["Y1Fertility=1"] * 2 + ["Y2Employment=1"] * 2
    assert table["std_error"].notna().all()


def test_fedfunds_reaches_statsmodels_s_errors():
    model, X, y = studies.fedfunds()
    table = table_of(model.set_params(random_state=0), X, y)
    peer = sm.tsa.MarkovRegression(y[0], 2, exog=X[0]).fit(
        [0.87, 0.36, -0.1, 0.72, 1.06, 0.76, 0.48], em_iter=0
    )
    # The peer's start is stationary and ours is free.
    assert_allclose(table["std_error"][3:], peer.bse[[2, 4, 3, 5]], rtol=0.04)


def test_intervals_cover_the_truth_in_200_simulations():
    random, covered = np.random.default_rng(0), []
    truth = np.array([0.3, -2, 0.6, -1.5, -0.4, -1.5, 1, 1.5, -1])
    for _ in range(200):
        X = random.normal(size=(60, 25, 1))
        model = ConditionalHMMClassifier.from_parameters(
            X,
            start_intercept=[0, truth[0]],
            transition_intercept=[[0, truth[1]], [truth[3], 0]],
            transition_coef=[[[0], [truth[2]]], [[truth[4]], [0]]],
            emission_intercept=[[0, truth[5]], [0, truth[7]]],
            emission_coef=[[[0], [truth[6]]], [[0], [truth[8]]]],
            warm_start=True,  # keeps the states' meaning
            alpha=0,
            tol=1e-6,
        )
        y, _ = model.sample(X, random_state=random)
        table = model.fit(X, y).coef_table(X, y)
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    assert 0.92 <= np.mean(covered) <= 0.98
    assert np.mean(covered, axis=0).min() > 0.9


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    ("options", "X", "y", "unidentified"),
    [
        ({}, X.assign(c=2 * X["a"], d=3.0), LABELS > 0, "feature in ('a', 'c', 'd')"),
        ({}, X.assign(c=X["t"] % 2, d=1 - X["t"] % 2), LABELS > 0, "feature not in ('a', 'b')"),
        ({}, X, X["a"] > 4, "state == 0"),
        ({}, X.assign(c=(LABELS == 2) & (X["t"] % 5 == 0)), LABELS == 2, "feature == 'c'"),
        ({"classes": range(4)}, X, LABELS, "target == 3"),
        (
            {"n_components": 2, "emission_features": None, "transition_features": None},
            X.assign(id=range(1000), t=0),
            LABELS,
            "state >= 0",
        ),
    ],
    ids=[
        "collinear",
        "every dummy",
        "separable",
        "partly separable",
        "absent class",
        "mixture",
    ],
)
@pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.NoTransitionsWarning")
def test_coefficients_that_the_data_do_not_identify_are_marked(
    options, X, y, unidentified, alpha
):
    model = classifier(**{"n_components": 1, "alpha": alpha} | options)
    if X["id"].is_unique:
        model.set_params(sequence_col=None, time_col=None)
    table = table_of(model, X, y)
    for name in "std_error", "z", "p_value", "lower", "upper":
        assert_array_equal(table[name].isna(), table.eval(unidentified))


def test_a_mask_and_known_states_shape_the_table():
    states = (OUTCOMES - 0.2 * (X["a"] - X["b"]) > 2).to_numpy(int)
    model = regressor(transition_features=None, **EXACT)
    table = table_of(model, X, pd.Series(OUTCOMES, name="level"), known_states=states)
    paths = states.reshape(20, 50)
    counts = pd.crosstab(paths[:, :-1].ravel(), paths[:, 1:].ravel()).to_numpy()
    moves = table.query("part == 'transition'")
    assert_allclose(moves["std_error"], np.sqrt((1 / counts).sum(axis=1)), 1e-4)
    assert set(table.query("part == 'emission'")["target"]) == {"level"}

    mask = [[0, 1, 1], [0, 1, 0], [1, 1, 1]]
    model = classifier(n_components=3, transition_features=None, transition_mask=mask, tol=1e-4)
    moves = table_of(model, X, LABELS).query("part == 'transition'")
    assert moves[["state", "target"]].to_numpy().tolist() == [[0, 2], [2, 0], [2, 1]]
    logits = model.transition_intercept_
    assert_allclose(
        moves["estimate"], logits[[0, 2, 2], [2, 0, 1]] - logits[[0, 2, 2], [1, 2, 2]]
    )


def test_float32_inputs_give_the_same_errors(device):
    stack, y = X[["a", "b"]].to_numpy().reshape(20, 50, 2), OUTCOMES.reshape(20, 50)
    model = regressor(sequence_col=None, time_col=None).fit(stack, y)
    wanted = model.coef_table(stack, y)
    table = model.set_params(device=device).coef_table(stack.astype("f4"), y)
    assert_allclose(table["std_error"], wanted["std_error"], 1e-5)
    assert set(table["feature"]) == {"intercept", "x0", "x1"}


def test_a_model_with_nothing_free_has_an_empty_table():
    assert table_of(classifier(n_components=1), X, LABELS * 0).shape == (0, 10)


def test_errors_include_the_priors_bias():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 1)) + 0.1 * random.normal(size=(200, 2))
    y = inputs @ [3, -3] + random.normal(size=200)
    table = table_of(ConditionalHMMRegressor(1, alpha=0.3, tol=1e-13), inputs, y)
    plain = sm.OLS(y, sm.add_constant(inputs)).fit()
    bias = table.estimate - plain.params
    assert (bias.abs() > 0.5 * plain.bse)[1:].all()
    assert_allclose(table.std_error, np.hypot(plain.bse, bias), rtol=0.03)


@pytest.mark.parametrize("alpha", [0, 1, 100])
def test_the_start_of_a_single_sequence_has_no_error(alpha):
    one, _, y = panel(1, 400)
    table = table_of(regressor(alpha=alpha), one, y)
    assert table.query("part == 'start'").std_error.isna().all()
