"""Single columns as people hold them: numbers, and ids and labels of any type."""

import datetime
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars
from numpy.typing import NDArray

from skhmmgmm._runtime.arrays import is_dask, to_numpy

_TIMES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64
# The NumPy kinds of Polars' dtypes, by name; NumPy has no integers of 128 bits.
_POLARS_KINDS = {"Float64": "f", "Float32": "f"} | {
    f"{name}{bits}": name[0].lower() for name in ("Int", "UInt") for bits in (8, 16, 32, 64)
}


def is_frame(values: Any) -> bool:
    """Tell if this is a pandas or Polars DataFrame."""
    return isinstance(values, _library_classes("DataFrame"))


def is_series(values: Any) -> bool:
    """Tell if this is a pandas or Polars Series."""
    return isinstance(values, _library_classes("Series"))


def _library_classes(name: str) -> tuple[Any, Any]:
    return getattr(get_pandas(), name, ()), getattr(get_polars(), name, ())


def is_plain_number(dtype: Any) -> bool:
    """Tell if a frame's `to_numpy` gives numbers for columns of this type."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return type(dtype).__name__ in ("Float64", "Float32", "Int64", "Int32")  # of Polars


def by_position(values: Any) -> Any:
    """Return something that indexes by position, whatever a pandas index says."""
    return getattr(values, "iloc", values)


def objects(items: list[Any]) -> NDArray[np.object_]:
    """Make a 1-D array of the items, even if they are tuples."""
    return np.fromiter(items, object, len(items))


def as_array(values: Any) -> NDArray:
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


def as_column(values: Any) -> Any:
    """Return a NumPy array, or a Series if NumPy has no type that holds its values."""
    if type(values) is np.ndarray:
        return values.astype(object) if values.dtype.kind == "T" else values
    if is_series(values):
        # Common types skip narwhals, whose wrapping costs as much as predicting a row.
        dtype = values.dtype
        kind = getattr(dtype, "kind", None) or _POLARS_KINDS.get(type(dtype).__name__, "O")
        is_simple = kind in "biuf" or isinstance(dtype, np.dtype)
        # Integers with nulls come as floats, which may round them.
        return (
            array if is_simple and (array := values.to_numpy()).dtype.kind == kind else values
        )
    if (pd := get_pandas()) and isinstance(values, pd.api.extensions.ExtensionArray):
        return as_column(pd.Series(values))
    try:
        return as_array(values)
    except ValueError:  # tuples beside other values
        return objects(list(values))


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, NaT and pd.NA."""
    equal = value == value
    if isinstance(equal, bool | np.bool_):
        return value is None or not equal
    return equal is value  # pd.NA is what every comparison with it gives


class Factors(NamedTuple):
    """A column's distinct `values`, sorted, and `codes` into them; -1 where missing."""

    codes: NDArray[np.integer]
    values: NDArray


def factorize(column: Any) -> Factors:
    """Number the distinct values of a column."""
    column = as_column(column)
    if hasattr(column, "factorize"):  # pandas: six times as fast as ranking
        codes, values = column.factorize()
        return _sorted(codes, np.asarray(values))
    if is_series(column):
        return _ranked(nw.from_native(column, series_only=True))
    if column.dtype == object:
        items = column.tolist()
        try:
            numbers = {item: code for code, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise TypeError(
                f"Ids and labels must be hashable ({error}). Use numbers, text or tuples."
            ) from None
        codes = np.fromiter(map(numbers.__getitem__, items), np.intp, len(items))
        return _sorted(codes, objects(list(numbers)))
    if column.dtype.kind == "i" and column.size and 0 <= column.min() <= column.max() < 2**16:
        occurs = np.bincount(column) > 0
        codes = column if occurs.all() else (occurs.cumsum() - 1).take(column)
        return Factors(codes, np.flatnonzero(occurs).astype(column.dtype))
    values = np.unique(column)
    values = values[values == values]
    codes = values.searchsorted(column)  # NaN and NaT sort last
    codes[codes == len(values)] = -1
    return Factors(codes, values)


def _ranked(series: nw.Series[Any]) -> Factors:
    dtype = series.dtype
    if dtype == nw.Object:  # such as UUIDs, which Polars cannot sort
        return factorize(objects(series.to_list()))
    series = series.cast(nw.String) if dtype in (nw.Categorical, nw.Enum) else series
    codes = np.nan_to_num(series.rank("dense").to_numpy()).astype(np.intp) - 1
    rows = np.zeros(codes.max(initial=-1) + 2, np.intp)
    rows[codes] = np.arange(len(codes))
    values = series[rows[:-1]]
    # Python's times lack nanoseconds, and NumPy's integers 128 bits.
    exact = values.to_numpy() if dtype.is_temporal() else objects(values.to_list())
    return _sorted(codes, exact)


def _sorted(codes: NDArray[np.integer], values: NDArray) -> Factors:
    """Sort the values and drop the missing ones; numbers get a numeric dtype if exact."""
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


def as_numbers(column: Any) -> NDArray[np.float64]:
    """Convert a column to float64 with NaN where missing; text raises ValueError."""
    array = as_column(column)
    if type(array) is not np.ndarray:
        series = nw.from_native(array, series_only=True)
        is_number = series.dtype.is_numeric() or series.dtype == nw.Boolean
        array = (series.cast(nw.Float64) if is_number else series).to_numpy()
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    items = array.tolist()
    kinds = set(map(type, items))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        text = next(item for item in items if isinstance(item, str | bytes))
        raise ValueError(f"it holds text such as {text!r}")
    if array.dtype.kind in "mM" or any(issubclass(kind, _TIMES) for kind in kinds):
        raise ValueError("it holds dates or durations")
    if not kinds <= {float, int, bool}:
        array = objects([np.nan if is_missing(item) else item for item in items])
    return array.astype(np.float64)


def as_number_array(name: str, value: Any) -> NDArray[np.float64]:
    """Convert an argument of any shape to float64."""
    try:
        array = as_array(value)
        return as_numbers(array.ravel()).reshape(array.shape)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of numbers, but {error}.") from None
