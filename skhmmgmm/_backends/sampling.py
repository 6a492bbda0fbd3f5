"""Choosing the rows on which starts are tried."""

import numpy as np

from skhmmgmm._runtime.arrays import Array


def draw_stretches(
    offsets: Array, size: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Draw whole sequences, or stretches of long ones, of about `size` rows in all.

    Returns the positions of their rows, and the offsets of the new sequences.
    """
    n_rows = int(offsets[-1])
    if n_rows <= size:
        return np.arange(n_rows), offsets
    borders = stretch_borders(offsets, size)
    return choose_stretches(borders, count_stretches(len(borders) - 1, size, n_rows), random)


def stretch_borders(offsets: Array, size: int) -> Array:
    """Cut sequences that are too long for an excerpt of `size` rows."""
    longest = max(2, size // 16)
    cuts = np.arange(longest, offsets[-1], longest)
    after = np.searchsorted(offsets, cuts)
    cuts = cuts[(offsets[after] - offsets[after - 1] > longest) & (offsets[after] > cuts)]
    return np.insert(offsets, np.searchsorted(offsets, cuts), cuts)


def count_stretches(n_stretches: int, size: int, n_rows: int) -> int:
    """Return how many of the stretches of `n_rows` rows hold about `size`."""
    return -(-int(n_stretches) * size // n_rows)


def choose_stretches(
    borders: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return the positions and offsets of `count` random stretches."""
    chosen = np.sort(random.choice(len(borders) - 1, count, replace=False))
    lengths = borders[chosen + 1] - borders[chosen]
    return runs(borders[chosen], lengths), np.concat([[0], np.cumsum(lengths)])


def allot(weights: Array, size: int, random: np.random.Generator) -> Array:
    """Share out `size` draws in proportion to weights, rounding at random."""
    cumulative = np.cumsum(weights)
    reached = np.floor(cumulative / cumulative[-1] * size + random.random())
    return np.diff(reached.astype(np.intp), prepend=0)


def runs(firsts: Array, lengths: Array) -> Array:
    """Concatenate the ranges that begin at `firsts`."""
    ends = np.cumsum(lengths)
    positions = np.repeat(firsts - (ends - lengths), lengths)
    positions += np.arange(len(positions))
    return positions
