"""Counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr

from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families.base import Family, Support


class Poisson(Family):
    """Counts whose variance is their mean. The inputs drive the logarithm of the rate."""

    links = {"rate": "log"}
    support = Support(low=0, is_integer=True)

    def log_density(self, xp: Any, y: Array, log_rate: Array) -> Array:
        return xp.where(y > 0, y * log_rate, 0.0) - xp.exp(log_rate)

    def log_base(self, xp: Any, y: Array) -> Array:
        return -xp.special.gammaln(y + 1)

    def score(self, xp: Any, y: Array, log_rate: Array) -> tuple[Array]:
        return (y - xp.exp(log_rate),)

    def information(self, xp: Any, log_rate: Array) -> tuple[Array]:
        return (xp.exp(log_rate),)

    def mean(self, xp: Any, log_rate: Array) -> Array:
        return xp.exp(log_rate)

    def cdf(self, y: NDArray, log_rate: NDArray) -> NDArray:
        return pdtr(y, np.exp(log_rate))

    def sample(self, random: np.random.Generator, log_rate: NDArray) -> NDArray:
        return random.poisson(np.exp(log_rate))

    def guess(self, mean: NDArray, variance: NDArray) -> tuple[NDArray]:
        return (np.log(np.maximum(mean, 1e-10)),)  # every count may be 0
