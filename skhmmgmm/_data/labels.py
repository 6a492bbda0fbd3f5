"""An output of class labels: finding its classes, and its codec."""

from collections.abc import Set
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.columns import Factors, as_column, factorize, is_missing, objects
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.targets import FILLED_IN, NOT_SHIFTED

MOST_CLASSES = 100_000
# So many distinct values pass for classes, however they lie.
_FEW_CLASSES = 20


class Labels:
    """A codec whose targets are positions in the sorted `classes`."""

    def __init__(self, classes: NDArray) -> None:
        self.classes = classes

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.classes.tolist())}

    def encode(self, column: Any) -> NDArray:
        """Return a column's targets; refuse values that the model cannot have."""
        column, classes = as_column(column), self.classes
        if (
            type(column) is np.ndarray
            and column.dtype.kind in "iu"
            and classes.dtype.kind in "iu"
            and (classes[0], classes[-1]) == (0, len(classes) - 1)
            and 0 <= column.min() <= column.max() < len(classes)
        ):
            return column
        return _recode(factorize(column), self._codes)

    def encode_one(self, value: Any) -> float:
        code = self._codes.get(value) if value.__hash__ else None
        if code is None:
            return np.nan if is_missing(value) else float(self.encode(objects([value]))[0])
        return float(code)

    def encode_for_score(self, column: Any) -> tuple[NDArray, NDArray]:
        """Return targets as truth and as history; an unknown value is wrong, and missing."""
        labels = factorize(column)
        values = labels.values.tolist()
        is_new = values and not any(value in self._codes for value in values)
        # Text against numbers is an error, not a score of 0.
        is_mixed_up = is_new and isinstance(values[0], str) != isinstance(self.classes[0], str)
        truth = _recode(
            labels, ({} if is_mixed_up else dict.fromkeys(values, -1)) | self._codes
        )
        return truth, np.where(truth < 0, np.float32("nan"), truth.astype(np.float32))

    def decode(self, targets: NDArray) -> NDArray:
        return self.classes.take(targets.astype(np.intp, copy=False))

    def summarise_history(self, previous: Any, earlier: NDArray, current: NDArray) -> Any:
        """Return the distinct pairs of a value and the code before it (-1 if missing)."""
        (codes, values), base = factorize(previous), len(self.classes) + 1
        pairs = codes.astype(np.int64) * base + np.nan_to_num(earlier + 1.0).astype(np.int64)
        # More pairs than there can be classes, with and without a label, cannot all match.
        places, before = np.divmod(np.unique(pairs[codes >= 0])[: 3 * MOST_CLASSES], base)
        return list(zip(values[places].tolist(), (before - 1).tolist(), strict=True))

    def learn_history(self, summaries: list[Any]) -> dict[str, Any]:
        """Check that the summarised column is the shifted output, and return its map."""
        pairs = dict.fromkeys(pair for summary in summaries for pair in summary)
        labelled = [(value, code) for value, code in pairs if code >= 0]
        mapping = dict(labelled)
        if not (0 < len(labelled) == len(set(mapping.values()))):  # one to one
            raise ValueError(NOT_SHIFTED)
        if mapping.items() <= self._codes.items():
            mapping = dict(self._codes)
        # A value that only ever follows a missing label stands for "missing".
        markers = [value for value, code in pairs if code < 0]
        if any(value in mapping for value in markers):
            raise ValueError(FILLED_IN)
        codes = np.array([*mapping.values(), *[np.nan] * len(markers)], np.float64)
        return {"values": objects([*mapping, *markers]), "codes": codes}

    def encode_history(self, previous: Any, history: dict[str, Any]) -> NDArray:
        """Return the targets that previous-label values stand for."""
        known = self._codes
        if history:
            known = dict(zip(history["values"].tolist(), history["codes"], strict=True))
        try:
            return _recode(factorize(previous), known)
        except ValueError as error:
            raise ValueError(
                f"previous_label_col has values not seen in fit. {error}"
            ) from None


