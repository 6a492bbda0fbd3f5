"""The mixture's pass over rows with missing values, whose components lie along the lanes.

The M step takes their conditional moments in place of the values (Ghahramani & Jordan 1994).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.conditioning import add, add_spreads, along_lanes, complete
from skhmmgmm._backends.cpu.simd.functions import exp, scratch
from skhmmgmm._backends.cpu.simd.lanes import (
    Lanes,
    highest,
    larger,
    load,
    register_zeros,
    store,
    total,
    where_below,
    width,
)
from skhmmgmm._backends.mixture import Gaussians, log_peaks
from skhmmgmm._runtime.jit import kernel, subroutine


class ComponentsLast(NamedTuple):
    """Parameters with the components, padded, on the last axis.

    The matrices are (d * d, K), or (d, K) if diagonal.
    """

    log_peaks: NDArray
    means: NDArray
    factors: NDArray
    precisions: NDArray


def components_last(gaussians: Gaussians) -> ComponentsLast:
    """Lay out the parameters of a mixture, or of a batch, for `pass_over_incomplete`."""
    _, means, factors, storage = gaussians
    *runs, n_components, _ = means.shape

    def arrange(array: NDArray) -> NDArray:
        flat = array.reshape(*array.shape[: len(runs) + 1], -1)
        return along_lanes(np.broadcast_to(flat, (*runs, n_components, flat.shape[-1])))

    peaks = arrange(log_peaks(gaussians))
    peaks[..., n_components:] = -np.inf
    precisions = factors**2 if storage == "diagonal" else factors @ factors.mT
    return ComponentsLast(peaks, arrange(means), arrange(factors), arrange(precisions))


@subroutine
def _squared_distance(
    factors: NDArray, k: int, deviations: NDArray, is_diagonal: bool
) -> Lanes:
    distance = zero = register_zeros(deviations)
    d = len(deviations) // 2
    for i in range(d):
        z = zero
        for j in range(i if is_diagonal else 0, i + 1):
            factor = load(factors, (i if is_diagonal else j * d + i, k), zero)
            z = z + factor * load(deviations, (j, k), zero)
        distance = distance + z * z
    return distance


@subroutine
def _add_moments(
    share: Lanes,
    k: int,
    deviations: NDArray,
    shifts: NDArray,
    scatters: NDArray,
    is_diagonal: bool,
) -> None:
    d = shifts.shape[0]
    for i in range(d):
        weighted = share * load(deviations, (i, k), share)
        add(shifts, i, k, weighted)
        for j in range(i if is_diagonal else 0, i + 1):
            place = i if is_diagonal else i * d + j
            add(scatters, place, k, weighted * load(deviations, (j, k), share))


@subroutine
def _normalise(shares: NDArray, hard: bool) -> float:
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
    X: NDArray,
    row_weights: NDArray,
    model: ComponentsLast,
    is_diagonal: bool,
    hard: bool,
    sums: tuple[NDArray, NDArray, NDArray] | None,
    outputs: tuple[NDArray, NDArray, NDArray, NDArray] | None,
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
            log_volume = complete(
                model.precisions, k, missing, deviations, spreads, is_diagonal
            )
            distance = _squared_distance(model.factors, k, deviations, is_diagonal)
            joint = larger(log_volume - 0.5 * distance, -1e308)
            store(shares, (0, k), load(model.log_peaks, (0, k), zero) + joint)
        log_density = _normalise(shares, hard)
        if size == d:  # nothing was observed, and only rounding is left
            log_density = 0.0
        weight = row_weights[row] if row_weights.size else 1.0
        log_likelihood += weight * log_density
        if sums is not None:
            for k in range(0, n_lanes, width(zero)):
                share = weight * load(shares, (0, k), zero)
                add(sums[0], 0, k, share)
                _add_moments(share, k, deviations, sums[1], sums[2], is_diagonal)
                add_spreads(share, k, d, missing, spreads, sums[2], is_diagonal)
        if outputs is not None:
            _write(row, missing, model.means, deviations, shares, log_density, outputs)
    return log_likelihood


@subroutine
def _write(
    row: int,
    missing: NDArray,
    means: NDArray,
    deviations: NDArray,
    shares: NDArray,
    log_density: float,
    outputs: tuple[NDArray, NDArray, NDArray, NDArray],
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
