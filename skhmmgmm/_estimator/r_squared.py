"""scikit-learn's R^2, from sums that the parts of the data report separately."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skhmmgmm._core.types import Array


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
        raise ValueError("No row has both an outcome and a weight, so there is no R^2.")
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
