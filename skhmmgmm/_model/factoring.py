"""Inverting covariance matrices, and the floor that keeps them invertible."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

from skhmmgmm._runtime.jit import kernel

# Below this trace(floor @ precision), every axis of a covariance is clear of the floor.
_CLEAR = 0.99


class Floor(NamedTuple):
    """The constraint that a covariance is at least diag(variances).

    It must also be at least `relative` times its diagonal, since rounding hides
    anything thinner.
    """

    variances: Any
    relative: float


class Factored(NamedTuple):
    """The covariances of any number of runs, whose axes `...` lead.

    Attributes
    ----------
    covariances : ndarray of shape (..., K, d, d) or (..., K, d)
    factors : ndarray, shaped like the covariances
        Upper triangular, with precision = factor @ factor.T; the identity, where a
        covariance cannot be inverted.
    n_collapsed : ndarray of shape (..., K)
        How many axes of each covariance lie on the floor.
    is_valid : ndarray of shape (...)
        Whether all of a run's covariances can be inverted.
    """

    covariances: NDArray
    factors: NDArray
    n_collapsed: NDArray
    is_valid: Any


@kernel
def _invert_cholesky(
    covariances: NDArray,
    factors: NDArray,
    closeness: NDArray,
    floor: NDArray,
    relative: float,
    solved: NDArray,
) -> bool:
    """Write inv(cholesky).T, and trace(floor @ precision): inf if not definite.

    Tells if all the matrices are clear of the floor. `solved` (d,) is working memory.
    """
    n_matrices, d, _ = covariances.shape
    are_clear = True
    for g in range(n_matrices):
        # Column i is the residual of feature i given the earlier ones, standardised.
        factor = factors[g]
        for i in range(d):
            for j in range(i):
                solved[j] = 0.0
            for m in range(i):
                for j in range(np.uint64(m), np.uint64(i)):
                    solved[j] += factor[m, j] * covariances[g, i, m]
            variance = covariances[g, i, i]
            for j in range(i):
                variance -= solved[j] * solved[j]
            if not 0 < variance < np.inf:
                closeness[g] = np.inf
                break
            scale = 1 / np.sqrt(variance)
            for m in range(i + 1):
                entry = 1.0 if m == i else 0.0
                for j in range(np.uint64(m), np.uint64(i)):
                    entry -= factor[m, j] * solved[j]
                factor[m, i] = entry = entry * scale
                least = max(floor[m], relative * covariances[g, m, m])
                closeness[g] += least * entry * entry
        are_clear &= closeness[g] < _CLEAR
    return are_clear


def _invert_large(
    covariances: NDArray,
    factors: NDArray,
    closeness: NDArray,
    floor: NDArray,
    relative: float,
    solved: NDArray,
) -> bool:
    """Do as `_invert_cholesky` with LAPACK, whose calls cost more than small matrices."""
    closeness[:] = np.inf
    for g, covariance in enumerate(covariances):
        lower, failure = dpotrf(covariance, lower=True)
        if not failure and np.isfinite(lower.diagonal()).all():
            factors[g] = dtrtri(lower, lower=True)[0].T
            least = np.maximum(floor, relative * covariance.diagonal())
            closeness[g] = least @ np.square(factors[g]).sum(axis=1)
    return closeness.max() < _CLEAR


def triangular(roots: NDArray) -> NDArray:
    """Return the upper triangular U with U @ U.T = root @ root.T, by an RQ decomposition."""
    upper = np.flip(np.linalg.qr(roots.mT[..., ::-1], mode="r"), (-2, -1)).mT
    return upper * np.sign(upper.diagonal(0, -2, -1))[..., None, :]


def _hold(covariances: NDArray, floor: Floor) -> tuple[NDArray, NDArray, NDArray]:
    """Raise the eigenvalues, in units of the floor, to 1: the constrained optimum.

    Returns the matrices (n, d, d), their factors, and how many axes were raised.
    """
    least = np.maximum(floor.variances, floor.relative * covariances.diagonal(0, 1, 2))
    units = np.sqrt(least)[..., None]
    values, vectors = np.linalg.eigh(covariances / units / units.mT)
    n_collapsed = (values < 1 + 1e-3).sum(axis=1)
    lengths = np.sqrt(np.maximum(values, 1))[:, None]
    roots = vectors * lengths * units
    # Factoring the root, not the product, keeps the thin axes accurate.
    held, factors = roots @ roots.mT, triangular(vectors / lengths) / units
    # Mending an indefinite matrix can raise its diagonal, and with it the floor.
    again = (floor.relative * held.diagonal(0, 1, 2) > 4 * least).any(axis=1)
    if again.any():
        held[again], factors[again], n_collapsed[again] = _hold(held[again], floor)
    return held, factors, n_collapsed


def factor_matrices(covariances: NDArray, floor: Floor | None) -> Factored:
    """Return the likeliest matrices (..., K, d, d) above the floor, and their factors."""
    shape, d = covariances.shape, covariances.shape[-1]
    covariances = np.ascontiguousarray(covariances)
    factors, n_collapsed = np.zeros(shape), np.zeros(shape[:-2], np.int64)
    closeness = np.zeros(shape[:-2])
    variances, relative = floor or (np.zeros(d), 0.0)
    invert = _invert_cholesky if d < 100 else _invert_large
    flat = covariances.reshape(-1, d, d), factors.reshape(-1, d, d), closeness.ravel()
    is_valid = np.empty(shape[:-3], bool)
    is_valid.fill(True)
    if not invert(*flat, variances, relative, np.empty(d)):
        is_near = ~(closeness < _CLEAR)
        can_hold = is_near & np.isfinite(covariances).all(axis=(-2, -1)) & (floor is not None)
        factors[is_near], is_valid = np.eye(d), (is_near == can_hold).all(axis=-1)
        if floor is not None and can_hold.any():
            covariances = covariances.copy()
            held = _hold(covariances[can_hold], floor)
            covariances[can_hold], factors[can_hold], n_collapsed[can_hold] = held
    return Factored(covariances, factors, n_collapsed, is_valid)


def factor_variances(variances: NDArray, floor: Floor | None) -> Factored:
    """Do as `factor_matrices` for the variances (..., K, d) of diagonal matrices."""
    if floor is None:
        n_collapsed = np.zeros(variances.shape[:-1], np.int64)
    else:
        n_collapsed = np.add.reduce(variances <= floor.variances, -1)
        variances = np.maximum(variances, floor.variances)
    is_sound = (variances > 0) & (variances < np.inf)
    if np.count_nonzero(is_sound) == is_sound.size:
        return Factored(variances, 1 / np.sqrt(variances), n_collapsed, is_sound[..., 0, 0])
    factors = 1 / np.sqrt(np.where(is_sound, variances, 1.0))
    return Factored(variances, factors, n_collapsed, is_sound.all(axis=(-2, -1)))
