"""`previous_label_col`: past labels that travel inside X.

A fitted model stores one plain dict per output, which maps the column to y.
"""

from typing import Any

import numpy as np

from skhmmgmm._data.columns import Factors, factorize, plain
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.targets import outcomes, recode
from skhmmgmm._runtime.arrays import Array

_NOT_SHIFTED = (
    "previous_label_col does not match y shifted by one row within each sequence. A "
    "column that holds the row's own label would leak it into the prediction. Build it "
    "in time order, as df.groupby(id)[label].shift() does, after any rows are dropped."
)
_FILLED_IN = (
    "previous_label_col has a label or outcome where y, one row earlier, is missing. "
    "Predictions would take it as observed. Leave it missing there too."
)


def successive_rows(order: Order) -> tuple[Array, Array]:
    """Return the rows of X that have a successor in their sequence, and those."""
    has_next = np.ones(order.offsets[-1], bool)
    has_next[order.offsets[1:] - 1] = False
    earlier = np.flatnonzero(has_next)
    if order.order is None:
        return earlier, earlier + 1
    return order.order[earlier], order.order[earlier + 1]


def learn_label_map(column: Any, codes: Array, classes: Array, order: Order) -> dict[str, Any]:
    """Check that a column maps one-to-one onto the shifted codes; return that map."""
    earlier, later = successive_rows(order)
    given, values = factorize(column)
    given, wanted = given[later], codes[earlier]
    both = (given >= 0) & (wanted == wanted)
    mapped = np.full(len(values), np.nan)
    mapped[given[both]] = wanted[both]
    learned = mapped == mapped
    is_one_to_one = len(np.unique(mapped[learned])) == learned.sum()
    if not (both.any() and is_one_to_one and (mapped[given[both]] == wanted[both]).all()):
        raise ValueError(_NOT_SHIFTED)
    # A value that only ever follows a missing label stands for "missing".
    mapping = {values[v]: mapped[v] for v in np.unique(given[given >= 0])}
    if values[learned].tolist() == classes[mapped[learned].astype(int)].tolist():
        mapping |= {label: code for code, label in enumerate(classes)}
    if any(mapping[values[v]] >= 0 for v in np.unique(given[(given >= 0) & ~both])):
        raise ValueError(_FILLED_IN)
    keys = np.fromiter((getattr(k, "item", lambda k=k: k)() for k in mapping), object)
    return {"values": keys, "codes": np.array(list(mapping.values()), np.float64)}


def _past_outcomes(column: Any, rows: Array) -> Array:
    column = plain(column)
    return outcomes(getattr(column, "iloc", column)[rows], False, "previous_label_col")


def learn_outcome_map(column: Any, targets: Array, order: Order) -> dict[str, Any]:
    """Check that a column is the shifted outcome, in any units; return those."""
    earlier, later = successive_rows(order)
    given, wanted = _past_outcomes(column, later), targets[earlier]
    both = (given == given) & (wanted == wanted)
    is_filled_in = np.count_nonzero(given == given) > np.count_nonzero(both)
    given, wanted, own = given[both], wanted[both], targets[later][both]
    if not both.any():
        raise ValueError(_NOT_SHIFTED)
    # The column may be rounded to float32, but not so far that y itself could pass.
    spread, largest = wanted.std(), np.abs(wanted).max()
    changes = (own - wanted)[own == own]
    tolerance = min(1e-5 * spread + 1e-7 * largest, 1e-2 * spread)
    if changes.size and np.ptp(changes):
        tolerance = min(tolerance, 0.1 * np.ptp(changes))
    slope = spread / given.std() if given.std() else 1.0
    for scale, shift in (1.0, 0.0), (slope, wanted.mean() - slope * given.mean()):
        if np.abs(given * scale + shift - wanted).max() <= tolerance + 1e-14 * largest:
            if is_filled_in:
                raise ValueError(_FILLED_IN)
            return {"scale": float(scale), "shift": float(shift)}
    raise ValueError(_NOT_SHIFTED)


def past_targets(column: Any, mapping: dict[str, Any], order: Order) -> Array:
    """Give each row the target that its successor reports; the last rows get NaN."""
    earlier, later = successive_rows(order)
    targets = np.full(order.offsets[-1], np.nan)
    if "scale" in mapping:
        values = _past_outcomes(column, later) * mapping["scale"] + mapping["shift"]
        if mapping.get("is_count"):  # undo the rounding of a change of units
            whole = values.round()
            values = np.where(np.abs(values - whole) < 1e-4 * (1 + whole), whole, values)
            values = outcomes(values, True, "previous_label_col")
        targets[earlier] = values
        return targets
    codes, values = factorize(column)
    # A sequence's first value is ignored, whatever it is.
    used = np.bincount(codes[later] + 1, minlength=len(values) + 1)[1:] > 0
    renumbered = np.append(used.cumsum() - 1, -1)[codes[later]]
    try:
        targets[earlier] = recode(
            Factors(renumbered, values[used]), mapping["values"], mapping["codes"]
        )
    except ValueError as error:
        raise ValueError(f"previous_label_col has values not seen in fit. {error}") from None
    return targets
