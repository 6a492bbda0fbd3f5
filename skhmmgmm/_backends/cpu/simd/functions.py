"""``exp``, ``log``, transposition and scratch memory for kernels that work on lanes."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skhmmgmm._backends.cpu.simd.lanes import (
    Lanes,
    binary_exponent,
    is_single,
    larger,
    nearest_integer,
    power_of_two,
    where_below,
    zip_high,
    zip_low,
)
from skhmmgmm._runtime.jit import subroutine

# ln 2 in two parts, the first so short that its whole multiples are exact (Cody and
# Waite 1980, "Software Manual for the Elementary Functions").
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4
_LOG2_E = 1 / math.log(2)
_ROOT_TWO = math.sqrt(2)


@subroutine
def exp(x: Lanes) -> Lanes:
    """Return e ** x for x <= 0, to rounding; 0 where that would be subnormal."""
    cutoff = -87.0 if is_single(x) else -708.0
    bounded = larger(x, cutoff)
    exponent = nearest_integer(bounded * _LOG2_E)
    r = bounded - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = r * (1 / 5040) + 1 / 720  # Taylor's, for e ** r, by Horner's rule
    if not is_single(x):
        tail = (r * (1 / 479001600) + 1 / 39916800) * r + 1 / 3628800
        tail = ((tail * r + 1 / 362880) * r + 1 / 40320) * r + 1 / 5040
        series = tail * r + 1 / 720
    series = ((series * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    series = ((series * r + 0.5) * r + 1.0) * r + 1.0
    return where_below(x, cutoff, 0.0, series * power_of_two(exponent))


@subroutine
def log(x: Lanes) -> Lanes:
    """Return ln x for normal x > 0, to rounding; -inf for 0."""
    exponent = binary_exponent(x * _ROOT_TWO)
    mantissa = x * power_of_two(0.0 - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)  # ln mantissa = 2 artanh ratio
    s = ratio * ratio
    series = ((s * (2 / 19) + 2 / 17) * s + 2 / 15) * s + 2 / 13
    series = ((series * s + 2 / 11) * s + 2 / 9) * s + 2 / 7
    series = ((series * s + 2 / 5) * s + 2 / 3) * s + 2.0
    result = series * ratio + exponent * _LN2_LOW + exponent * _LN2_HIGH
    return where_below(0.0 - x, 0.0, result, -np.inf)


@subroutine
def transposed(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, ...]:
    """Turn four rows of four lanes into the four columns."""
    low, high = (zip_low(a, c), zip_low(b, d)), (zip_high(a, c), zip_high(b, d))
    return zip_low(*low), zip_high(*low), zip_low(*high), zip_high(*high)


@subroutine
def aligned(size: int, like: NDArray[Any]) -> NDArray[Any]:
    """Return an empty vector that starts on a cache line, as fast loads need."""
    memory = np.empty(size + 16, like.dtype)
    first = (63 - (np.int64(memory.ctypes.data) + 63) % 64) // memory.itemsize
    return memory[first : first + size]


@subroutine
def scratch(n_rows: int, n_columns: int, like: NDArray[Any]) -> NDArray[Any]:
    """Return an aligned matrix of zeros."""
    memory = aligned(n_rows * n_columns, like)
    for place in range(memory.size):
        memory[place] = 0
    return memory.reshape((n_rows, n_columns))


def padded(array: NDArray[Any], multiple: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return a copy whose last axis is filled up with zeros to a multiple."""
    size = array.shape[-1]
    result = np.zeros((*array.shape[:-1], size + -size % multiple), dtype)
    result[..., :size] = array
    return result
