"""A family defined outside the package, with nothing but its public names."""

import numpy as np
from scipy.special import gammainc

from skhmmgmm.families import Family, Support


class Gamma(Family):
    """Positive outcomes whose spread grows with their mean."""

    links = {"mean": "log", "shape": "log"}
    support = Support(low=0)

    def log_density(self, xp, y, log_mean, log_shape):
        shape, log_ratio = xp.exp(log_shape), xp.log(y) - log_mean
        kernel = shape * (log_shape + log_ratio - xp.exp(log_ratio))
        return kernel - xp.special.gammaln(shape) - xp.log(y)

    def score(self, xp, y, log_mean, log_shape):
        shape, log_ratio = xp.exp(log_shape), xp.log(y) - log_mean
        excess = xp.exp(log_ratio) - 1
        return shape * excess, shape * (
            log_shape - xp.special.digamma(shape) + log_ratio - excess
        )

    def information(self, xp, log_mean, log_shape):
        shape = xp.exp(log_shape)
        return shape, shape * (shape * xp.special.polygamma(1, shape) - 1)

    def mean(self, xp, log_mean, log_shape):
        return xp.exp(log_mean)

    def cdf(self, y, log_mean, log_shape):
        return gammainc(np.exp(log_shape), y * np.exp(log_shape - log_mean))

    def sample(self, random, log_mean, log_shape):
        return random.gamma(np.exp(log_shape), np.exp(log_mean - log_shape))

    def guess(self, mean, variance):
        return np.log(mean), np.log(mean**2 / variance)
