"""Single columns as people hold them: ids and labels of any type, and times."""

import datetime
import sys
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._runtime.arrays import Array, is_dask, to_numpy

_DATE, _DURATION = datetime.date | np.datetime64, datetime.timedelta | np.timedelta64


def is_from(library: str, value: Any, name: str) -> bool:
    """Tell if a value is a library's class, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def as_array(values: Any) -> Array:
    """Convert to NumPy without turning numbers into text or rounding large integers."""
    if is_dask(values):
        raise TypeError(
            "Got a Dask collection where data in memory is needed, and it is never "
            "gathered silently. Pass X as a Dask collection too (the estimators' methods "
            "take one), or call .compute() on this one, or on a part of it."
        )
    array = np.asarray(to_numpy(values))
    if isinstance(values, list | tuple) and array.size:
        kind = array.dtype.kind
        if kind in "US" or (kind == "f" and (np.abs(array) >= 2**53).any()):
            return np.array(values, object)
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        filler = np.nan if array.dtype.kind == "f" else None
        return np.where(values.mask, filler, array)  # type: ignore[arg-type]
    return array


def plain(column: Any) -> Any:
    """Return a NumPy array, unless the column's library holds it better."""
    if type(column) is np.ndarray:
        return column.astype(object) if column.dtype.kind == "T" else column
    if is_from("pandas.api.extensions", column, "ExtensionArray"):
        column = sys.modules["pandas"].Series(column)
    if is_from("pandas", column, "Series"):
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column
    if is_from("polars", column, "Series"):
        is_plain = column.dtype.is_integer() and not column.has_nulls()
        if column.dtype.is_float() or (is_plain and "128" not in str(column.dtype)):
            return column.to_numpy()
        return column
    try:
        return as_array(column)
    except ValueError:  # tuples beside other values
        return _objects(list(column))


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, NaT and pd.NA."""
    equal = value == value
    if isinstance(equal, bool | np.bool_):
        return value is None or not equal
    return equal is value  # pd.NA is what every comparison with it gives


class Factors(NamedTuple):
    """A column's distinct `values`, sorted, and `codes` into them; -1 where missing."""

    codes: Array
    values: Array


