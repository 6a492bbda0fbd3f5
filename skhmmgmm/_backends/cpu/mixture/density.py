"""The E step on a tile of complete rows, which lie along the lanes.

A tile is the transpose of some rows of X, small enough to stay in cache. It is worked
through in strips: as many rows as the lanes hold.
"""

import numpy as np

from skhmmgmm._backends.cpu.simd.functions import exp, log, transposed
from skhmmgmm._backends.cpu.simd.lanes import (
    fill,
    four_zeros,
    is_single,
    larger,
    load,
    store,
    strip_zeros,
    where_below,
    width,
)
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import subroutine


@subroutine
def load_tile(
    X: Array, row: int, has_missing: bool, tile: Array, origins: Array
) -> tuple[int, int]:
    """Copy complete rows from `row` on; return their count and the next row."""
    count = 0
    while row < X.shape[0] and count < origins.size:
        complete = True
        if has_missing:
            for j in range(X.shape[1]):
                complete &= X[row, j] == X[row, j]
        origins[count] = row
        count += complete
        row += 1
    four, whole = four_zeros(X), X.shape[1] // 4 * 4
    # Four rows at a time: X is then read in order, which the prefetcher can follow.
    for first in range(0, count, 4):
        a, b = origins[first], origins[min(first + 1, count - 1)]
        c, d = origins[min(first + 2, count - 1)], origins[min(first + 3, count - 1)]
        for i in range(0, whole, 4):
            columns = transposed(
                load(X, (a, i), four), load(X, (b, i), four),
                load(X, (c, i), four), load(X, (d, i), four),
            )  # fmt: skip
            for place in range(4):
                store(tile, (i + place, first), columns[place])
        t = np.uint64(first)
        for j in range(np.uint64(whole), np.uint64(X.shape[1])):
            tile[j, t], tile[j, t + np.uint64(1)] = X[a, j], X[b, j]
            tile[j, t + np.uint64(2)], tile[j, t + np.uint64(3)] = X[c, j], X[d, j]
    return count, row


@subroutine
def whiten(
    tile: Array, t: int, means: Array, k: int, factors: Array, g: int, out: Array
) -> Array:
    """Return |(x - mean k) @ factor g|^2 for a strip; keep the product in `out`.

    The factors are padded with zero columns to a multiple of four.
    """
    zero = strip_zeros(tile)
    d = means.shape[1]
    distance = zero
    for quad in range(factors.shape[2] >> 2):
        i = 4 * quad
        z0 = z1 = z2 = z3 = zero
        for j in range(min(i + 4, d)):
            deviation = load(tile, (j, t), zero) - means[k, j]
            z0 = z0 + deviation * factors[g, j, i]
            z1 = z1 + deviation * factors[g, j, i + 1]
            z2 = z2 + deviation * factors[g, j, i + 2]
            z3 = z3 + deviation * factors[g, j, i + 3]
        distance = distance + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
        if out is not None:
            store(out, (i, 0), z0)
            store(out, (i + 1, 0), z1)
            store(out, (i + 2, 0), z2)
            store(out, (i + 3, 0), z3)
    return distance


@subroutine
def scaled_distances(
    tile: Array, t: int, means: Array, scales: Array, out: Array, place: int
) -> None:
    """Write |(x - mean k) * scale k|^2 for a strip, for every k.

    `scales` is None, (K, d), or (K, 1) if all features have the same. Components go in
    pairs, which share their loads and hide each other's latency.
    """
    zero, (n_components, d) = strip_zeros(tile), means.shape
    for k in range(0, n_components, 2):
        m = min(k + 1, n_components - 1)
        first = second = zero
        if scales is None or scales.shape[1] == 1:
            for j in range(d):
                x = load(tile, (j, t), zero)
                a, b = x - means[k, j], x - means[m, j]
                first, second = first + a * a, second + b * b
        if scales is not None:
            if scales.shape[1] == 1:
                first = first * scales[k, 0] * scales[k, 0]
                second = second * scales[m, 0] * scales[m, 0]
            else:
                for j in range(d):
                    x = load(tile, (j, t), zero)
                    a, b = (x - means[k, j]) * scales[k, j], (x - means[m, j]) * scales[m, j]
                    first, second = first + a * a, second + b * b
        store(out, (k, place), first)
        store(out, (m, place), second)


@subroutine
def normalise(
    distances: Array, count: int, log_peaks: Array, hard: bool, log_density: Array
) -> None:
    """Turn squared distances (K, rows) into responsibilities, in place."""
    zero = strip_zeros(distances)
    # An overflowed distance is the lowest number, so that posteriors are never NaN.
    lowest = fill(zero, -3e38 if is_single(zero) else -1e308)
    for t in range(0, count, width(zero)):
        top = lowest
        for k in range(log_peaks.size):
            joint = larger(log_peaks[k] - 0.5 * load(distances, (k, t), zero), lowest)
            store(distances, (k, t), joint)
            top = larger(joint, top)
        mass = zero
        for k in range(log_peaks.size):
            below_top = load(distances, (k, t), zero) - top
            share = where_below(below_top, 0.0, 0.0, 1.0) if hard else exp(below_top)
            store(distances, (k, t), share)
            mass = mass + share
        store(log_density, (0, t), top + log(mass))
        inverse = 1.0 / mass
        for k in range(log_peaks.size):
            store(distances, (k, t), load(distances, (k, t), zero) * inverse)
