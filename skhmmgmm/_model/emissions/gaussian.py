"""Gaussian outputs in closed form, which lets them be correlated."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST
from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI
from skhmmgmm._backends.tables import input_sums, linear, row_products
from skhmmgmm._model.basis import Basis
from skhmmgmm._model.blocks import Covariances, Regression
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.emissions.base import Derivatives, Emission, of_states
from skhmmgmm._model.factoring import Factored, Floor
from skhmmgmm._model.gaussian_draws import correlated_noise
from skhmmgmm._model.scaling import Moments
from skhmmgmm._model.space import Values
from skhmmgmm._runtime.arrays import Array

# Variances stay above this share of the outcomes' own, where rounding is still far below.
_FLOOR_SHARE = 1e-20
# Where outputs are collinear, the floor is this share of their variances within a state.
_FLAT_FLOOR_SHARE = 1e-8


class _Parameters(NamedTuple):
    coef: Array  # (B, K, M, 1 + D), for the centred outcomes
    covariances: Array  # as their type stores them
    factors: Array  # of the precisions, shaped like the covariances
    log_peaks: Array  # (B, K or 1, 1)


class _Outcomes(NamedTuple):
    values: Array  # (M, U), centred; 0 in rows that have none
    is_known: Array | None  # (U,): rows with any outcome; None if that is all of them
    partial_rows: Array | None  # those with some outcomes, but not all


class _Sums(NamedTuple):
    """Weighted products of the inputs and the residuals."""

    grams: Array  # (B, K, 1 + D, 1 + D)
    shifts: Array  # (B, K, M, 1 + D)
    scatters: Array  # (B, K, M, M), or their diagonals


class GaussianEmission(Emission):
    """Linear regressions with a covariance type's noise; see `IndependentEmission`."""

    def __init__(
        self,
        family: Any,
        kind: CovarianceType,
        first_column: int,
        n_outputs: int,
        moments: Moments | None,
    ) -> None:
        self.family, self.kind = family, kind
        self.first_column, self.n_means = first_column, n_outputs
        self._columns = slice(first_column, first_column + n_outputs)
        # A fit centres the outcomes, so that a high level costs its steps no precision.
        self._centre = None if moments is None else moments.means
        self._scale = 1.0 if moments is None else moments.scales
        self._floor = Floor(_FLOOR_SHARE * self._scale**2, 1e-12)

    def blocks(self, n_states: int, basis: Basis) -> tuple[Regression, Covariances]:
        layout = n_states, self.n_means
        return (
            Regression(
                "emission", "identity", basis, layout, offset=self._centre, unit=self._scale
            ),
            Covariances("emission_covariance", self.kind, *layout, self._scale),
        )

    def _parameters(self, coef: NDArray, factored: Factored) -> _Parameters:
        factors = factored.factors
        log_peaks = (np.log(self.kind.variances(factors)) - LOG_ROOT_TWO_PI).sum(
            -1, keepdims=True
        )
        return _Parameters(coef, factored.covariances, factors, log_peaks)

    def constrain(self, blocks: Any, values: Values) -> tuple[_Parameters, NDArray, NDArray]:
        regression, covariances = blocks
        factored = self.kind.factor(self.kind.project(values[covariances]), self._floor)
        values[covariances][...] = factored.covariances
        parameters = self._parameters(regression.basis.expand(values[regression]), factored)
        return parameters, factored.is_valid, factored.n_collapsed.sum(axis=1)

    def for_flat_states(self, parameters: _Parameters) -> Emission:
        # Only the floor relative to its own diagonal would hold such a covariance. That one
        # moves with the parameters, and so stalls the ascent.
        variances = self.kind.variances(parameters.covariances[0])
        inflations = variances * self.kind.variances(
            self.kind.precisions(parameters.factors[0])
        )
        is_flat = inflations.max(axis=1) > 0.1 / _FLAT_FLOOR_SHARE
        if not is_flat.any():
            return self
        least, other = _FLAT_FLOOR_SHARE * variances[is_flat].max(axis=0), copy(self)
        other._floor = self._floor._replace(variances=np.maximum(least, self._floor.variances))
        return other

    def from_user(self, arrays: list[NDArray]) -> _Parameters:
        coef, covariances = arrays
        factored = self.kind.factor(covariances, None)
        if not factored.is_valid[0]:
            raise ValueError(
                "The outcomes' covariances are not positive definite and finite. "
                "Check emission_covariance, or rescale y."
            )
        return self._parameters(coef, factored)

    def read(self, targets: Array, design: Array, backend: Backend) -> _Outcomes:
        xp, values = backend.xp, targets[self._columns]
        if self._centre is not None:
            values = values - xp.asarray(self._centre, device=targets.device)[:, None]
        is_missing = values != values
        if not is_missing.any():
            return _Outcomes(values, None, None)
        is_known = ~is_missing.all(0)
        (partial,) = xp.nonzero(is_known & is_missing.any(0))
        return _Outcomes(
            xp.where(is_known, values, 0.0), is_known, partial if len(partial) else None
        )

    def log_likelihood(
        self, parameters: _Parameters, design: Array, outcomes: _Outcomes, backend: Backend
    ) -> tuple[Array, Any]:
        xp, factors, rows = backend.xp, parameters.factors, outcomes.partial_rows
        residuals, conditioned = outcomes.values - linear(parameters.coef, design), None
        leading = residuals.shape[:2]
        if rows is not None:
            each = xp.broadcast_to(factors, (*leading, *factors.shape[2:]))
            conditioned = backend.condition(
                _merged(residuals[..., rows]), _merged(each), self.kind.is_diagonal
            )
            residuals[..., rows] = conditioned.deviations.reshape(*leading, -1, len(rows))
        if self.kind.is_diagonal or self.n_means == 1:
            white = residuals * factors.reshape(*factors.shape[:3], 1)
        else:
            white = factors.mT @ residuals
        white *= white
        result = white[:, :, 0] if self.n_means == 1 else white.sum(2)
        result *= -0.5
        result += parameters.log_peaks
        if conditioned:
            result[..., rows] += conditioned.log_volumes.reshape(*leading, -1)
        if outcomes.is_known is not None:
            result = xp.where(outcomes.is_known, result, 0.0)
        return result, (residuals, conditioned)

    def statistics(
        self, kept: Any, design: Array, outcomes: _Outcomes, posterior: Array, backend: Backend
    ) -> _Sums:
        (residuals, conditioned), (_, is_known, rows) = kept, outcomes
        shares = (posterior if is_known is None else posterior * is_known)[:, :, None]
        weighted = residuals * shares
        if self.kind.is_diagonal:
            scatters = row_products(weighted[..., None, :], residuals[..., None, :])[..., 0, 0]
        else:
            scatters = row_products(weighted, residuals)
        if conditioned:
            scatters += conditioned.spreads(_merged(posterior[..., rows])).reshape(
                scatters.shape
            )
        inputs = shares if design.shape[0] == 1 else shares * design
        return _Sums(input_sums(inputs, design), input_sums(weighted, design), scatters)

    def means(self, parameters: _Parameters, design: Array, backend: Backend) -> Array:
        return linear(parameters.coef, design)

    def predictors(self, parameters: _Parameters, design: NDArray) -> tuple[NDArray, NDArray]:
        """Return each output's own parameters, as the family takes them."""
        variances = self.kind.variances(parameters.covariances)
        return linear(parameters.coef, design), np.log(variances)[..., None] / 2

    def derivatives(
        self, blocks: Any, parameters: _Parameters, statistics: _Sums, alpha: float
    ) -> list[Derivatives]:
        kind, basis, covariances = self.kind, blocks[0].basis, parameters.covariances
        counts = statistics.grams[..., 0, 0] + 1e-10
        precisions = kind.precisions(parameters.factors)
        # Aiming at the floored estimate makes the gradient vanish where the floor holds.
        scatters = statistics.scatters
        scatters = scatters.sum(axis=1, keepdims=True) if kind.storage == "tied" else scatters
        target = kind.factor(kind.estimate(scatters, counts), self._floor)
        grams = basis.reduce(basis.reduce(statistics.grams).mT)
        diagonals = np.einsum("...ii->...i", grams)  # a view
        # A state may hold too few rows, or one far row, for its inputs to have full rank.
        diagonals += 1e-14 * diagonals + 1e-10 * counts[..., None] * basis.variances
        if alpha:
            priors = kind.variances(covariances)[..., None] * blocks[0].prior_precision
            diagonals += alpha * priors.max(axis=2)
        inverses = np.linalg.inv(grams)
        return [
            Derivatives(kind.apply(precisions, basis.reduce(statistics.shifts)), inverses),
            Derivatives(
                kind.gradient(covariances, precisions, target.covariances, counts), counts
            ),
        ]

    def precondition(
        self, blocks: Any, values: Values, information: Values, vectors: Values
    ) -> None:
        (regression, noise), kind = blocks, self.kind
        inverse_grams, counts = information[regression], information[noise]
        vectors[regression][...] = kind.apply(
            values[noise], vectors[regression] @ inverse_grams
        )
        vectors[noise][...] = kind.precondition(values[noise], counts, vectors[noise])

    def linearised(self, targets: NDArray) -> NDArray:
        return targets[:, self._columns] - self._centre

    def intercept_resolution(self, parameters: _Parameters) -> NDArray:
        return np.sqrt(self.kind.variances(parameters.covariances))

    def sample(
        self,
        parameters: _Parameters,
        design: NDArray,
        states: NDArray,
        random: np.random.Generator,
    ) -> NDArray:
        means = of_states(self.means(parameters, design, HOST), states)
        return means + correlated_noise(self.kind, parameters.covariances[0], states, random)


def _merged(array: Array) -> Array:
    """Join the axes of the runs and the states."""
    return array.reshape(-1, *array.shape[2:])
