"""Continuous outcomes."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI, WeightedRows
from skhmmgmm._backends.tables import input_sums, linear, row_products
from skhmmgmm._model.bulk import require_resolved
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.families.base import Arrays, Excerpt, Family, Starter, jitter
from skhmmgmm._model.gaussian_draws import correlated_noise
from skhmmgmm._model.partition import Sample, automatic_floor, k_means
from skhmmgmm._model.regression import Basis, Preconditioner
from skhmmgmm._runtime.arrays import Array


class _Outcomes(NamedTuple):
    values: Array  # (M, U), centred, with 0 in the gaps
    known: Array | None  # (U,): rows with any outcome; None if that is all of them
    patterns: list[tuple[Array, Array]]  # of partly known rows: the gaps, and the rows


class Gaussian(Family):
    """Linear regressions with correlated Gaussian noise, on the first target columns.

    `offset` and `scale` (M,) are the outcomes' means and standard deviations.
    """

    name = "gaussian"
    is_log_linear = False
    is_discrete = False

    def __init__(self, kind: CovarianceType, offset: Array, scale: Array) -> None:
        self.kind, self.offset = kind, offset
        self.scale = np.where(scale > 0, scale, 1.0)
        self.floor = Floor(1e-20 * self.scale**2, 1e-12)

    @property
    def n_means(self) -> int:
        return len(self.offset)

    def initial(self, n_states: int, n_coordinates: int) -> Arrays:
        (coef,) = super().initial(n_states, n_coordinates)
        return coef, self.kind.diagonal(self.scale**2, n_states)

    def constrain(self, arrays: Arrays) -> tuple[Arrays, int] | None:
        coef, covariances = arrays
        covariances, _, n_held, is_valid = self.kind.factor(
            self.kind.project(covariances), self.floor
        )
        return ((coef, covariances), int(n_held.sum())) if is_valid else None

    def parameters(self, arrays: Arrays) -> Arrays:
        """Return the coefficients, precision factors (K or 1, M, M) and log peaks."""
        factors = self.kind.as_matrices(self._factors(arrays[1]))
        log_peaks = (np.log(factors.diagonal(0, 1, 2)) - LOG_ROOT_TWO_PI).sum(axis=1)
        return arrays[0], factors, log_peaks[:, None]

    def adopt(self, arrays: Arrays) -> Arrays:
        # Centring the outcomes keeps large levels accurate in float32.
        coef = arrays[0].copy()
        self.offset = coef[0, :, 0].copy()
        coef[..., 0] -= self.offset
        return self.parameters((coef, arrays[1]))

    def _factors(self, covariances: Array) -> Array:
        factored = self.kind.factor(covariances, None)
        if not factored.is_valid:
            raise ValueError(
                "The outcomes' covariances are not positive definite and finite. "
                "Check emission_covariance, or rescale y."
            )
        return factored.factors

    def reordered(self, arrays: Arrays, order: Array) -> Arrays:
        return arrays[0][order], self.kind.take(arrays[1], order)

    def _spread(self, arrays: Arrays, state: int) -> Array:
        deviations = self._deviations(arrays)
        return deviations[state % len(deviations)]

    def n_parameters(self, n_states: int, n_coordinates: int) -> int:
        regressions = super().n_parameters(n_states, n_coordinates)
        return regressions + self.kind.n_parameters(n_states, self.n_means)

    def other_directions(self, n_states: int) -> Arrays:
        return (self.kind.directions(n_states, self.n_means),)

    def read(self, targets: Array, design: Array, backend: Backend) -> _Outcomes:
        xp = backend.xp
        offset = xp.asarray(self.offset, device=targets.device)
        values = targets[: self.n_means] - offset[:, None]
        gaps = values != values
        if not gaps.any():
            return _Outcomes(values, None, [])
        known, patterns = ~gaps.all(0), []
        waiting = known & gaps.any(0)
        while waiting.any():
            pattern = gaps[:, xp.nonzero(waiting)[0][0]]
            same = (gaps == pattern[:, None]).all(0)
            patterns.append((xp.nonzero(pattern)[0], xp.nonzero(same)[0]))
            waiting = waiting & ~same
        return _Outcomes(xp.where(gaps, 0.0, values), known, patterns)

    def log_likelihood(
        self, parameters: Arrays, design: Array, outcomes: _Outcomes, backend: Backend
    ) -> tuple[Array, Any]:
        xp, (coef, factors, log_peaks) = backend.xp, parameters
        residuals = outcomes.values - linear(coef, design)
        spreads = []
        for gaps, rows in outcomes.patterns:  # fill gaps with their conditional means
            pulls = factors[:, gaps] @ factors.mT
            spread = xp.linalg.inv(pulls[:, :, gaps])
            spreads.append((spread + spread.mT) / 2)
            residuals[:, gaps[:, None], rows] = 0
            filled = -xp.linalg.solve(pulls[:, :, gaps], pulls @ residuals[:, :, rows])
            residuals[:, gaps[:, None], rows] = filled
        if self.n_means == 1:
            result = residuals[:, 0] * factors[:, 0]
            result *= result
        else:
            white = factors.mT @ residuals
            white *= white
            result = white.sum(1)
        result *= -0.5
        result += log_peaks
        for (gaps, rows), spread in zip(outcomes.patterns, spreads, strict=True):
            volume = xp.linalg.slogdet(spread)[1] / 2 + len(gaps) * LOG_ROOT_TWO_PI
            result[:, rows] += volume[:, None]
        if outcomes.known is not None:
            result = xp.where(outcomes.known, result, 0.0)
        return result, (residuals, spreads)

    def statistics(
        self,
        kept: Any,
        design: Array,
        outcomes: Any,
        posterior: Array,
        backend: Backend,
    ) -> Arrays:
        """Return the weighted products of inputs and residuals, with each other."""
        (residuals, spreads), (_, known, patterns) = kept, outcomes
        shares = (posterior if known is None else posterior * known)[:, None]
        weighted = residuals * shares
        scatters = row_products(weighted, residuals)
        for (gaps, rows), spread in zip(patterns, spreads, strict=True):
            scatters[:, gaps[:, None], gaps] += spread * shares[:, :, rows].sum(2)[:, None]
        inputs = shares if design.shape[0] == 1 else shares * design
        return input_sums(inputs, design), input_sums(weighted, design), scatters

    def means(self, parameters: Arrays, design: Array, backend: Backend) -> Array:
        offset = backend.xp.asarray(self.offset, dtype=design.dtype, device=design.device)
        return linear(parameters[0], design) + offset[:, None]

    def slope(
        self, arrays: Arrays, statistics: Arrays, basis: Basis
    ) -> list[tuple[Array, Preconditioner]]:
        kind, covariances, (grams, shifts, scatters) = self.kind, arrays[1], statistics
        counts = grams[:, 0, 0] + 1e-10
        precisions = kind.precisions(self._factors(covariances))
        # Aiming at the floored estimate makes the slope vanish where the floor holds.
        aim = kind.factor(kind.estimate(kind.from_matrices(scatters), counts), self.floor)

        noise = (kind.variances(covariances) / self.scale**2).max(axis=1)[:, None, None]
        damping = noise * basis.prior + 1e-10 * counts[:, None, None] * basis.variances
        grams = basis.reduce(basis.reduce(grams).mT)
        inverses = np.linalg.inv(grams + damping * np.eye(len(basis.prior)))
        return [
            (
                kind.apply(precisions, basis.reduce(shifts)),
                lambda vector: kind.apply(covariances, vector @ inverses),
            ),
            (
                kind.gradient(covariances, precisions, aim.covariances, counts),
                lambda vector: kind.precondition(covariances, counts, vector),
            ),
        ]

    def starter(
        self,
        pooled: Arrays,
        n_states: int,
        excerpt: Excerpt,
        random: np.random.Generator,
    ) -> Starter:
        """Start from clusters of the residuals."""
        coef = pooled[0]
        require_resolved(excerpt.targets[: self.n_means], self.scale, "y")
        outcomes = excerpt.targets[: self.n_means] - self.offset[:, None]
        residuals = (outcomes - linear(coef, excerpt.design)[0]).T
        residuals = residuals[~np.isnan(residuals).all(axis=1)][:4096]
        if not len(residuals):
            residuals = np.zeros((1, self.n_means))
        sample = Sample(WeightedRows(residuals, np.ones(len(residuals))))

        def clusters(random: np.random.Generator, spread: bool) -> Any:
            seeds = sample.seeds(n_states, sample.scales[None], np.array([spread]), random)
            return k_means(sample.on_host, seeds, sample.scales[None], 4 if spread else 1)

        tightest = automatic_floor(clusters(random, True), sample.scales, np.float64)

        def start(random: np.random.Generator, boldness: float) -> Arrays:
            noise = jitter(np.zeros_like(coef), n_states, 0.3 * boldness, random)
            result = coef + noise * sample.scales[:, None] * (boldness < 2)
            if boldness < 1:  # states that differ in spread or slope, not in level
                spreads = self.kind.diagonal(sample.scales**2, n_states)
                return result, (spreads.T * random.lognormal(size=len(spreads))).T
            (counts,), (means,), (variances,) = clusters(random, boldness >= 2)
            result[..., 0] = coef[..., 0] + means
            within = counts @ variances / counts.sum() + 1e4 * tightest.variances
            return result, self.kind.diagonal(within, n_states)

        return start

    def sample(
        self, arrays: Arrays, means: Array, states: Array, random: np.random.Generator
    ) -> Array:
        return means + correlated_noise(self.kind, arrays[1], states, random)

    def _deviations(self, arrays: Arrays) -> Array:
        return np.sqrt(self.kind.variances(arrays[1]))[..., None]

    def quantile(self, arrays: Arrays, means: Array, level: float) -> Array:
        """Return each state's quantile of each outcome, given means (K, M, n)."""
        return means + ndtri(level) * self._deviations(arrays)

    def distribution(self, arrays: Arrays, means: Array, values: Array) -> Array:
        """Return P(outcome <= value | state) for values (M, n)."""
        return ndtr((values - means) / self._deviations(arrays))

    def density(self, arrays: Arrays, means: Array, values: Array) -> Array:
        """Return the slope of `distribution`."""
        deviations = self._deviations(arrays)
        return (
            np.exp(-(((values - means) / deviations) ** 2) / 2 - LOG_ROOT_TWO_PI) / deviations
        )
