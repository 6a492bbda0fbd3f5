"""Whole sequences in partitions."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.dask.partitions import Partitions
from skhmmgmm._backends.hmm import (
    HeldSequences,
    HMMStatistics,
    Parameters,
    Result,
    Sequences,
    Structure,
)
from skhmmgmm._runtime.arrays import add_up

_SCRATCH_BYTES = 40_000_000


class DaskHMMData:
    """`HMMData` over partitions. Excerpts of it are held on the caller's CPU.

    Parameters
    ----------
    parts : Partitions of Sequences
        Kept, since they are read on every pass. None is empty, and no sequence spans two.
    hold : callable
        Hands `Sequences` to a core, on the worker.
    """

    def __init__(self, parts: Partitions, hold: Callable[[Sequences], HeldSequences]) -> None:
        self._parts, self._hold = parts, hold
        sizes, dtypes = zip(*self.reduce(_describe), strict=True)
        self.n_rows, self.dtype = sum(sizes), min(dtypes)

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[list[Result]], Result] = add_up,
        *each: Iterable[Any],
    ) -> Result:
        return self._parts.map(partial(_call_on_held, self._hold, function), *each).total(merge)

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        return self.reduce(methodcaller("statistics", structure, parameters))

    def holding(self, sequences: Sequences) -> HeldSequences:
        return NumpyHMMData(sequences)


def _call_on_held(hold: Any, function: Any, sequences: Sequences, *arguments: Any) -> Any:
    # Dask has its workers' malloc return freed memory at once, so each block would fault
    # its temporaries in anew, at three times the cost of the pass. Memory freed below a
    # live allocation cannot be returned, and is reused.
    _pin = [np.empty(100_000, np.uint8) for _ in range(_SCRATCH_BYTES // 100_000)][-1]
    return function(hold(sequences), *arguments)


def _describe(held: HeldSequences) -> list[tuple[int, np.dtype]]:
    return [(held.n_rows, np.dtype(held.dtype))]
