"""The M step's sums over a tile of complete rows, which lie along the lanes.

Within a tile sums keep the data's precision; across tiles they are float64.
"""

import numpy as np

from skhmmgmm._backends.cpu.simd.lanes import (
    is_single,
    load,
    register_zeros,
    store,
    strip_zeros,
    total,
    where_below,
    width,
)
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import subroutine


@subroutine
def weigh(
    responsibilities: Array, k: int, count: int, weights: Array, out: Array
) -> tuple[float, int]:
    """Put component k's weighted responsibilities in `out`; negligible ones are 0.

    Returns their sum, and how many rows were kept.
    """
    mass = kept = zero = strip_zeros(out)
    negligible = 1e-10 if is_single(zero) else 1e-20
    for t in range(0, count, width(zero)):
        share = load(responsibilities, (k, t), zero)
        weighted = where_below(share, negligible, 0.0, share * load(weights, (0, t), zero))
        store(out, (0, t), weighted)
        mass = mass + weighted
        kept = kept + where_below(0.0 - weighted, 0.0, 1.0, 0.0)
    return total(mass), int(total(kept))


@subroutine
def add_diagonal(
    tile: Array,
    count: int,
    shares: Array,
    means: Array,
    k: int,
    shifts: Array,
    squares: Array,
) -> None:
    """Add component k's first and second moments, column by column."""
    zero = strip_zeros(tile)
    for j in range(means.shape[1]):
        first = second = zero
        for t in range(0, count, width(zero)):
            deviation = load(tile, (j, t), zero) - means[k, j]
            weighted = deviation * load(shares, (0, t), zero)
            first = first + weighted
            second = second + weighted * deviation
        shifts[k, j] += total(first)
        squares[k, 0, j] += total(second)


@subroutine
def compact(tile: Array, d: int, count: int, shares: Array, places: Array, out: Array) -> None:
    """Move the rows with a share to the front of `shares`, and copy them to `out`."""
    kept = 0
    for t in range(count):
        share = shares[0, t]
        shares[0, t] = 0.0
        shares[0, np.uint64(kept)] = share
        places[np.uint64(kept)] = t
        kept += share > 0
    for j in range(d):
        for t in range(kept):
            out[j, t] = tile[j, places[t]]


@subroutine
def centre(
    tile: Array,
    count: int,
    shares: Array,
    means: Array,
    k: int,
    plain: Array,
    weighted: Array,
    shifts: Array,
) -> None:
    """Write the deviations from mean k, plain and weighted, and add their sum."""
    zero = register_zeros(tile)
    for j in range(means.shape[1]):
        first = zero
        for t in range(0, count, width(zero)):
            deviation = load(tile, (j, t), zero) - means[k, j]
            share = deviation * load(shares, (0, t), zero)
            store(plain, (j, t), deviation)
            store(weighted, (j, t), share)
            first = first + share
        shifts[k, j] += total(first)


@subroutine
def add_products(left: Array, right: Array, count: int, out: Array, g: int) -> None:
    """Add the lower triangle of left @ right.T to out[g], 4 x 2 sums at a time."""
    zero = register_zeros(left)
    for i in range(0, out.shape[1], 4):
        for j in range(0, min(i + 4, out.shape[2]), 2):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            for t in range(0, count, width(zero)):
                a, b = load(right, (j, t), zero), load(right, (j + 1, t), zero)
                x = load(left, (i, t), zero)
                a0, b0 = a0 + x * a, b0 + x * b
                x = load(left, (i + 1, t), zero)
                a1, b1 = a1 + x * a, b1 + x * b
                x = load(left, (i + 2, t), zero)
                a2, b2 = a2 + x * a, b2 + x * b
                x = load(left, (i + 3, t), zero)
                a3, b3 = a3 + x * a, b3 + x * b
            _add_pair(out, g, i, j, total(a0), total(b0))
            _add_pair(out, g, i + 1, j, total(a1), total(b1))
            _add_pair(out, g, i + 2, j, total(a2), total(b2))
            _add_pair(out, g, i + 3, j, total(a3), total(b3))


@subroutine
def _add_pair(out: Array, g: int, i: int, j: int, first: float, second: float) -> None:
    out[np.uint64(g), np.uint64(i), np.uint64(j)] += first
    out[np.uint64(g), np.uint64(i), np.uint64(j + 1)] += second


@subroutine
def stack_residuals(
    tile: Array,
    count: int,
    responsibilities: Array,
    weights: Array,
    means: Array,
    origin: Array,
    plain: Array,
    weighted: Array,
) -> None:
    """Stack each row's residual from its expected mean on its responsibilities.

    The products of these d + K numbers give the tied statistics with no d x d sum
    per component. `origin` (1, d) lies among the means, so that large ones cancel nothing.
    """
    zero = strip_zeros(tile)
    n_components, d = means.shape
    for t in range(0, count, width(zero)):
        weight = load(weights, (0, t), zero)
        for j in range(d + n_components):
            if j < d:
                value = load(tile, (j, t), zero) - origin[0, j]
                for k in range(n_components):
                    apart = means[k, j] - origin[0, j]
                    value = value - load(responsibilities, (k, t), zero) * apart
            else:
                value = load(responsibilities, (j - d, t), zero)
            store(plain, (j, t), value)
            store(weighted, (j, t), value * weight)
