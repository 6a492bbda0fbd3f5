"""Random rows from Gaussian components."""

import numpy as np

from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_NUMBERS = 2**16
# From this many features on, gathering each component's rows for BLAS pays off.
_WIDE = 24


def _roots(covariances: Array) -> Array:
    if covariances.ndim == 2:
        return np.sqrt(covariances)
    # Unlike Cholesky's, the symmetric root survives a flat covariance rounded to float32,
    # and no eigenvector's sign changes it.
    scales = np.sqrt(covariances.diagonal(0, 1, 2))[:, :, None]
    values, vectors = np.linalg.eigh(covariances / scales / scales.mT)
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT * scales.mT


@kernel
def _multiply_rows(noise: Array, roots: Array, components: Array) -> None:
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


def _correlate(noise: Array, roots: Array, components: Array) -> Array:
    """Multiply each row, in place, by its component's root."""
    if roots.ndim == 2:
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
    covariances: Array, components: Array, random: np.random.Generator
) -> Array:
    """Draw a row (n, d) of zero mean from each of the named components (n,)."""
    noise = random.standard_normal((len(components), covariances.shape[1]))
    return _correlate(noise, _roots(covariances), components)


def draw_mixture(
    weights: Array, means: Array, covariances: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return rows (count, d) and their components (count,)."""
    (n_components, d), roots = means.shape, _roots(covariances)
    X, labels = np.empty((count, d)), np.empty(count, np.intp)
    size, shares = max(_BLOCK_NUMBERS // d, 128 * n_components), weights / weights.sum()
    firsts = range(0, count, size)
    seed = int(random.integers(2**63)) if len(firsts) > 1 else None

    def draw(first: int) -> None:
        own = random if seed is None else np.random.Generator(np.random.SFC64([seed, first]))
        rows, components = X[first : first + size], labels[first : first + size]
        components[:] = np.arange(n_components).repeat(own.multinomial(len(rows), shares))
        own.shuffle(components)
        _correlate(own.standard_normal(out=rows), roots, components)
        rows += means.take(components, axis=0)

    list(ordered_map(draw, firsts))
    return X, labels
