"""Measurements with Gaussian noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.emissions.base import Emission
from skhmmgmm._model.emissions.gaussian import GaussianEmission
from skhmmgmm._model.scaling import Moments
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families.base import Family


class Gaussian(Family):
    """Measurements whose mean the inputs drive.

    They are fitted in closed form, with the estimator's `covariance_type` among the outputs.
    A subclass is fitted from its own methods instead, with independent outputs.
    """

    links = {"mean": "identity", "scale": "log"}

    def log_density(self, xp: Any, y: Array, mean: Array, log_scale: Array) -> Array:
        return -(((y - mean) * xp.exp(-log_scale)) ** 2) / 2 - log_scale - LOG_ROOT_TWO_PI

    def score(self, xp: Any, y: Array, mean: Array, log_scale: Array) -> tuple[Array, Array]:
        pull = (y - mean) * xp.exp(-2 * log_scale)
        return pull, pull * (y - mean) - 1

    def information(self, xp: Any, mean: Array, log_scale: Array) -> tuple[Array, float]:
        return xp.exp(-2 * log_scale), 2.0

    def mean(self, xp: Any, mean: Array, log_scale: Array) -> Array:
        return mean

    def cdf(self, y: NDArray, mean: NDArray, log_scale: NDArray) -> NDArray:
        return ndtr((y - mean) * np.exp(-log_scale))

    def sample(self, random: np.random.Generator, mean: NDArray, log_scale: NDArray) -> NDArray:
        return random.normal(mean, np.exp(log_scale))

    def guess(self, mean: NDArray, variance: NDArray) -> tuple[NDArray, NDArray]:
        return mean, np.log(variance) / 2

    def emission(
        self, first_column: int, n_outputs: int, moments: Moments | None, kind: CovarianceType
    ) -> Emission:
        if type(self) is not Gaussian:
            return super().emission(first_column, n_outputs, moments, kind)
        return GaussianEmission(self, kind, first_column, n_outputs, moments)
