"""Measuring an HMM's features and targets, so that no unit and no tail sways a fit."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.excerpts import draw_excerpt
from skhmmgmm._backends.hmm import HeldSequences, HMMData, Inputs
from skhmmgmm._backends.tables import row_products
from skhmmgmm._model.basis import NO_INPUTS, Basis
from skhmmgmm._model.bulk import LEAST_RESOLVED
from skhmmgmm._runtime.arrays import Array, add_up

# With more features than this, their correlations cost more than they save.
_MOST_ROTATED = 1000
# Medians come from an excerpt of at most this many rows, and numbers.
_EXCERPT_ROWS, _EXCERPT_NUMBERS = 10_000, 4_000_000
# In median absolute deviations: twice the standard deviation of normal values.
_WIDEST_SCALE = 3.0
# In scales: a row that lies farther out counts as if it lay here (Huber's weights).
_FARTHEST = 10.0


class Moments(NamedTuple):
    """Of some columns: the rows with a value, their means, and their deviations (1 if 0)."""

    counts: NDArray
    means: NDArray
    scales: NDArray


class Scaling:
    """The centres, scales and covariances of the features, and the targets' moments.

    A feature's scale is its standard deviation, unless a tail has made that much larger
    than its median deviation.

    Parameters
    ----------
    data : HMMData
    n_features : int
    n_outputs : int, default=0
        Unless 0, only rows count that have a value in one of this many first targets.

    Attributes
    ----------
    targets : Moments
    """

    def __init__(self, data: HMMData, n_features: int, n_outputs: int = 0) -> None:
        self._data, self._n_features = data, n_features
        self._outputs = slice(n_features, n_features + n_outputs) if n_outputs else None
        extremes = np.array(data.reduce(partial(_extremes_of_part, self._outputs)))
        low, high = extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)
        low, high = np.where(low <= high, [low, high], 0)
        # Sums of squares about the middle of the range neither overflow nor cancel.
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        radius[radius <= 2 * np.finfo(float).eps * np.abs(middle)] = 0
        counts, means, variances, covariances = self._measure(middle, radius, np.inf)
        means, deviations = middle + means * radius, np.sqrt(variances) * radius
        scales = np.where(deviations > 0, deviations, 1.0)
        self.targets = Moments(counts[n_features:], means[n_features:], scales[n_features:])
        self._centres, self._deviations = means[:n_features], deviations[:n_features]
        self._scales = self._deviations
        if n_features:
            medians, spreads = self._median_deviations()
            self._scales = np.minimum(self._deviations, _WIDEST_SCALE * spreads)
        self._covariances = self._with_tails = self._rescaled(covariances, radius[:n_features])
        if (self._scales < self._deviations).any():  # measure again, with tails weighted down
            _, shifts, _, covariances = self._measure(medians, self._scales, _FARTHEST)
            self._centres = medians + shifts * self._scales
            self._covariances = self._rescaled(covariances, self._scales)

    def _rescaled(self, covariances: NDArray | None, unit: NDArray) -> NDArray | None:
        if covariances is None:
            return None
        # A column that varies only in rows that were weighted down still varies fully.
        least = _inverse(np.sqrt(np.abs(covariances.diagonal())))
        ratios = np.maximum(unit * _inverse(self._scales), least) * (self._scales > 0)
        return covariances * ratios * ratios[:, None]

    def _measure(self, centre: NDArray, unit: NDArray, farthest: float) -> tuple[Any, ...]:
        """Return the first columns' counts, means and variances, and the features' matrix."""
        n_paired = self._n_features * (self._n_features <= _MOST_ROTATED)
        sums = partial(_power_sums, self._outputs, centre, _inverse(unit), farthest, n_paired)
        counts, firsts, seconds, products = self._data.reduce(partial(_sum_over_part, sums))
        means = firsts / np.maximum(counts, 1e-300)
        variances = np.maximum(seconds / np.maximum(counts, 1e-300) - means**2, 0)
        if not n_paired:
            return counts, means, variances, None
        paired = means[:n_paired]
        return counts, means, variances, products / counts[0] - np.outer(paired, paired)

    def _median_deviations(self) -> tuple[NDArray, NDArray]:
        """Return the features' medians, and the medians of their deviations other than 0.

        Those are infinite where they vanish in rounding beside the standard deviation.
        """
        size = min(_EXCERPT_ROWS, 20 + _EXCERPT_NUMBERS // self._n_features)
        X, _, targets, *_ = draw_excerpt(self._data, size, np.random.default_rng(0))
        if self._outputs:
            X = X[~np.isnan(targets[:, : self._outputs.stop - self._n_features]).all(axis=1)]
        if not (n_rows := len(X)):
            return self._centres, self._deviations
        values = np.sort(X.T, axis=1)
        medians = values[:, n_rows // 2] / 2 + values[:, (n_rows - 1) // 2] / 2
        distances = np.sort(np.abs(values - medians[:, None]), axis=1)
        places = (n_rows - 1 + (distances == 0).sum(axis=1)) // 2
        spreads = distances[np.arange(len(places)), places]
        return medians, np.where(spreads > LEAST_RESOLVED * self._deviations, spreads, np.inf)

    def basis(self, features: NDArray) -> Basis:
        """Return the coordinates of a regression on some features."""
        if not len(features):
            return NO_INPUTS
        inputs = Inputs(features, self._centres[features], _inverse(self._scales[features]))
        tail_ratios = np.maximum(self._deviations[features] * inputs.inverse_scale, 1)
        if self._covariances is None or self._with_tails is None:
            return Basis(inputs, None, np.ones(1 + len(features)), tail_ratios)
        pairs, with_tails = np.ix_(features, features), None
        if tail_ratios.max() > _FARTHEST:
            with_tails = Basis(inputs, *_principal_axes(self._with_tails[pairs]), tail_ratios)
        return Basis(
            inputs, *_principal_axes(self._covariances[pairs]), tail_ratios, with_tails
        )


def _principal_axes(covariances: NDArray) -> tuple[NDArray, NDArray]:
    """Return a `Basis`'s rotation and variances."""
    values, vectors = np.linalg.eigh(covariances)
    kept = values > 1e-12 * len(values)
    rotation = np.zeros((1 + len(values), 1 + np.count_nonzero(kept)))
    rotation[0, 0], rotation[1:, 1:] = 1, vectors[:, kept]
    return rotation, np.append(1, values[kept])


