"""Putting a table's rows into sequences, and checking that time runs evenly."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._backends.sampling import runs
from skhmmgmm._data.columns import Times, factorize, plain
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel

_CAUSES = (
    "A shuffled or stratified split does this, as does KFold: use GroupKFold on the "
    "sequence ids, or TimeSeriesSplit. So does a transformer that mixes or moves columns: "
    "pass the id and time columns through it. If the rows are of different sequences, name "
    "their ids in sequence_col."
)


class Order(NamedTuple):
    """`order` and `offsets` as in `Sequences`, and the time step (None if unknown)."""

    order: Array | None
    offsets: Array
    step: float | None


@kernel
def _scan(keys: Array | None, ticks: Array, heads: Array) -> tuple[int, float, float]:
    """Write where runs of equal keys begin; return their count and the extreme steps.

    The shortest step is NaN if a time is not finite.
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
            step = abs(float(ticks[t] - ticks[t - 1])) if ticks[t] >= ticks[t - 1] else -1.0
            shortest, longest = min(shortest, step), max(longest, step)
    heads[count] = ticks.size
    return count, shortest + check, longest


def _runs(keys: Array | None, ticks: Array) -> tuple[Array, float, float]:
    heads = np.empty(2 if keys is None else len(ticks) + 1, np.int64)
    count, shortest, longest = _scan(keys, ticks, heads)
    return heads[: count + 1].copy(), shortest, longest


def _codes(column: Any) -> Array:
    """Number ids as `factorize` does, but look only once at a run of equal ones."""
    column = plain(column)
    if type(column) is np.ndarray:
        with suppress(TypeError, ValueError):  # pd.NA cannot be compared
            heads = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
            if 4 * len(heads) < len(column):
                lengths = np.diff(heads, append=len(column))
                return factorize(column[heads]).codes.repeat(lengths)
    return factorize(column).codes


def _ranks(column: Any) -> Array:
    codes = _codes(column)
    if codes.min() < 0:
        raise ValueError(
            "sequence_col has missing values. Give every row its sequence's id, or "
            "drop the rows that have none."
        )
    return codes


def sequence_keys(columns: list[Any]) -> Array | None:
    """Return numbers that are equal, and sort, as the ids in these columns do."""
    if not columns:
        return None
    first = plain(columns[0])
    is_number = type(first) is np.ndarray and first.dtype in (np.int64, np.float64)
    if is_number and len(columns) == 1:
        return first
    keys = _ranks(first).astype(np.int64, copy=False)
    for column in columns[1:]:
        keys = _ranks(keys) if keys.max() > 2**31 else keys
        codes = _ranks(column)
        keys = keys * (int(codes.max()) + 1) + codes
    return keys


def arrange(
    keys: Array | None,
    times: Times,
    step: float | None,
    gaps: str,
    describe: Callable[[int], str],
) -> Order:
    """Sort rows by sequence and time, and check the steps against `step`.

    `step` is learned if None. `describe` names a row's sequence and time for errors.
    """
    ticks, order = times.ticks, None
    offsets, shortest, longest = _runs(keys, ticks)
    if shortest != shortest:
        raise ValueError("time_col has NaN or infinite values. Give every row its time.")
    ranks = np.zeros(1, int) if keys is None else _ranks(keys[offsets[:-1]])
    if shortest <= 0 or ranks.max() + 1 < len(ranks):
        codes = np.repeat(ranks, np.diff(offsets))
        order = _sort(codes, ticks)
        offsets, shortest, longest = _runs(codes.take(order), ticks.take(order))
    elif (ranks[1:] < ranks[:-1]).any():  # results must not depend on the rows' order
        sequences = np.argsort(ranks)
        lengths = np.diff(offsets)[sequences]
        order = runs(offsets[sequences], lengths)
        offsets = np.concat([[0], np.cumsum(lengths)])
    if longest < 0:
        return Order(order, offsets, step)

    def steps() -> Array:
        result = np.diff(ticks if order is None else ticks.take(order)) * times.unit
        result[offsets[1:-1] - 1] = np.nan
        return result

    def refuse(is_bad: Array, problem: str, remedy: str) -> ValueError:
        position = int(is_bad.argmax()) + 1
        row = position if order is None else int(order[position])
        return ValueError(f"{describe(row)} {problem.format(steps()[position - 1])}. {remedy}")

    if shortest == 0:
        raise refuse(
            steps() == 0,
            "is a duplicate time",
            "Times within a sequence must be distinct. If these rows belong to different "
            "sequences, name every id column in sequence_col; otherwise drop the repeats "
            "(resampling with replacement makes them), and check time_col: float32 "
            "merges large times and ids, and local times need their time zone.",
        )
    if step is None:
        step = shortest * times.unit if shortest == longest else _lower_median(steps())
    if gaps == "ignore":
        return Order(order, offsets, step)
    unit = " s" if times.kind == "clock" else ""
    problem = f"comes {{:g}}{unit} after the row before, but the time step is {step:g}{unit}"
    if longest * times.unit >= 1.5 * step:
        if gaps == "raise":
            raise refuse(
                steps() >= 1.5 * step,
                problem + ": a gap",
                f"{_CAUSES} If the gap is real, use gaps='split' to start a new sequence "
                "after it, or gaps='ignore' to take successive rows as successive steps.",
            )
        offsets = np.union1d(offsets, np.flatnonzero(steps() >= 1.5 * step) + 1)
    if shortest * times.unit <= 0.5 * step:
        raise refuse(
            steps() <= 0.5 * step,
            problem + ": the times are unevenly spaced",
            f"{_CAUSES} If the times really are uneven, use gaps='ignore' to take "
            "successive rows as successive steps.",
        )
    return Order(order, offsets, step)


def _sort(codes: Array, ticks: Array) -> Array:
    """Order by code and then by time, with one sort where the times are whole."""
    earliest = ticks.min()
    span = float(ticks.max()) - float(earliest) + 1
    if span * (float(codes.max()) + 1) < 2**62:
        elapsed = ticks - earliest
        whole = elapsed.astype(np.int64, copy=False)
        if (whole == elapsed).all():
            return np.argsort(codes * (int(whole.max()) + 1) + whole)
    return np.lexsort((ticks, codes))


def _lower_median(steps: Array) -> float:
    """Return a median that is one of the steps."""
    steps = steps[steps == steps]
    middle = (len(steps) - 1) // 2
    return float(np.partition(steps, middle)[middle])
