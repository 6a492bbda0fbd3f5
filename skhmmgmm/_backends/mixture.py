"""What a core takes and gives for a Gaussian mixture."""

from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from skhmmgmm._runtime.arrays import Array

RowOutput = Literal["label", "proba", "log_density", "filled"]
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
_TINY = np.finfo(float).tiny


class Gaussians(NamedTuple):
    """A mixture as a core sees it, in float64 NumPy arrays.

    Attributes
    ----------
    weights : ndarray of shape (K,)
    means : ndarray of shape (K, d)
    factors : ndarray of shape (K, d, d), (1, d, d) if tied, or (K, d) if diagonal
        Upper triangular, with precision = factor @ factor.T.
    """

    weights: Array
    means: Array
    factors: Array


class MixtureStatistics(NamedTuple):
    """Sums over rows, weighted by responsibility r and by the rows' own weights.

    Rows count as deviations from each component's mean, so that large means cancel
    nothing. Gaps enter with their conditional mean and covariance.

    Attributes
    ----------
    log_likelihood : float
    counts : ndarray of shape (K,)
        Sum of r.
    shifts : ndarray of shape (K, d)
        Sum of r (x - mean).
    scatters : ndarray shaped like the factors
        Sum of r (x - mean)(x - mean)': over all components if tied, and only the
        diagonal if diagonal.
    """

    log_likelihood: float
    counts: Array
    shifts: Array
    scatters: Array


class WeightedRows(NamedTuple):
    """A few rows in float64 NumPy arrays: `values` (n, d), `weights` (n,) > 0."""

    values: Array
    weights: Array


class Rows(NamedTuple):
    """Checked rows, as a core takes them; `dtype` is the precision of the arithmetic."""

    X: Array
    weights: Array | None
    has_gaps: bool
    dtype: Any


class MixtureData(Protocol):
    """Rows, with their weights, held by a core. NaN marks a gap.

    Attributes
    ----------
    shape : (n_rows, n_features)
    dtype : numpy.dtype
        The precision of the arithmetic: float32 or float64.
    total_weight : float
    n_weighted : int
        The number of rows with a positive weight.
    """

    shape: tuple[int, int]
    dtype: Any
    total_weight: float
    n_weighted: int

    def statistics(self, gaussians: Gaussians, hard: bool = False) -> MixtureStatistics:
        """Make one pass; if `hard`, each row counts for its likeliest components."""

    def log_likelihood(self, gaussians: Gaussians) -> float:
        """Return the weighted sum of the rows' log-densities."""

    def entropy(self, gaussians: Gaussians) -> float:
        """Return the weighted sum of the entropies of the rows' posteriors."""

    def observed_weights(self) -> Array:
        """Return the weight (d,) of the rows that have a value in each column."""

    def draw(self, size: int, random: np.random.Generator) -> WeightedRows:
        """Return about `size` random rows that stand for all; all, if no more."""

    def least_likely(self, gaussians: Gaussians, size: int) -> WeightedRows:
        """Return up to `size` rows of positive weight with the lowest density."""

    def holding(self, rows: WeightedRows) -> "HeldRows":
        """Return other rows, held in this process; on the same device, if it is here."""


class HeldRows(MixtureData, Protocol):
    """Rows held in this process, so that a result for each fits in memory."""

    def rows(self, gaussians: Gaussians, output: RowOutput) -> Array:
        """Return one result per row; "filled" puts conditional means in the gaps."""


def log_peaks(gaussians: Gaussians) -> Array:
    """Return the log (K,) of each component's weight times its density at its mean."""
    weights, means, factors = gaussians
    scales = factors if factors.ndim == 2 else factors.diagonal(0, 1, 2)
    log_weights = np.log(np.maximum(weights, _TINY))
    return log_weights + np.log(scales).sum(axis=1) - means.shape[1] * LOG_ROOT_TWO_PI