def _inverse(scales: NDArray) -> NDArray:
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)


def _is_counted(outputs: slice | None, values: Array) -> Array:
    is_present = values == values
    return is_present if outputs is None else is_present & is_present[outputs].any(0)


def _extremes_of_part(outputs: slice | None, held: HeldSequences) -> list[Any]:
    def extremes(values: Array, xp: Any) -> tuple[Array, Array]:
        is_counted = _is_counted(outputs, values)
        low = xp.min(xp.where(is_counted, values, xp.inf), axis=1)
        return low, xp.max(xp.where(is_counted, values, -xp.inf), axis=1)

    return list(held.map_columns(extremes))


def _sum_over_part(function: Any, held: HeldSequences) -> Any:
    return add_up(held.map_columns(function))


def _power_sums(
    outputs: slice | None,
    centre: NDArray,
    inverse_unit: NDArray,
    farthest: float,
    n_paired: int,
    values: Array,
    xp: Any,
) -> tuple[Array, ...]:
    """Sum the powers 0, 1 and 2 of the first columns, and the products of `n_paired`."""
    centre, inverse_unit = xp.asarray(np.array([centre, inverse_unit]), device=values.device)
    weights = _is_counted(outputs, values)[: len(centre)]
    values = xp.where(
        weights, (values[: len(centre)] - centre[:, None]) * inverse_unit[:, None], 0.0
    )
    weighted = values
    if farthest < np.inf:
        distances = xp.max(abs(values), axis=0) / farthest
        weights = weights / xp.where(distances > 1, distances * distances, 1.0)
        weighted = values * weights
    products = row_products(weighted[:n_paired], values[:n_paired]) if n_paired else centre[:0]
    return weights.sum(1), weighted.sum(1), (weighted * values).sum(1), products
