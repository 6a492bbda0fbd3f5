"""Reading X and y by a schema, into the sequences that a core takes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data.columns import as_column, by_position
from skhmmgmm._data.labels import Labels
from skhmmgmm._data.ordering import Order, Timeline
from skhmmgmm._data.outcomes import Outcomes
from skhmmgmm._data.schema import Schema, order_rows, sort_rows
from skhmmgmm._data.table import Table
from skhmmgmm._data.targets import column_names, stack_columns, target_columns

# How much of X a result needs: the features, also their order, or also the past targets.
Needs = Literal["inputs", "order", "history"]

_NAN = np.array([np.nan]).tobytes()


class Reader:
    """Turns the user's data into a core's, and a core's outputs into the user's.

    Each output has a codec, which turns it into targets: real numbers, with NaN where y is
    missing. The codec's history is a plain dict that maps a previous-label column to them.
    `family` is None if the outputs are labels.
    """

    def __init__(self, schema: Schema, family: Any) -> None:
        self.schema = schema
        self.codecs: Sequence[Labels | Outcomes] = (
            [Labels(classes) for classes in schema["classes"]]
            if family is None
            else [Outcomes(family.support, family.name)] * schema["n_outputs"]
        )

    def sequences(
        self, table: Table, y: Any, needs: Needs = "history", timeline: Timeline | None = None
    ) -> Sequences:
        """Read X, which may be sorted already, and y; without y, `previous_label_col`."""
        schema = self.schema
        matrix, columns, _ = table.numbers(schema["features"], allow_missing=False)
        if needs == "inputs":
            order = Order(None, np.array([0, table.n_rows]))
        else:
            order = order_rows(table, timeline or sort_rows(table, schema), schema)
        if y is not None:
            targets = self.targets(table, y)
        elif schema["previous"] and needs == "history":
            targets = self._past_targets(table, order)
        else:  # all missing, in no memory
            targets = np.ndarray((table.n_rows, len(self.codecs)), float, _NAN, strides=(0, 0))
        return Sequences(matrix, columns, targets, *order)

    def columns(self, table: Table, y: Any) -> list[Any]:
        """Return y's columns as the user holds them."""
        column_names(y, self.schema["output_names"])
        return target_columns(y, table.leading, n_outputs=len(self.codecs))[0]

    def targets(self, table: Table, y: Any) -> NDArray:
        """Return y as targets (n_rows, n_outputs)."""
        pairs = zip(self.codecs, self.columns(table, y), strict=True)
        return stack_columns([codec.encode(column) for codec, column in pairs])

    def previous_values(self, table: Table, rows: NDArray[np.intp]) -> list[Any]:
        """Return some rows of each previous-label column."""
        return [by_position(as_column(table.column(j)))[rows] for j in self.schema["previous"]]

    def _past_targets(self, table: Table, order: Order) -> NDArray[np.float64]:
        """Give each row the targets that its successor reports; the last rows get NaN."""
        earlier, later = order.successive_rows()
        targets = np.full((table.n_rows, len(self.codecs)), np.nan)
        for output, values in enumerate(self.previous_values(table, later)):
            history = self.schema["history"][output]
            targets[earlier, output] = self.codecs[output].encode_history(values, history)
        return targets

    def decode(self, targets: list[NDArray]) -> NDArray:
        """Turn each output's targets into y."""
        columns = [codec.decode(t) for codec, t in zip(self.codecs, targets, strict=True)]
        if not self.schema["has_output_axis"]:
            return columns[0]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.stack(columns, axis=1)
