"""Inverting covariance matrices, and the floor that keeps them invertible."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel


class Floor(NamedTuple):
    """The constraint that a covariance is at least diag(variances).

    It must also be at least `relative` times its own diagonal, since rounding hides
    anything thinner.
    """

    variances: Array
    relative: float


class Factored(NamedTuple):
    """Covariances, their precisions' upper factors, and how many axes the floor holds."""

    covariances: Array
    factors: Array
    n_held: Array


@kernel
def _invert_cholesky(
    covariances: Array, floor: Array, relative: float, factors: Array
) -> Array:
    """Write inv(cholesky).T; return trace(floor @ precision), inf if not definite."""
    n_matrices, d, _ = covariances.shape
    closeness, solved = np.zeros(n_matrices), np.zeros(d)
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
    return closeness


def _invert_large(covariances: Array, floor: Array, relative: float, factors: Array) -> Array:
    """Do as `_invert_cholesky` with LAPACK, whose calls cost more than small matrices."""
    closeness = np.full(len(covariances), np.inf)
    for g, covariance in enumerate(covariances):
        lower, failure = dpotrf(covariance, lower=True)
        if not failure and np.isfinite(lower.diagonal()).all():
            factors[g] = dtrtri(lower, lower=True)[0].T
            least = np.maximum(floor, relative * covariance.diagonal())
            closeness[g] = least @ np.square(factors[g]).sum(axis=1)
    return closeness


def triangular(roots: Array) -> Array:
    """Return the upper triangular U with U @ U.T = root @ root.T, by an RQ decomposition."""
    upper = np.flip(np.linalg.qr(roots.mT[..., ::-1], mode="r"), (-2, -1)).mT
    return upper * np.sign(upper.diagonal(0, -2, -1))[..., None, :]


def _hold(covariance: Array, floor: Floor) -> tuple[Array, Array, int]:
    """Raise the eigenvalues, in units of the floor, to 1: the constrained optimum."""
    unit = np.sqrt(np.maximum(floor.variances, floor.relative * covariance.diagonal()))
    values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
    n_held = int((values < 1 + 1e-3).sum())
    roots = np.sqrt(np.maximum(values, 1))
    # Factoring the root, not the product, keeps the thin axes accurate.
    upper = triangular(vectors / roots)
    root = vectors * roots * unit[:, None]
    held = root @ root.T
    # Mending an indefinite matrix can raise its diagonal, and with it the floor.
    if (floor.relative * held.diagonal() > 4 * unit**2).any():
        return _hold(held, floor)
    return held, upper / unit[:, None], n_held


def factor_matrices(covariances: Array, floor: Floor | None) -> Factored | None:
    """Return the likeliest matrices above the floor; None if they are not invertible."""
    covariances = np.ascontiguousarray(covariances)
    factors, n_held = np.zeros(covariances.shape), np.zeros(len(covariances), int)
    variances, relative = floor or (np.zeros(covariances.shape[1]), 0.0)
    invert = _invert_cholesky if covariances.shape[1] < 100 else _invert_large
    closeness = invert(covariances, variances, relative, factors)
    if not closeness.max() < 0.99:
        if floor is None or not np.isfinite(covariances).all():
            return None
        covariances = covariances.copy()
        for g in np.flatnonzero(~(closeness < 0.99)):
            covariances[g], factors[g], n_held[g] = _hold(covariances[g], floor)
    return Factored(covariances, factors, n_held)
