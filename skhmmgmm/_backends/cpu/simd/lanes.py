"""SIMD vectors ("lanes") as values in Numba kernels.

Numba's automatic vectoriser has no vector ``exp``, keeps no tile in registers and
gives up on loops as short as a state vector. With these functions a kernel reads like
scalar code in which each value stands for several rows or states.

Each function's Python body defines it on small NumPy arrays, and runs when the JIT is
off. `llvm` gives the same functions their compiled form.
"""

import numpy as np

from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import REGISTER_BYTES

# Four strips of accumulators must fit the registers, of which AVX2 has only 16.
STRIP_BYTES = REGISTER_BYTES * (2 if REGISTER_BYTES == 32 else 4)


def register_zeros(array: Array) -> Array:
    """Return zeros of the array's dtype that fill one register."""
    return np.zeros(REGISTER_BYTES // array.itemsize, array.dtype)


def strip_zeros(array: Array) -> Array:
    """Return zeros that fill enough registers to hide the latency of arithmetic."""
    return np.zeros(STRIP_BYTES // array.itemsize, array.dtype)


def four_zeros(array: Array) -> Array:
    """Return four zeros of the array's dtype."""
    return np.zeros(4, array.dtype)


def counted_zeros(counter: tuple[int, ...]) -> Array:
    """Return one float64 zero per item: a tuple's length is known when compiling."""
    return np.zeros(len(counter))


def width(lanes: Array) -> int:
    """Return the number of lanes."""
    return len(lanes)


def is_single(lanes: Array) -> bool:
    """Tell float32 from float64."""
    return lanes.itemsize == 4


def load(array: Array, index: tuple[int, ...], like: Array) -> Array:
    """Read as many lanes as `like` has, from `index` along the last axis."""
    return array[index[:-1]][index[-1] : index[-1] + len(like)].copy()


def store(array: Array, index: tuple[int, ...], lanes: Array) -> None:
    """Write lanes from `index` along the last axis."""
    array[index[:-1]][index[-1] : index[-1] + len(lanes)] = lanes


def fill(like: Array, value: float) -> Array:
    """Return `value` in every lane."""
    return np.full_like(like, value)


def total(lanes: Array) -> float:
    """Add up the lanes."""
    return lanes.sum()


def highest(lanes: Array) -> float:
    """Return the largest lane."""
    return lanes.max()


def larger(first: Array, second: Array) -> Array:
    """Return the larger of each pair; `second` where either is NaN."""
    return np.where(first > second, first, second)


def where_below(lanes: Array, bound: Array, below: Array, otherwise: Array) -> Array:
    """Choose `below` in the lanes under `bound`, and `otherwise` in the rest."""
    return np.asarray(np.where(lanes < bound, below, otherwise), lanes.dtype)


def zip_low(first: Array, second: Array) -> Array:
    """Take the lanes of both lower halves by turns."""
    return np.column_stack([first, second]).ravel()[: len(first)]


def zip_high(first: Array, second: Array) -> Array:
    """Take the lanes of both upper halves by turns."""
    return np.column_stack([first, second]).ravel()[len(first) :]


def nearest_integer(lanes: Array) -> Array:
    """Round each lane."""
    return np.rint(lanes)


def power_of_two(exponent: Array) -> Array:
    """Return 2 ** exponent, for whole exponents of normal numbers."""
    return np.exp2(exponent)


def binary_exponent(lanes: Array) -> Array:
    """Return floor(log2(lanes)), for positive normal numbers."""
    return np.asarray(np.frexp(lanes)[1] - 1, lanes.dtype)
