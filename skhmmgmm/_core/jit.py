"""The options that every Numba kernel is compiled with."""

from collections.abc import Callable
from typing import Any

import numba

# Of fast-math only fused multiply-adds: gaps are NaN, impossible events are -inf, and
# the order of sums is deliberate.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the result on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable folder: compile in each process
        return numba.njit(**_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