def factorize(column: Any) -> Factors:
    """Number the distinct values of a column."""
    column = plain(column)
    if is_from("pandas", column, "Series"):
        codes, values = column.factorize()
        return _sorted(codes, np.asarray(values))
    if is_from("polars", column, "Series"):
        if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            is_text = str(column.dtype).startswith(("Categorical", "Enum"))
            column = column.cast(str) if is_text else column
        codes = column.rank("dense").fill_null(0).to_numpy().astype(np.intp) - 1
        firsts = np.zeros(codes.max(initial=-1) + 2, np.intp)
        firsts[codes] = np.arange(len(codes))
        values = column.gather(firsts[:-1])
        is_time = values.dtype.is_temporal()  # Python's times lack nanoseconds
        return _sorted(codes, values.to_numpy() if is_time else _objects(values.to_list()))
    if column.dtype == object:
        items = column.tolist()
        try:
            numbers = {item: code for code, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise TypeError(
                f"Ids and labels must be hashable ({error}). Use numbers, text or tuples."
            ) from None
        codes = np.fromiter(map(numbers.__getitem__, items), np.intp, len(items))
        return _sorted(codes, _objects(list(numbers)))
    if column.dtype.kind == "i" and column.size and 0 <= column.min() <= column.max() < 2**16:
        occurs = np.bincount(column) > 0
        codes = column if occurs.all() else (occurs.cumsum() - 1).take(column)
        return Factors(codes, np.flatnonzero(occurs).astype(column.dtype))
    values = np.unique(column)
    values = values[values == values]
    codes = values.searchsorted(column)  # NaN and NaT sort last
    codes[codes == len(values)] = -1
    return Factors(codes, values)


def _objects(items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _sorted(codes: Array, values: Array) -> Factors:
    items = values.tolist() if values.dtype == object else values
    present = [code for code, item in enumerate(items) if not is_missing(item)]
    try:
        present.sort(key=items.__getitem__)
    except TypeError:  # mixed types
        present.sort(key=lambda code: (type(items[code]).__name__, repr(items[code])))
    ranks = np.full(len(values) + 1, -1)
    ranks[present] = np.arange(len(present))
    values = values[present]
    if values.dtype == object and all(
        isinstance(v, int | float | np.number | np.bool_) for v in values
    ):
        numbers = np.array(values.tolist())
        values = numbers if numbers.tolist() == values.tolist() else values
    return Factors(ranks.take(codes), values)


def as_numbers(column: Any) -> Array:
    """Convert a column to float64 with NaN where missing; text raises ValueError."""
    column = plain(column)
    if is_from("pandas", column, "Series") and column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if is_from("polars", column, "Series") and column.dtype.is_numeric():
        column = column.cast(float)
    array = np.asarray(column)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if array.dtype.kind in "mM":
        raise ValueError("it holds dates or durations")
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    items = array.tolist()
    kinds = set(map(type, items))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        text = next(item for item in items if isinstance(item, str | bytes))
        raise ValueError(f"it holds text such as {text!r}")
    if any(issubclass(kind, _DATE | _DURATION) for kind in kinds):
        raise ValueError("it holds dates or durations")
    if not kinds <= {float, int, bool}:
        array = _objects([np.nan if is_missing(item) else item for item in items])
    return array.astype(np.float64)


def as_number_array(name: str, value: Any) -> Array:
    """Convert an argument of any shape to float64."""
    try:
        array = as_array(value)
        return as_numbers(array.ravel()).reshape(array.shape)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of numbers, but {error}.") from None


class Times(NamedTuple):
    """Times as int64 or float64 `ticks`, each `unit` long: in seconds, for a clock."""

    ticks: Array
    unit: float
    kind: str


def as_times(column: Any) -> Times | None:
    """Read numbers, datetimes, durations or periods; None if any is missing."""
    column = plain(column)
    if not isinstance(column, np.ndarray):
        is_pandas = is_from("pandas", column, "Series")
        if column.isna().any() if is_pandas else column.has_nulls():
            return None
        if is_pandas and is_from("pandas", column.dtype, "PeriodDtype"):
            return Times(column.array.asi8, 1.0, str(column.dtype))
        if is_pandas and column.dtype.kind == "M":
            # UTC knows no daylight saving.
            column = column.dt.tz_convert(None) if _has_zone(column.dtype) else column
        column = column.to_numpy()
    if column.dtype == object:
        if any(map(is_missing, column)):
            return None
        if is_from("pandas", column[0], "Period"):
            return as_times(sys.modules["pandas"].PeriodIndex(column).array)
        column = _typed_times(column)
    if column.dtype.kind in "mM":
        if np.isnat(column).any():
            return None
        if np.datetime_data(column.dtype)[0] in "YM":
            column = column.astype(f"{column.dtype.kind}8[s]")
        name, count = np.datetime_data(column.dtype)
        unit = np.timedelta64(count, name) / np.timedelta64(1, "s")  # type: ignore[call-overload]
        return Times(column.view(np.int64), float(unit), "clock")
    if column.dtype.kind in "iu":
        return Times(column.astype(np.int64, copy=False), 1.0, "number")
    return Times(as_numbers(column), 1.0, "number")


def _has_zone(dtype: Any) -> bool:
    return bool(getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None))


def _typed_times(column: Array) -> Array:
    first = column[0]
    if isinstance(first, datetime.datetime) and first.tzinfo is not None:
        column = _objects([t.astimezone(datetime.UTC).replace(tzinfo=None) for t in column])
    if isinstance(first, _DATE):
        return column.astype("M8[us]")
    if isinstance(first, _DURATION):
        return column.astype("m8[us]")
    if all(isinstance(time, Integral) for time in column):
        return column.astype(np.int64)
    return column
