"""A mixture's rows in partitions."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData
from skhmmgmm._backends.dask.partitions import Partitions
from skhmmgmm._backends.mixture import (
    Gaussians,
    HeldRows,
    MixtureStatistics,
    Rows,
    WeightedRows,
)
from skhmmgmm._runtime.arrays import add_up


class DaskMixtureData:
    """`MixtureData` over partitions. Samples of it are held on the caller's CPU.

    Parameters
    ----------
    parts : Partitions of Rows
        Kept, since they are read on every pass.
    hold : callable
        Hands `Rows` to a core, on the worker.
    """

    def __init__(self, parts: Partitions, hold: Callable[[Rows], HeldRows]) -> None:
        self._parts, self._hold = parts, hold
        found = parts.map(_describe).compute()
        self.part_weights = [description[0] if description else 0.0 for description in found]
        weights, shapes, dtypes, n_weighted, has_missing = zip(
            *filter(None, found), strict=True
        )
        self.shape = sum(n_rows for n_rows, _ in shapes), shapes[0][1]
        self.dtype, self.has_missing = min(dtypes), any(has_missing)
        self.total_weight, self.n_weighted = sum(weights), sum(n_weighted)

    def reduce(
        self, function: Callable[..., Any], merge: Callable[..., Any] = add_up, *each: Iterable
    ) -> Any:
        return self._parts.map(partial(_held, self._hold, function), *each).total(merge)

    def statistics(self, batch: Gaussians, hard: bool = False) -> MixtureStatistics:
        return self.reduce(methodcaller("statistics", batch, hard))

    def log_likelihood(self, gaussians: Gaussians) -> float:
        return self.reduce(methodcaller("log_likelihood", gaussians))

    def holding(self, rows: WeightedRows) -> HeldRows:
        return NumpyMixtureData(*rows, bool(np.isnan(rows.values).any()), self.dtype)


def _held(hold: Callable[[Rows], HeldRows], function: Any, rows: Rows, *arguments: Any) -> Any:
    return function(hold(rows), *arguments)


def _describe(rows: Rows) -> tuple[Any, ...]:
    held = NumpyMixtureData(*rows)
    return held.total_weight, held.shape, held.dtype, held.n_weighted, held.has_missing
