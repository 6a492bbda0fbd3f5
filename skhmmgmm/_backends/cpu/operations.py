"""The NumPy `Backend`: its softmax is one fused loop."""

from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from skhmmgmm._backends.cpu import products  # noqa: F401  (registers its functions)
from skhmmgmm._backends.cpu.conditioning import condition
from skhmmgmm._backends.cpu.simd.functions import exp, log, scratch
from skhmmgmm._backends.cpu.simd.lanes import fill, larger, load, store, strip_zeros, width
from skhmmgmm._backends.hmm import Backend
from skhmmgmm._runtime.jit import kernel, subroutine


@subroutine
def _softmax_strip(logits: NDArray, t: int, proba: NDArray, log_normaliser: NDArray) -> None:
    mass = zero = strip_zeros(logits)
    top = fill(zero, -1e308)
    for c in range(logits.shape[0]):
        top = larger(load(logits, (c, t), zero), top)
    for c in range(logits.shape[0]):
        share = exp(load(logits, (c, t), zero) - top)
        store(proba, (c, t), share)
        mass = mass + share
    store(log_normaliser, (0, t), top + log(mass))
    inverse = 1.0 / larger(mass, 1.0)
    for c in range(logits.shape[0]):
        store(proba, (c, t), load(proba, (c, t), zero) * inverse)


@kernel
def softmax(logits: NDArray) -> tuple[NDArray, NDArray]:
    """See `Backend`."""
    n_runs, n_each, n_classes, n_rows = shape = logits.shape
    n_groups = n_runs * n_each
    logits = logits.reshape(n_groups, n_classes, n_rows)
    proba, log_normaliser = np.empty(logits.shape), np.empty((n_groups, 1, n_rows))
    step = width(strip_zeros(logits))
    whole = n_rows - n_rows % step
    # A bare literal would make Numba compile a subroutine once more.
    tail, tail_normaliser = scratch(n_classes, step, logits), scratch(np.int64(1), step, logits)
    for g in range(n_groups):
        for t in range(0, whole, step):
            _softmax_strip(logits[g], t, proba[g], log_normaliser[g])
        if whole < n_rows:
            for c in range(n_classes):
                for t in range(whole, n_rows):
                    tail[c, t - whole] = logits[g, c, t]
            _softmax_strip(tail, np.int64(0), tail, tail_normaliser)
            for t in range(whole, n_rows):
                log_normaliser[g, 0, t] = tail_normaliser[0, t - whole]
                for c in range(n_classes):
                    proba[g, c, t] = tail[c, t - whole]
    return proba.reshape(shape), log_normaliser.reshape(n_runs, n_each, 1, n_rows)


@kernel
def sum_by(values: NDArray, codes: NDArray, n_codes: int) -> NDArray:
    """See `Backend`."""
    sums = np.zeros((values.shape[0], n_codes))
    for k in range(values.shape[0]):
        for u in range(codes.size):
            sums[k, codes[u]] += values[k, u]
    return sums


NUMPY = Backend(
    SimpleNamespace(**vars(np), special=special),
    lambda logits: softmax(np.ascontiguousarray(logits)),
    sum_by,
    condition,
)
