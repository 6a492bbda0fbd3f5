"""NumPy's forms of the sums over rows in `tables`.

`matmul` keeps the GIL when its result is small, so threads would wait for each other,
and BLAS spends most of its time on such long, thin matrices copying them.
"""

import numpy as np

from skhmmgmm._core import tables
from skhmmgmm._core.jit import kernel, subroutine
from skhmmgmm._core.numpy_core.lanes import load, register_zeros, total, width
from skhmmgmm._core.types import Array

_FEWEST_ROWS = 1024
# From this many sums on, `matmul` lets go of the GIL and BLAS's copies pay off.
_MOST_SUMS = 2048


@subroutine
def _sum_pairs(left: Array, right: Array, first: int, j: int, k: int, out: Array) -> None:
    """Sum four rows of `left`, of which the last may repeat, with two of `right`."""
    size, last = left.shape[1], left.shape[0] - 1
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
    for place in range(4):
        i, sum_j, sum_k = four[place], with_j[place], with_k[place]
        for t in range(whole, size):
            sum_j += left[i, t] * right[j, t]
            sum_k += left[i, t] * right[k, t]
        out[i, j], out[i, k] = sum_j, sum_k


@kernel
def _products(left: Array, right: Array, out: Array) -> None:
    for g in range(left.shape[0]):
        for first in range(0, left.shape[1], 4):
            for j in range(0, right.shape[1], 2):
                _sum_pairs(left[g], right[g], first, j, min(j + 1, right.shape[1] - 1), out[g])


@tables.row_products.register
def _row_products(left: np.ndarray, right: Array) -> Array:
    size, shape = left.shape[-1], (*left.shape[:-1], right.shape[-2])
    if size < _FEWEST_ROWS or shape[-2] * shape[-1] > _MOST_SUMS:
        return left @ right.mT
    out = np.empty(shape)
    flat = (
        np.ascontiguousarray(own).reshape(-1, *own.shape[-2:]) for own in (left, right, out)
    )
    _products(*flat)
    return out


@tables.row_dots.register
def _row_dots(left: np.ndarray, right: Array) -> Array:
    return _row_products(left[:, :, None], right[:, :, None])[..., 0]
