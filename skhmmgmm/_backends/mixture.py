"""What a core takes and gives for a Gaussian mixture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.arrays import Array, add_up, to_numpy

Storage = Literal["full", "tied", "diagonal"]
RowOutput = Literal["label", "proba", "log_density", "filled"]
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
_TINY = float(np.finfo(float).tiny)


class Gaussians(NamedTuple):
    """A mixture as a core sees it, in float64; or a batch of B, on a further first axis.

    Attributes
    ----------
    weights : ndarray of shape (K,)
    means : ndarray of shape (K, d)
    factors : ndarray of shape (K, d, d), (1, d, d) if tied, or (K, d) if diagonal
        Upper triangular, with precision = factor @ factor.T.
    storage : {"full", "tied", "diagonal"}
    """

    weights: NDArray
    means: NDArray
    factors: NDArray
    storage: Storage

    def at(self, index: Any) -> "Gaussians":
        """Index the batch axis: 0 gives the first mixture, and None makes a batch of one."""
        weights, means, factors, storage = self
        return Gaussians(weights[index], means[index], factors[index], storage)


class MixtureStatistics(NamedTuple):
    """For a batch of B mixtures, sums over rows, weighted by responsibility r and by weight.

    Rows count as deviations from each component's mean, so that large means cancel
    nothing. Missing values enter with their conditional mean and covariance.

    Attributes
    ----------
    log_likelihood : ndarray of shape (B,)
    counts : ndarray of shape (B, K)
        Sum of r.
    shifts : ndarray of shape (B, K, d)
        Sum of r (x - mean).
    scatters : ndarray shaped like the factors
        Sum of r (x - mean)(x - mean)': over all components if tied, and only the
        diagonal if diagonal.
    """

    log_likelihood: NDArray
    counts: NDArray
    shifts: NDArray
    scatters: NDArray


class WeightedRows(NamedTuple):
    """A few rows in float64: `values` (n, d) and `weights` (n,) > 0."""

    values: NDArray
    weights: NDArray


class Rows(NamedTuple):
    """Checked rows, as a core takes them.

    Attributes
    ----------
    X : array of shape (n_rows, n_features)
        Of any real dtype and memory order.
    weights : ndarray of shape (n_rows,) or None
    has_missing : bool
        Whether X holds NaN.
    dtype : float32 or float64
        The precision of the arithmetic.
    """

    X: Array
    weights: NDArray | None
    has_missing: bool
    dtype: Any


class MixtureData(Protocol):
    """Rows with their weights, in one or more parts that each fit in memory.

    Attributes
    ----------
    shape : (n_rows, n_features)
    dtype, has_missing
        As in `Rows`.
    total_weight : float
    part_weights : sequence of float
    n_weighted : int
        The number of rows with a positive weight.
    """

    shape: tuple[int, int]
    dtype: Any
    has_missing: bool
    total_weight: float
    part_weights: Any
    n_weighted: int

    def statistics(self, batch: Gaussians, hard: bool = False) -> MixtureStatistics:
        """Make one pass; if `hard`, each row counts for its likeliest components."""

    def log_likelihood(self, gaussians: Gaussians) -> float:
        """Return the weighted sum of the rows' log-densities under one mixture."""

    def reduce(
        self, function: Callable[..., Any], merge: Callable[..., Any] = add_up, *each: Iterable
    ) -> Any:
        """Apply a function to every part's `HeldRows` and its entries of `each`.

        `merge` turns a list of results, or of merged ones, into one; it gets no None.
        """

    def holding(self, rows: WeightedRows) -> "HeldRows":
        """Return other rows, held in this process; on the same device, if it is here."""


class HeldRows(ABC):
    """`MixtureData` of one part, in this process. It takes the fields of `Rows`."""

    # The most numbers in the results for one of `slabs`.
    _slab_numbers = 2**19

    def __init__(
        self, X: Array, weights: NDArray | None, has_missing: bool, dtype: Any
    ) -> None:
        self.X, self.weights, self.has_missing = X, weights, has_missing
        self.shape, self.dtype = (len(X), X.shape[1]), np.dtype(dtype)
        self.total_weight = float(len(X) if weights is None else weights.sum())
        self.part_weights: Any = (self.total_weight,)
        self.n_weighted = len(X) if weights is None else int(np.count_nonzero(weights))

    @abstractmethod
    def statistics(self, batch: Gaussians, hard: bool = False) -> MixtureStatistics:
        """See `MixtureData`."""

    @abstractmethod
    def rows(self, gaussians: Gaussians, output: RowOutput) -> Array:
        """Return one result per row; "filled" has conditional means for missing values."""

    def log_likelihood(self, gaussians: Gaussians) -> float:
        return sum(
            float(slab.total(slab.rows(gaussians, "log_density"))) for slab in self.slabs(1)
        )

    def reduce(
        self, function: Callable[..., Any], merge: Callable[..., Any] = add_up, *each: Iterable
    ) -> Any:
        return merge([function(self, *(entry for (entry,) in each))])

    def holding(self, rows: WeightedRows) -> Self:
        return self._like(*rows)

    def reweighted(self, weights: NDArray) -> Self:
        """Return the same rows with other weights."""
        return self._like(self.X, weights)

    def _like(self, X: Array, weights: NDArray | None) -> Self:
        return type(self)(X, weights, self.has_missing, self.dtype)

    def slabs(self, numbers_per_row: int) -> Iterator[Self]:
        """Yield stretches of rows so short that their results per row take little memory."""
        size = max(64, self._slab_numbers // numbers_per_row)
        if self.shape[0] <= size:
            yield self
            return
        for first in range(0, self.shape[0], size):
            rows = slice(first, first + size)
            yield self._like(self.X[rows], None if self.weights is None else self.weights[rows])

    def total(self, values: Array) -> NDArray:
        """Return the weighted sum of values (n_rows, ...); a weightless row may have any."""
        values = to_numpy(values)
        if self.weights is None:
            return values.sum(axis=0, dtype=np.float64)
        # Not by BLAS, whose rounding depends on its number of threads.
        return np.einsum("...i,i", np.where(self.weights > 0, values.T, 0), self.weights)

    def take(self, positions: NDArray) -> WeightedRows:
        """Return some rows."""
        weights = np.ones(len(positions)) if self.weights is None else self.weights[positions]
        return WeightedRows(to_numpy(self.X[positions]).astype(np.float64, copy=False), weights)


def log_peaks(gaussians: Gaussians) -> NDArray:
    """Return the log (..., K) of each component's weight times its density at its mean."""
    weights, means, factors, storage = gaussians
    scales = factors if storage == "diagonal" else factors.diagonal(0, -2, -1)
    peaks = np.log(weights + _TINY)
    peaks += np.add.reduce(np.log(scales), -1)
    peaks -= means.shape[-1] * LOG_ROOT_TWO_PI
    return peaks
