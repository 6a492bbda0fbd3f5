"""The first state: learned with caution, learned freely, stationary or fixed."""

import numpy as np
import pytest
from enumeration import enumerate_paths, label_likelihoods, random_parameters, tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from sklearn.base import clone
from vega_datasets import local_data

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm

ONWARD = np.triu(np.ones((3, 3), bool))


def stages(n_sequences):
    """Return sequences that each pass through three distant levels in turn."""
    states = np.tile(np.arange(90) // 30, (n_sequences, 1))
    y = 8.0 * states + np.random.default_rng(0).normal(size=states.shape)
    return np.empty((*y.shape, 0)), y, states


def test_one_sequence_does_not_start_every_later_one_in_winter():
    days = local_data.seattle_weather()
    X, y = days[["date"]], days["temp_max"]
    model = ConditionalHMMRegressor(3, time_col="date", random_state=0).fit(X[:1000], y[:1000])
    assert model.start_proba(X[1000:]).max() < 0.51
    assert model.predict(X[1000:])[0] > 13
    model.set_params(start="stationary").fit(X[:1000], y[:1000])
    assert_allclose(model.predict(X[1000:])[0], y[:1000].mean(), atol=1)


@pytest.mark.parametrize("alpha", [1e-3, 1])
@pytest.mark.parametrize("n_sequences", [1, 4, 100])
def test_the_default_start_counts_three_more_sequences(n_sequences, alpha):
    X, y, states = stages(n_sequences)
    model = ConditionalHMMRegressor(3, alpha=alpha, random_state=0)
    path = model.fit(X, y).decode(X, y)
    assert_array_equal(path, path[0, ::30][states])
    assert len(set(path[0])) == 3
    wanted = (n_sequences * np.eye(3)[path[0, 0]] + 1) / (n_sequences + 3)
    assert_allclose(model.start_proba(X)[0, 0], wanted, atol=2e-3)


def test_the_default_start_evens_out_only_states_that_reach_each_other():
    X, y, states = stages(1)
    model = ConditionalHMMRegressor(3, transition_mask=ONWARD, random_state=0).fit(X, y)
    assert_array_equal(model.decode(X, y), states)
    assert model.start_proba(X)[0, 0, 0] > 0.99
    model.set_params(transition_mask=[[1, 1, 0], [1, 1, 1], [0, 0, 1]]).fit(X, y)
    assert_allclose(model.start_proba(X)[0, 0], [2.5 / 4, 1.5 / 4, 0], atol=0.01)


def test_without_a_prior_the_default_start_is_free():
    X, y, _ = stages(2)
    model = ConditionalHMMRegressor(3, alpha=0, random_state=0).fit(X, y)
    free = clone(model).set_params(start="free").fit(X, y)
    assert_array_equal(model.start_intercept_, free.start_intercept_)
    assert free.start_proba(X).max() > 0.999


@pytest.mark.kernels
def test_a_stationary_start_equals_enumeration(device):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3, 5, 2)), random.integers(2, size=(3, 5))
    parameters = random_parameters(random, 4, 2, 2)
    given = {name: value for name, value in parameters.items() if "start" not in name}
    model = ConditionalHMMClassifier.from_parameters(
        X, start="stationary", device=device, **given
    )
    for s in range(3):
        _, moves, emissions = tables(parameters, X[s])
        start = null_space(moves[0].T - np.eye(4))[:, 0]
        start /= start.sum()
        wanted = enumerate_paths(start, moves, label_likelihoods(emissions, y[s]))
        assert_allclose(model.start_proba(X)[s, 0], start)
        assert_allclose(model.log_likelihood(X, y, per_row=True)[s], wanted.per_row)
        assert_allclose(model.state_proba(X, y, kind="smoothed")[s], wanted.smoothed)
        assert_array_equal(model.decode(X, y)[s], wanted.path)
        assert_allclose(model.stream().update(X[s, 0], y[s, 0]).state_proba, wanted.filtered[0])
    firsts = model.sample(X[2:, :1].repeat(4000, axis=0), random_state=0)[1]
    assert_allclose(np.bincount(firsts[:, 0]) / 4000, start, atol=0.03)


def test_a_stationary_start_is_exact_for_a_very_sticky_chain():
    X = np.empty((1, 1, 0))
    model = ConditionalHMMClassifier.from_parameters(
        X,
        start="stationary",
        transition_intercept=[[0, -140], [-60, 0]],
        emission_intercept=np.eye(2),
    )
    assert_allclose(np.log(model.start_proba(X)[0, 0]), [0, -80], atol=1e-12)


def test_a_stationary_fit_is_a_maximum_of_its_own_likelihood(device):
    data = make_conditional_hmm(40, 15, n_features=1, emission_strength=3, random_state=0)
    options = {"start": "stationary", "alpha": 0, "tol": 1e-13, "n_init": 2, "random_state": 0}
    model = ConditionalHMMClassifier(device=device, **options).fit(data.X, data.y)
    assert_allclose(model.log_likelihood_, model.log_likelihood(data.X, data.y))
    for array in model.transition_intercept_, model.transition_coef_:
        for place in np.ndindex(array.shape):
            for change in 1e-3, -1e-3:
                array[place] += change
                assert model.log_likelihood(data.X, data.y) < model.log_likelihood_
                array[place] -= change


def test_a_fixed_start_is_kept_and_names_the_states(device):
    X, y, states = stages(3)
    model = ConditionalHMMRegressor(3, start=[0, 0, 1], device=device, random_state=0)
    assert_array_equal(model.fit(X, y).start_proba(X)[0, 0], [0, 0, 1])
    assert_array_equal(model.decode(X, y) == 2, states == 0)
    model.set_params(warm_start=True).fit(X, y)
    assert_array_equal(model.start_proba(X)[0, 0], [0, 0, 1])


@pytest.mark.parametrize("start", ["stationary", [0.2, 0.8]])
def test_a_start_that_is_not_learned_has_no_parameters(start):
    data = make_conditional_hmm(10, 50, n_features=0, emission_strength=3, random_state=0)
    model = ConditionalHMMClassifier(start=start, random_state=0).fit(data.X, data.y)
    assert_allclose(model.aic(data.X, data.y), 2 * 4 - 2 * model.log_likelihood_)
    table = model.coef_table(data.X, data.y)
    assert table["part"].tolist() == ["transition"] * 2 + ["emission"] * 2
    assert np.isfinite(table["std_error"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "uniform"}, "start must be one of"),
        ({"start": [0.5, 0.5]}, "shape"),
        ({"start": [1, 1, 1]}, "sum to 1"),
        ({"start": "stationary", "transition_mask": ONWARD}, "reachable.*start='auto'"),
        ({"start": "stationary", "start_features": "all"}, "start_features=None"),
    ],
)
def test_a_start_that_cannot_be_is_refused(options, message):
    data = make_conditional_hmm(2, 10, random_state=0)
    with pytest.raises(ValueError, match=message):
        ConditionalHMMClassifier(3, **options).fit(data.X, data.y)
