"""NumPy's forms of the sums over rows in `tables`.

`matmul` keeps the GIL when its result is small, so threads would wait for each other,
and BLAS spends most of its time on such long, thin matrices copying them.
"""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.simd.functions import scratch
from skhmmgmm._backends.cpu.simd.lanes import load, register_zeros, store, total, width
from skhmmgmm._backends.hmm import SoftmaxSums
from skhmmgmm._runtime.jit import kernel, subroutine

_FEWEST_ROWS = 1024
# From this many sums on, `matmul` lets go of the GIL and BLAS's copies pay off.
_MOST_SUMS = 2048
_MOST_FUSED_INPUTS = 64
_TILE_ROWS = 256


@subroutine
def _sum_pairs(
    left: NDArray, right: NDArray, first: int, j: int, size: int, out: NDArray
) -> None:
    """Add to `out` the products of up to four rows of `left` with up to two of `right`."""
    last, k = out.shape[0] - 1, min(j + 1, out.shape[1] - 1)
    four = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero = register_zeros(left)
    whole = size - size % width(zero)
    for t in range(0, whole, width(zero)):
        a, b = load(right, (j, t), zero), load(right, (k, t), zero)
        x0, x1 = load(left, (four[0], t), zero), load(left, (four[1], t), zero)
        x2, x3 = load(left, (four[2], t), zero), load(left, (four[3], t), zero)
        a0, a1, a2, a3 = a0 + x0 * a, a1 + x1 * a, a2 + x2 * a, a3 + x3 * a
        b0, b1, b2, b3 = b0 + x0 * b, b1 + x1 * b, b2 + x2 * b, b3 + x3 * b
    with_j = total(a0), total(a1), total(a2), total(a3)
    with_k = total(b0), total(b1), total(b2), total(b3)
    for place in range(min(4, last + 1 - first)):
        i, sum_j, sum_k = four[place], with_j[place], with_k[place]
        for t in range(whole, size):
            sum_j += left[i, t] * right[j, t]
            sum_k += left[i, t] * right[k, t]
        out[i, j], out[i, k] = out[i, j] + sum_j, out[i, k] + sum_k


@kernel
def _products(left: NDArray, right: NDArray, out: NDArray) -> None:
    for g in range(left.shape[0]):
        for first in range(0, left.shape[1], 4):
            for j in range(0, right.shape[1], 2):
                _sum_pairs(left[g], right[g], first, j, left.shape[2], out[g])


@tables.row_products.register
def _row_products(left: np.ndarray, right: NDArray) -> NDArray:
    size, shape = left.shape[-1], (*left.shape[:-1], right.shape[-2])
    if size < _FEWEST_ROWS or shape[-2] * shape[-1] > _MOST_SUMS:
        return left @ right.mT
    out = np.zeros(shape)
    arrays = map(np.ascontiguousarray, (left, right, out))
    _products(*(array.reshape(-1, *array.shape[-2:]) for array in arrays))
    return out


@subroutine
def _copy(source: NDArray, begin: int, size: int, tile: NDArray) -> None:
    """Copy columns to a tile, and fill its last register up with zeros."""
    zero = register_zeros(tile)
    whole = size - size % width(zero)
    for i in range(source.shape[0]):
        for t in range(0, whole, width(zero)):
            store(tile, (i, t), load(source, (i, begin + t), zero))
        if whole < size:
            store(tile, (i, whole), zero)
            for t in range(whole, size):
                tile[i, t] = source[i, begin + t]


@subroutine
def _subtract_expected(
    counts: NDArray, proba: NDArray, size: int, sums: NDArray, b: int, g: int
) -> None:
    """Turn a tile's counts into residuals, and add to the three sums at (b, g).

    The last row of `counts` is spare.
    """
    zero, n_classes = register_zeros(counts), proba.shape[0]
    for t in range(0, size, width(zero)):
        mass = zero
        for c in range(n_classes):
            mass = mass + load(counts, (c, t), zero)
        store(counts, (n_classes, t), mass)
    for c in range(n_classes):
        observed = expected = expected_times_proba = zero
        for t in range(0, size, width(zero)):
            count, share = load(counts, (c, t), zero), load(proba, (c, t), zero)
            due = share * load(counts, (n_classes, t), zero)
            store(counts, (c, t), count - due)
            observed, expected = observed + count, expected + due
            expected_times_proba = expected_times_proba + due * share
        sums[0, b, g, c] += total(observed)
        sums[1, b, g, c] += total(expected)
        sums[2, b, g, c] += total(expected_times_proba)


@kernel
def _softmax_sums(
    proba: NDArray, design: NDArray, counts: NDArray, gradient: NDArray, sums: NDArray
) -> None:
    n_runs, n_groups, n_classes, n_rows = counts.shape
    # The spare columns round a tile up to whole registers, and stagger its cache sets.
    stride = min(n_rows, _TILE_ROWS) // 8 * 8 + 8
    inputs, shares = scratch(len(design), stride, design), scratch(n_classes, stride, design)
    residuals = scratch(n_classes + 1, stride, design)
    for begin in range(0, n_rows, _TILE_ROWS):
        size = min(_TILE_ROWS, n_rows - begin)
        _copy(design, begin, size, inputs)
        for b in range(n_runs):
            for g in range(n_groups):
                _copy(counts[b, g], begin, size, residuals)
                _copy(proba[b, g], begin, size, shares)
                _subtract_expected(residuals, shares, size, sums, b, g)
                for first in range(0, n_classes, 4):
                    for j in range(0, len(design), 2):
                        _sum_pairs(residuals, inputs, first, j, size, gradient[b, g])


@tables.softmax_sums.register
def _fused_softmax_sums(proba: np.ndarray, design: NDArray, counts: NDArray) -> SoftmaxSums:
    if len(design) > _MOST_FUSED_INPUTS:
        return tables.softmax_sums.dispatch(object)(proba, design, counts)
    shape = counts.shape[:3]
    gradient, sums = np.zeros((*shape, len(design))), np.zeros((3, *shape))
    _softmax_sums(proba, design, np.ascontiguousarray(counts), gradient, sums)
    return SoftmaxSums(gradient, sums[0], sums[1], sums[2])
