"""Hard partitions of rows: what starts and the automatic floor are made from."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from skhmmgmm._backends.mixture import Gaussians, MixtureData, WeightedRows
from skhmmgmm._model.bulk import middle_third
from skhmmgmm._model.covariance import COVARIANCE_TYPES, CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import MixtureModel
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel, subroutine

# The floor, as a share of the variance within the tightest sound cluster.
_FLOOR_SHARE = 1e-8
# In widths of a column's bulk: an outlier counts for no more in the column's scale.
_FARTHEST = 1e4
# Multiply-adds between chances to take Ctrl-C.
_SEEDING_WORK = 10**8


class Partition(NamedTuple):
    """Clusters' weights (K,), means (K, d) and covariances."""

    counts: Array
    means: Array
    covariances: Array


class Sample:
    """Rows to start from, in an order that no shuffle or change of units alters.

    Attributes
    ----------
    rows : WeightedRows
    filled : ndarray of shape (n, d)
        The values, with the column's mean in each gap.
    scales : ndarray of shape (d,)
        Standard deviations, with outliers clipped; if constant, the others' mean.
    """

    def __init__(self, rows: WeightedRows) -> None:
        values, weights = rows
        gaps = np.isnan(values)
        self.has_gaps = bool(gaps.any())
        shares = weights / weights.sum()
        origin, width = middle_third(values.T)
        deviations = np.clip(values - origin, -_FARTHEST * width, _FARTHEST * width)
        deviations[gaps] = 0
        seen = np.maximum(1 - shares @ gaps, 1e-12) if self.has_gaps else 1
        shift = shares @ deviations / seen
        deviations -= shift
        deviations[gaps] = 0
        scales = np.sqrt(shares @ (deviations * deviations) / seen)
        varies = scales > 0
        scales[~varies] = scales[varies].mean() if varies.any() else 1.0
        self.scales = np.minimum(scales, 1e154)
        order = np.argsort(deviations @ (np.cos(np.arange(len(scales))) / self.scales))
        self.rows = WeightedRows(values[order], weights[order])
        self.filled = self.rows.values
        if self.has_gaps:
            self.filled = np.where(gaps[order], origin + shift, self.filled)

    def units(self, standardised: bool) -> Array:
        """Return what each column's distances are measured in."""
        scales = self.scales
        return scales if standardised else np.full_like(scales, scales.max())

    def seeds(
        self, count: int, units: Array, spread: bool, random: np.random.Generator
    ) -> Array:
        """Choose rows by greedy k-means++ if `spread`, else by weight alone."""
        n_trials = 2 + int(np.log(count)) if spread else 1
        points = np.ascontiguousarray((self.filled / units).T)
        draws = random.random((count, n_trials))
        nearest, chosen = np.full(points.shape[1], np.inf), []
        size = 1 + _SEEDING_WORK // (points.size * n_trials)
        for first in range(0, count, size):
            own = draws[first : first + size]
            chosen.append(_seed(points, self.rows.weights, own, spread, nearest))
        return self.filled[np.concat(chosen)]


@subroutine
def _distances(points: Array, centre: int, out: Array) -> None:
    for t in range(out.size):
        out[t] = 0.0
    for j in range(points.shape[0]):
        value = points[j, centre]
        for t in range(out.size):
            out[t] += (points[j, t] - value) ** 2


@kernel
def _seed(points: Array, weights: Array, draws: Array, spread: bool, nearest: Array) -> Array:
    """Add a seed for each row of draws; `nearest` holds the squared distances so far."""
    n_rows = points.shape[1]
    chosen = np.zeros(draws.shape[0], np.int64)
    cumulative, trial, best = np.zeros(n_rows), np.zeros(n_rows), np.zeros(n_rows)
    for k in range(draws.shape[0]):
        mass, is_first = 0.0, nearest[0] == np.inf
        for t in range(n_rows):
            appeal = nearest[t] if spread else 1.0 * (nearest[t] > 0)
            mass += weights[t] * (1.0 if is_first else appeal)
            cumulative[t] = mass
        least = np.inf
        for attempt in range(1 if is_first else draws.shape[1]):
            row, high = 0, n_rows - 1
            while row < high:
                middle = (row + high) // 2
                if cumulative[middle] > draws[k, attempt] * mass:
                    high = middle
                else:
                    row = middle + 1
            _distances(points, row, trial)
            cost = 0.0
            for t in range(n_rows):
                trial[t] = min(trial[t], nearest[t])
                cost += weights[t] * trial[t]
            if attempt == 0 or cost < least:
                least, chosen[k] = cost, row
                trial, best = best, trial
        for t in range(n_rows):
            nearest[t] = best[t]
    return chosen


def nearest_rows(
    data: MixtureData, kind: CovarianceType, centres: Array, units: Array
) -> Partition:
    """Give each row to its nearest centre, in one pass. Gaps get the variance unit^2."""
    count = len(centres)
    centres = centres.astype(data.dtype).astype(np.float64)
    gaussians = Gaussians(np.ones(count), centres, kind.diagonal(1 / units, count))
    statistics = data.statistics(gaussians, hard=True)
    return Partition(*MixtureModel(kind, None, 0, data.dtype).estimate(centres, statistics))


def k_means(data: MixtureData, centres: Array, units: Array, n_steps: int) -> Partition:
    """Take Lloyd's steps until the centres all but rest; covariances are diagonal."""
    for _ in range(n_steps):
        partition = nearest_rows(data, COVARIANCE_TYPES["diag"], centres, units)
        moved = partition.counts @ ((partition.means - centres) / units) ** 2
        within = partition.counts @ (partition.covariances / units / units)
        centres = partition.means
        if moved.sum() <= 2e-3 * within.sum():
            break
    return partition


def merged(partition: Partition, count: int, units: Array) -> Array:
    """Join clusters by Ward's criterion until `count` are left; return their centres."""
    counts, centres = partition.counts.copy(), partition.means.copy()
    while len(counts) > count:
        scaled = centres / units
        costs = cdist(scaled, scaled, "sqeuclidean") / np.add.outer(1 / counts, 1 / counts)
        np.fill_diagonal(costs, np.inf)
        first = np.argsort(costs.min(axis=1), kind="stable")[: len(counts) - count]
        nearest = costs.argmin(axis=1)
        first = first[(nearest[nearest[first]] == first) & (first <= nearest[first])]
        second = nearest[first]
        counts[first] += counts[second]
        shares = counts[second] / counts[first]
        centres[first] += (centres[second] - centres[first]) * shares[:, None]
        counts, centres = np.delete(counts, second), np.delete(centres, second, axis=0)
    return centres


def automatic_floor(partitions: list[Partition], scales: Array, dtype: Any) -> Floor:
    """Set each column's floor far below its variance in the tightest cluster.

    A cluster in which the column is constant, to rounding, has no say; nor has one
    with a negligible share of the rows, unless no other is left.
    """
    counts, means, variances = map(np.concat, zip(*partitions, strict=True))
    epsilon = float(np.finfo(dtype).eps)
    varies = variances > (4 * epsilon * means) ** 2
    is_large = counts[:, None] > 0.1 * counts.mean()
    tightest = scales**2
    for sound in varies, varies & is_large:
        least = np.where(sound, variances, np.inf).min(axis=0)
        tightest = np.where(least < np.inf, least, tightest)
    return Floor(np.maximum(_FLOOR_SHARE * tightest, 1e-300), max(1e-12, 8 * epsilon))
