"""Quantiles of an outcome's predictive distribution: a mixture over the states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.hmm.blocks import table_at
from skhmmgmm._backends.hmm import Parameters, Sequences, Structure
from skhmmgmm._model.families.base import Arrays
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_NUMBERS = 50_000
# Rates that overflow stand at this, and quantiles near it are infinite.
_HIGHEST_RATE = 1e300


def predictive_quantiles(
    structure: Structure,
    parameters: Parameters,
    arrays: Arrays,
    sequences: Sequences,
    shares: Array,
    levels: Sequence[float],
) -> Array:
    """Return quantiles (n, M, n_levels), given the states' probabilities (n, K)."""
    family: Any = structure.emissions[0]
    result = np.empty((len(shares), family.n_means, len(levels)))
    size = 1 + _BLOCK_NUMBERS // (structure.n_states * family.n_means)

    def run(first: int) -> None:
        rows = slice(first, first + size)
        means = table_at(sequences, structure, parameters, "emission", rows)
        with np.errstate(all="ignore"):
            weights = shares[rows].T[:, None]
            for place, level in enumerate(levels):
                result[rows, :, place] = _solve(family, arrays, means, weights, level).T

    list(ordered_map(run, range(0, len(shares), size)))
    return result


def _solve(family: Any, arrays: Arrays, means: Array, weights: Array, level: float) -> Array:
    """Close in on the quantile (M, n) from the states' own lowest and highest."""
    means = np.minimum(means, _HIGHEST_RATE) if family.is_discrete else means
    own = family.quantile(arrays, means, level)
    shape = own.shape[1], weights.shape[2]
    low, high = (np.broadcast_to(bound, shape) for bound in (own.min(0), own.max(0)))

    def excess(values: Array) -> Array:
        return (weights * family.distribution(arrays, means, values)).sum(0) - level

    if family.is_discrete:
        for _ in range(int((high - low).max()).bit_length()):
            middle = np.floor(low / 2 + high / 2)
            enough = excess(middle) >= 0
            low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
        return np.where(high > _HIGHEST_RATE / 2, np.inf, high)
    # Newton's steps, kept within the bracket by bisection.
    values = low / 2 + high / 2
    for _ in range(200):
        error = excess(values)
        is_open = (np.abs(error) > 1e-12 * min(level, 1 - level) + 1e-15) & (
            np.nextafter(low, np.inf) < high
        )
        if not is_open.any():
            break
        low, high = np.where(error < 0, values, low), np.where(error < 0, high, values)
        step = values - error / (weights * family.density(arrays, means, values)).sum(0)
        step = np.where((low < step) & (step < high), step, low / 2 + high / 2)
        values = np.where(is_open, step, values)
    return values
