"""The mixture's pass over rows with missing values, whose components lie along the lanes.

With precision P, a row's missing values M have covariance inv(P[M, M]) and mean
-inv(P[M, M]) P[M, :] (x - mean), so the row needs only a solve as large as M. The M step
takes these moments in place of the values (Ghahramani & Jordan 1994).
"""

from typing import NamedTuple

import numpy as np

from skhmmgmm._backends.cpu.simd.functions import exp, log, padded, scratch
from skhmmgmm._backends.cpu.simd.lanes import (
    REGISTER_BYTES,
    fill,
    highest,
    larger,
    load,
    register_zeros,
    store,
    total,
    where_below,
    width,
)
from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI, Gaussians, log_peaks
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel, subroutine


class ComponentsLast(NamedTuple):
    """Parameters with the components, padded, on the last axis.

    The matrices are (d * d, K), or (d, K) if diagonal.
    """

    log_peaks: Array
    means: Array
    factors: Array
    precisions: Array


def components_last(gaussians: Gaussians) -> ComponentsLast:
    """Lay out the parameters of a mixture, or of a batch, for `pass_over_incomplete`."""
    _, means, factors, structure = gaussians
    *runs, n_components, _ = means.shape

    def arrange(array: Array) -> Array:
        flat = array.reshape(*array.shape[: len(runs) + 1], -1)
        flat = np.broadcast_to(flat, (*runs, n_components, flat.shape[-1]))
        result = padded(flat.mT, REGISTER_BYTES // 8, np.float64)
        result[..., n_components:] = result[..., :1]  # spare lanes stay finite
        return result

    peaks = arrange(log_peaks(gaussians))
    peaks[..., n_components:] = -np.inf
    precisions = factors**2 if structure == "diagonal" else factors @ factors.mT
    return ComponentsLast(peaks, arrange(means), arrange(factors), arrange(precisions))


@subroutine
def _invert(matrix: Array, size: int, k: int, sides: Array, first: int) -> Array:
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
                _add(sides, first + i, k, 0.0 - multiple * side)
                for j in range(size):
                    change = 0.0 - multiple * load(matrix, (p * size + j, k), zero)
                    _add(matrix, i * size + j, k, change)
    return log_determinant


@subroutine
def _add(array: Array, i: int, k: int, value: Array) -> None:
    store(array, (i, k), load(array, (i, k), value) + value)


@subroutine
def _complete_correlated(
    model: ComponentsLast, k: int, missing: Array, deviations: Array, spreads: Array
) -> Array:
    """Fill in the missing values' means and covariance; return -2 log(density / peak)."""
    zero = register_zeros(deviations)
    d, size = model.means.shape[0], missing.size
    for a in range(size):
        pull = zero
        for j in range(d):
            precision = load(model.precisions, (missing[a] * d + j, k), zero)
            pull = pull - precision * load(deviations, (j, k), zero)
        store(deviations, (d + a, k), pull)
        for b in range(size):
            precision = load(model.precisions, (missing[a] * d + missing[b], k), zero)
            store(spreads, (a * size + b, k), precision)
    distance = _invert(spreads, size, k, deviations, d)
    for a in range(size):
        store(deviations, (missing[a], k), load(deviations, (d + a, k), zero))
    for i in range(d):
        z = zero
        for j in range(i + 1):
            factor = load(model.factors, (j * d + i, k), zero)
            z = z + factor * load(deviations, (j, k), zero)
        distance = distance + z * z
    return distance


@subroutine
def _complete_independent(
    model: ComponentsLast, k: int, missing: Array, deviations: Array, spreads: Array
) -> Array:
    """Do as `_complete_correlated` for diagonal covariances."""
    distance = zero = register_zeros(deviations)
    for a in range(missing.size):
        precision = load(model.precisions, (missing[a], k), zero)
        store(spreads, (a, k), 1.0 / precision)
        distance = distance + log(precision)
    for j in range(model.means.shape[0]):
        z = load(model.factors, (j, k), zero) * load(deviations, (j, k), zero)
        distance = distance + z * z
    return distance


@subroutine
def _add_moments(
    share: Array,
    k: int,
    missing: Array,
    deviations: Array,
    spreads: Array,
    shifts: Array,
    scatters: Array,
    is_diagonal: bool,
) -> None:
    d, size = shifts.shape[0], missing.size
    for i in range(d):
        weighted = share * load(deviations, (i, k), share)
        _add(shifts, i, k, weighted)
        for j in range(i if is_diagonal else 0, i + 1):
            place = i if is_diagonal else i * d + j
            _add(scatters, place, k, weighted * load(deviations, (j, k), share))
    for a in range(size):
        if is_diagonal:
            _add(scatters, missing[a], k, share * load(spreads, (a, k), share))
            continue
        for b in range(a + 1):
            # Rounding errors spare a thin axis only in both triangles together.
            spread = load(spreads, (a * size + b, k), share)
            spread = spread + load(spreads, (b * size + a, k), share)
            _add(scatters, missing[a] * d + missing[b], k, 0.5 * share * spread)


@subroutine
def _normalise(shares: Array, hard: bool) -> float:
    zero = register_zeros(shares)
    top, mass = -np.inf, 0.0
    for k in range(0, shares.shape[1], width(zero)):
        top = max(top, highest(load(shares, (0, k), zero)))
    for k in range(0, shares.shape[1], width(zero)):
        below_top = load(shares, (0, k), zero) - top
        share = where_below(below_top, 0.0, 0.0, 1.0) if hard else exp(below_top)
        store(shares, (0, k), share)
        mass += total(share)
    for k in range(0, shares.shape[1], width(zero)):
        store(shares, (0, k), load(shares, (0, k), zero) * (1 / mass))
    return top + np.log(mass)


@kernel
def pass_over_incomplete(
    X: Array,
    row_weights: Array,
    model: ComponentsLast,
    is_diagonal: bool,
    hard: bool,
    sums: tuple[Array, Array, Array] | None,
    outputs: tuple[Array, Array, Array, Array] | None,
) -> float:
    """Go through the rows that have missing values and return their log-likelihood.

    `sums` (counts, shifts, lower triangles of the scatters) are laid out as the model
    is. `outputs` are labels, probabilities, log-densities and a copy of X to fill in;
    empty ones are skipped.
    """
    d, n_lanes = model.means.shape
    zero = register_zeros(model.means)
    deviations = scratch(2 * d, n_lanes, model.means)
    spreads = scratch(model.factors.shape[0], n_lanes, model.means)
    shares = scratch(1, n_lanes, model.means)
    columns = np.zeros(d + 1, np.int64)
    log_likelihood = 0.0
    for row in range(X.shape[0]):
        size = 0
        for j in range(d):
            columns[size] = j
            size += X[row, j] != X[row, j]
        if not size:
            continue
        missing = columns[:size]
        for k in range(0, n_lanes, width(zero)):
            for j in range(d):
                store(deviations, (j, k), X[row, j] - load(model.means, (j, k), zero))
            for a in range(size):
                store(deviations, (missing[a], k), zero)
            if is_diagonal:
                distance = _complete_independent(model, k, missing, deviations, spreads)
            else:
                distance = _complete_correlated(model, k, missing, deviations, spreads)
            peak = load(model.log_peaks, (0, k), zero) + size * LOG_ROOT_TWO_PI
            store(shares, (0, k), peak + larger(-0.5 * distance, -1e308))
        log_density = _normalise(shares, hard)
        if size == d:  # nothing was observed, and only rounding is left
            log_density = 0.0
        weight = row_weights[row] if row_weights.size else 1.0
        log_likelihood += weight * log_density
        if sums is not None:
            for k in range(0, n_lanes, width(zero)):
                share = weight * load(shares, (0, k), zero)
                _add(sums[0], 0, k, share)
                _add_moments(
                    share, k, missing, deviations, spreads, sums[1], sums[2], is_diagonal
                )
        if outputs is not None:
            _write(row, missing, model.means, deviations, shares, log_density, outputs)
    return log_likelihood


@subroutine
def _write(
    row: int,
    missing: Array,
    means: Array,
    deviations: Array,
    shares: Array,
    log_density: float,
    outputs: tuple[Array, Array, Array, Array],
) -> None:
    labels, probas, log_densities, filled = outputs
    if labels.size:
        labels[row] = 0
        for k in range(shares.shape[1]):
            if shares[0, k] > shares[0, labels[row]]:
                labels[row] = k
    if probas.size:
        for k in range(probas.shape[1]):
            probas[row, k] = shares[0, k]
    if log_densities.size:
        log_densities[row] = log_density
    if filled.size:
        for j in missing:
            mean = 0.0
            for k in range(shares.shape[1]):
                mean += shares[0, k] * (means[j, k] + deviations[j, k])
            filled[row, j] = mean
