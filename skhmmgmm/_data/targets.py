"""y and known states as people hold them, cut into columns beside the rows of X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data.columns import as_column, as_numbers, by_position, is_frame
from skhmmgmm._data.part import Part
from skhmmgmm._model.paths import first_forbidden

MOST_OUTPUTS = 1000
NOT_SHIFTED = (
    "previous_label_col does not match y shifted by one row within each sequence. A "
    "column that holds the row's own label would leak it into the prediction. Build it "
    "in time order, as df.groupby(id)[label].shift() does, after any rows are dropped."
)
FILLED_IN = (
    "previous_label_col has a label or outcome where y, one row earlier, is missing. "
    "Predictions would take it as observed. Leave it missing there too."
)


def target_columns(
    y: Any, leading: tuple[int, ...], name: str = "y", n_outputs: int | None = None
) -> tuple[list[Any], bool]:
    """Return y's columns, flat beside X's rows, and whether y has an axis of outputs."""
    if sparse.issparse(y):
        raise ValueError(f"{name} is sparse. Pass {name}.toarray().")
    if is_frame(y) and len(leading) == 2:
        y = y.to_numpy()
    has_names = type(y) is not np.ndarray and is_frame(y)
    values = y if has_names else as_column(y)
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
    if has_names:
        return [by_position(y)[:, j] for j in range(shape[1])], True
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


def stack_columns(columns: list[NDArray]) -> NDArray:
    """Put columns side by side, with no copy of a single one."""
    return columns[0][:, None] if len(columns) == 1 else np.array(columns).T


def with_known_states(sequences: Sequences, part: Part, mask: NDArray[np.bool_]) -> Sequences:
    """Add a part's known states, if it has any, as the last target column; NaN for -1."""
    if part.known_states is None:
        return sequences
    (column,), _ = target_columns(part.known_states, part.table.leading, "known_states", 1)
    try:
        states = as_numbers(column)
    except ValueError:
        states = np.array([np.inf])
    states = np.where(states == -1, np.nan, states)
    if ((states < 0) | (states >= len(mask)) | (np.floor(states) < states)).any():
        raise ValueError(
            f"known_states must hold one integer for each row: 0 to {len(mask) - 1}, or "
            "-1 where the state is unknown. Recode it, or change n_components."
        )
    if (row := first_forbidden(states, sequences.order, sequences.offsets, mask)) is not None:
        raise ValueError(
            f"known_states gives row {part.row_number(row)} the state {states[row]:.0f}, "
            "which transition_mask forbids after the known states before it. Correct one "
            "of them."
        )
    return sequences._replace(targets=np.column_stack([sequences.targets, states]))


def require_y(estimator: Any, y: Any) -> None:
    """Refuse y=None, in the words that scikit-learn uses."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
