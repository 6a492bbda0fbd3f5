"""Whole sequences in partitions."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.dask.partitions import Partitions
from skhmmgmm._backends.excerpts import dense, end_to_end, most_unusual
from skhmmgmm._backends.hmm import (
    HeldSequences,
    HMMStatistics,
    Inputs,
    Parameters,
    Sequences,
    Structure,
    Unusual,
)
from skhmmgmm._backends.sampling import (
    allot,
    choose_stretches,
    count_stretches,
    stretch_borders,
)
from skhmmgmm._runtime.arrays import Array

_SCRATCH_BYTES = 40_000_000


class DaskHMMData:
    """`HMMData` over partitions. Excerpts of it are held on the caller's CPU.

    Parameters
    ----------
    parts : Partitions of Sequences
        Kept, since they are read on every pass. No sequence spans two.
    hold : callable
        Hands `Sequences` to a core, on the worker.
    """

    def __init__(
        self,
        parts: Partitions,
        hold: Callable[[Sequences], HeldSequences],
    ) -> None:
        self.parts, self._hold = parts, hold
        found = parts.map(partial(_describe, hold)).present()
        n_rows, n_sequences, dtypes, lows, highs = zip(*found, strict=True)
        self.n_rows, self.n_sequences, self.dtype = sum(n_rows), sum(n_sequences), min(dtypes)
        self._ranges = np.fmin.reduce(lows), np.fmax.reduce(highs)

    def _each(self, method: str, *arguments: Any) -> Partitions:
        return self.parts.map(partial(_held, self._hold, methodcaller(method, *arguments)))

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        return self._each("statistics", structure, parameters).total()

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        return self._each("log_likelihood", structure, parameters).total()

    def ranges(self, n_outputs: int = 0) -> tuple[Array, Array]:
        if not n_outputs:
            return self._ranges
        lows, highs = zip(*self._each("ranges", n_outputs).present(), strict=True)
        return np.fmin.reduce(lows), np.fmax.reduce(highs)

    def moments(
        self, inputs: Inputs, pairwise: bool, n_outputs: int = 0
    ) -> tuple[Array, Array, Array]:
        return self._each("moments", inputs, pairwise, n_outputs).total()

    def excerpt(self, size: int, random: np.random.Generator) -> Sequences:
        if self.n_rows <= size:
            return self.parts.map(_dense).total(end_to_end)
        found = self.parts.map(partial(_n_stretches, size)).compute()
        available = np.array([count or 0 for count in found])
        counts = allot(available, count_stretches(available.sum(), size, self.n_rows), random)
        seeds = random.integers(2**63, size=len(counts))
        return self.parts.map(partial(_stretches, size), counts, seeds).total(end_to_end)

    def unusual(self, structure: Structure, parameters: Parameters) -> list[Unusual]:
        return self._each("unusual", structure, parameters).total(most_unusual)

    def holding(self, sequences: Sequences) -> HeldSequences:
        return NumpyHMMData(sequences)


def _held(hold: Any, function: Any, sequences: Sequences) -> Any:
    # Dask has its workers' malloc return freed memory at once, so each block would fault
    # its temporaries in anew, at three times the cost of the pass. Memory freed below a
    # live allocation cannot be returned, and is reused.
    _pin = [np.empty(100_000, np.uint8) for _ in range(_SCRATCH_BYTES // 100_000)][-1]
    return function(hold(sequences))


def _describe(hold: Any, sequences: Sequences) -> tuple[Any, ...]:
    """Tell all that is known without parameters at once, since a pass may read a disk."""
    held = hold(sequences)
    return held.n_rows, len(sequences.offsets) - 1, np.dtype(held.dtype), *held.ranges()


def _n_stretches(size: int, sequences: Sequences) -> int:
    return len(stretch_borders(sequences.offsets, size)) - 1


def _stretches(size: int, sequences: Sequences, count: int, seed: int) -> Sequences | None:
    if not count:
        return None
    borders = stretch_borders(sequences.offsets, size)
    rows, offsets = choose_stretches(borders, count, np.random.default_rng(seed))
    order = rows if sequences.order is None else sequences.order[rows]
    return _dense(sequences._replace(order=order, offsets=offsets))


def _dense(sequences: Sequences) -> Sequences:
    return dense(NumpyHMMData(sequences))
