"""Quantiles of an outcome's predictive distribution: a mixture over the states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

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
        mixture = _Mixture(emission.family, predictors, shares[rows].T[:, None], levels)
        for place, level in enumerate(levels):
            result[rows, :, place] = mixture.quantile(level).T

    list(ordered_map(run, range(0, len(shares), size)))
    return result


class _Mixture:
    """A family's distributions with predictors (K, M, n or 1), mixed by weights (K, 1, n).

    It finds quantiles from the least to the greatest of `levels`.
    """

    def __init__(
        self, family: Any, predictors: list[NDArray], weights: NDArray, levels: Sequence[float]
    ) -> None:
        self._family, self._predictors, self._weights = family, predictors, weights
        support = family.support
        self._range = max(support.low, -_FARTHEST), min(support.high, _FARTHEST)
        self._means = self._within_support(np.nan_to_num(family.mean(HOST.xp, *predictors)))
        # The reciprocal of a density is a width, in the outcome's own units.
        widths = np.nan_to_num(1 / self._densities(self._means), nan=1)
        self._widths = widths.clip(1 / _FARTHEST, _FARTHEST)
        self._low, self._high = self._bound(min(levels), -1), self._bound(max(levels), 1)

    def _within_support(self, values: NDArray) -> NDArray:
        values = values.clip(*self._range)
        return values.round() if self._family.support.is_integer else values

    def _cdf(self, values: NDArray) -> NDArray:
        """Mix the states' own; one whose parameters overflow lies beyond every value."""
        proba = np.fmax(self._family.cdf(values, *self._predictors), 0)
        return (self._weights * proba).sum(axis=0)

    def _densities(self, values: NDArray) -> NDArray:
        family, xp = self._family, HOST.xp
        return np.exp(
            family.log_density(xp, values, *self._predictors) + family.log_base(xp, values)
        )

    def _bound(self, level: float, sign: int) -> NDArray:
        """Go out from the states' means, in this direction, until past the quantile (M, n)."""
        reach, growth = np.ones((self._means.shape[1], self._weights.shape[2])), np.float64(2)
        while True:
            farthest = (sign * self._means + reach * self._widths).max(axis=0)
            bound = self._within_support(sign * farthest)
            is_short = (sign * (self._cdf(bound) - level) < 0) & (
                bound != self._range[sign > 0]
            )
            if not is_short.any():
                return bound
            reach, growth = np.where(is_short, reach * growth, reach), growth * growth

    def quantile(self, level: float) -> NDArray:
        """Return the least values (M, n) at which the cdf reaches the level."""
        solve = self._bisect if self._family.support.is_integer else self._newton
        values = solve(level, self._low, self._high)
        return np.where(np.abs(values) > _FARTHEST / 2, values * np.inf, values)

    def _bisect(self, level: float, low: NDArray, high: NDArray) -> NDArray:
        for _ in range(int((high - low).max()).bit_length()):
            middle = np.floor(low / 2 + high / 2)
            is_enough = self._cdf(middle) >= level
            low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
        return high

    def _newton(self, level: float, low: NDArray, high: NDArray) -> NDArray:
        """Take Newton's steps, kept within the bracket by bisection."""
        # This first value is exact for a single Gaussian state.
        guesses = self._means + self._widths * (ndtri(level) / np.sqrt(2 * np.pi))
        values = (self._weights * guesses).sum(axis=0).clip(low, high)
        tolerance = 1e-12 * min(level, 1 - level) + 1e-15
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
