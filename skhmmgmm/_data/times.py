"""Times of every kind as numbers, and what counts as one step between two of them."""

import datetime
import sys
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas

from skhmmgmm._data.columns import as_column, as_numbers, is_missing, objects

GAP_POLICIES = "raise", "split", "ignore"
# An interval is one step if it rounds to that: if it lies strictly between these multiples.
TOO_SHORT, TOO_LONG = 0.5, 1.5
NOT_FINITE = "time_col has NaN or infinite values. Give every row its time."

_NUMPY_TIMES, _NOT_A_TIME = (np.datetime64, np.timedelta64), -(2**63)
_DAY = 86_400
# Seconds from the epoch to a Saturday at 9:00 UTC. The 24 hours after it are weekend in
# nearly every time zone.
_WEEKEND = 57 * 3600
_CAUSES = (
    "A shuffled or stratified split does this, as does KFold: use GroupKFold on the "
    "sequence ids, or TimeSeriesSplit. So does a transformer that mixes or moves columns: "
    "pass the id and time columns through it. If the rows are of different sequences, name "
    "their ids in sequence_col."
)
_IGNORE = "set gaps='ignore' before fit, to take successive rows as successive steps"


class Times(NamedTuple):
    """An array of times, or one, as whole or real `ticks`.

    `kind` is "number", "clock" or a period's dtype. A clock's tick is `unit` seconds long.
    """

    ticks: Any
    unit: float
    kind: str


def read_times(column: Any, name: str, kind: str | None) -> Times:
    """Read the time column, whose times must be present, and of this kind if not None."""
    try:
        times = as_times(column)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"time_col {name} must hold numbers, datetimes or periods, but {error}. "
            "Convert it, with pd.to_datetime for example."
        ) from None
    if times is None:
        raise ValueError(f"time_col {name} has missing values. Give every row its time.")
    if kind not in (None, times.kind):
        raise ValueError(
            f"time_col {name} holds {times.kind} values, but held {kind} values in fit. "
            "Convert it to the same type."
        )
    return times


def read_time(value: Any, name: str, kind: str | None) -> tuple[Any, float, str]:
    """Read one time into the fields of `Times`; common types need no array."""
    if kind == "number":
        if isinstance(value, (float, int)) and value - value == 0:
            return value, 1.0, kind
    elif kind == "clock":
        time = _numpy_time(value)
        if isinstance(time, _NUMPY_TIMES) and (unit := _seconds(time.dtype)):
            ticks = int.from_bytes(time.data, sys.byteorder, signed=True)  # a view is slower
            if ticks != _NOT_A_TIME:
                return ticks, unit, kind
    elif hasattr(value, "ordinal") and kind == f"period[{value.freqstr}]":
        return value.ordinal, 1.0, kind
    times = read_times(objects([value]), name, kind)
    if not np.isfinite(times.ticks[0]):
        raise ValueError(NOT_FINITE)
    return times.ticks.item(), times.unit, times.kind


def as_times(column: Any) -> Times | None:
    """Read numbers, datetimes (in UTC), durations or periods; None if any is missing."""
    column, pd = as_column(column), get_pandas()
    if pd and isinstance(column.dtype, pd.DatetimeTZDtype):  # far quicker than narwhals
        column = column.to_numpy(column.dtype.base)
    elif type(column) is not np.ndarray:
        series = nw.from_native(column, series_only=True)
        if series.null_count():
            return None
        if pd and isinstance(column.dtype, pd.PeriodDtype):  # unknown to narwhals
            return Times(column.array.asi8, 1.0, str(column.dtype))
        column = series.to_numpy()
    if column.dtype == object:
        if any(map(is_missing, column)):
            return None
        if pd and isinstance(column[0], pd.Period):
            return as_times(pd.PeriodIndex(column).array)
        if isinstance(_numpy_time(column[0]), _NUMPY_TIMES):
            column = np.array(list(map(_numpy_time, column)))
        elif all(isinstance(time, Integral) for time in column):
            column = column.astype(np.int64)
    if column.dtype.kind in "mM":
        if np.isnat(column).any():
            return None
        if not _seconds(column.dtype):
            column = column.astype(f"{column.dtype.kind}8[s]")
        return Times(column.view(np.int64), _seconds(column.dtype), "clock")
    if column.dtype.kind in "iu":
        return Times(column.astype(np.int64, copy=False), 1.0, "number")
    return Times(as_numbers(column), 1.0, "number")


def _numpy_time(value: Any) -> Any:
    """Convert a date, datetime or duration to NumPy's; return anything else as it is."""
    if (exact := getattr(value, "asm8", None)) is not None:  # of pandas, with nanoseconds
        return exact
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value


@cache
def _seconds(dtype: Any) -> float:
    """Return the length of a tick; 0 for months and years, whose lengths vary."""
    name, count = np.datetime_data(dtype)
    if name in ("Y", "M", "generic"):
        return 0.0
    return float(np.timedelta64(count, name) / np.timedelta64(1, "s"))  # type: ignore[call-overload]


def interval_error(where: str, interval: float, step: Any, times: Times) -> ValueError:
    """Explain an interval that is not one step, before the row `where`, among `times`."""
    if interval == 0:
        return ValueError(
            f"{where} is a duplicate time. Times within a sequence must be distinct. If "
            "these rows belong to different sequences, name every id column in "
            "sequence_col; otherwise drop the repeats (resampling with replacement makes "
            "them), and check time_col: float32 merges large times and ids, and local "
            "times need their time zone."
        )
    unit = " s" if times.kind == "clock" else ""
    problem = (
        f"{where} comes {interval:g}{unit} after the row before, but the time step is "
        f"{step:g}{unit}"
    )
    if interval < step:
        return ValueError(
            f"{problem}: the times are unevenly spaced. {_CAUSES} If the times really are "
            f"uneven, {_IGNORE}."
        )
    split = "set gaps='split' before fit, to start a new sequence after it"
    if _skips_weekends(times, step):
        return ValueError(
            f"{problem}: a gap. The times skip weekends, so {_IGNORE}. For a real break, "
            f"{split}. If you expected no gap, check the rows. {_CAUSES}"
        )
    return ValueError(f"{problem}: a gap. {_CAUSES} If the gap is real, {split}, or {_IGNORE}.")


def _skips_weekends(times: Times, step: float) -> bool:
    """Tell if times, a day or less apart, span a weekend and never fall on one."""
    seconds = {"clock": 1, "period[D]": _DAY}.get(times.kind)
    if seconds is None or step * seconds >= TOO_LONG * _DAY:
        return False
    weeks, within = np.divmod(times.ticks * (times.unit * seconds) - _WEEKEND, 7 * _DAY)
    return bool(within.min() >= _DAY and weeks.min() < weeks.max())
