"""An HMM estimator on Dask input: its own readers, applied to each part.

What `fit` learns from all rows (classes, the time step, `previous_label_col`) it learns
from a few telling ones of each part.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from skhmmgmm._backends.dask.hmm import DaskHMMData
from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data.columns import as_numbers, as_times, factorize
from skhmmgmm._data.dask_parts import Part, concat, take
from skhmmgmm._data.dask_table import DaskTable, snapshot
from skhmmgmm._data.history import successive_rows
from skhmmgmm._data.layout import Layout, learn_layout, order_rows
from skhmmgmm._data.limits import MOST_CLASSES
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.table import Table
from skhmmgmm._data.targets import target_columns, with_known_states
from skhmmgmm._runtime.arrays import Array

# A part reports at most about this many time steps, and pairs of outcomes.
_MOST_REPORTED = 4096


def _read(model: Any, X: Any, ordered: bool = True, **beside: Any) -> DaskTable:
    """Return parts that hold whole sequences, for a fitted model."""
    table = DaskTable(X, stacks=True, **beside)
    model._check_columns(table.header)
    table.number_rows()
    if ordered:
        _rejoin(table, model._layout, keep=False)
    return table


def _rejoin(table: DaskTable, layout: Layout, keep: bool) -> None:
    if layout["time"] and len(table.header.leading) == 1:
        table.rejoin(layout["ids"], keep)


def per_row(
    model: Any, compute: Any, X: Any, y: Any, reads: str, random: np.random.Generator | None
) -> list[Array]:
    """Do as `HMMMethods._per_row`, lazily."""
    table = _read(model, X, reads != "inputs", y=y)
    on_cpu, n_features = snapshot(model), len(model._layout["features"])
    on_cpu.device = "cpu"
    targets = np.full((1, model.n_outputs_), np.nan)
    row = Sequences(
        np.zeros((1, n_features)), np.arange(n_features), targets, None, np.arange(2)
    )
    examples = compute(on_cpu, row, np.random.default_rng(0))
    return table.per_row(partial(_per_row, snapshot(model), compute, reads), examples, random)


def _per_row(model: Any, compute: Any, reads: str, part: Part, random: Any) -> list[Array]:
    table = Table(part["X"], stacks=True)
    return model._beside_rows(compute, table, part["y"], reads, random)


def tallies(model: Any, tally: Callable[..., Any], X: Any, **beside: Any) -> list[Any]:
    """Do as `HMMMethods._tallies`."""
    return _read(model, X, **beside).each(partial(_tally, snapshot(model), tally, list(beside)))


def _tally(model: Any, tally: Any, names: list[str], part: Part) -> Any:
    return tally(model, Table(part["X"], stacks=True), **{name: part[name] for name in names})


def known_data(model: Any, X: Any, y: Any, known_states: Any, mask: Array) -> DaskHMMData:
    """Hold training data in float64, for a fitted model."""
    return _hold(model, _read(model, X, y=y, known_states=known_states), mask, double=True)


def _hold(model: Any, table: DaskTable, mask: Array, double: bool) -> DaskHMMData:
    parts = table.parts.map(partial(_sequences, snapshot(model), mask)).kept()
    hold = partial(hold_sequences, device=model.device, double=double)
    return DaskHMMData(parts, hold, table.require_rows)


def _sequences(model: Any, mask: Array, part: Part) -> Sequences:
    table = Table(part["X"], stacks=True)
    sequences, rows = model._sequences(table, part["y"]), part["rows"]
    if part["known_states"] is not None:
        n_steps = table.n_rows // len(rows)
        rows = (rows[:, None] * n_steps + np.arange(n_steps)).ravel()
        sequences = with_known_states(
            sequences, part["known_states"], table.leading, mask, rows
        )
    X, columns, targets, order, offsets = sequences
    if order is None:
        return sequences
    return Sequences(X[order], columns, targets[order], None, offsets)  # sorted once for all


def training_data(
    model: Any, X: Any, y: Any, known_states: Any, mask: Array, reset: bool
) -> DaskHMMData:
    """Do as `BaseHMM._training_data`."""
    table = DaskTable(X, stacks=True, y=y, known_states=known_states)
    table.header.check_columns(model, reset)
    model._layout = layout = learn_layout(model, table.header)
    table.number_rows()
    _rejoin(table, layout, keep=True)

    found = table.each(partial(_survey, layout.copy(), is_classifier(model)))
    layout["time_kind"] = next(filter(None, (own.time_kind for own in found)), None)
    layout["step"] = _median_step(found)
    columns = [concat(list(own)) for own in zip(*(own.targets for own in found), strict=True)]
    model._learn_outputs(columns, found[0].has_output_axis, sum(own.n_rows for own in found))

    data = _hold(model, table, mask, double=False)
    model._require_two_rows(data.n_sequences, data.n_rows)
    if is_classifier(model) and data.n_sequences in map(len, model._each(model.classes_)):
        extremes = np.concat(data.parts.map(partial(_extreme_targets, len(columns))).present())
        model._check_targets(list(extremes.T), _in_twos(len(extremes)))
    model._history_maps = []
    found = table.each(partial(_pairs, snapshot(model))) if layout["previous"] else []
    for output, pieces in enumerate(zip(*found, strict=True)):
        column, targets = (concat(list(own)) for own in zip(*pieces, strict=True))
        order = _in_twos(len(targets))
        model._history_maps.append(model._learn_history(column, targets, output, order))
    return data


def _in_twos(n_rows: int) -> Order:
    return Order(None, np.arange(0, n_rows + 1, 2), None)


def _extreme_targets(n_outputs: int, sequences: Sequences) -> Array:
    """Return two rows for each sequence: its least and its greatest targets."""
    targets, heads = sequences.targets[:, :n_outputs], sequences.offsets[:-1]
    extremes = np.minimum.reduceat(targets, heads), np.maximum.reduceat(targets, heads)
    return np.stack(extremes, axis=1).reshape(-1, n_outputs)


class _Survey(NamedTuple):
    """Of one part: y's columns, with each label once, and time steps with their counts."""

    n_rows: int
    targets: list[Any]
    has_output_axis: bool
    time_kind: str | None
    steps: Array
    counts: Array


