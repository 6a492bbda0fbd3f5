"""Accuracy and scikit-learn's R^2, from sums that the parts of the data report separately."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skhmmgmm._data.columns import factorize
from skhmmgmm._data.targets import encode
from skhmmgmm._runtime.arrays import Array


def sum_misses(
    columns: list[Any], all_classes: list[Array], predicted: list[Array], weights: Array | None
) -> tuple[float, ...]:
    """Return the weight of the rows with a label, and of those with a wrong code."""
    labelled, wrong = np.zeros((2, len(predicted[0])), bool)
    for column, classes, guesses in zip(columns, all_classes, predicted, strict=True):
        codes, values = factorize(column)
        known = {label: code for code, label in enumerate(classes.tolist())}
        truth = np.array([known.get(value, -1) for value in [*values.tolist(), None]])
        is_new = len(values) and truth.max() < 0
        if is_new and isinstance(values[0], str) != isinstance(classes[0], str):
            encode(column, classes)  # text against numbers is an error, not a score of 0
        labelled |= codes >= 0
        wrong |= (codes >= 0) & (truth.take(codes) != guesses)
    return tuple(own.sum() if weights is None else weights @ own for own in (labelled, wrong))


class Errors(NamedTuple):
    """Known outcomes' mean, and their sums of squares about it and about the predictions."""

    n_rows: int
    weight: float
    mean: float
    spread: float
    missed: float


def sum_errors(truth: Array, predicted: Array, weights: Array | None) -> Errors:
    """Sum over the rows where `truth` is not NaN."""
    known = ~np.isnan(truth)
    truth, predicted = truth[known], predicted[known]
    weights = np.ones(len(truth)) if weights is None else weights[known]
    if not (weight := weights.sum()):
        return Errors(0, 0.0, 0.0, 0.0, 0.0)
    mean = _mean(truth, weights)
    spread, missed = (weights @ (truth - centre) ** 2 for centre in (mean, predicted))
    return Errors(len(truth), weight, mean, spread, missed)


def r_squared(parts: Iterable[Errors]) -> float:
    """Return 1 - missed / spread; for a constant outcome, 1 if exact and otherwise 0."""
    counts, weights, means, spreads, missed = np.array(list(parts)).T
    if not counts.any():
        raise ValueError("Every value of y is missing or has no weight, so there is no R^2.")
    if counts.sum() < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return np.nan
    spread = spreads.sum() + weights @ (means - _mean(means, weights)) ** 2
    return float(1 - missed.sum() / spread if spread else not missed.any())


def _mean(values: Array, weights: Array) -> float:
    """Return the mean, exactly if the values are equal."""
    origin = values[weights.argmax()]
    return float(origin + weights @ (values - origin) / weights.sum())
