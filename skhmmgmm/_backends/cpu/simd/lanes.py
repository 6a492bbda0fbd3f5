"""SIMD vectors ("lanes") as values in Numba kernels.

Numba's automatic vectoriser has no vector ``exp``, keeps no tile in registers and
gives up on loops as short as a state vector. With these functions a kernel reads like
scalar code in which each value stands for several rows or states.

Each function's Python body defines it on small NumPy arrays, and runs when the JIT is
off. `llvm` gives the same functions their compiled form.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.jit import REGISTER_BYTES

# One SIMD vector: registers in a kernel, and a short array when the JIT is off.
Lanes: TypeAlias = NDArray[Any]

# Four strips of accumulators must fit the registers, of which AVX2 has only 16.
STRIP_BYTES = REGISTER_BYTES * (2 if REGISTER_BYTES == 32 else 4)


def register_zeros(array: NDArray[Any]) -> Lanes:
    """Return zeros of the array's dtype that fill one register."""
    return np.zeros(REGISTER_BYTES // array.itemsize, array.dtype)


def strip_zeros(array: NDArray[Any]) -> Lanes:
    """Return zeros that fill enough registers to hide the latency of arithmetic."""
    return np.zeros(STRIP_BYTES // array.itemsize, array.dtype)


def four_zeros(array: NDArray[Any]) -> Lanes:
    """Return four zeros of the array's dtype."""
    return np.zeros(4, array.dtype)


def counted_zeros(counter: tuple[int, ...]) -> Lanes:
    """Return one float64 zero per item: a tuple's length is known when compiling."""
    return np.zeros(len(counter))


def width(lanes: Lanes) -> int:
    """Return the number of lanes."""
    return len(lanes)


def is_single(lanes: Lanes) -> bool:
    """Tell float32 from float64."""
    return lanes.itemsize == 4


def load(array: NDArray[Any], index: tuple[int, ...], like: Lanes) -> Lanes:
    """Read as many lanes as `like` has, from `index` along the last axis."""
    return array[index[:-1]][index[-1] : index[-1] + len(like)].copy()


def store(array: NDArray[Any], index: tuple[int, ...], lanes: Lanes) -> None:
    """Write lanes from `index` along the last axis."""
    array[index[:-1]][index[-1] : index[-1] + len(lanes)] = lanes


def fill(like: Lanes, value: float) -> Lanes:
    """Return `value` in every lane."""
    return np.full_like(like, value)


def total(lanes: Lanes) -> float:
    """Add up the lanes."""
    return lanes.sum()


def highest(lanes: Lanes) -> float:
    """Return the largest lane."""
    return lanes.max()


def larger(first: Lanes, second: Lanes | float) -> Lanes:
    """Return the larger of each pair; `second` where either is NaN."""
    return np.where(first > second, first, second)


def where_below(
    lanes: Lanes, bound: Lanes | float, below: Lanes | float, otherwise: Lanes | float
) -> Lanes:
    """Choose `below` in the lanes under `bound`, and `otherwise` in the rest."""
    return np.asarray(np.where(lanes < bound, below, otherwise), lanes.dtype)


def zip_low(first: Lanes, second: Lanes) -> Lanes:
    """Take the lanes of both lower halves by turns."""
    return np.column_stack([first, second]).ravel()[: len(first)]


def zip_high(first: Lanes, second: Lanes) -> Lanes:
    """Take the lanes of both upper halves by turns."""
    return np.column_stack([first, second]).ravel()[len(first) :]


def nearest_integer(lanes: Lanes) -> Lanes:
    """Round each lane."""
    return np.rint(lanes)


def power_of_two(exponent: Lanes) -> Lanes:
    """Return 2 ** exponent, for whole exponents of normal numbers."""
    return np.exp2(exponent)


def binary_exponent(lanes: Lanes) -> Lanes:
    """Return floor(log2(lanes)), for positive normal numbers."""
    return np.asarray(np.frexp(lanes)[1] - 1, lanes.dtype)
