"""Single rows of X, as a stream gets them, and their place in its sequence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._data.columns import as_array, as_numbers, is_missing
from skhmmgmm._data.ordering import MISSING_ID, describe_row
from skhmmgmm._data.schema import Schema
from skhmmgmm._data.times import TOO_LONG, TOO_SHORT, Times, interval_error, read_time

# The progress of a sequence that has not begun.
NO_PROGRESS: tuple = [], None, None
_ABSENT = object()
_FLOAT, _OBJECT = np.dtype(np.float64), np.dtype(object)
_PLAIN_NUMBERS = {float, int, np.float64}


class _Keys(NamedTuple):
    """Where a row has its features, ids and time; it may lack the last two."""

    features: Any
    ids: list[Any]
    time: Any


class RowReader:
    """Reads a whole row of X, one with only the inputs, or a mapping from column names.

    A sequence's progress is a plain tuple, so that it can be stored: its ids, the fields
    of `Times` for its last row, and its time step. Each is None or empty if not known.
    """

    def __init__(self, schema: Schema, n_columns: int, names: NDArray | None) -> None:
        self._schema, self._n_columns = schema, n_columns
        features, ids, time = schema["features"], schema["ids"], schema["time"]
        self._has_times = bool(time)

        def keys(labels: dict[int, Any]) -> _Keys:
            """Look columns up among those that a row has."""
            return _Keys(
                [labels[j] for j in features],
                [labels[j] for j in ids] if labels.keys() >= set(ids) else [],
                labels.get(time[0]) if time else None,
            )

        # Ids and times are among the inputs only where they were named as features.
        left_out = {*ids, *time, *schema["previous"]}.difference(features)
        self._by_shape = {}
        for columns in [j for j in range(n_columns) if j not in left_out], range(n_columns):
            places, *others = keys({j: place for place, j in enumerate(columns)})
            self._by_shape[len(columns),] = np.array(places, np.intp), *others
        self._by_name = None if names is None else keys(dict(enumerate(names.tolist())))
        self._time_name = "".join(repr(j if names is None else names[j]) for j in time)

    def read(self, x: Any, progress: tuple) -> tuple[NDArray[np.float64], tuple, bool]:
        """Return a row's features, the progress after it, and if it begins a new sequence."""
        if type(x) is not np.ndarray:
            if self._by_name and hasattr(x, "keys") and getattr(x, "ndim", 1) == 1:
                return self._read_mapping(x, self._by_name, progress)
            x = x.toarray() if sparse.issparse(x) else as_array(x)
        try:
            places, ids, time = self._by_shape[x.shape]
        except KeyError:
            raise ValueError(
                f"x has shape {x.shape}, but must be one row of X, of shape "
                f"({self._n_columns},), such as X[t] or df.iloc[t]. Its id, time and "
                "previous-label columns may be left out."
            ) from None
        features, get = x[places], x.item
        if x.dtype is _OBJECT:
            features = _as_features(features.tolist())
        elif x.dtype is not _FLOAT:
            features = _as_features(features)
            get = x.__getitem__ if x.dtype.kind in "mM" else get
        if not self._has_times:
            return features, progress, False
        time = _ABSENT if time is None else get(time)
        return self._follow(features, list(map(get, ids)), time, progress)

    def _read_mapping(self, x: Any, keys: _Keys, progress: tuple) -> Any:
        try:
            features = _as_features([x[name] for name in keys.features])
        except KeyError:
            absent = [name for name in keys.features if name not in x]
            raise ValueError(f"x lacks the features {absent}. Add them.") from None
        if not self._has_times:
            return features, progress, False
        ids = [x[name] for name in keys.ids if name in x]
        ids = ids if len(ids) == len(keys.ids) else []
        return self._follow(features, ids, x.get(keys.time, _ABSENT), progress)

    def _follow(self, features: Any, ids: list[Any], time: Any, progress: tuple) -> Any:
        """Check a row's ids and time against the last row's, as `gaps` says."""
        known_ids, last, step = progress
        try:
            is_same = ids == known_ids
        except TypeError:  # pd.NA cannot be compared
            is_same = False
        if not is_same:
            _check_new_ids(ids, known_ids)
            known_ids = ids or known_ids
        if time is _ABSENT:
            return features, (known_ids, None, step), False
        if last is None:
            now = read_time(time, self._time_name, self._schema["time_kind"])
            return features, (known_ids, now, step or self._schema["step"]), False
        last_ticks, last_unit, kind = last
        ticks, unit, _ = now = read_time(time, self._time_name, kind)
        if unit == last_unit:  # subtracting first keeps nanoseconds exact
            interval = (ticks - last_ticks) * unit
        else:
            interval = ticks * unit - last_ticks * last_unit
        step = step or interval  # a model that was given its parameters has none
        if TOO_SHORT * step < interval < TOO_LONG * step:
            return features, (known_ids, now, step), False
        gaps = self._schema["gaps"]
        if interval > 0 and (gaps == "ignore" or (gaps == "split" and interval > step)):
            return features, (known_ids, now, step), gaps == "split"
        where = describe_row(ids, time)
        if interval < 0:
            raise ValueError(
                f"{where} is earlier than the row before. A stream takes rows in time order: "
                "sort them, or start another stream for a new sequence."
            )
        both = Times(np.array([ticks - interval / unit, ticks], float), unit, kind)
        raise interval_error(where, interval, step, both)


def _as_features(values: Any) -> NDArray[np.float64]:
    if type(values) is list and _PLAIN_NUMBERS.issuperset(map(type, values)):
        return np.array(values, np.float64)
    try:
        return np.array(as_numbers(values))
    except ValueError as error:
        raise ValueError(f"The features in x must be numbers, but {error}.") from None


def _check_new_ids(ids: list[Any], last_ids: list[Any]) -> None:
    if any(map(is_missing, ids)):
        raise ValueError(MISSING_ID)
    if ids and last_ids:
        new, old = (", ".join(map(str, each)) for each in (ids, last_ids))
        raise ValueError(
            f"x is of sequence {new}, but this stream follows sequence {old}. Call stream() "
            "once for each sequence, and keep the streams in a dict by id."
        )
