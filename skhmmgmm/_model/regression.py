"""The coordinates in which regressions are fitted, and their prior.

Inputs are standardised, which makes the prior free of units, and rotated onto their
principal axes, which makes the curvature nearly diagonal. The prior is the same in
every rotation. Axes without variance (constant or collinear columns) are left out.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from skhmmgmm._backends.hmm import HMMData, Inputs
from skhmmgmm._model.objective import logarithmic_mean
from skhmmgmm._model.prior import INTERCEPT_SHARE, Typical, find_typical
from skhmmgmm._runtime.arrays import Array

_MOST_ROTATED = 1000
# Added to both counts of a cell, so that logits stop falling once it is this empty.
_EMPTY_COUNT = 1e-6

Preconditioner = Callable[[Array], Array]


class Basis(NamedTuple):
    """A regression's inputs and coordinates, intercept first.

    `rotation` (1 + D, 1 + R) has orthonormal columns, or is None for the identity;
    `variances` (1 + R,) are those of the rotated inputs, and `prior` (1 + R,) holds the
    prior's precisions.
    """

    inputs: Inputs
    rotation: Array | None
    variances: Array
    prior: Array
    alpha: float
    typical: Typical

    def expand(self, coordinates: Array) -> Array:
        """Return coefficients of the standardised inputs."""
        return coordinates if self.rotation is None else coordinates @ self.rotation.T

    def reduce(self, coef: Array) -> Array:
        """Return the coordinates of coefficients, or of a gradient."""
        return coef if self.rotation is None else coef @ self.rotation

    def is_estimable(self) -> Array:
        """Tell for each coefficient (1 + D,) if no other column can stand in for it."""
        _, centre, inverse = self.inputs
        wanted = np.eye(1 + len(centre))
        wanted[0, 1:] = -centre * inverse
        lost = np.linalg.norm(wanted - self.expand(self.reduce(wanted)), axis=1)
        return (lost < 1e-6 * np.linalg.norm(wanted, axis=1)) & np.append(True, inverse > 0)

    def to_user(self, coordinates: Array) -> Array:
        """Return coefficients in the user's units, intercept first."""
        coef = self.expand(coordinates)
        slopes = coef[..., 1:] * self.inputs.inverse_scale
        return join(coef[..., 0] - slopes @ self.inputs.centre, slopes)

    def from_user(self, coef: Array) -> Array:
        """Undo `to_user`."""
        slopes, inverse = coef[..., 1:], self.inputs.inverse_scale
        scale = np.divide(1, inverse, out=np.zeros_like(inverse), where=inverse > 0)
        return self.reduce(join(coef[..., 0] + slopes @ self.inputs.centre, slopes * scale))


def join(intercept: Array, slopes: Array) -> Array:
    """Put intercepts (...) before slopes (..., D)."""
    return np.concat([intercept[..., None], slopes], axis=-1)


def softened(coef: Array) -> Array:
    """Return softmax coefficients (G, C, 1 + D) under which no class is hopeless."""
    coef = coef - coef.mean(axis=1, keepdims=True)
    steepest = np.abs(coef[..., 1:]).max(axis=(1, 2), keepdims=True, initial=0)
    coef[..., 1:] /= np.maximum(1, steepest / 4)
    coef[..., 0] = np.maximum(coef[..., 0], coef[..., 0].max(axis=1, keepdims=True) - 5)
    return coef


def plain_inputs(features: Array) -> Inputs:
    """Return inputs that are read as they are."""
    return Inputs(features, *_neutral(len(features)))


@cache
def _neutral(size: int) -> tuple[Array, Array]:
    return np.zeros(size), np.ones(size)


class Scaling:
    """Means, standard deviations and correlations of features, then of targets."""

    def __init__(self, data: HMMData, n_features: int, n_outputs: int = 0) -> None:
        self._data, self._n_features, self._n_outputs = data, n_features, n_outputs
        low, high = (np.nan_to_num(bound) for bound in data.ranges(n_outputs))
        # Sums of squares about the middle of the range neither overflow nor cancel.
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        varies = radius > 2 * np.finfo(float).eps * np.abs(middle)
        inverse = np.divide(1, radius, out=np.zeros_like(radius), where=varies)
        pairwise = n_features <= _MOST_ROTATED
        inputs = Inputs(np.arange(len(low)), middle, inverse)
        self.counts, sums, products = data.moments(inputs, pairwise, n_outputs)
        counts = np.maximum(self.counts, 1)
        means = sums / counts
        squares = products.diagonal() if pairwise else products
        deviations = np.sqrt(np.maximum(squares / counts - means**2, 0))
        self.means, self.deviations = middle + means * radius, deviations * radius
        self.correlations = None
        if pairwise:
            unit = np.where(deviations > 0, deviations, 1)
            covariances = products / counts[0] - np.outer(means, means)
            self.correlations = covariances / unit / unit[:, None]

    def basis(self, features: Array, alpha: float) -> Basis:
        """Return the coordinates of a regression on some features."""
        deviations = self.deviations[features]
        inverse = np.divide(1, deviations, out=deviations * 0, where=deviations > 0)
        rotation, variances = None, np.ones(1 + len(features))
        if len(features) and self.correlations is not None:
            values, vectors = np.linalg.eigh(self.correlations[np.ix_(features, features)])
            kept = values > 1e-12 * len(features)
            rotation = np.zeros((1 + len(features), 1 + kept.sum()))
            rotation[0, 0], rotation[1:, 1:] = 1, vectors[:, kept]
            variances = np.concat([[1], values[kept]])
        inputs = Inputs(features, self.means[features], inverse)
        values = np.empty((0, len(features)))
        if alpha and len(features):
            values = (self._sample[:, features] - inputs.centre) * inverse
        typical = find_typical(values.T)
        prior = alpha * np.append(INTERCEPT_SHARE, typical.scale**2)
        prior = prior if rotation is None else prior @ rotation**2
        return Basis(inputs, rotation, variances, prior, alpha, typical)

    @cached_property
    def _sample(self) -> Array:
        size = min(20_000, 20 + 4_000_000 // self._n_features)
        X, _, targets, *_ = self._data.excerpt(size, np.random.default_rng(0))
        return X[~np.isnan(targets[:, : self._n_outputs]).all(axis=1)] if self._n_outputs else X


def log_linear_slope(
    basis: Basis, gradient: Array, observed: Array, expected: Array, doubt: Array = 1.0
) -> tuple[Array, Preconditioner]:
    """Return the gradient and preconditioner of softmax or Poisson regressions.

    `gradient` is (G, C, 1 + D); `observed` and `expected` (G, C, 1) are total counts.
    """
    counts = observed + _EMPTY_COUNT, expected + _EMPTY_COUNT
    curvature = logarithmic_mean(*counts) * doubt * basis.variances + basis.prior
    return basis.reduce(gradient), lambda vector: vector / curvature


def softmax_slope(
    basis: Basis, gradient: Array, observed: Array, expected: Array, certainty: Array
) -> tuple[Array, Preconditioner]:
    """Do as `log_linear_slope`, from `softmax_statistics`."""
    if gradient.shape[2] == 1:
        return log_linear_slope(basis, gradient, observed, expected)
    # Rows that the inputs predict with confidence add little curvature.
    total = expected.sum(axis=1, keepdims=True) + _EMPTY_COUNT
    given_inputs = total - certainty.sum(axis=1, keepdims=True)
    overall = total - (expected * expected).sum(axis=1, keepdims=True) / total
    doubt = np.clip(given_inputs / overall, 1e-2, 1)
    return log_linear_slope(basis, gradient, observed, expected, doubt)
