"""Fused passes of a mixture over the complete rows of a block.

Exactly one of `full`, `tied` and `diagonal` holds the factors. Numba drops the branches
of arguments that are None, so each storage compiles only what it uses.
"""

import numpy as np

from skhmmgmm._backends.cpu.mixture import density, moments
from skhmmgmm._backends.cpu.simd.functions import scratch
from skhmmgmm._backends.cpu.simd.lanes import (
    fill,
    load,
    store,
    strip_zeros,
    total,
    where_below,
    width,
)
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel, subroutine

# Rows of scratch lie this far beyond a power of two, or they would share cache sets.
_STAGGER = 16
# Under this share of a tile's rows, gathering them beats multiplying by zeros.
_SPARSE_SHARE = 0.4
_SPARSE_MIN_FEATURES = 12
# Numba compiles a subroutine once more for each plain literal that it is called with.
_ZERO, _ONE = np.int64(0), np.int64(1)


@subroutine
def _respond(
    tile: Array,
    count: int,
    means: Array,
    log_peaks: Array,
    full: Array | None,
    tied: Array | None,
    diagonal: Array | None,
    hard: bool,
    responsibilities: Array,
    log_density: Array,
) -> None:
    step = width(strip_zeros(tile))
    if tied is not None:
        factor, centre, white_means = tied
        white = scratch(factor.shape[2], step, tile)
    for t in range(0, count, step):
        if tied is not None:
            density.whiten(tile, t, centre, 0, factor, 0, white)
            density.scaled_distances(white, 0, white_means, None, responsibilities, t)
        if diagonal is not None:
            density.scaled_distances(tile, t, means, diagonal, responsibilities, t)
        if full is not None:
            for k in range(log_peaks.size):
                store(
                    responsibilities, (k, t), density.whiten(tile, t, means, k, full, k, None)
                )
    density.normalise(responsibilities, count, log_peaks, hard, log_density)


@subroutine
def _weighted_total(values: Array, weights: Array, count: int) -> float:
    zero = strip_zeros(values)
    result = 0.0
    for t in range(0, count, width(zero)):
        result += total(load(values, (0, t), zero) * load(weights, (0, t), zero))
    return result


@subroutine
def _of_run(array: Array | None, b: int) -> Array | None:
    if array is None:
        return None
    return array[b]


@subroutine
def _tied_of_run(tied: Array | None, b: int) -> Array | None:
    if tied is None:
        return None
    return tied[0][b], tied[1][b], tied[2][b]


@kernel
def add_statistics(
    X: Array,
    row_weights: Array,
    has_missing: bool,
    tile_rows: int,
    means: Array,
    log_peaks: Array,
    full: Array | None,
    tied: Array | None,
    diagonal: Array | None,
    hard: bool,
    log_likelihoods: Array,
    counts: Array,
    shifts: Array,
    products: Array,
) -> None:
    """Add a block's sums to the last four arrays. A batch of mixtures shares each tile.

    A mixture's `products` take the squares (K, 1, d) if diagonal, else the lower triangles
    of the products: (K, d, d), or (1, d + K, d + K) if tied, padded to multiples of four.
    """
    n_runs, n_components, d = means.shape
    stride = tile_rows + _STAGGER
    tile = scratch(d, stride, X)
    responsibilities = scratch(n_components, stride, X)
    log_density = scratch(_ONE, stride, X)
    weights, shares = scratch(_ONE, stride, X), scratch(_ONE, stride, X)
    plain = scratch(products.shape[2], stride, X)
    weighted = scratch(products.shape[2], stride, X)
    origins, places = np.empty(tile_rows, np.uint64), np.empty(tile_rows, np.uint64)
    row = _ZERO
    while row < X.shape[0]:
        count, row = density.load_tile(X, row, has_missing, tile, origins)
        for t in range(count):
            weights[0, t] = row_weights[origins[t]] if row_weights.size else 1.0
        for t in range(count, tile_rows):
            weights[0, t] = 0.0
        for b in range(n_runs):
            run_means, run_shifts, run_products = means[b], shifts[b], products[b]
            _respond(
                tile, count, run_means, log_peaks[b], _of_run(full, b), _tied_of_run(tied, b),
                _of_run(diagonal, b), hard, responsibilities, log_density,
            )  # fmt: skip
            log_likelihoods[b] += _weighted_total(log_density, weights, count)
            if tied is not None:
                moments.stack_residuals(
                    tile,
                    count,
                    responsibilities,
                    weights,
                    run_means,
                    tied[1][b],
                    plain,
                    weighted,
                )
                moments.add_products(weighted, plain, count, run_products, 0)
                continue
            for k in range(n_components):
                mass, kept = moments.weigh(responsibilities, k, count, weights, shares)
                counts[b, k] += mass
                if diagonal is not None and kept:
                    moments.add_diagonal(
                        tile, count, shares, run_means, k, run_shifts, run_products
                    )
                if full is not None and kept:
                    source = tile
                    if d >= _SPARSE_MIN_FEATURES and kept < _SPARSE_SHARE * count:
                        moments.compact(tile, d, count, shares, places, plain)
                        source = plain
                    else:
                        kept = count
                    moments.centre(
                        source, kept, shares, run_means, k, plain, weighted, run_shifts
                    )
                    moments.add_products(weighted, plain, kept, run_products, k)


@kernel
def write_rows(
    X: Array,
    has_missing: bool,
    tile_rows: int,
    means: Array,
    log_peaks: Array,
    full: Array | None,
    tied: Array | None,
    diagonal: Array | None,
    labels: Array,
    probas: Array,
    log_densities: Array,
) -> None:
    """Write the results of complete rows to those outputs that are not empty."""
    n_components, d = means.shape
    stride = tile_rows + _STAGGER
    tile = scratch(d, stride, X)
    responsibilities = scratch(n_components, stride, X)
    log_density, likeliest = scratch(_ONE, stride, X), scratch(_ONE, stride, X)
    origins = np.empty(tile_rows, np.uint64)
    zero = strip_zeros(tile)
    row = _ZERO
    while row < X.shape[0]:
        count, row = density.load_tile(X, row, has_missing, tile, origins)
        _respond(
            tile, count, means, log_peaks, full, tied, diagonal, labels.size > 0,
            responsibilities, log_density,
        )  # fmt: skip
        if labels.size:
            for t in range(0, count, width(zero)):
                label = zero
                for k in range(n_components - 1, -1, -1):
                    share = load(responsibilities, (k, t), zero)
                    label = where_below(zero, share, fill(zero, k), label)
                store(likeliest, (0, t), label)
            for t in range(count):
                labels[origins[t]] = likeliest[0, t]
        if probas.size:
            for t in range(count):
                for k in range(n_components):
                    probas[origins[t], k] = responsibilities[k, t]
        if log_densities.size:
            for t in range(count):
                log_densities[origins[t]] = log_density[0, t]
