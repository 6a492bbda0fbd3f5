"""Conditioning Gaussians, which lie along the lanes, on the values that a row has.

With precision P, a row's missing values M have covariance inv(P[M, M]) and mean
-inv(P[M, M]) P[M, :] (x - mean), so the row needs only a solve as large as M. Matrices
are (d * d, lanes), or (d, lanes) if diagonal.
"""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.simd.functions import log, padded, scratch
from skhmmgmm._backends.cpu.simd.lanes import (
    REGISTER_BYTES,
    Lanes,
    fill,
    load,
    register_zeros,
    store,
    width,
)
from skhmmgmm._backends.hmm import Conditioned
from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI
from skhmmgmm._runtime.jit import kernel, subroutine


def along_lanes(array: NDArray) -> NDArray:
    """Turn (..., G, n) into (..., n, lanes); spare lanes repeat the first, to stay finite."""
    result = padded(array.mT, REGISTER_BYTES // 8, np.float64)
    result[..., array.shape[-2] :] = result[..., :1]
    return result


@subroutine
def add(array: NDArray, i: int, k: int, value: Lanes) -> None:
    """Add to the lanes of row i that begin at k."""
    store(array, (i, k), load(array, (i, k), value) + value)


@subroutine
def _invert(matrix: NDArray, size: int, k: int, sides: NDArray, first: int) -> Lanes:
    """Invert positive definite matrices in place; return their log-determinants.

    It also solves for the right sides that begin at row `first`: multiplying them by the
    inverse would lose a thin axis.
    """
    log_determinant = zero = register_zeros(matrix)
    for p in range(size):
        pivot = load(matrix, (p * size + p, k), zero)
        log_determinant = log_determinant + log(pivot)
        inverse = 1.0 / pivot
        side = load(sides, (first + p, k), zero) * inverse
        store(sides, (first + p, k), side)
        store(matrix, (p * size + p, k), fill(zero, 1.0))
        for j in range(p * size, (p + 1) * size):
            store(matrix, (j, k), load(matrix, (j, k), zero) * inverse)
        for i in range(size):
            if i != p:
                multiple = load(matrix, (i * size + p, k), zero)
                store(matrix, (i * size + p, k), zero)
                add(sides, first + i, k, 0.0 - multiple * side)
                for j in range(size):
                    change = 0.0 - multiple * load(matrix, (p * size + j, k), zero)
                    add(matrix, i * size + j, k, change)
    return log_determinant


@subroutine
def complete(
    precisions: NDArray,
    k: int,
    missing: NDArray,
    deviations: NDArray,
    spreads: NDArray,
    is_diagonal: bool,
) -> Lanes:
    """Write the missing values' means and covariance, for the lanes from k on.

    `deviations` (2 d, lanes) has d spare rows. Returns what integrating the missing values
    out adds to the log-density.
    """
    log_determinant = zero = register_zeros(deviations)
    d, size = len(deviations) // 2, missing.size
    for a in range(size):
        store(deviations, (missing[a], k), zero)
    if is_diagonal:
        for a in range(size):
            precision = load(precisions, (missing[a], k), zero)
            store(spreads, (a, k), 1.0 / precision)
            log_determinant = log_determinant + log(precision)
    else:
        for a in range(size):
            pull = zero
            for j in range(d):
                precision = load(precisions, (missing[a] * d + j, k), zero)
                pull = pull - precision * load(deviations, (j, k), zero)
            store(deviations, (d + a, k), pull)
            for b in range(size):
                precision = load(precisions, (missing[a] * d + missing[b], k), zero)
                store(spreads, (a * size + b, k), precision)
        log_determinant = _invert(spreads, size, k, deviations, d)
        for a in range(size):
            store(deviations, (missing[a], k), load(deviations, (d + a, k), zero))
    return size * LOG_ROOT_TWO_PI - 0.5 * log_determinant


@subroutine
def add_spreads(
    share: Lanes,
    k: int,
    d: int,
    missing: NDArray,
    spreads: NDArray,
    scatters: NDArray,
    is_diagonal: bool,
) -> None:
    """Add the missing values' covariance to the lower triangles of `scatters`."""
    size = missing.size
    for a in range(size):
        if is_diagonal:
            add(scatters, missing[a], k, share * load(spreads, (a, k), share))
            continue
        for b in range(a + 1):
            # Rounding errors spare a thin axis only in both triangles together.
            spread = load(spreads, (a * size + b, k), share)
            spread = spread + load(spreads, (b * size + a, k), share)
            add(scatters, missing[a] * d + missing[b], k, 0.5 * share * spread)


@kernel
def _complete_rows(
    values: NDArray,
    precisions: NDArray,
    is_diagonal: bool,
    shares: NDArray,
    out: NDArray,
    scatters: NDArray,
) -> None:
    """Condition on deviations (G, d, n). With shares (n, lanes), add to `scatters`.

    Without, write the deviations to `out` (G, d + 1, n), and the log-volumes below them.
    """
    (n_groups, d, n_rows), n_lanes = values.shape, precisions.shape[1]
    deviations = scratch(2 * d, n_lanes, values)
    spreads = scratch(len(precisions), n_lanes, values)
    columns, zero = np.zeros(d + 1, np.int64), register_zeros(values)
    for t in range(n_rows):
        size = 0
        for j in range(d):
            columns[size] = j
            size += values[0, j, t] != values[0, j, t]
            for g in range(0 if shares.size else n_groups):
                deviations[j, g] = values[g, j, t]
        missing = columns[:size]
        for k in range(0, n_lanes, width(zero)):
            log_volumes = complete(precisions, k, missing, deviations, spreads, is_diagonal)
            store(deviations, (d, k), log_volumes)
            if shares.size:
                add_spreads(
                    load(shares, (t, k), zero), k, d, missing, spreads, scatters, is_diagonal
                )
        for g in range(len(out)):
            for j in range(d + 1):
                out[g, j, t] = deviations[j, g]


def condition(deviations: NDArray, factors: NDArray, is_diagonal: bool) -> Conditioned:
    """See `Backend`."""
    (n_groups, d, n_rows), deviations = deviations.shape, np.ascontiguousarray(deviations)
    precisions = factors**2 if is_diagonal else factors @ factors.mT
    precisions = along_lanes(precisions.reshape(n_groups, -1))
    out, nothing = np.empty((n_groups, d + 1, n_rows)), np.empty((0, 0))
    _complete_rows(deviations, precisions, is_diagonal, nothing, out, nothing)

    def spreads(shares: NDArray) -> NDArray:
        sums = np.zeros_like(precisions)
        _complete_rows(deviations, precisions, is_diagonal, along_lanes(shares), out[:0], sums)
        sums = sums.T[:n_groups].reshape(factors.shape)
        return sums if is_diagonal else sums + np.tril(sums, -1).mT

    return Conditioned(out[:, :d], out[:, d], spreads)
