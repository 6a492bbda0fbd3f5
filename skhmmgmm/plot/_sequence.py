"""Picking one sequence out of X and y, with its times as the user holds them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.columns import factorize
from skhmmgmm._data.schema import DECLARE_ORDER
from skhmmgmm._data.table import Table
from skhmmgmm._data.times import as_times
from skhmmgmm._estimator.unwrap import transformed
from skhmmgmm.plot._source import input_names, known_names, take


class OneSequence(NamedTuple):
    """A sequence in time order: `X` as the model takes it, `y` and y's `columns`."""

    X: Any
    y: Any
    columns: list[Any]
    times: NDArray
    time_name: str


def pick_sequence(model: Any, steps: list[Any], X: Any, y: Any, sequence: Any) -> OneSequence:
    """Return the sequence with this id, or place in a stack; None is the first."""
    table = Table(transformed(X, steps), stacks=True)
    table.check_columns(model, reset=False)
    columns = model._reader().columns(table, y)
    if len(table.leading) == 2:
        count, length = table.leading
        if sequence not in (None, *range(count)):
            raise ValueError(f"sequence must be a place in the stack, 0 to {count - 1}.")
        rows = np.arange(length) + length * int(sequence or 0)
        X, y = take(table.values, rows)[None], take(y, rows[:1] // length)
        return OneSequence(X, y, [take(c, rows) for c in columns], np.arange(length), "step")
    if not model._schema["time"]:
        raise ValueError(f"X is a bare table, so it has no sequence to draw. {DECLARE_ORDER}")

    names = known_names(model, steps)
    given_names = input_names(steps[0]) if steps and names else []
    names = names or input_names(model)

    def original(position: int) -> tuple[Any, str]:
        """Trace a column back by its name, since transformers may have rescaled it."""
        for name in names[position], names[position].rpartition("__")[2]:
            if name in given_names:
                return Table(X).column(given_names.index(name)), name
        return table.column(position), names[position]

    rows = _rows_of([original(j)[0] for j in model._schema["ids"]], sequence, table.n_rows)
    column, time_name = original(*model._schema["time"])
    try:
        times = _on_axis(take(column, rows))
    except ValueError:  # it is a transformer that makes times of this column
        times = _on_axis(take(table.column(*model._schema["time"]), rows))
    order = np.argsort(times, kind="stable")
    rows = rows[order]
    X, y = take(table.values, rows), take(y, rows)
    return OneSequence(X, y, [take(c, rows) for c in columns], times[order], time_name)


def _rows_of(ids: list[Any], sequence: Any, n_rows: int) -> NDArray:
    if sequence is not None and not ids:
        raise ValueError("The model has no sequence_col, so X is one sequence. Drop sequence=.")
    keys = sequence if len(ids) > 1 and isinstance(sequence, tuple | list) else [sequence]
    matches = np.full(n_rows, sequence is None or len(keys) == len(ids))
    first = []
    for place, column in enumerate(ids):
        codes, values = factorize(column)
        first.append(values.tolist()[codes[0]])
        if sequence is None:
            matches &= codes == codes[0]
        elif matches.any():
            matches &= np.array([*(value == keys[place] for value in values), False])[codes]
    if not matches.any():
        example = tuple(first) if len(ids) > 1 else first[0]
        raise ValueError(f"X has no sequence {sequence!r}. Pass an id such as {example!r}.")
    return np.flatnonzero(matches)


def _on_axis(column: Any) -> NDArray:
    """Return numbers or times as an axis takes them; durations become seconds."""
    if hasattr(getattr(column, "array", None), "to_timestamp"):
        column = column.dt.to_timestamp()
    times = as_times(column)
    if times is None or np.isnan(times.ticks).any():
        raise ValueError("time_col has missing values. Give every row its time.")
    if times.kind != "clock":
        return times.ticks
    if str(column.dtype).lower().startswith(("timedelta", "duration")):
        return times.ticks * times.unit
    return (times.ticks * (times.unit * 1e6)).round().astype("M8[us]")
