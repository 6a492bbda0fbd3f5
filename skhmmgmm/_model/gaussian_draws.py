"""Random rows from Gaussian components."""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Gaussians, HeldRows, Rows
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm._runtime.jit import kernel
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_NUMBERS = 2**16
# From this many features on, gathering each component's rows for BLAS pays off.
_WIDE = 24


def _roots(kind: CovarianceType, covariances: NDArray) -> NDArray:
    if kind.is_diagonal:
        return np.sqrt(covariances)
    # Unlike Cholesky's, the symmetric root survives a flat covariance rounded to float32,
    # and no eigenvector's sign changes it.
    scales = np.sqrt(covariances.diagonal(0, 1, 2))[:, :, None]
    values, vectors = np.linalg.eigh(covariances / scales / scales.mT)
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT * scales.mT


@kernel
def _multiply_rows(noise: NDArray, roots: NDArray, components: NDArray) -> None:
    row = np.empty(noise.shape[1])
    for t in range(len(noise)):
        k = np.uint64(components[t])
        for i in range(row.size):
            row[i] = noise[t, i]
        for j in range(row.size):
            value = 0.0
            for i in range(row.size):
                value += row[i] * roots[k, i, j]
            noise[t, j] = value


def _correlate(
    kind: CovarianceType, noise: NDArray, roots: NDArray, components: NDArray
) -> NDArray:
    """Multiply each row, in place, by its component's root."""
    if kind.is_diagonal:
        noise *= roots.take(components, axis=0)
    elif len(roots) == 1:
        noise[...] = noise @ roots[0]
    elif noise.shape[1] < _WIDE:
        _multiply_rows(noise, roots, components)
    else:
        for k, root in enumerate(roots):
            rows = np.flatnonzero(components == k)
            noise[rows] = noise.take(rows, axis=0) @ root
    return noise


def correlated_noise(
    kind: CovarianceType, covariances: NDArray, components: NDArray, random: np.random.Generator
) -> NDArray:
    """Draw a row (n, d) of zero mean from each of the named components (n,)."""
    noise = random.standard_normal((len(components), covariances.shape[1]))
    return _correlate(kind, noise, _roots(kind, covariances), components)


def draw_mixture(
    kind: CovarianceType,
    weights: NDArray,
    means: NDArray,
    covariances: NDArray,
    count: int,
    random: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Return rows (count, d) and their components (count,)."""
    (n_components, d), roots = means.shape, _roots(kind, covariances)
    X, labels = np.empty((count, d)), np.empty(count, np.intp)
    size, shares = max(_BLOCK_NUMBERS // d, 128 * n_components), weights / weights.sum()
    firsts = range(0, count, size)
    seed = int(random.integers(2**63)) if len(firsts) > 1 else None

    def draw(first: int) -> None:
        block_random = (
            random if seed is None else np.random.Generator(np.random.SFC64([seed, first]))
        )
        rows, components = X[first : first + size], labels[first : first + size]
        components[:] = np.arange(n_components).repeat(
            block_random.multinomial(len(rows), shares)
        )
        block_random.shuffle(components)
        _correlate(kind, block_random.standard_normal(out=rows), roots, components)
        rows += means.take(components, axis=0)

    list(ordered_map(draw, firsts))
    return X, labels


def draw_missing(
    kind: CovarianceType,
    gaussians: Gaussians,
    covariances: NDArray,
    held: HeldRows,
    random: np.random.Generator,
) -> NDArray:
    """Return the rows, with draws given the rest of each row for their missing values.

    By Matheron's rule, a free draw from the row's component, moved by the conditional mean
    of its error on the observed values, is a draw from the conditional distribution.
    """
    X = np.array(to_numpy(held.X), held.dtype)
    incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
    components = draw_classes(to_numpy(held.rows(gaussians, "proba"))[incomplete], random)
    noise = correlated_noise(kind, covariances, components, random)
    _, means, factors, storage = gaussians
    for k in np.unique(components)[:, None]:
        rows, free = incomplete[components == k], noise[components == k]
        alone = Gaussians(np.ones(1), means[k], kind.take(factors, k), storage)
        errors = hold_rows(Rows(X[rows] - free, None, True, np.float64))
        X[rows] = np.where(np.isnan(X[rows]), errors.rows(alone, "filled") + free, X[rows])
    return X


def draw_classes(proba: NDArray, random: np.random.Generator) -> NDArray:
    """Draw a class (n,) from each row of probabilities (n, C)."""
    cumulative = proba.cumsum(axis=1, dtype=np.float64)
    marks = random.random((len(proba), 1)) * cumulative[:, -1:]
    return (cumulative <= marks).sum(axis=1)
