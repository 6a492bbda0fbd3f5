"""Default starts solve masks, many states, and optima that are slow to show."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor


def observe(family, states, random):
    """Return an unfitted model, and outcomes that tell the states apart in shuffled order."""
    n_states = states.max() + 1
    levels = random.permutation(n_states)[states]
    if family == "labels":
        noise = random.integers(n_states, size=states.shape)
        return ConditionalHMMClassifier(n_states), np.where(
            random.random(states.shape) < 0.1, noise, levels
        )
    y = (
        random.poisson((3 * levels + 1) ** 2)
        if family == "poisson"
        else random.normal(6 * levels)
    )
    return ConditionalHMMRegressor(n_states, family=family), y


def agreement(model, y, states):
    X = np.empty((*y.shape, 0))
    path = model.set_params(random_state=0).fit(X, y).decode(X, y)
    return adjusted_rand_score(states.ravel(), path.ravel())


@pytest.mark.parametrize("family", ["gaussian", "poisson", "labels"])
@pytest.mark.parametrize("reach", [1, 8], ids=["left to right", "triangular"])
def test_stages_of_uneven_length_are_found(family, reach):
    random = np.random.default_rng(0)
    ends = np.cumsum(random.integers(4, 25, 8)) + random.integers(-1, 2, (6, 8))
    states = (np.arange(ends.min(axis=0)[-1])[:, None] >= ends[:, None, :-1]).sum(axis=2)
    model, y = observe(family, states, random)
    ahead = np.arange(8) - np.arange(8)[:, None]
    model.set_params(transition_mask=(ahead >= 0) & (ahead <= reach))
    assert agreement(model, y, states) > 0.95


@pytest.mark.parametrize("family", ["gaussian", "labels"])
def test_a_walk_along_a_band_is_put_in_order(family):
    random = np.random.default_rng(0)
    steps = random.choice([-1, 1], (4, 40)).cumsum(axis=1) + 4 * np.arange(4)[:, None]
    states = np.abs(steps % 14 - 7).repeat(8, axis=1)  # reflected at both ends
    model, y = observe(family, states, random)
    model.set_params(transition_mask=np.abs(np.arange(8) - np.arange(8)[:, None]) <= 1)
    assert agreement(model, y, states) > 0.9


def test_many_levels_are_each_found():
    random = np.random.default_rng(0)
    states = random.permutation(np.arange(32).repeat(4)).repeat(15)[None]
    assert agreement(*observe("gaussian", states, random), states) > 0.99


def test_three_regimes_of_the_federal_funds_rate(shared):
    quarters = shared("fedfunds.csv")
    X = np.c_[quarters["fedfunds"].shift(), quarters[["ogap", "inf"]]][None, 4:]
    y = quarters["fedfunds"].to_numpy()[None, 4:]
    model = ConditionalHMMRegressor(
        3, covariance_type="tied", transition_features=None, alpha=0
    )
    found = [
        clone(model).set_params(random_state=s).fit(X, y).log_likelihood_ for s in range(20)
    ]
    assert np.count_nonzero(np.array(found) > -180.25) >= 19
