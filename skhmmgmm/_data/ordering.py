"""Putting a table's rows into sequences, and checking that time runs evenly."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.sampling import runs
from skhmmgmm._data.columns import as_column, by_position, factorize
from skhmmgmm._data.times import NOT_FINITE, TOO_LONG, TOO_SHORT, Times, interval_error
from skhmmgmm._runtime.jit import kernel

MISSING_ID = (
    "sequence_col has missing values. Give every row its sequence's id, or drop the rows "
    "that have none."
)
# The most numbers of one kind by which a part of the data is summarised.
SUMMARY_SIZE = 4096


class Order(NamedTuple):
    """The row at each position (None if in order), and where each sequence begins."""

    rows: NDArray[np.intp] | None
    offsets: NDArray[np.int64]

    def arranged(self, values: NDArray) -> NDArray:
        """Put one value for each row in this order."""
        return values if self.rows is None else values.take(self.rows)

    def successive_rows(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows that have a successor in their sequence, and those successors."""
        has_next = np.ones(self.offsets[-1], bool)
        has_next[self.offsets[1:] - 1] = False
        earlier = np.flatnonzero(has_next)
        if self.rows is None:
            return earlier, earlier + 1
        return self.rows[earlier], self.rows[earlier + 1]


class Intervals(NamedTuple):
    """The `lengths` of time between successive rows, and their `counts`."""

    lengths: NDArray[np.float64]
    counts: NDArray[np.float64]


def median_step(parts: list[Intervals]) -> float | None:
    """Return the lower median of all intervals, or None if there is none."""
    lengths, counts = np.concat(parts, axis=1)
    if not len(lengths):
        return None
    order = lengths.argsort()
    return float(lengths[order[counts[order].cumsum().searchsorted(counts.sum() / 2)]])


def evenly_spread(length: int) -> NDArray[np.intp]:
    """Return at most `SUMMARY_SIZE` places from 0 to length - 1."""
    return np.linspace(0, length - 1, min(length, SUMMARY_SIZE)).round().astype(np.intp)


class Timeline:
    """Rows sorted by sequence and time, whose gaps are not yet judged.

    `ids` and `column` are the id and time columns as the user holds them.
    """

    def __init__(self, ids: list[Any], column: Any, times: Times) -> None:
        self._ids, self._column, self.times = ids, column, times
        keys, ticks, rows = _sequence_keys(ids), times.ticks, None
        offsets, shortest, longest = _runs(keys, ticks)
        if shortest != shortest:
            raise ValueError(NOT_FINITE)
        ranks = np.zeros(1, int) if keys is None else _ranks(keys[offsets[:-1]])
        if shortest <= 0 or ranks.max() + 1 < len(ranks):
            codes = np.repeat(ranks, np.diff(offsets))
            rows = _sort(codes, ticks)
            offsets, shortest, longest = _runs(codes.take(rows), ticks.take(rows))
        elif (ranks[1:] < ranks[:-1]).any():  # results must not depend on the rows' order
            sequences = np.argsort(ranks)
            lengths = np.diff(offsets)[sequences]
            rows = runs(offsets[sequences], lengths)
            offsets = np.concat([[0], np.cumsum(lengths)])
        self.order = Order(rows, offsets)
        self._shortest, self._longest = shortest * times.unit, longest * times.unit
        if shortest == 0:
            raise self._error(self._lengths() == 0, None)

    def _lengths(self) -> NDArray[np.float64]:
        """Return the interval after each position but the last; NaN where a sequence ends."""
        lengths = np.diff(self.order.arranged(self.times.ticks)) * self.times.unit
        lengths[self.order.offsets[1:-1] - 1] = np.nan
        return lengths

    def intervals(self) -> Intervals:
        """Summarise the intervals: exactly, or by quantiles if there are too many."""
        count = len(self.times.ticks) - len(self.order.offsets) + 1
        if self._shortest == self._longest:
            return Intervals(np.array([self._shortest]), np.array([float(count)]))
        lengths = np.sort(self._lengths())[:count]
        firsts = np.flatnonzero(np.diff(lengths, prepend=0))
        if len(firsts) > SUMMARY_SIZE:
            firsts = evenly_spread(count)
        return Intervals(lengths[firsts], np.diff(firsts, append=float(count)))

    def checked(self, step: float | None, gaps: str) -> Order:
        """Apply `gaps` to intervals that are not one step, which is the median if None."""
        order = self.order
        if gaps == "ignore" or self._longest < 0:
            return order
        step = step or median_step([self.intervals()])
        assert step is not None
        if self._longest >= TOO_LONG * step:
            is_gap = self._lengths() >= TOO_LONG * step
            if gaps == "raise":
                raise self._error(is_gap, step)
            order = Order(order.rows, np.union1d(order.offsets, np.flatnonzero(is_gap) + 1))
        if self._shortest <= TOO_SHORT * step:
            raise self._error(self._lengths() <= TOO_SHORT * step, step)
        return order

    def _error(self, is_bad: NDArray[np.bool_], step: float | None) -> ValueError:
        position = int(is_bad.argmax()) + 1
        row = position if self.order.rows is None else int(self.order.rows[position])
        ids = [by_position(column)[row] for column in self._ids]
        where = describe_row(ids, by_position(self._column)[row])
        return interval_error(where, self._lengths()[position - 1], step, self.times)


