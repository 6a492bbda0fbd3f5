"""Accuracy and scikit-learn's R^2, from sums that the parts of the data report separately."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning

from skhmmgmm._runtime.arrays import add_up


def sum_misses(
    truths: list[NDArray], predicted: list[NDArray], weights: NDArray | None
) -> tuple[float, float]:
    """Return the weight of the rows with any label, and of those with any wrong one."""
    labelled, wrong = np.zeros((2, len(predicted[0])), bool)
    for truth, guesses in zip(truths, predicted, strict=True):
        is_known = ~np.isnan(truth)
        labelled |= is_known
        wrong |= is_known & (truth != guesses)
    if weights is None:
        return float(np.count_nonzero(labelled)), float(np.count_nonzero(wrong))
    return _total(labelled, weights), _total(wrong, weights)


def accuracy(parts: Iterable[tuple[float, float]]) -> float:
    """Return the share of the labelled weight that is predicted right."""
    total, missed = add_up(parts)
    if not total:
        raise ValueError("No row has both a label and a weight, so there is no accuracy.")
    return float((total - missed) / total)


class Errors(NamedTuple):
    """Known outcomes' mean, and their sums of squares about it and about the predictions."""

    n_rows: int
    weight: float
    mean: float
    spread: float
    missed: float


def sum_errors(truth: NDArray, predicted: NDArray, weights: NDArray | None) -> Errors:
    """Sum over the rows where `truth` is not NaN."""
    known = ~np.isnan(truth)
    truth, predicted = truth[known], predicted[known]
    weights = np.ones(len(truth)) if weights is None else weights[known]
    if not (weight := weights.sum()):
        return Errors(0, 0.0, 0.0, 0.0, 0.0)
    mean = _mean(truth, weights)
    spread, missed = (_total((truth - centre) ** 2, weights) for centre in (mean, predicted))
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
    spread = spreads.sum() + _total((means - _mean(means, weights)) ** 2, weights)
    return float(1 - missed.sum() / spread if spread else not missed.any())


def _mean(values: NDArray, weights: NDArray) -> float:
    """Return the mean, exactly if the values are equal."""
    origin = values[weights.argmax()]
    return float(origin + _total(values - origin, weights) / weights.sum())


def _total(values: NDArray, weights: NDArray) -> float:
    """Sum without BLAS, whose rounding depends on its number of threads."""
    return np.einsum("i,i", values, weights)
