"""The four covariance types.

Inside the package covariances are matrices (K, d, d), one shared matrix (1, d, d) or
variances (K, d); spherical ones repeat their variance d times.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from skhmmgmm._model.factoring import Factored, Floor, factor_matrices, triangular
from skhmmgmm._runtime.arrays import Array

_identity = lru_cache(1)(np.eye)
_below_diagonal = lru_cache(1)(lambda d: np.tri(d, k=-1))


class CovarianceType(ABC):
    """The algebra of one covariance type, over all components at once."""

    name: str

    @abstractmethod
    def outer(self, left: Array, right: Array) -> Array:
        """Return the outer products of rows (K, d), shaped like the covariances."""

    @abstractmethod
    def diagonal(self, variances: Array, n_components: int) -> Array:
        """Return covariances that all have these variances (d,)."""

    @abstractmethod
    def variances(self, covariances: Array) -> Array:
        """Return the diagonals, (K, d) or (1, d)."""

    @abstractmethod
    def widen(self, covariances: Array, amount: float) -> None:
        """Add to every variance, in place."""

    @abstractmethod
    def counts(self, counts: Array) -> Array:
        """Return the rows behind each covariance, shaped to divide by."""

    @abstractmethod
    def product(self, left: Array, right: Array) -> Array:
        """Multiply two arrays shaped like the covariances."""

    @abstractmethod
    def apply(self, matrices: Array, vectors: Array) -> Array:
        """Multiply each component's matrix by its vectors (K, d, m)."""

    @abstractmethod
    def precisions(self, factors: Array) -> Array:
        """Return factor @ factor.T."""

    @abstractmethod
    def factor(self, covariances: Array, floor: Floor | None) -> Factored | None:
        """Return the likeliest covariances above the floor; None if not invertible."""

    @abstractmethod
    def directions(self, n_components: int, d: int) -> Array:
        """Number the free parameter behind each entry of the covariances."""

    def average(self, scatters: Array, counts: Array) -> Array:
        """Estimate covariances from sums of squares."""
        return scatters / self.counts(counts)

    def sandwich(self, outside: Array, inside: Array) -> Array:
        """Return outside @ inside @ outside."""
        return self.product(self.product(outside, inside), outside)

    def upper_factors(self, roots: Array) -> Array:
        """Return the factors that give the same precisions as any other roots."""
        return roots

    def take(self, array: Array, components: Array) -> Array:
        """Select or reorder components."""
        return array[components]

    def to_public(self, array: Array) -> Array:
        """Give an array the shape that scikit-learn uses."""
        return array

    def from_public(self, array: Array, d: int) -> Array:
        """Undo `to_public`."""
        return array

    @abstractmethod
    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        """Return the shape that scikit-learn uses."""

    @abstractmethod
    def n_parameters(self, n_components: int, d: int) -> int:
        """Count the free parameters."""


class Full(CovarianceType):
    """A matrix for each component."""

    name = "full"

    def outer(self, left: Array, right: Array) -> Array:
        return left[:, :, None] * right[:, None]

    def diagonal(self, variances: Array, n_components: int) -> Array:
        return np.diag(variances)[None].repeat(n_components, axis=0)

    def variances(self, covariances: Array) -> Array:
        return covariances.diagonal(0, 1, 2)

    def widen(self, covariances: Array, amount: float) -> None:
        covariances += amount * _identity(covariances.shape[1])

    def counts(self, counts: Array) -> Array:
        return counts[:, None, None]

    def product(self, left: Array, right: Array) -> Array:
        return left @ right

    def apply(self, matrices: Array, vectors: Array) -> Array:
        return matrices @ vectors

    def precisions(self, factors: Array) -> Array:
        return factors @ factors.mT

    def factor(self, covariances: Array, floor: Floor | None) -> Factored | None:
        return factor_matrices(covariances, floor)

    def upper_factors(self, roots: Array) -> Array:
        is_upper = not np.count_nonzero(roots * _below_diagonal(roots.shape[-1]))
        return roots if is_upper else triangular(roots)

    def directions(self, n_components: int, d: int) -> Array:
        row, column = np.indices((d, d))
        high, low = np.maximum(row, column), np.minimum(row, column)
        firsts = np.arange(n_components) * (d * (d + 1) // 2)
        return firsts[:, None, None] + high * (high + 1) // 2 + low

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d, d

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * d * (d + 1) // 2


class Tied(Full):
    """One matrix for all components."""

    name = "tied"

    def outer(self, left: Array, right: Array) -> Array:
        return (left.T @ right)[None]

    def diagonal(self, variances: Array, n_components: int) -> Array:
        return super().diagonal(variances, 1)

    def counts(self, counts: Array) -> Array:
        return counts.sum()

    def average(self, scatters: Array, counts: Array) -> Array:
        return scatters.sum(axis=0, keepdims=True) / counts.sum()

    def directions(self, n_components: int, d: int) -> Array:
        return super().directions(1, d)

    def take(self, array: Array, components: Array) -> Array:
        return array

    def to_public(self, array: Array) -> Array:
        return array[0]

    def from_public(self, array: Array, d: int) -> Array:
        return array[None]

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return d, d

    def n_parameters(self, n_components: int, d: int) -> int:
        return super().n_parameters(1, d)


class Diagonal(CovarianceType):
    """A variance for each component and feature."""

    name = "diag"

    def outer(self, left: Array, right: Array) -> Array:
        return left * right

    product = outer

    def diagonal(self, variances: Array, n_components: int) -> Array:
        return variances[None].repeat(n_components, axis=0)

    def variances(self, covariances: Array) -> Array:
        return covariances

    def widen(self, covariances: Array, amount: float) -> None:
        covariances += amount

    def counts(self, counts: Array) -> Array:
        return counts[:, None]

    def apply(self, matrices: Array, vectors: Array) -> Array:
        return matrices[:, :, None] * vectors

    def precisions(self, factors: Array) -> Array:
        return factors * factors

    def factor(self, covariances: Array, floor: Floor | None) -> Factored | None:
        n_held = np.zeros(len(covariances), int)
        if floor is not None:
            n_held = (covariances <= floor.variances).sum(axis=1)
            covariances = np.maximum(covariances, floor.variances)
        if not (covariances.min() > 0 and covariances.max() < np.inf):
            return None
        return Factored(covariances, 1 / np.sqrt(covariances), n_held)

    def directions(self, n_components: int, d: int) -> Array:
        return np.arange(n_components * d).reshape(n_components, d)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * d


class Spherical(Diagonal):
    """A variance for each component."""

    name = "spherical"

    def average(self, scatters: Array, counts: Array) -> Array:
        d = scatters.shape[1]
        return self.from_public(scatters.sum(axis=1) / (counts * d), d)

    def factor(self, covariances: Array, floor: Floor | None) -> Factored | None:
        if floor is not None:
            floor = Floor(floor.variances.sum() / floor.variances.size, floor.relative)
        d = covariances.shape[1]
        return super().factor(self.from_public(covariances.sum(axis=1) / d, d), floor)

    def directions(self, n_components: int, d: int) -> Array:
        return self.from_public(np.arange(n_components), d)

    def to_public(self, array: Array) -> Array:
        return array[:, 0]

    def from_public(self, array: Array, d: int) -> Array:
        return array[:, None].repeat(d, axis=1)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components


COVARIANCE_TYPES: dict[str, CovarianceType] = {
    "full": Full(),
    "tied": Tied(),
    "diag": Diagonal(),
    "spherical": Spherical(),
}