def describe_row(ids: list[Any], time: Any) -> str:
    """Begin a message about the row with these ids and this time."""
    sequence = f"sequence {', '.join(map(str, ids))}" if ids else "the sequence"
    return f"In {sequence}, time {time}"


@kernel
def _scan(keys: NDArray | None, ticks: NDArray, heads: NDArray) -> tuple[int, float, float]:
    """Write where runs of equal keys begin; return their count and the extreme intervals.

    The shortest is negative if time runs backwards, and NaN if a time is not finite.
    """
    count, shortest, longest, check = 1, np.inf, -np.inf, ticks[0] * 0.0
    heads[0] = 0
    for t in range(1, ticks.size):
        check += ticks[t] * 0.0
        if keys is not None and keys[t] != keys[t - 1]:
            heads[count] = t
            count += 1
        else:
            # Nanoseconds three centuries apart overflow their difference.
            span = abs(float(ticks[t] - ticks[t - 1])) if ticks[t] >= ticks[t - 1] else -1.0
            shortest, longest = min(shortest, span), max(longest, span)
    heads[count] = ticks.size
    return count, shortest + check, longest


def _runs(keys: NDArray | None, ticks: NDArray) -> tuple[NDArray, float, float]:
    heads = np.empty(2 if keys is None else len(ticks) + 1, np.int64)
    count, shortest, longest = _scan(keys, ticks, heads)
    return heads[: count + 1].copy(), shortest, longest


def _codes(column: Any) -> NDArray:
    """Number ids as `factorize` does, but look only once at a run of equal ones."""
    column = as_column(column)
    if type(column) is np.ndarray:
        with suppress(TypeError, ValueError):  # pd.NA cannot be compared
            heads = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
            if 4 * len(heads) < len(column):
                lengths = np.diff(heads, append=len(column))
                return factorize(column[heads]).codes.repeat(lengths)
    return factorize(column).codes


def _ranks(column: Any) -> NDArray:
    codes = _codes(column)
    if codes.min() < 0:
        raise ValueError(MISSING_ID)
    return codes


def _sequence_keys(columns: list[Any]) -> NDArray | None:
    """Return numbers that are equal, and sort, as the ids in these columns do."""
    if not columns:
        return None
    first = as_column(columns[0])
    is_number = type(first) is np.ndarray and first.dtype in (np.int64, np.float64)
    if is_number and len(columns) == 1:
        return first
    keys = _ranks(first).astype(np.int64, copy=False)
    for column in columns[1:]:
        keys = _ranks(keys) if keys.max() > 2**31 else keys
        codes = _ranks(column)
        keys = keys * (int(codes.max()) + 1) + codes
    return keys


def _sort(codes: NDArray, ticks: NDArray) -> NDArray:
    """Order by code and then by time, with one sort where the times are whole."""
    earliest = ticks.min()
    span = float(ticks.max()) - float(earliest) + 1
    if span * (float(codes.max()) + 1) < 2**62:
        elapsed = ticks - earliest
        whole = elapsed.astype(np.int64, copy=False)
        if (whole == elapsed).all():
            return np.argsort(codes * (int(whole.max()) + 1) + whole)
    return np.lexsort((ticks, codes))
