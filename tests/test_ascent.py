"""The batched ascent and successive halving, on objectives whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

from skhmmgmm._model.objective import Points
from skhmmgmm._search import halving
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import batches, finish, successive_halving

pytestmark = pytest.mark.kernels


class Landscape:
    """Minimises a function, from the identity as the preconditioner; counts its passes."""

    has_exact_em = False

    def __init__(self, function, slope):
        self.function, self.slope, self.batch_sizes = function, slope, []

    def at(self, positions):
        values = -np.array([self.function(position) for position in positions])
        zeros = np.zeros(len(values), int)
        return Points(values, zeros + 1e-15, zeros, positions)

    def coordinates(self, points):
        return points.details, -np.array([self.slope(position) for position in points.details])

    def precondition(self, points, vectors):
        return vectors.copy()

    def limit(self, steps, is_plain):
        return steps

    def try_positions(self, points, positions, is_plain):
        self.batch_sizes.append(len(positions))
        return self.at(positions)


def ascent(landscape, starts):
    return Ascent(landscape, landscape.at(starts))


def test_runs_in_a_batch_take_the_steps_that_they_take_alone():
    starts, limits = np.random.default_rng(0).normal(size=(7, 3)), Limits(1000, 0)
    together = ascent(Landscape(rosen, rosen_der), starts).advance(45, limits)
    most_passes = 0
    for place, start in enumerate(starts):
        alone = ascent(Landscape(rosen, rosen_der), start[None]).advance(45, limits)
        most_passes = max(most_passes, len(alone.objective.batch_sizes))
        run = together.take(np.array([place]))
        assert_array_equal(run.history, alone.history)
        assert np.diff(run.history).min() >= 0
        assert finish(run, Limits(1000, 1e-13)) == "converged"
        assert_allclose(run.points.details, 1, atol=1e-5)
    assert together.objective.batch_sizes[most_passes - 1] < 7


def test_the_memory_learns_a_badly_scaled_quadratic():
    curvatures = np.geomspace(1e-3, 1, 6)
    bowl = Landscape(lambda x: curvatures @ x**2 / 2, lambda x: curvatures * x)
    run = ascent(bowl, np.ones((1, 6)))
    assert finish(run, Limits(60, 1e-14)) == "converged"  # plain steps would take 12,000
    assert_allclose(run.points.details, 0, atol=1e-5)


def test_a_run_backs_away_from_invalid_positions():
    walled = Landscape(
        lambda x: 50 * x[0] - np.log(x[0]) if x[0] > 0 else np.inf, lambda x: 50 - 1 / x
    )
    run = ascent(walled, np.ones((1, 1)))
    assert finish(run, Limits(100, 1e-13)) == "converged"
    assert_allclose(run.points.details, 1 / 50, 1e-5)


@pytest.mark.parametrize("batch_numbers", [1, 3, 100])
def test_halving_finds_the_deepest_basin_in_batches_of_any_size(batch_numbers, monkeypatch):
    monkeypatch.setattr(halving, "_BATCH_NUMBERS", batch_numbers)
    ripples = Landscape(lambda x: x[0] ** 2 / 50 - np.cos(x[0]), lambda x: x / 25 + np.sin(x))
    starts = np.array([[13.0], [-6], [7], [2.5], [-12], [19], [6.2], [-19]])
    runs = (ascent(ripples, starts[numbers]) for numbers in batches(len(starts), 1))
    assert abs(successive_halving(runs, 3, Limits(100, 1e-9)).points.details.item()) < 0.1
    assert max(ripples.batch_sizes) == min(8, batch_numbers)
