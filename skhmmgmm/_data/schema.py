"""What X's columns and y are, and how X's rows form sequences."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.ordering import Order, Timeline
from skhmmgmm._data.table import Table
from skhmmgmm._data.times import read_times
from skhmmgmm._runtime.arrays import Array

MOST_COLUMNS = 2**21
PARTS = "start", "transition", "emission"
DECLARE_ORDER = (
    "Declare the order with time_col (and sequence_col for several sequences), or pass "
    "a stack of shape (n_sequences, n_steps, n_features); one series is X[None]."
)


class Schema(TypedDict):
    """All that a fitted HMM knows of its data. It is stored, so it holds only plain values."""

    # What X was in `fit`: "table", "stack" or "bare". It is "any" if the model was given
    # its parameters and no time column.
    form: str
    ids: list[int]  # these four are positions of columns in X
    time: list[int]
    previous: list[int]
    features: NDArray[np.intp]
    parts: list[NDArray[np.intp]]  # the places in `features` of each of `PARTS`' inputs
    gaps: str
    step: float | None  # the time step and `Times.kind`; None if no times were seen
    time_kind: str | None
    n_outputs: int
    has_output_axis: bool
    output_names: list[str]  # empty unless y was a frame
    classes: list[NDArray]  # each output's sorted labels; empty if the outputs are numbers
    # How each `previous` column maps to its output; an empty dict if it holds y's values.
    history: list[dict[str, Any]]


def declare_schema(parameters: dict[str, Any], table: Table, form: str | None = None) -> Schema:
    """Resolve an estimator's parameters against X's columns; all else is left to learn.

    `form` overrides "stack" and "bare".
    """
    if table.n_columns > MOST_COLUMNS:
        raise ValueError(
            f"X has {table.n_columns:,} columns, over the limit of {MOST_COLUMNS:,}. Select "
            "or hash them into fewer."
        )
    ids, time, previous = (
        table.positions(name, parameters[name])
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
        value = parameters[f"{part}_features"]
        if isinstance(value, str) and value == "all":
            chosen.append(np.delete(np.arange(table.n_columns), special))
        else:
            chosen.append(np.array(table.positions(f"{part}_features", value), np.intp))
    is_feature = np.zeros(table.n_columns, bool)
    is_feature[np.concat(chosen)] = True
    features = np.flatnonzero(is_feature)
    return Schema(
        form=form,
        ids=ids,
        time=time,
        previous=previous,
        features=features,
        parts=[(is_feature.cumsum() - 1)[columns] for columns in chosen],
        gaps=parameters["gaps"],
        step=None,
        time_kind=None,
        n_outputs=0,
        has_output_axis=False,
        output_names=[],
        classes=[],
        history=[{} for _ in previous],
    )


def set_outputs(schema: Schema, n_outputs: int, has_axis: bool, classes: list[NDArray]) -> None:
    """Say what y is."""
    if len(schema["previous"]) not in (0, n_outputs):
        raise ValueError(
            f"previous_label_col names {len(schema['previous'])} columns, but y has "
            f"{n_outputs} outputs. Name one column for each output."
        )
    schema.update({"n_outputs": n_outputs, "has_output_axis": has_axis, "classes": classes})


def split_classes(proba: Array, schema: Schema) -> list[Array]:
    """Cut apart the outputs' class probabilities, which lie side by side."""
    outputs, first = [], 0
    for classes in schema["classes"]:
        outputs.append(proba[..., first : first + len(classes)])
        first += len(classes)
    return outputs


def like_y(means: Array, schema: Schema) -> Any:
    """Arrange means, whose last axis holds all the outputs, as y's outputs were in `fit`."""
    if schema["classes"]:
        return split_classes(means, schema) if schema["has_output_axis"] else means
    return means if schema["has_output_axis"] else means[..., 0]


def sort_rows(table: Table, schema: Schema) -> Timeline | None:
    """Sort X's rows by sequence and time; None if there are no times to sort by."""
    is_stack = len(table.leading) == 2
    if is_stack and schema["time"]:
        raise ValueError(
            "X is a stack, whose order is its second axis, but time_col is set. Pass a "
            "table, or set time_col=None and sequence_col=None."
        )
    if not is_stack and schema["form"] == "stack":
        raise ValueError(
            "The model was fitted on a stack, but X is a bare table, whose rows have no "
            "order. Pass X[None] for one sequence, or X[:, None] for independent rows."
        )
    if not schema["time"] or table.n_rows == 1:
        return None
    (position,) = schema["time"]
    column = table.column(position)
    times = read_times(column, table.name(position), schema["time_kind"])
    return Timeline([table.column(j) for j in schema["ids"]], column, times)


def order_rows(table: Table, timeline: Timeline | None, schema: Schema) -> Order:
    """Return the sequences that X's rows form, once `gaps` is applied to their timeline."""
    if timeline is not None:
        return timeline.checked(schema["step"], schema["gaps"])
    length = table.leading[1] if len(table.leading) == 2 else 1
    return Order(None, np.arange(0, table.n_rows + 1, length))
