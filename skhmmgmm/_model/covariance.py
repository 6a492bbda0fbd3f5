"""Covariance types: their algebra, their M step and the slope of their likelihood.

Inside the package covariances are matrices (..., K, d, d), one shared matrix (..., 1, d, d)
or variances (..., K, d), where `...` stands for any axes of runs. A new type subclasses the
one that stores its covariances, and defines `name`, `estimate` and `n_parameters`.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import Storage
from skhmmgmm._model.factoring import (
    Factored,
    Floor,
    factor_matrices,
    factor_variances,
    triangular,
)

_identity = lru_cache(1)(np.eye)
_below_diagonal = lru_cache(1)(lambda d: np.flatnonzero(np.tri(d, k=-1)))


class CovarianceType:
    """A free matrix for each component, which the other types constrain.

    Attributes
    ----------
    name : str
        The value of `covariance_type`.
    storage : {"full", "tied", "diagonal"}
        How covariances are stored, which is all that a core knows of them.
    """

    name, _component_axis = "full", -3
    storage: Storage = "full"

    @property
    def is_diagonal(self) -> bool:
        """Whether only variances are stored."""
        return self.storage == "diagonal"

    def estimate(self, scatters: NDArray, counts: NDArray) -> NDArray:
        """Take the M step: return covariances shaped like the sums of squares.

        `scatters` are (..., K, d, d), (..., 1, d, d) if tied, where they come pooled, or
        (..., K, d) if diagonal. `counts` (..., K) are the rows behind them. `project` calls
        this on covariances, with counts of one.
        """
        return scatters / self.divisors(counts)

    def n_parameters(self, n_components: int, d: int) -> int:
        """Count the free parameters."""
        return n_components * d * (d + 1) // 2

    def parameter_index(self, n_components: int, d: int) -> NDArray:
        """Number the free parameter behind each entry of one run's covariances."""
        row, column = np.indices((d, d))
        high, low = np.maximum(row, column), np.minimum(row, column)
        firsts = np.arange(n_components) * (d * (d + 1) // 2)
        return firsts[:, None, None] + high * (high + 1) // 2 + low

    def project(self, covariances: NDArray) -> NDArray:
        """Return the nearest covariances of this type, after a step that may have left it."""
        return self.estimate(
            (covariances + covariances.mT) / 2, np.ones(covariances.shape[:-2])
        )

    def gradient(
        self, covariances: NDArray, precisions: NDArray, target: NDArray, counts: NDArray
    ) -> NDArray:
        """Return the log-likelihood's gradient, if rows scatter about the means as `target`."""
        return self._sandwich(precisions, target - covariances) * (self.divisors(counts) / 2)

    def precondition(self, covariances: NDArray, counts: NDArray, vectors: NDArray) -> NDArray:
        """Apply the inverse information, which turns `gradient` into the step to its target."""
        return self._sandwich(covariances, vectors) * (2 / self.divisors(counts))

    def factor(self, covariances: NDArray, floor: Floor | None) -> Factored:
        """Return the likeliest covariances above the floor, and their precisions' factors."""
        return factor_matrices(covariances, floor)

    def precisions(self, factors: NDArray) -> NDArray:
        """Return factor @ factor.T."""
        return factors @ factors.mT

    def upper_factors(self, roots: NDArray) -> NDArray:
        """Return the factors that give the same precisions as any other roots."""
        d = roots.shape[-1]
        below = roots.reshape(-1, d * d).take(_below_diagonal(d), 1)
        return triangular(roots) if np.count_nonzero(below) else roots

    def outer(self, left: NDArray, right: NDArray) -> NDArray:
        """Return the outer products of rows (..., K, d), shaped like the covariances."""
        return left[..., None] * right[..., None, :]

    def from_variances(self, variances: NDArray, n_components: int) -> NDArray:
        """Return covariances that all have these variances (..., d)."""
        matrices = np.where(_identity(variances.shape[-1]), variances[..., None, None, :], 0.0)
        return matrices.repeat(n_components, axis=-3)

    def variances(self, covariances: NDArray) -> NDArray:
        """Return the diagonals, (..., K or 1, d)."""
        return covariances.diagonal(0, -2, -1)

    def widened(self, covariances: NDArray, amount: float) -> NDArray:
        """Add to every variance."""
        return covariances + amount * _identity(covariances.shape[-1])

    def divisors(self, counts: NDArray) -> NDArray:
        """Return the rows behind each covariance, shaped to divide by."""
        return counts[..., None, None]

    def apply(self, matrices: NDArray, vectors: NDArray) -> NDArray:
        """Multiply each component's matrix by its vectors (..., K, d, m)."""
        return matrices @ vectors

    def _sandwich(self, outside: NDArray, inside: NDArray) -> NDArray:
        """Return outside @ inside @ outside."""
        return outside @ inside @ outside

    def covariance_places(self, components: NDArray) -> NDArray:
        """Return the places of some components' covariances; a shared one comes once."""
        return components

    def take(self, array: NDArray, components: NDArray) -> NDArray:
        """Select or reorder the components of an array shaped like the covariances."""
        return array.take(self.covariance_places(components), self._component_axis)

    def as_matrices(self, array: NDArray) -> NDArray:
        """Return covariances or factors as matrices (..., K or 1, d, d)."""
        return array

    def from_matrices(self, matrices: NDArray) -> NDArray:
        """Return the entries of matrices (..., K, d, d) that this type stores."""
        return matrices

    def to_public(self, array: NDArray) -> NDArray:
        """Give one run's array the shape that scikit-learn uses."""
        return array

    def from_public(self, array: NDArray, d: int) -> NDArray:
        """Undo `to_public`."""
        return array

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        """Return the shape that scikit-learn uses."""
        return n_components, d, d


class Tied(CovarianceType):
    """One matrix for all components."""

    name, storage = "tied", "tied"

    def n_parameters(self, n_components: int, d: int) -> int:
        return super().n_parameters(1, d)

    def parameter_index(self, n_components: int, d: int) -> NDArray:
        return super().parameter_index(1, d)

    def outer(self, left: NDArray, right: NDArray) -> NDArray:
        return (left.mT @ right)[..., None, :, :]

    def from_variances(self, variances: NDArray, n_components: int) -> NDArray:
        return super().from_variances(variances, 1)

    def divisors(self, counts: NDArray) -> NDArray:
        return np.add.reduce(counts, -1)[..., None, None, None]

    def covariance_places(self, components: NDArray) -> NDArray:
        return np.zeros(1, np.intp)

    def to_public(self, array: NDArray) -> NDArray:
        return array[0]

    def from_public(self, array: NDArray, d: int) -> NDArray:
        return array[None]

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return d, d


class Diagonal(CovarianceType):
    """A variance for each component and feature."""

    name, storage, _component_axis = "diag", "diagonal", -2

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * d

    def parameter_index(self, n_components: int, d: int) -> NDArray:
        return np.arange(n_components * d).reshape(n_components, d)

    def factor(self, covariances: NDArray, floor: Floor | None) -> Factored:
        return factor_variances(covariances, floor)

    def project(self, covariances: NDArray) -> NDArray:
        return self.estimate(covariances, np.ones(covariances.shape[:-1]))

    def upper_factors(self, roots: NDArray) -> NDArray:
        return roots

    def precisions(self, factors: NDArray) -> NDArray:
        return factors * factors

    def outer(self, left: NDArray, right: NDArray) -> NDArray:
        return left * right

    def from_variances(self, variances: NDArray, n_components: int) -> NDArray:
        return variances[..., None, :].repeat(n_components, axis=-2)

    def variances(self, covariances: NDArray) -> NDArray:
        return covariances

    def widened(self, covariances: NDArray, amount: float) -> NDArray:
        return covariances + amount

    def divisors(self, counts: NDArray) -> NDArray:
        return counts[..., None]

    def apply(self, matrices: NDArray, vectors: NDArray) -> NDArray:
        return matrices[..., None] * vectors

    def _sandwich(self, outside: NDArray, inside: NDArray) -> NDArray:
        return outside * inside * outside

    def as_matrices(self, array: NDArray) -> NDArray:
        return array[..., None] * _identity(array.shape[-1])

    def from_matrices(self, matrices: NDArray) -> NDArray:
        return matrices.diagonal(0, -2, -1)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d


class Spherical(Diagonal):
    """A variance for each component, repeated for every feature."""

    name = "spherical"

    def estimate(self, scatters: NDArray, counts: NDArray) -> NDArray:
        d = scatters.shape[-1]
        return self.from_public(np.add.reduce(scatters, -1) / (counts * d), d)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components

    def parameter_index(self, n_components: int, d: int) -> NDArray:
        return self.from_public(np.arange(n_components), d)

    def factor(self, covariances: NDArray, floor: Floor | None) -> Factored:
        if floor is not None:
            floor = Floor(floor.variances.sum() / floor.variances.size, floor.relative)
        return super().factor(covariances, floor)

    def to_public(self, array: NDArray) -> NDArray:
        return array[:, 0]

    def from_public(self, array: NDArray, d: int) -> NDArray:
        return array[..., None].repeat(d, axis=-1)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)


COVARIANCE_TYPES: dict[str, CovarianceType] = {
    kind.name: kind for kind in (CovarianceType(), Tied(), Diagonal(), Spherical())
}
