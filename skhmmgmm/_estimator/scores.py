"""Accuracy and scikit-learn's R^2, from sums that the parts of the data report separately."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data.part import Part
from skhmmgmm._data.targets import stack_columns
from skhmmgmm._estimator.hmm_inference import FittedHMM
from skhmmgmm._runtime.arrays import add_up, to_numpy


def _read(fitted: FittedHMM, part: Part) -> tuple[tuple[NDArray, ...], Sequences]:
    """Return each output's truth, and sequences that hold what of it the model can have."""
    sequences = fitted.read(Part(part.table), "order")
    pairs = zip(fitted.reader.codecs, fitted.reader.columns(part.table, part.y), strict=True)
    truths, past = zip(*(codec.encode_for_score(y) for codec, y in pairs), strict=True)
    return truths, sequences._replace(targets=stack_columns(list(past)))


def sum_misses(fitted: FittedHMM, part: Part) -> tuple[float, float]:
    """Return the weight of the rows with any label, and of those with any wrong one."""
    truths, sequences = _read(fitted, part)
    labelled, wrong = np.zeros((2, part.table.n_rows), bool)
    for truth, guesses in zip(truths, fitted.likeliest(sequences), strict=True):
        is_known = ~np.isnan(truth)
        labelled |= is_known
        wrong |= is_known & (truth != guesses)
    if (weights := part.weights()) is None:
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


def sum_errors(fitted: FittedHMM, part: Part) -> list[Errors]:
    """Return each output's sums over the rows where it is known."""
    truths, sequences = _read(fitted, part)
    means, weights = to_numpy(fitted.rows(sequences, "mean")).T, part.weights()
    return [_errors(*pair, weights) for pair in zip(truths, means, strict=True)]


def _errors(truth: NDArray, predicted: NDArray, weights: NDArray | None) -> Errors:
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
