"""Hard partitions of rows: what starts and the automatic floor are made from."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Gaussians, HeldRows, MixtureData, Rows, WeightedRows
from skhmmgmm._model.bulk import middle_third
from skhmmgmm._model.covariance import COVARIANCE_TYPES, CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import MixtureModel
from skhmmgmm._runtime.jit import kernel

# The floor, as a share of the variance within the tightest sound cluster.
_FLOOR_SHARE = 1e-8
_LEAST_VARIANCE = 1e-300
# In widths of a column's bulk: an outlier counts for no more in the column's scale.
_FARTHEST = 1e4
# So many distinct values close together are a narrow component, and no collapse.
_SPIKE_VALUES = 20
# Multiply-adds between chances to take Ctrl-C.
_SEEDING_WORK = 10**8
_DIAGONAL = COVARIANCE_TYPES["diag"]


class Partition(NamedTuple):
    """Clusters' weights (B, K), means (B, K, d) and covariances, for B starts."""

    counts: NDArray
    means: NDArray
    covariances: NDArray


class Sample:
    """Rows to start from, in an order that no shuffle or change of units alters.

    Attributes
    ----------
    rows : WeightedRows
    filled : ndarray of shape (n, d)
        The values, with the column's mean for each missing one.
    scales : ndarray of shape (d,)
        Standard deviations, with outliers clipped; if constant, the others' mean.
    """

    def __init__(self, rows: WeightedRows) -> None:
        values, weights = rows
        missing = np.isnan(values)
        self.has_missing = bool(missing.any())
        shares = weights / weights.sum()
        origin, width = middle_third(values.T)
        deviations = np.clip(values - origin, -_FARTHEST * width, _FARTHEST * width)
        deviations[missing] = 0
        seen = np.maximum(1 - shares @ missing, 1e-12) if self.has_missing else 1
        shift = shares @ deviations / seen
        deviations -= shift
        deviations[missing] = 0
        scales = np.sqrt(shares @ (deviations * deviations) / seen)
        varies = scales > 0
        scales[~varies] = scales[varies].mean() if varies.any() else 1.0
        self.scales = np.minimum(scales, 1e154)
        order = np.argsort(deviations @ (np.cos(np.arange(len(scales))) / self.scales))
        self.rows = WeightedRows(values[order], weights[order])
        self.filled = self.rows.values
        if self.has_missing:
            self.filled = np.where(missing[order], origin + shift, self.filled)

    @cached_property
    def on_host(self) -> HeldRows:
        """The filled rows, held by the CPU core."""
        return hold_rows(Rows(self.filled, self.rows.weights, False, np.float64))

    @cached_property
    def levels(self) -> NDArray:
        """Each column's distinct values (d, n) in order, and then NaN."""
        ordered = np.sort(self.rows.values.T)
        ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
        ordered.sort()
        return ordered

    @cached_property
    def finest_variances(self) -> NDArray:
        """Variances (d,) well below those of any spike of distinct values in each column.

        Clusters can miss such a spike, since one stray row widens a cluster by far more.
        """
        widths = self.levels[:, _SPIKE_VALUES:] - self.levels[:, :-_SPIKE_VALUES]
        narrowest = np.fmin.reduce(widths, axis=1, initial=np.inf)
        # Values still closer than this differ by rounding errors.
        return np.maximum(np.maximum(narrowest / 10, 1e-10 * self.scales) ** 2, _LEAST_VARIANCE)

    def units(self, standardised: Any) -> NDArray:
        """Return what each column's distances are measured in (..., d), for flags (...)."""
        return np.where(np.asarray(standardised)[..., None], self.scales, self.scales.max())

    def seeds(
        self, count: int, units: NDArray, spread: NDArray, random: np.random.Generator
    ) -> NDArray:
        """Choose rows (B, count, d) for B starts, which measure in `units` (B, d).

        Where `spread` (B,) is True they come from greedy k-means++ (Arthur & Vassilvitskii
        2007), and elsewhere they are distinct rows, drawn by weight alone.
        """
        points, weights = np.ascontiguousarray(self.filled.T), self.rows.weights
        draws = random.random((len(units), count, 2 + int(np.log(count))))
        chosen = np.empty((len(units), count), np.int64)
        nearest, work = np.ones((len(units), len(weights))), np.empty((3, len(weights)))
        size = 1 + _SEEDING_WORK // (points.size * draws.size // count)
        for first in range(0, count, size):
            last = min(first + size, count)
            _seed(points, weights, 1 / units, spread, draws, first, last, nearest, work, chosen)
        return self.filled[chosen]


