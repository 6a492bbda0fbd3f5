"""A mixture's rows in partitions."""

from collections.abc import Callable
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
from skhmmgmm._backends.sampling import allot, lowest_rows
from skhmmgmm._runtime.arrays import Array, to_numpy


class DaskMixtureData:
    """`MixtureData` over partitions. Samples of it are held on the caller's CPU.

    Parameters
    ----------
    parts : Partitions of Rows
        Kept, since they are read on every pass.
    hold : callable
        Hands the fields of `Rows` to a core, on the worker.
    require : callable
        Returns the list that it is given, or raises if that is empty: there are no rows.
    """

    def __init__(
        self, parts: Partitions, hold: Callable[..., HeldRows], require: Callable[[Any], Any]
    ) -> None:
        self._parts, self._hold = parts, hold
        found = parts.map(_describe).compute()
        self._weights = np.array([own[2] if own else 0 for own in found], float)
        shapes, dtypes, _, n_weighted, observed = zip(
            *require(list(filter(None, found))), strict=True
        )
        self.shape = sum(n_rows for n_rows, _ in shapes), shapes[0][1]
        self.dtype, self._observed = min(dtypes), sum(observed)
        self.total_weight, self.n_weighted = float(self._weights.sum()), sum(n_weighted)

    def _each(self, function: Callable[..., Any], *each: Any) -> Partitions:
        return self._parts.map(partial(_held, self._hold, function), *each)

    def statistics(self, gaussians: Gaussians, hard: bool = False) -> MixtureStatistics:
        return self._each(methodcaller("statistics", gaussians, hard)).total()

    def log_likelihood(self, gaussians: Gaussians) -> float:
        return self._each(methodcaller("log_likelihood", gaussians)).total()

    def entropy(self, gaussians: Gaussians) -> float:
        return self._each(methodcaller("entropy", gaussians)).total()

    def observed_weights(self) -> Array:
        return self._observed

    def draw(self, size: int, random: np.random.Generator) -> WeightedRows:
        if self.n_weighted <= size:
            return self._each(methodcaller("draw", size, random)).total(_joined)
        counts = allot(self._weights, size, random)
        seeds = random.integers(2**63, size=len(counts))
        return self._each(partial(_draw, self.total_weight / size), counts, seeds).total(
            _joined
        )

    def least_likely(self, gaussians: Gaussians, size: int) -> WeightedRows:
        candidates = self._each(partial(_least_likely, gaussians, size))
        return WeightedRows(*candidates.total(partial(_lowest, size))[1:])

    def holding(self, rows: WeightedRows) -> HeldRows:
        return NumpyMixtureData(*rows, bool(np.isnan(rows.values).any()), self.dtype)


def _held(hold: Callable[..., HeldRows], function: Any, rows: Rows, *arguments: Any) -> Any:
    return function(hold(*rows), *arguments)


def _describe(rows: Rows) -> tuple[Any, ...]:
    """Tell all that is known without parameters at once, since a pass may read a disk."""
    held = NumpyMixtureData(*rows)
    return held.shape, held.dtype, held.total_weight, held.n_weighted, held.observed_weights()


def _joined(samples: list[WeightedRows]) -> WeightedRows:
    return WeightedRows(*map(np.concatenate, zip(*samples, strict=True)))


def _draw(share: float, held: HeldRows, count: int, seed: int) -> WeightedRows | None:
    """Draw rows that weigh `count` shares in all, to make up for partitions with none."""
    if not count:
        return None
    values, weights = held.draw(count, np.random.default_rng(seed))
    return WeightedRows(values, weights * (count * share / weights.sum()))


def _least_likely(gaussians: Gaussians, size: int, held: HeldRows) -> tuple[Array, ...]:
    rows = held.least_likely(gaussians, size)
    return to_numpy(held.holding(rows).rows(gaussians, "log_density")), *rows


def _lowest(size: int, candidates: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    columns = list(map(np.concatenate, zip(*candidates, strict=True)))
    positions = lowest_rows(columns[0], size)
    return tuple(column[positions] for column in columns)
