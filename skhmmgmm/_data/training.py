"""Learning a schema from training data, and keeping those data for a fit.

Each part of the data gives a small summary, and the summaries merge. Data in memory are
one part.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data import labels
from skhmmgmm._data.ordering import Intervals, median_step
from skhmmgmm._data.part import Part
from skhmmgmm._data.reader import Reader
from skhmmgmm._data.schema import Schema, order_rows, set_outputs, sort_rows
from skhmmgmm._data.source import Source
from skhmmgmm._data.targets import target_columns, with_known_states


class _Summary(NamedTuple):
    """What a part tells of the schema; `labels` is empty unless classes are to be found."""

    n_rows: int
    n_sequences: int
    time_kind: str | None
    intervals: list[Intervals]
    n_outputs: int
    has_output_axis: bool
    labels: list[labels.LabelSummary]


def whole_sequences(source: Source, schema: Schema, keep: bool = False) -> Source:
    """Return parts that hold whole sequences."""
    is_table = schema["time"] and len(source.header.leading) == 1
    return source.grouped(schema["ids"], keep) if is_table else source


def sorted_parts(source: Source, schema: Schema) -> Source:
    """Return whole sequences in order, as `learn_schema` and `keep_sequences` take them."""
    return whole_sequences(source, schema, keep=True).map(partial(_sort, schema))


def _sort(schema: Schema, part: Part) -> Part:
    return part._replace(timeline=sort_rows(part.table, schema))


def learn_schema(parts: Source, declared: Schema, family: Any, classes: Any) -> Schema:
    """Complete a declared schema from the data.

    With no `family` the outputs are labels, whose `classes` may be declared.
    """
    finds_classes = family is None and classes is None
    summaries = parts.tallies(partial(_summarise, declared, finds_classes))
    n_rows = sum(summary.n_rows for summary in summaries)
    n_sequences = sum(summary.n_sequences for summary in summaries)
    if declared["form"] != "bare" and n_sequences == n_rows:
        raise ValueError(
            "No sequence has two rows, so there are no transitions to learn. Check "
            "that sequence_col names the sequence and not the row, and time_col its "
            "steps; pass independent rows as a table with neither."
        )
    schema, first = declared.copy(), summaries[0]
    if schema["time"]:
        schema["time_kind"] = next(filter(None, (summary.time_kind for summary in summaries)))
        schema["step"] = median_step([i for summary in summaries for i in summary.intervals])

    # As in scikit-learn, one column of labels is the same as a 1-D y.
    has_axis, found = first.n_outputs > 1 if family is None else first.has_output_axis, []
    if finds_classes:
        outputs = zip(*(summary.labels for summary in summaries), strict=True)
        found = [labels.learn_classes(list(each), n_rows, n_sequences) for each in outputs]
    elif family is None:
        each = labels.classes_for_each(classes, first.n_outputs, has_axis)
        found = list(map(labels.sorted_classes, each))
    set_outputs(schema, first.n_outputs, has_axis, found)

    if schema["previous"]:
        reader = Reader(schema, family)
        histories = zip(*parts.tallies(partial(_summarise_history, reader)), strict=True)
        pairs = zip(reader.codecs, histories, strict=True)
        schema["history"] = [codec.learn_history(list(each)) for codec, each in pairs]
    return schema


def _summarise(declared: Schema, finds_classes: bool, part: Part) -> _Summary:
    timeline = part.timeline
    order = order_rows(part.table, None, declared) if timeline is None else timeline.order
    columns, has_output_axis = target_columns(part.y, part.table.leading)
    return _Summary(
        part.table.n_rows,
        len(order.offsets) - 1,
        timeline.times.kind if timeline else None,
        [timeline.intervals()] if timeline else [],
        len(columns),
        has_output_axis,
        [labels.summarise_labels(column, order) for column in columns if finds_classes],
    )


def _summarise_history(reader: Reader, part: Part) -> list[Any]:
    earlier, later = order_rows(part.table, part.timeline, reader.schema).successive_rows()
    previous = reader.previous_values(part.table, later)
    targets = reader.targets(part.table, part.y).T
    return [
        codec.summarise_history(values, column[earlier], column[later])
        for codec, values, column in zip(reader.codecs, previous, targets, strict=True)
    ]


def keep_sequences(parts: Source, reader: Reader, mask: NDArray[np.bool_]) -> Any:
    """Read X, y and the known states, which `mask` must allow, for `hold_sequences`."""
    return parts.keep(partial(_read, reader, mask), _in_order)


def _read(reader: Reader, mask: NDArray[np.bool_], part: Part) -> Sequences:
    sequences = reader.sequences(part.table, part.y, timeline=part.timeline)
    return with_known_states(sequences, part, mask)


def _in_order(sequences: Sequences) -> Sequences:
    if (rows := sequences.order) is None:
        return sequences
    return sequences._replace(X=sequences.X[rows], targets=sequences.targets[rows], order=None)
