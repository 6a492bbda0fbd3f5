"""The coordinates in which a regression is fitted."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import Inputs


class Basis(NamedTuple):
    """A regression's D inputs, standardised and rotated onto their R principal axes.

    Standardising frees the prior of units, and rotating makes the curvature nearly diagonal.
    Axes without variance (constant or collinear columns) are left out. Intercepts come first.

    Attributes
    ----------
    inputs : Inputs
    rotation : ndarray of shape (1 + D, 1 + R) or None
        Has orthonormal columns; None is the identity.
    variances : ndarray of shape (1 + R,)
        Of the rotated inputs, in typical rows.
    tail_ratios : ndarray of shape (D,)
        Each input's standard deviation over its scale: 1, unless it has a tail.
    with_tails : Basis or None
        The same inputs on the axes of all rows, if some were too far out to count as typical.
    """

    inputs: Inputs
    rotation: NDArray | None
    variances: NDArray
    tail_ratios: NDArray
    with_tails: "Basis | None" = None

    def expand(self, coordinates: NDArray) -> NDArray:
        """Return coefficients of the standardised inputs."""
        return coordinates if self.rotation is None else coordinates @ self.rotation.T

    def reduce(self, coef: NDArray) -> NDArray:
        """Return the coordinates of coefficients, or of a gradient."""
        return coef if self.rotation is None else coef @ self.rotation

    def is_estimable(self) -> NDArray:
        """Tell for each coefficient (1 + D,) if no other column can stand in for it."""
        _, centre, inverse = self.inputs
        wanted = np.eye(1 + len(centre))
        wanted[0, 1:] = -centre * inverse
        lost = np.linalg.norm(wanted - self.expand(self.reduce(wanted)), axis=1)
        return (lost < 1e-6 * np.linalg.norm(wanted, axis=1)) & np.append(True, inverse > 0)

    def to_user(self, coordinates: NDArray) -> NDArray:
        """Return coefficients in the user's units."""
        coef = self.expand(coordinates)
        slopes = coef[..., 1:] * self.inputs.inverse_scale
        return join(coef[..., 0] - slopes @ self.inputs.centre, slopes)

    def from_user(self, coef: NDArray) -> NDArray:
        """Undo `to_user`."""
        slopes, inverse = coef[..., 1:], self.inputs.inverse_scale
        scale = np.divide(1, inverse, out=np.zeros_like(inverse), where=inverse > 0)
        return self.reduce(join(coef[..., 0] + slopes @ self.inputs.centre, slopes * scale))


def join(intercept: NDArray, slopes: NDArray) -> NDArray:
    """Put intercepts (...) before slopes (..., D)."""
    if not slopes.shape[-1]:
        return intercept[..., None].copy()
    return np.concat([intercept[..., None], slopes], axis=-1)


def plain_basis(features: NDArray) -> Basis:
    """Return the basis whose coordinates are the user's coefficients."""
    if not len(features):
        return NO_INPUTS
    zeros, ones, variances = _neutral(len(features))
    return Basis(Inputs(features, zeros, ones), None, variances, ones)


@cache
def _neutral(size: int) -> tuple[NDArray, NDArray, NDArray]:
    return np.zeros(size), np.ones(size), np.ones(1 + size)


NO_INPUTS = Basis(
    Inputs(np.empty(0, np.intp), np.empty(0), np.empty(0)), None, np.ones(1), np.empty(0)
)