@kernel
def _seed(
    points: NDArray,
    weights: NDArray,
    inverse_units: NDArray,
    spread: NDArray,
    draws: NDArray,
    first: int,
    last: int,
    nearest: NDArray,
    work: NDArray,
    chosen: NDArray,
) -> None:
    """Choose each start's seeds from `first` to `last`, among points (d, n).

    `nearest` (B, n) holds the squared distances to the seeds so far; 1 before any.
    """
    d, n_rows = points.shape
    cumulative, trial, best = work[0], work[1], work[2]
    for b in range(spread.size):
        for k in range(first, last):
            mass, least = 0.0, np.inf
            for t in range(n_rows):
                mass += weights[t] * (nearest[b, t] if spread[b] else nearest[b, t] > 0)
                cumulative[t] = mass
            for attempt in range(draws.shape[2] if k and spread[b] else 1):
                row, high = 0, n_rows - 1
                while row < high:
                    middle = (row + high) // 2
                    if cumulative[middle] > draws[b, k, attempt] * mass:
                        high = middle
                    else:
                        row = middle + 1
                for t in range(n_rows):
                    trial[t] = 0.0
                for j in range(d):
                    value, inverse_unit = points[j, row], inverse_units[b, j]
                    for t in range(n_rows):
                        apart = (points[j, t] - value) * inverse_unit
                        trial[t] += apart * apart
                cost = 0.0
                for t in range(n_rows):
                    if k and nearest[b, t] < trial[t]:
                        trial[t] = nearest[b, t]
                    cost += weights[t] * trial[t]
                if attempt == 0 or cost < least:
                    least, chosen[b, k] = cost, row
                    trial, best = best, trial
            for t in range(n_rows):
                nearest[b, t] = best[t]


def nearest_rows(
    data: MixtureData, kind: CovarianceType, centres: NDArray, units: NDArray
) -> Partition:
    """Give each row to its nearest centre (B, K, d), in one pass and in `units` (B, d).

    Missing values get the variance unit^2.
    """
    count, model = centres.shape[1], MixtureModel(kind, None, 0, data.dtype)
    centres, weights = model.rounded(centres), np.full(centres.shape[:2], 1 / count)
    batch = Gaussians(weights, centres, kind.from_variances(1 / units, count), kind.storage)
    return Partition(*model.estimate(centres, data.statistics(batch, hard=True)))


def k_means(data: MixtureData, centres: NDArray, units: NDArray, n_steps: Any) -> Partition:
    """Take up to `n_steps` (B,) of Lloyd's (1982) steps, until the centres all but rest.

    The clusters' covariances are diagonal.
    """
    result = Partition(np.empty(centres.shape[:2]), *np.empty((2, *centres.shape)))
    runs, steps_left = np.arange(len(centres)), np.full(len(centres), n_steps)
    while len(runs):
        partition = counts, means, variances = nearest_rows(data, _DIAGONAL, centres, units)
        for whole, part in zip(result, partition, strict=True):
            whole[runs] = part
        if steps_left.max() == 1:
            break
        scales = units[:, None]
        excess = ((means - centres) / scales) ** 2 - 2e-3 * (variances / scales / scales)
        moving = ((np.vecdot(counts, excess.sum(axis=2)) > 0) & (steps_left > 1)).nonzero()[0]
        runs, centres, units = runs[moving], means[moving], units[moving]
        steps_left = steps_left[moving] - 1
    return result


def merged(counts: NDArray, centres: NDArray, units: NDArray, count: int) -> NDArray:
    """Join one start's clusters by Ward's (1963) criterion; return the last `count` centres."""
    counts, centres = counts.copy(), centres.copy()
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


def automatic_floor(partition: Partition, scales: NDArray, dtype: Any) -> Floor:
    """Set each column's floor far below its variance in the tightest cluster.

    A cluster in which the column is constant, to rounding, has no say; nor has one
    with a negligible share of the rows, unless no other is left.
    """
    counts, means, variances = (array.reshape(-1, *array.shape[2:]) for array in partition)
    epsilon = float(np.finfo(dtype).eps)
    varies = variances > (4 * epsilon * means) ** 2
    is_large = counts[:, None] > 0.1 * counts.mean()
    tightest = scales**2
    for sound in varies, varies & is_large:
        least = np.where(sound, variances, np.inf).min(axis=0)
        tightest = np.where(least < np.inf, least, tightest)
    return Floor(np.maximum(_FLOOR_SHARE * tightest, _LEAST_VARIANCE), max(1e-12, 8 * epsilon))