def _recode(labels: Factors, codes: dict[Any, Any]) -> NDArray[np.float32]:
    values = labels.values.tolist()
    if unknown := [value for value in values if value not in codes]:
        raise ValueError(
            f"Unknown labels {unknown[:5]}: the model's are {list(islice(codes, 20))}. If a "
            "training fold can lack a class, list them all in classes=; mark missing "
            "labels with NaN or None. cross_val_predict recodes y as 0..C-1 for "
            "probabilities, so it cannot serve missing labels or any other classes."
        )
    return np.array([*map(codes.get, values), np.nan], np.float32).take(labels.codes)


def classes_for_each(declared: Any, n_outputs: int, has_axis: bool) -> list[Any]:
    """Give each output its share of the `classes` parameter."""
    is_list = has_axis and isinstance(declared, list | tuple | np.ndarray)
    if not (is_list and len(declared) and all(map(np.ndim, declared))):
        return [declared] * n_outputs
    if len(declared) != n_outputs:
        raise ValueError(
            f"classes has {len(declared)} lists, but y has {n_outputs} outputs. Give one "
            "list for each."
        )
    return list(declared)


def sorted_classes(declared: Any) -> NDArray:
    """Check and sort one output's declared classes, as scikit-learn's scorers expect."""
    if isinstance(declared, Set | range):
        declared = list(islice(declared, MOST_CLASSES + 1))
    labels = as_column(declared)
    if len(labels.shape) == 1 and 0 < len(labels) <= MOST_CLASSES:
        codes, classes = factorize(labels)
        if len(classes) == len(codes):
            return classes
    raise ValueError(
        f"classes must list 1 to {MOST_CLASSES:,} distinct labels, none of them missing "
        "(for several outputs, one such list each)."
    )


class LabelSummary(NamedTuple):
    """A part's distinct `values`, cut short past the limit, and if each names a sequence."""

    values: NDArray
    names_sequences: bool


def summarise_labels(column: Any, order: Order) -> LabelSummary:
    """Summarise an output whose classes are not declared."""
    codes, values = factorize(column)
    if codes.min() < 0:
        raise ValueError(
            "y has missing labels (NaN or None). They are summed out if you list the "
            "real labels in classes=; without that, cross_val_predict would turn NaN "
            "into a class of its own."
        )
    names_sequences = len(values) == len(order.offsets) - 1 and np.array_equal(
        np.flatnonzero(np.diff(order.arranged(codes))) + 1, order.offsets[1:-1]
    )
    return LabelSummary(values[: MOST_CLASSES + 1], names_sequences)


def learn_classes(summaries: list[LabelSummary], n_rows: int, n_sequences: int) -> NDArray:
    """Return the sorted classes; refuse values that cannot be what the user meant."""
    classes = factorize(np.concat([summary.values for summary in summaries])).values
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass class labels in y.")
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ValueError(
            "Unknown label type: continuous. y holds fractions or infinity, not class "
            "labels. Use ConditionalHMMRegressor, bin y, or list the labels in classes=."
        )
    if len(classes) > min(MOST_CLASSES, max(_FEW_CLASSES, n_rows / 2)):
        count = f"over {MOST_CLASSES:,}" if len(classes) > MOST_CLASSES else f"{len(classes):,}"
        raise ValueError(
            f"y has {count} distinct values in {n_rows:,} rows: it looks like an id or a "
            "continuous target, not class labels. Check y, use ConditionalHMMRegressor, "
            f"or list up to {MOST_CLASSES:,} labels in classes=."
        )
    if len(classes) == n_sequences > _FEW_CLASSES and all(s.names_sequences for s in summaries):
        raise ValueError(
            f"y has another value in each of the {n_sequences:,} sequences, and never "
            "changes within one: it looks like their id, not class labels. Check y."
        )
    return classes
