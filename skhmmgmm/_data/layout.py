"""Which columns of X play which part, and how its rows form sequences.

A fitted model stores its `Layout` as a plain dict.
"""

from typing import Any, TypedDict

import numpy as np

from skhmmgmm._data.columns import as_times
from skhmmgmm._data.limits import MOST_COLUMNS
from skhmmgmm._data.ordering import Order, arrange, sequence_keys
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.checks import check_choice
from skhmmgmm._runtime.arrays import Array

PARTS = "start", "transition", "emission"
DECLARE_ORDER = (
    "Declare the order with time_col (and sequence_col for several sequences), or pass "
    "a stack of shape (n_sequences, n_steps, n_features); one series is X[None]."
)


class Layout(TypedDict):
    """Positions in X, but for `parts`, which holds three arrays of places in `features`.

    `form` is "table", "stack" or "bare" as X was in `fit`, or "any" for a model that was
    given its parameters and has no time column. `outputs` names y's columns, if it had any.
    """

    form: str
    ids: list[int]
    time: list[int]
    previous: list[int]
    features: Array
    parts: list[Array]
    step: float | None
    time_kind: str | None
    outputs: list[str]


def learn_layout(estimator: Any, table: Table, form: str | None = None) -> Layout:
    """Resolve the column parameters against X; `form` overrides "stack" and "bare"."""
    if table.n_columns > MOST_COLUMNS:
        raise ValueError(
            f"X has {table.n_columns:,} columns, over the limit of {MOST_COLUMNS:,}. Select "
            "or hash them into fewer."
        )
    ids, time, previous = (
        table.positions(name, getattr(estimator, name))
        for name in ("sequence_col", "time_col", "previous_label_col")
    )
    if ids and not time:
        raise ValueError(
            "sequence_col needs time_col, since the rows' order is never guessed. Add a "
            "column that counts each sequence's steps, such as "
            "df.groupby(id).cumcount(), and name it in time_col."
        )
    special = ids + time + previous
    if len(time) > 1 or len(set(special)) < len(special):
        raise ValueError(
            "time_col must be one column, and sequence_col, time_col and "
            "previous_label_col must name different columns."
        )
    form = "table" if time else form or ("stack" if len(table.leading) == 2 else "bare")
    if previous and form == "bare":
        raise ValueError(f"previous_label_col needs rows in order. {DECLARE_ORDER}")
    chosen = []
    for part in PARTS:
        value = getattr(estimator, f"{part}_features")
        if isinstance(value, str) and value == "all":
            chosen.append(np.delete(np.arange(table.n_columns), special))
        else:
            chosen.append(np.array(table.positions(f"{part}_features", value), np.intp))
    is_feature = np.zeros(table.n_columns, bool)
    is_feature[np.concat(chosen)] = True
    features = np.flatnonzero(is_feature)
    return Layout(
        form=form,
        ids=ids,
        time=time,
        previous=previous,
        features=features,
        parts=[(is_feature.cumsum() - 1)[columns] for columns in chosen],
        step=None,
        time_kind=None,
        outputs=[],
    )


def order_rows(table: Table, layout: Layout, gaps: str) -> tuple[Order, str | None]:
    """Return the sequences that X's rows form, and the kind of its times."""
    check_choice("gaps", gaps, ("raise", "split", "ignore"))
    is_stack = len(table.leading) == 2
    if is_stack and layout["time"]:
        raise ValueError(
            "X is a stack, whose order is its second axis, but time_col is set. Pass a "
            "table, or set time_col=None and sequence_col=None."
        )
    if not is_stack and layout["form"] == "stack":
        raise ValueError(
            "The model was fitted on a stack, but X is a bare table, whose rows have no "
            "order. Pass X[None] for one sequence, or X[:, None] for independent rows."
        )
    if not layout["time"] or table.n_rows == 1:
        length = table.leading[1] if is_stack else 1
        return Order(None, np.arange(0, table.n_rows + 1, length), None), None

    ids = [table.column(j) for j in layout["ids"]]
    column, name = table.column(*layout["time"]), table.name(*layout["time"])
    try:
        times = as_times(column)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"time_col {name} must hold numbers, datetimes or periods, but {error}. "
            "Convert it, with pd.to_datetime for example."
        ) from None
    if times is None:
        raise ValueError(f"time_col {name} has missing values. Give every row its time.")
    if layout["time_kind"] not in (None, times.kind):
        raise ValueError(
            f"time_col {name} holds {times.kind} values, but held {layout['time_kind']} "
            "values in fit. Convert it to the same type."
        )

    def describe(row: int) -> str:
        key = ", ".join(str(getattr(values, "iloc", values)[row]) for values in ids)
        sequence = f"sequence {key}" if ids else "the sequence"
        return f"In {sequence}, time {getattr(column, 'iloc', column)[row]}"

    return arrange(sequence_keys(ids), times, layout["step"], gaps, describe), times.kind
