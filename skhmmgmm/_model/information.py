"""Standard errors of an HMM's contrasts, from the observed information.

The information is the negative Hessian of the marginal log-likelihood, by central
differences of its exact gradient. It is taken at the fit and one Newton step nearer the
likelihood's top, at four passes for each free parameter, on any core.
"""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import HMMData
from skhmmgmm._model.blocks import Regression
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.hmm_objective import HMMObjective
from skhmmgmm._model.objective import take

# A logit whose standard error, per standard deviation of its input, is larger than this
# is off at infinity: its class is never seen, or the inputs separate it.
_WIDEST_LOGIT = 50.0
# A contrast may lean this far into directions of which the data say nothing.
_MOST_LEAN = 0.02
# On the way to a top at infinity, each Newton step widens an error by about sqrt(e).
_MOST_WIDENING = 1.4
# The information is a dense square matrix.
_MOST_FREE = 5000
# Coordinates in a batch of displaced runs.
_BATCH_NUMBERS = 20_000


class _Information:
    """The information about the free parameters, at one position (1, P).

    Attributes
    ----------
    root : ndarray of shape (n_free, rank)
        Times its transpose, the parameters' covariance.
    uninformed : ndarray of shape (n_free, n_free - rank)
        The directions that have none, in units of `scales`.
    scales : ndarray of shape (n_free,)
        About the standard errors that known states would give.
    newton_step : ndarray of shape (n_free,)
        Towards the top of the likelihood.
    """

    def __init__(self, model: HMM, data: HMMData, alpha: float, position: NDArray) -> None:
        space = model.space
        self._numbers, self._space, self._n_rows = space.free_numbers, space, data.n_rows
        self._likelihood = HMMObjective(model, data, alpha, prior_share=0.0)
        self.point = point = self._likelihood.evaluate(position)
        size, count = max(1, _BATCH_NUMBERS // space.size), self._numbers.max() + 1
        batches = np.split(np.arange(count), range(size, count, size))
        self.scales, curvatures = map(
            np.concat, zip(*map(self._differences, batches), strict=True)
        )
        information = curvatures * np.outer(self.scales, self.scales)
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        # A flat ridge seems to curve by about as much as the fit is short of its top.
        gradient = HMMObjective(model, data, alpha).evaluate(position).details.gradient
        shortfall = np.median(
            np.abs(self._likelihood.precondition(point, gradient) * space.sensitivity)
        )
        is_informed = values > np.clip(10 * shortfall, 1e-6, 1e-3)
        self.uninformed = vectors[:, ~is_informed]
        self.root = (
            self.scales[:, None] * vectors[:, is_informed] / np.sqrt(values[is_informed])
        )
        self.newton_step = self.root @ (
            self._by_parameter(point.details.gradient)[0] @ self.root
        )

    def _by_parameter(self, gradients: NDArray) -> NDArray:
        """Turn gradients per row (B, P) into totals for the free parameters."""
        return (
            np.array([np.bincount(self._numbers + 1, row)[1:] for row in gradients])
            * self._n_rows
        )

    def _differences(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return some parameters' scales, and their rows of the information."""
        directions = 1.0 * (self._numbers == parameters[:, None])
        points = take(self.point, np.zeros(len(parameters), np.intp))
        variances = np.vecdot(directions, self._likelihood.precondition(points, directions))
        scales = np.sqrt(variances / self._n_rows) / directions.sum(axis=1)
        scales = np.minimum(scales, 10 / (directions * self._space.sensitivity).max(axis=1))
        sizes = 1e-3 * scales[:, None]
        below, above = (
            self._likelihood.evaluate(points.details.position + step)
            for step in (-sizes * directions, sizes * directions)
        )
        changes = self._by_parameter(below.details.gradient - above.details.gradient) / (
            2 * sizes
        )
        return scales, np.where(np.isfinite(below.value + above.value)[:, None], changes, 0.0)


class StandardErrors:
    """The errors of a model that was fitted to `data`, and lies at `position` (1, P)."""

    def __init__(self, model: HMM, data: HMMData, alpha: float, position: NDArray) -> None:
        space = model.space
        if space.n_free > _MOST_FREE:
            raise ValueError(
                f"The model has {space.n_free:,} free parameters, but standard errors are "
                f"limited to {_MOST_FREE:,}. Use fewer states, features or classes."
            )
        self._numbers = space.split(space.free_numbers[None])
        self._at_fit = self._nearer = _Information(model, data, alpha, position)
        nearer = position + np.append(self._at_fit.newton_step, 0)[space.free_numbers]
        if np.isfinite(HMMObjective(model, data, alpha).evaluate(nearer).value[0]):
            self._nearer = _Information(model, data, alpha, nearer)
        # With one sequence, the likelihood is linear in the start's probabilities.
        n_sequences = data.reduce(lambda held: len(held.sequences.offsets) - 1)
        self._unknowable = model.start if n_sequences == 1 else None

    def of(self, block: Regression, place: tuple[int, ...]) -> NDArray:
        """Return a contrast's errors (1 + D,), with the prior's bias; NaN if unidentified."""
        basis, free, at_fit = block.basis, self._numbers[block][0][place], self._at_fit
        identity = np.eye(len(free))
        to_user = basis.to_user(identity).T
        errors = np.linalg.norm(to_user @ at_fit.root[free], axis=1)
        scaled = to_user * at_fit.scales[free]
        lean = np.linalg.norm(scaled @ at_fit.uninformed[free], axis=1)
        is_identified = lean < _MOST_LEAN * np.linalg.norm(scaled, axis=1)
        is_identified &= basis.is_estimable() & (block is not self._unknowable)
        # Where the prior moves an estimate by more than its error, it is the prior's.
        bias = np.abs(to_user @ at_fit.newton_step[free])
        is_identified &= bias < errors
        if block.link != "identity":
            standardised = basis.expand(identity).T @ at_fit.root[free]
            is_identified &= np.linalg.norm(standardised, axis=1) < _WIDEST_LOGIT
            nearer = np.linalg.norm(to_user @ self._nearer.root[free], axis=1)
            is_identified &= nearer <= _MOST_WIDENING * errors
        return np.where(is_identified, np.hypot(errors, bias), np.nan)
