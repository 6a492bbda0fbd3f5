"""Quantiles of an outcome's predictive distribution: a mixture over the states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST
from skhmmgmm._backends.hmm import Parameters, Sequences, Structure
from skhmmgmm._backends.reading import read_design
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_NUMBERS = 50_000
# A quantile beyond this is infinite.
_FARTHEST = 1e300


def predictive_quantiles(
    structure: Structure,
    parameters: Parameters,
    sequences: Sequences,
    shares: NDArray,
    levels: Sequence[float],
) -> NDArray:
    """Return quantiles (n, M, n_levels), given the states' probabilities (n, K)."""
    emission: Any = structure.emissions[0]
    result = np.empty((len(shares), emission.n_means, len(levels)))
    size = 1 + _BLOCK_NUMBERS // (structure.n_states * emission.n_means)

    @np.errstate(all="ignore")
    def run(first: int) -> None:
        rows = slice(first, first + size)
        design = read_design(sequences, rows, structure.emission)
        predictors = [
            table[0] for table in emission.predictors(parameters.emissions[0], design)
        ]
        mixture = _Mixture(emission.family, predictors, shares[rows].T[:, None])
        for place, level in enumerate(levels):
            result[rows, :, place] = mixture.quantile(level).T

    list(ordered_map(run, range(0, len(shares), size)))
    return result


class _Mixture:
    """A family's distributions with predictors (K, M, n or 1), mixed by weights (K, 1, n)."""

    def __init__(self, family: Any, predictors: list[NDArray], weights: NDArray) -> None:
        self._family, self._predictors, self._weights = family, predictors, weights

    def _cdf(self, values: NDArray) -> NDArray:
        """Mix the states' own; one whose parameters overflow lies beyond every value."""
        proba = np.fmax(self._family.cdf(values, *self._predictors), 0)
        return (self._weights * proba).sum(axis=0)

    def _densities(self, values: NDArray) -> NDArray:
        family, xp = self._family, HOST.xp
        return np.exp(
            family.log_density(xp, values, *self._predictors) + family.log_base(xp, values)
        )

    def _bracket(self, level: float) -> tuple[NDArray, NDArray]:
        """Widen the range of the states' means (M, n) until it holds the quantile."""
        support, shape = (
            self._family.support,
            (self._predictors[0].shape[1], self._weights.shape[2]),
        )
        least, most = max(support.low, -_FARTHEST), min(support.high, _FARTHEST)
        means = np.nan_to_num(self._family.mean(HOST.xp, *self._predictors)).clip(least, most)
        means = means.round() if support.is_integer else means
        # The reciprocal of a density is a width, in the outcome's own units.
        widths = np.nan_to_num(1 / self._densities(means), nan=1).clip(1 / _FARTHEST, _FARTHEST)
        limits = []
        for sign, end in (-1, least), (1, most):
            reach, growth = np.ones(shape), np.float64(2)
            while True:
                limit = (sign * (sign * means + reach * widths).max(axis=0)).clip(least, most)
                limit = limit.round() if support.is_integer else limit
                is_short = (sign * (self._cdf(limit) - level) < 0) & (limit != end)
                if not is_short.any():
                    break
                reach, growth = np.where(is_short, reach * growth, reach), growth * growth
            limits.append(limit)
        return limits[0], limits[1]

    def quantile(self, level: float) -> NDArray:
        """Return the least values (M, n) at which the cdf reaches the level."""
        low, high = self._bracket(level)
        solve = self._bisect if self._family.support.is_integer else self._newton
        values = solve(level, low, high)
        return np.where(np.abs(values) > _FARTHEST / 2, values * np.inf, values)

    def _bisect(self, level: float, low: NDArray, high: NDArray) -> NDArray:
        for _ in range(int((high - low).max()).bit_length()):
            middle = np.floor(low / 2 + high / 2)
            is_enough = self._cdf(middle) >= level
            low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
        return high

    def _newton(self, level: float, low: NDArray, high: NDArray) -> NDArray:
        """Take Newton's steps, kept within the bracket by bisection."""
        values, tolerance = low / 2 + high / 2, 1e-12 * min(level, 1 - level) + 1e-15
        for _ in range(2100):  # enough halvings to cross the range of float64
            error = self._cdf(values) - level
            is_open = (np.abs(error) > tolerance) & (np.nextafter(low, np.inf) < high)
            if not is_open.any():
                break
            low, high = np.where(error < 0, values, low), np.where(error < 0, high, values)
            step = values - error / (self._weights * self._densities(values)).sum(axis=0)
            step = np.where((low < step) & (step < high), step, low / 2 + high / 2)
            values = np.where(is_open, step, values)
        return values
