"""Copying some stretches of sequences to the host, from data in any number of parts."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import HeldSequences, HMMData, Sequences
from skhmmgmm._backends.reading import read_features, take_rows
from skhmmgmm._backends.sampling import allot, runs

# An excerpt holds at least this many stretches, so that it comes from all over.
_FEWEST_STRETCHES = 16


def copy_stretches(sequences: Sequences, firsts: NDArray, lengths: NDArray) -> Sequences:
    """Return the stretches that begin at these positions, as dense sequences of their own."""
    rows = runs(firsts, lengths)
    if sequences.order is not None:
        rows = sequences.order[rows]
    X, offsets = read_features(sequences, rows, slice(None)).T, np.append(0, lengths.cumsum())
    return Sequences(
        X, np.arange(X.shape[1]), take_rows(sequences.targets, rows), None, offsets
    )


def end_to_end(excerpts: list[Sequences]) -> Sequences:
    """Join dense excerpts."""
    if len(excerpts) == 1:
        return excerpts[0]
    X, columns, targets, _, offsets = zip(*excerpts, strict=True)
    ends = np.cumsum(np.concat([[0], *map(np.diff, offsets)]))
    return Sequences(np.concat(X), columns[0], np.concat(targets), None, ends)


def draw_excerpt(data: HMMData, size: int, random: np.random.Generator) -> Sequences:
    """Return about `size` rows, in stretches or whole sequences; all, if no more."""
    if data.n_rows <= size:
        return data.reduce(_copy_all, end_to_end)
    available = np.array(data.reduce(partial(_count_stretches, size)))
    counts = allot(available, -(-int(available.sum()) * size // data.n_rows), random)
    seeds = random.integers(2**63, size=len(counts))
    return data.reduce(partial(_draw_stretches, size), end_to_end, counts, seeds)


def _copy_all(held: HeldSequences) -> Sequences:
    offsets = held.sequences.offsets
    return copy_stretches(held.sequences, offsets[:-1], offsets[1:] - offsets[:-1])


def _borders(offsets: NDArray, size: int) -> NDArray:
    """Cut sequences that are too long for an excerpt of `size` rows."""
    longest = max(2, size // _FEWEST_STRETCHES)
    cuts = np.arange(longest, offsets[-1], longest)
    after = np.searchsorted(offsets, cuts)
    cuts = cuts[(offsets[after] - offsets[after - 1] > longest) & (offsets[after] > cuts)]
    return np.insert(offsets, np.searchsorted(offsets, cuts), cuts)


def _count_stretches(size: int, held: HeldSequences) -> list[int]:
    return [len(_borders(held.sequences.offsets, size)) - 1]


def _draw_stretches(size: int, held: HeldSequences, count: int, seed: int) -> Sequences:
    borders = _borders(held.sequences.offsets, size)
    chosen = np.sort(np.random.default_rng(seed).choice(len(borders) - 1, count, replace=False))
    return copy_stretches(
        held.sequences, borders[chosen], borders[chosen + 1] - borders[chosen]
    )
