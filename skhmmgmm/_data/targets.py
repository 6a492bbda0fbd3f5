"""y as people hold it, read into float columns with NaN where it is missing."""

from collections.abc import Set
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data.columns import Factors, as_numbers, factorize, is_from, plain
from skhmmgmm._data.limits import MOST_CLASSES, MOST_OUTPUTS
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.table import frame_column
from skhmmgmm._model.paths import first_forbidden
from skhmmgmm._runtime.arrays import Array

_FEW_CLASSES = 20


def target_columns(
    y: Any, leading: tuple[int, ...], name: str = "y", n_outputs: int | None = None
) -> tuple[list[Any], bool]:
    """Return y's columns, flat beside X's rows, and whether y has an axis of outputs."""
    if sparse.issparse(y):
        raise ValueError(f"{name} is sparse. Pass {name}.toarray().")
    is_frame = is_from("pandas", y, "DataFrame") or is_from("polars", y, "DataFrame")
    if is_frame and len(leading) == 2:
        y, is_frame = y.to_numpy(), False
    values = y if is_frame else plain(y)
    shape = tuple(values.shape)
    if shape[: len(leading)] != leading or len(shape) > len(leading) + 1 or 0 in shape:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {name} has shape "
            f"{shape}, but X needs {leading}, one entry for each row."
        )
    found = shape[-1] if len(shape) > len(leading) else 1
    if found > MOST_OUTPUTS:
        raise ValueError(
            f"{name} has {found:,} values for each row, over the limit of {MOST_OUTPUTS:,} "
            "outputs. Reduce them first, as PCA does; labels go in one column, not one-hot."
        )
    if n_outputs not in (None, found):
        raise ValueError(
            f"{name} has shape {shape}, which is {found} values for each row, but "
            f"{n_outputs} are needed. Pass the columns that the model has."
        )
    if is_frame:
        return [frame_column(y, j) for j in range(shape[1])], True
    if len(shape) == len(leading):
        return [values if len(shape) == 1 else values.reshape(-1)], False
    return list(values.reshape(-1, shape[-1]).T), True


def column_names(y: Any, known: list[str]) -> list[str]:
    """Return the names of y's columns, if it has any; they may not be `known` reordered."""
    names = list(map(str, getattr(y, "columns", ())))
    if names != known and sorted(names) == sorted(known):
        raise ValueError(
            f"y's columns are {names}, but were {known} in fit. Pass them in that order."
        )
    return names


def output_names(y: Any, n_outputs: int) -> list[Any]:
    """Return the names of y's columns, or make some up."""
    if len(names := list(getattr(y, "columns", ()))) == n_outputs:
        return names
    if n_outputs == 1:
        return [getattr(y, "name", None) or "y"]
    return [f"y{output}" for output in range(n_outputs)]


def learn_classes(column: Any, declared: Any, n_rows: int | None = None) -> tuple[Array, Array]:
    """Return a column's classes, sorted, and its codes. It may stand for `n_rows` rows."""
    labels = factorize(column)
    if declared is not None:
        classes = declared_classes(declared)
        return classes, recode(labels, classes)
    classes, n_rows = labels.values, n_rows or len(labels.codes)
    if labels.codes.min() < 0:
        raise ValueError(
            "y has missing labels (NaN or None). They are summed out if you list the "
            "real labels in classes=; without that, cross_val_predict would turn NaN "
            "into a class of its own."
        )
    if classes.dtype.kind == "c" or (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == np.floor(classes))).all()
    ):
        raise ValueError(
            "Unknown label type: continuous. y holds fractions or infinity, not class "
            "labels. Use ConditionalHMMRegressor, bin y, or list the labels in classes=."
        )
    if len(classes) > min(MOST_CLASSES, max(_FEW_CLASSES, n_rows / 2)):
        raise ValueError(
            f"y has {len(classes):,} distinct values in {n_rows:,} rows: it "
            "looks like an id or a continuous target, not class labels. Check y, use "
            f"ConditionalHMMRegressor, or list up to {MOST_CLASSES:,} labels in classes=."
        )
    return classes, labels.codes


def check_not_ids(codes: Array, n_classes: int, order: Order) -> None:
    """Refuse many labels of which each belongs to exactly one sequence."""
    if n_classes == len(order.offsets) - 1 > _FEW_CLASSES:
        ordered = codes if order.order is None else codes[order.order]
        changes = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
        if np.array_equal(changes, order.offsets[1:-1]):
            raise ValueError(
                f"y has another value in each of the {n_classes:,} sequences, and never "
                "changes within one: it looks like their id, not class labels. Check y."
            )