def _survey(layout: Layout, has_labels: bool, part: Part) -> _Survey:
    table = Table(part["X"], stacks=True)
    order, time_kind = order_rows(table, layout, "ignore")
    steps = np.empty(0)
    if time_kind and (times := as_times(table.column(*layout["time"]))):
        earlier, later = successive_rows(order)
        steps = (times.ticks[later] - times.ticks[earlier]) * times.unit
    values, counts = np.unique(steps, return_counts=True)
    if len(values) > _MOST_REPORTED:  # jitter: quantiles will do
        values = np.sort(steps)[_spread(len(steps))]
        counts = np.full(len(values), len(steps) / len(values))
    columns, has_output_axis = target_columns(part["y"], table.leading)
    targets = [
        take(own, _firsts(factorize(own).codes) if has_labels else np.arange(1))
        for own in columns
    ]
    return _Survey(table.n_rows, targets, has_output_axis, time_kind, values, counts)


def _spread(length: int) -> Array:
    return np.linspace(0, length - 1, min(length, _MOST_REPORTED)).astype(np.intp)


def _firsts(codes: Array) -> Array:
    """Return a row for each code, or for so many that they cannot be classes."""
    return np.unique(codes, return_index=True)[1][: 3 * MOST_CLASSES]


def _median_step(found: list[_Survey]) -> float | None:
    steps, counts = np.concat([[own.steps, own.counts] for own in found], axis=1)
    if not len(steps):
        return None
    return float(np.quantile(steps, 0.5, weights=counts, method="inverted_cdf"))


def _pairs(model: Any, part: Part) -> list[tuple[Any, Array]]:
    """Return telling sequences of two rows: their previous-label column and target."""
    table, layout = Table(part["X"], stacks=True), model._layout
    earlier, later = successive_rows(order_rows(table, layout, model.gaps)[0])
    choose = _label_pairs if is_classifier(model) else _outcome_pairs
    found = []
    for position, targets in zip(
        layout["previous"], model._targets(part["y"], table).T, strict=True
    ):
        column = table.column(position)
        chosen = choose(take(column, later), targets[earlier]) if len(later) else later
        rows = np.column_stack([earlier[chosen], later[chosen]]).ravel()
        found.append((take(column, rows), targets[rows]))
    return found


def _label_pairs(given: Any, wanted: Array) -> Array:
    """Choose each combination once."""
    codes = np.nan_to_num(wanted, nan=-1).astype(np.int64) + 1
    return _firsts(factorize(given).codes.astype(np.int64) * (MOST_CLASSES + 1) + codes)


def _outcome_pairs(given: Any, wanted: Array) -> Array:
    """Choose pairs from all over, with the extremes and those farthest from a line."""
    try:
        given = as_numbers(given)
    except ValueError:  # `_learn_history` will say what is wrong
        return _firsts(factorize(given).codes)
    both = np.flatnonzero(~np.isnan(given) & ~np.isnan(wanted))
    unfounded = np.flatnonzero(~np.isnan(given) & np.isnan(wanted))[:1]
    if len(both) <= _MOST_REPORTED:
        return np.append(both, unfounded)
    given, wanted = given[both], wanted[both]
    misses = np.nan_to_num(given * (wanted.std() / given.std())) - wanted
    extremes = [f(own) for own in (given, wanted, misses) for f in (np.argmin, np.argmax)]
    return np.append(both[np.append(_spread(len(both)), extremes)], unfounded)
