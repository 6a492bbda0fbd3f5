"""Counts."""

from typing import Any

import numpy as np
from scipy.special import pdtr

from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.tables import input_sums, linear
from skhmmgmm._model.families.base import Arrays, Excerpt, Family, Starter, jitter
from skhmmgmm._model.regression import Basis, Preconditioner, log_linear_slope
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families.base import Support


class Poisson(Family):
    """Poisson regressions with a log link, independent given the state.

    The outcomes are the first target columns, and have the averages `averages` (M,).
    """

    name = "poisson"
    support = Support(0, np.inf, is_integer=True)
    is_discrete = True

    def __init__(self, averages: Array) -> None:
        self.offset = np.log(np.maximum(averages, 1e-10))

    @property
    def n_means(self) -> int:
        return len(self.offset)

    def parameters(self, arrays: Arrays) -> Arrays:
        coef = arrays[0].copy()
        coef[..., 0] += self.offset
        return (coef,)

    def _spread(self, arrays: Arrays, state: int) -> Array:
        return np.exp(-np.maximum(self.parameters(arrays)[0][state, :, :1], 0) / 2)

    def read(self, targets: Array, design: Array, backend: Backend) -> Arrays:
        counts = targets[: self.n_means]
        known = counts == counts
        counts = backend.xp.where(known, counts, 0.0)
        return counts, known, backend.log_gamma(counts + 1).sum(0)

    def log_likelihood(
        self, parameters: Arrays, design: Array, outcomes: Arrays, backend: Backend
    ) -> tuple[Array, Array]:
        xp, (counts, known, log_factorials) = backend.xp, outcomes
        log_rates = linear(parameters[0], design)
        rates = xp.where(known, xp.exp(log_rates), 0.0)
        terms = xp.where(counts > 0, counts * log_rates, 0.0) - rates
        return terms.sum(1) - log_factorials, rates

    def statistics(
        self,
        kept: Array,
        design: Array,
        outcomes: Any,
        posterior: Array,
        backend: Backend,
    ) -> Arrays:
        shares = posterior[:, None]
        expected = backend.xp.where(shares > 0, shares * kept, 0.0)
        observed = shares * outcomes[0]
        totals = (own.sum(2)[:, :, None] for own in (observed, expected))
        return input_sums(observed - expected, design), *totals

    def means(self, parameters: Arrays, design: Array, backend: Backend) -> Array:
        return backend.xp.exp(linear(parameters[0], design))

    def slope(
        self, arrays: Arrays, statistics: Arrays, basis: Basis
    ) -> list[tuple[Array, Preconditioner]]:
        return [log_linear_slope(basis, *statistics)]

    def starter(
        self,
        pooled: Arrays,
        n_states: int,
        excerpt: Excerpt,
        random: np.random.Generator,
    ) -> Starter:
        rates = np.exp(linear(self.parameters(pooled)[0], excerpt.design)[0])
        counts = excerpt.targets[: self.n_means]
        surprises = np.nan_to_num(np.log((counts + 0.5) / (rates + 0.5)))
        spread = float(surprises.std())

        def start(random: np.random.Generator, boldness: float) -> Arrays:
            coef = jitter(pooled[0], n_states, 0.2 * boldness * spread, random)
            rows = random.integers(surprises.shape[1], size=n_states)
            coef[..., 0] += min(boldness, 1) * surprises[:, rows].T
            return (coef,)

        return start

    def sample(
        self, arrays: Arrays, means: Array, states: Array, random: np.random.Generator
    ) -> Array:
        return random.poisson(means)

    def quantile(self, arrays: Arrays, means: Array, level: float) -> Array:
        """Return bounds (2 K, M, n) on each state's quantile, given means (K, M, n)."""
        # Bernstein's inequality; solving exactly would cost more than it saves.
        tail = -np.log(min(level, 1 - level))
        reach = np.sqrt(2 * tail * means) + tail
        return np.concat([np.floor(np.maximum(means - reach, 0)), np.ceil(means + reach)])

    def distribution(self, arrays: Arrays, means: Array, values: Array) -> Array:
        """Return P(outcome <= value | state) for values (M, n)."""
        return pdtr(values, means)