def declared_classes(declared: Any) -> Array:
    """Sort the `classes` parameter, as scikit-learn's scorers expect."""
    if isinstance(declared, Set | range):
        declared = list(islice(declared, MOST_CLASSES + 1))
    labels = plain(declared)
    if len(labels.shape) == 1 and 0 < len(labels) <= MOST_CLASSES:
        codes, classes = factorize(labels)
        if len(classes) == len(codes):
            return classes
    raise ValueError(
        f"classes must list 1 to {MOST_CLASSES:,} distinct labels, none of them missing "
        "(for several outputs, one such list each)."
    )


def encode(column: Any, classes: Array) -> Array:
    """Return the labels' positions in `classes`."""
    column, count = plain(column), len(classes)
    if (
        type(column) is np.ndarray
        and column.dtype.kind in "iu"
        and classes.dtype.kind in "iu"
        and (classes[0], classes[-1]) == (0, count - 1)
        and 0 <= column.min() <= column.max() < count
    ):
        return column
    return recode(factorize(column), classes)


def recode(labels: Factors, classes: Array, codes: Array | None = None) -> Array:
    """Look labels up in `classes`, giving their position or else their entry of `codes`."""
    known = dict(
        zip(
            classes.tolist(),
            range(len(classes)) if codes is None else codes,
            strict=True,
        )
    )
    values = labels.values.tolist()
    if unknown := [value for value in values if value not in known]:
        raise ValueError(
            f"Unknown labels {unknown[:5]}: the model's are {classes[:20].tolist()}. If a "
            "training fold can lack a class, list them all in classes=; mark missing "
            "labels with NaN or None. cross_val_predict recodes y as 0..C-1 for "
            "probabilities, so it cannot serve missing labels or any other classes."
        )
    return np.array([*map(known.get, values), np.nan], np.float32).take(labels.codes)


def outcomes(column: Any, is_count: bool, name: str = "y") -> Array:
    """Return a column of continuous outcomes or counts."""
    try:
        values = as_numbers(column)
    except ValueError as error:
        raise ValueError(
            f"{name} must be numeric, but {error}. For labels, use ConditionalHMMClassifier."
        ) from None
    if np.isinf(values).any():
        raise ValueError(f"{name} contains infinity. Replace it; NaN marks a missing outcome.")
    if is_count and ((values < 0) | (np.floor(values) < values)).any():
        raise ValueError(
            f"family='poisson' needs counts, but {name} has negative or fractional values. "
            "Use family='gaussian', or mark missing counts with NaN."
        )
    return values


def _known_state_codes(known_states: Any, leading: tuple[int, ...], n_states: int) -> Array:
    """Return known states, with NaN for -1."""
    (column,), _ = target_columns(known_states, leading, "known_states", 1)
    try:
        states = as_numbers(column)
    except ValueError:
        states = np.array([np.inf])
    states = np.where(states == -1, np.nan, states)
    if ((states < 0) | (states >= n_states) | (np.floor(states) < states)).any():
        raise ValueError(
            f"known_states must hold one integer for each row: 0 to {n_states - 1}, or "
            "-1 where the state is unknown. Recode it, or change n_components."
        )
    return states


def with_known_states(
    sequences: Sequences,
    known_states: Any,
    leading: tuple[int, ...],
    mask: Array,
    row_numbers: Array | None = None,
) -> Sequences:
    """Add known states, unless None, as the last target column.

    `row_numbers` are the user's, if these rows are only some of theirs.
    """
    if known_states is None:
        return sequences
    states = _known_state_codes(known_states, leading, len(mask))
    if (row := first_forbidden(states, sequences.order, sequences.offsets, mask)) is not None:
        number = row if row_numbers is None else row_numbers[row]
        raise ValueError(
            f"known_states gives row {number} the state {states[row]:.0f}, which "
            "transition_mask forbids after the known states before it. Correct one of "
            "them."
        )
    return sequences._replace(targets=np.column_stack([sequences.targets, states]))


def stack_columns(columns: list[Array]) -> Array:
    """Put columns side by side, with no copy of a single one."""
    return columns[0][:, None] if len(columns) == 1 else np.array(columns).T
