"""The HMM's blocks, its gradient, and batches of runs."""

from unittest.mock import patch

import numpy as np
import pytest
from gamma_family import Gamma
from numpy.testing import assert_allclose, assert_array_equal

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm._backends.cpu.hmm import data as cpu_core
from skhmmgmm._estimator.hmm_fit import _learn_data
from skhmmgmm._estimator.hmm_model import scaled_model
from skhmmgmm._model.basis import plain_basis
from skhmmgmm._model.blocks import Covariances, Regression
from skhmmgmm._model.covariance import COVARIANCE_TYPES
from skhmmgmm._model.hmm_objective import HMMObjective
from skhmmgmm._model.space import ParameterSpace
from skhmmgmm.families import BY_NAME

LABELS = {"classes": [1, 2, 3]}
MODELS = [
    LABELS,
    LABELS | {"transition_features": None, "emission_features": None},
    LABELS | {"start": "stationary", "start_features": None},
    LABELS | {"start": np.array([0.2, 0.8, 0]), "start_features": None},
    *({"family": family} for family in [*BY_NAME, Gamma()]),
    *({"covariance_type": kind} for kind in COVARIANCE_TYPES if kind != "full"),
]


def problem(options, device, n_runs, n_steps=9):
    """Return an objective with a mask, known states and missing values, and some positions."""
    random = np.random.default_rng(0)
    X = random.standard_t(1.5, size=(4, n_steps, 2))
    y = random.integers(1, 4, size=X.shape).astype(float)
    y[random.random(y.shape) < 0.2] = np.nan
    known = np.where(np.arange(n_steps) == 4, 1, -1) * np.ones((4, 1), int)
    kind = ConditionalHMMClassifier if "classes" in options else ConditionalHMMRegressor
    estimator = kind(3, device=device, **{"start_features": "all"} | options)
    mask = ~np.eye(3, k=2, dtype=bool)
    data = _learn_data(estimator, X, y, known, mask, reset=True)
    model = scaled_model(estimator, data, mask, estimator.start, True)
    noise = random.normal(size=(n_runs, model.space.size)) / 20
    model.space.split(noise)[model.transition][...] *= 40  # into the prior's tails
    return HMMObjective(model, data, 0.7), model.space.project(model.space.prior_mean + noise)


@pytest.mark.parametrize("options", MODELS, ids=str)
@pytest.mark.kernels
def test_the_gradient_equals_finite_differences(options, device):
    objective, positions = problem(options, device, 5)
    position, steps = positions[:1], 1e-6 * (positions[1:] - positions[:1])
    change = (
        objective.evaluate(position + steps).value - objective.evaluate(position - steps).value
    )
    gradient = objective.evaluate(position).details.gradient[0]
    assert np.abs(change).min() > 1e-9
    assert_allclose(steps @ gradient, change / 2, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("options", MODELS, ids=str)
@pytest.mark.parametrize("block_numbers", [300, 60_000, 600_000])
def test_a_batch_equals_its_runs_one_by_one(options, block_numbers, device):
    objective, positions = problem(options, device, 5, n_steps=40)

    def results(positions):
        points = objective.evaluate(positions)
        steps = objective.precondition(points, points.details.gradient)
        return np.c_[points.value, points.details.gradient, points.details.occupancy, steps]

    with patch.object(cpu_core, "_BLOCK_NUMBERS", block_numbers):
        together = results(positions)
        assert np.isfinite(together).all()
        assert_allclose(together, np.concat([results(p[None]) for p in positions]), 1e-7, 1e-10)


def test_an_invalid_run_spoils_no_other(device):
    objective, positions = problem({}, device, 3)
    wanted = objective.evaluate(positions.copy())
    positions[1, -1] = np.inf
    with np.errstate(all="ignore"):
        found = objective.evaluate(positions)
    assert found.value[1] == -np.inf
    assert_allclose(found.value[::2], wanted.value[::2])
    assert_allclose(found.details.gradient[::2], wanted.details.gradient[::2], atol=1e-12)


@pytest.mark.kernels
def test_a_block_s_index_fixes_ties_and_counts():
    allowed = np.array([[0, 1, 1], [1, 1, 0], [0, 0, 1]], bool)
    basis = plain_basis(np.arange(1))
    moves = Regression("moves", "softmax", basis, (3, 3), state_axes=(0, 1), is_free=allowed)
    noise = Covariances("noise", COVARIANCE_TYPES["spherical"], 2, 3, 1.0)
    space = ParameterSpace([moves, noise])
    assert space.n_free == 2 * 2 + 2
    assert list(moves.contrasts()) == [((0, 2), (0, 1)), ((1, 0), (1, 1))]
    values = space.split(space.project(np.arange(24.0)[None]))
    assert_array_equal(values[moves][0, ..., 0], [[0, -1, 1], [-1, 1, 0], [0, 0, 0]])
    assert_array_equal(values[noise][0], [[19] * 3, [22] * 3])
