"""The sample on which a mixture's starts are made and compared, and its partitions."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import Gaussians, MixtureData, WeightedRows
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._model.mixture_score import rounding_variances, score_per_row
from skhmmgmm._model.objective import Points
from skhmmgmm._model.partition import Partition, Sample, k_means, merged
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm._search.mixture_rows import (
    WeightSums,
    draw,
    least_likely,
    squared_shares,
    weight_sums,
)

_MOST_MERGED = 1000


def sample_size(n_components: int, n_features: int) -> int:
    """Return how many rows are enough to tell good starts from bad ones."""
    return max(2048, n_components * max(128, 8 * n_features))


class StartingRows:
    """Rows that stand for the data in fits of up to `n_components` components.

    Nothing is drawn until it is needed, and nothing twice, so that a search over
    models can share one.

    Attributes
    ----------
    is_whole : bool
        Whether the sample is all of the data.
    """

    def __init__(
        self,
        data: MixtureData,
        n_components: int,
        random: np.random.Generator,
        weight_type: str = "auto",
    ) -> None:
        self._weight_type = weight_type
        self.data, self._n_components, self._random = data, n_components, random
        self._size = sample_size(n_components, data.shape[1])
        self.is_whole = data.n_weighted <= 2 * self._size
        self._seed = int(random.integers(2**63))
        self._partitions: dict[tuple[int, tuple[str, ...]], Partition] = {}

    @cached_property
    def sample(self) -> Sample:
        """A random sample, with the rows farthest from it: it misses rare clusters."""
        if self.is_whole:
            return Sample(draw(self.data, 2 * self._size, self._random))
        sample = Sample(draw(self.data, self._size, self._random))
        count, units = self._n_components, sample.units(standardised=True)
        (centres,) = sample.seeds(count, units[None], np.array([True]), self._random)
        near = Gaussians(np.ones(count), centres, np.tile(1 / units, (count, 1)), "diagonal")
        rare = least_likely(self.data, near, self._size // 16)
        densities, rare_densities = (
            to_numpy(self.data.holding(rows).rows(near, "log_density"))
            for rows in (sample.rows, rare)
        )
        values, weights = sample.rows
        common = densities > rare_densities.max()
        if common.mean() < 0.5:  # ties: no row stands out
            return sample
        rest = self.data.total_weight - rare.weights.sum()
        weights = weights[common] * (rest / weights[common].sum())
        values = np.concat([values[common], rare.values])
        return Sample(WeightedRows(values, np.concat([weights, rare.weights])))

    @cached_property
    def local(self) -> MixtureData:
        """The sample, held by a core."""
        return self.data.holding(self.sample.rows)

    @cached_property
    def _weights(self) -> WeightSums:
        return (self.local if self.is_whole else self.data).reduce(weight_sums)

    @property
    def n_effective(self) -> float:
        """How many independent rows the data count as."""
        return self._weights.sample_size(self._weight_type)

    @cached_property
    def _rounding(self) -> NDArray:
        return rounding_variances(self.sample, self.data.dtype)

    def score(self, objective: MixtureObjective, points: Points) -> NDArray:
        """Return what ranks runs (B,), on the data or on the sample."""
        if not (self.is_whole or objective.data is self.data):
            return score_per_row(objective, points, self._rounding, self._size)
        squares = None
        if not self._weights.are_counts(self._weight_type):
            batch = objective.model.gaussians(points.details.current)
            squares = squared_shares(objective.data, batch, self._weights.norm)
        return score_per_row(objective, points, self._rounding, self.n_effective, squares)

    def units(self, n_starts: int) -> NDArray:
        """Return the starts' units (B, d): the raw ones and standardised ones by turns."""
        units = self.sample.units(standardised=np.arange(n_starts) % 2 == 1)
        # Missing values get the unit as their spread, which must not blur tight clusters.
        return units * 1e-3 if self.sample.has_missing else units

    def partitions(self, n_components: int, methods: tuple[str, ...]) -> Partition:
        """Return the clusters of starts with these methods.

        "merged" finds twice as many and joins them, since seeds miss some of many clusters.
        """
        key = n_components, methods
        if key not in self._partitions:
            self._partitions[key] = self._find_partitions(n_components, methods)
        return self._partitions[key]

    def _find_partitions(self, count: int, methods: tuple[str, ...]) -> Partition:
        random, units = np.random.default_rng([self._seed, count]), self.units(len(methods))
        spread = np.array([method not in ("random_from_data", "random") for method in methods])
        n_steps = [10 if method in ("kmeans", "merged") else 1 for method in methods]
        is_merged = np.array([method == "merged" for method in methods]) & (
            count <= _MOST_MERGED
        )
        centres = np.empty((len(methods), count, units.shape[1]))
        if not is_merged.all():
            centres[~is_merged] = self.sample.seeds(
                count, units[~is_merged], spread[~is_merged], random
            )
        if is_merged.any():
            seeds = self.sample.seeds(2 * count, units[is_merged], spread[is_merged], random)
            counts, means, _ = k_means(self.local, seeds, units[is_merged], 4)
            starts = zip(counts, means, units[is_merged], strict=True)
            centres[is_merged] = [merged(*start, count) for start in starts]
        return k_means(self.local, centres, units, n_steps)
