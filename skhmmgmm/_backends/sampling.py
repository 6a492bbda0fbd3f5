"""Choosing the rows on which starts are tried."""

import numpy as np
from numpy.typing import NDArray


def allot(weights: NDArray, size: int, random: np.random.Generator) -> NDArray:
    """Share out `size` draws in proportion to weights, rounding at random."""
    cumulative = np.cumsum(weights)
    reached = np.floor(cumulative / cumulative[-1] * size + random.random())
    return np.diff(reached.astype(np.intp), prepend=0)


def runs(firsts: NDArray, lengths: NDArray) -> NDArray:
    """Concatenate the ranges that begin at `firsts`."""
    ends = np.cumsum(lengths)
    positions = np.repeat(firsts - (ends - lengths), lengths)
    positions += np.arange(len(positions))
    return positions
