"""The HMM's prior and optima."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm


def plain(moves, emissions, shape):
    X = np.empty((*shape, 0))
    model = ConditionalHMMClassifier.from_parameters(
        X, transition_intercept=np.log(moves), emission_intercept=np.log(emissions)
    )
    return model, X, model.sample(X, random_state=0)[0]


@pytest.mark.parametrize("alpha", [0, 5])
@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")  # 1.9 has no alpha
def test_one_state_is_logistic_regression(alpha, device):
    data = make_conditional_hmm(1, 500, n_components=1, n_classes=3, random_state=0)
    X, y = data.X[0] * [1000, 0.01] + 50, data.y[0]
    model = ConditionalHMMClassifier(1, alpha=alpha, tol=1e-13, device=device).fit(X, y)
    peer = LogisticRegression(C=1 / alpha if alpha else np.inf, tol=1e-10).fit(scale(X), y)
    tolerance = 2e-4 if alpha else 1e-6  # only our intercepts have a prior
    assert_allclose(model.predict_proba(X), peer.predict_proba(scale(X)), atol=tolerance)
    assert_allclose(model.emission_coef_[0] * X.std(axis=0), peer.coef_, atol=5 * tolerance)


def test_parameters_are_recovered_from_a_start_that_fails():
    data = make_conditional_hmm(100, 400, n_components=3, n_classes=3, random_state=1)

    def error(model):
        truth, found = (m.emission_proba(data.X[:1])[0] for m in (data.model, model))
        apart = np.abs(truth[:, :, None] - found[:, None]).mean(axis=(0, 3))
        order = linear_sum_assignment(apart)[1]
        moves = model.transition_proba(data.X[:1])[0][:, order][:, :, order]
        moves -= data.model.transition_proba(data.X[:1])[0]
        return max(apart[range(3), order].max(), np.abs(moves).mean())

    wrong = make_conditional_hmm(1, 2, n_components=3, n_classes=3, random_state=2).model
    assert error(wrong) > 0.1
    assert error(wrong.set_params(warm_start=True).fit(data.X, data.y)) < 0.015


@pytest.mark.parametrize(
    "moves",
    [
        [[0.05, 0.95], [0.95, 0.05]],
        [[0.03, 0.94, 0.03], [0.03, 0.03, 0.94], [0.94, 0.03, 0.03]],
        np.eye(6) * 0.94 + 0.01,
    ],
    ids=["alternating", "cycling", "six sticky states"],
)
def test_default_starts_do_as_well_as_the_truth(moves):
    count = len(moves)
    truth, X, y = plain(moves, np.eye(count) * 0.5 + 0.5 / count, (10, 300))
    for seed in range(2):
        model = ConditionalHMMClassifier(count, random_state=seed).fit(X, y)
        assert model.log_likelihood_ > truth.log_likelihood(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_is_continued_a_step_at_a_time_converges():
    y = np.random.default_rng(0).normal(np.arange(300) // 30 % 2 * 3)[None]
    X, options = np.empty((1, 300, 0)), {"random_state": 0, "tol": 1e-6}
    model = ConditionalHMMRegressor(warm_start=True, max_iter=1, **options)
    assert any(model.fit(X, y).converged_ for _ in range(30))
    wanted = ConditionalHMMRegressor(**options).fit(X, y).log_likelihood_
    assert_allclose(model.log_likelihood_, wanted, atol=0.01)


def test_units_of_features_change_no_prediction():
    data = make_conditional_hmm(10, 100, random_state=0)
    model = ConditionalHMMClassifier(2, start_features="all", random_state=0)
    moved = data.X * [1e-7, 1e6] + [1e-3, -1e9]
    assert_allclose(
        clone(model).fit(moved, data.y).predict_proba(moved, data.y),
        model.fit(data.X, data.y).predict_proba(data.X, data.y),
        atol=1e-4,
    )


def test_a_fit_reports_its_likelihood_and_sorts_its_states(device):
    data = make_conditional_hmm(6, 100, n_components=3, n_classes=3, random_state=0)
    model = ConditionalHMMClassifier(3, n_init=2, device=device, random_state=0)
    model.fit(data.X, data.y)
    assert_allclose(model.log_likelihood_, model.log_likelihood(data.X, data.y))
    assert len(model.objective_history_) == model.n_iter_
    assert np.diff(model.objective_history_).min() > -1e-9
    shares = model.state_proba(data.X, data.y, kind="smoothed").mean(axis=(0, 1))
    assert (np.diff(shares) < 0).all()


def test_a_mask_fixes_what_the_states_mean():
    moves = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    truth, X, y = plain(moves + 1e-300, np.eye(3) * 0.7 + 0.1, (200, 30))
    model = ConditionalHMMClassifier(3, transition_mask=moves > 0, random_state=0).fit(X, y)
    found = model.transition_proba(X)[0, 0]
    assert_array_equal(found[moves == 0], 0)
    assert_allclose(found, moves, atol=0.03)
    assert (model.decode(X, y) == truth.decode(X, y)).mean() > 0.95


def test_one_sequence_of_ten_million_rows_fits_in_little_memory():
    moves, emissions = [[0.95, 0.05], [0.1, 0.9]], [[0.9, 0.1], [0.2, 0.8]]
    _, X, y = plain(moves, emissions, (1, 10_000_000))
    model = ConditionalHMMClassifier(2, random_state=0)
    tracemalloc.start()
    model.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 8 * y.size  # the size of one rows-by-K array
    assert_allclose(model.transition_proba(X[:, :1])[0, 0], moves, atol=1e-3)
    assert_allclose(model.emission_proba(X[:, :1])[0, 0], emissions, atol=1e-3)
