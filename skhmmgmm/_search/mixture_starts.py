"""The sample on which a mixture's starts are made and raced, and its partitions."""

from functools import cached_property

import numpy as np

from skhmmgmm._backends.mixture import Gaussians, MixtureData, WeightedRows
from skhmmgmm._model.partition import Partition, Sample, k_means, merged
from skhmmgmm._runtime.arrays import Array, to_numpy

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
        self, data: MixtureData, n_components: int, random: np.random.Generator
    ) -> None:
        self.data, self._n_components, self._random = data, n_components, random
        self._size = sample_size(n_components, data.shape[1])
        self.is_whole = data.n_weighted <= 2 * self._size
        self._seed = int(random.integers(2**63))
        self._partitions: dict[tuple[int, str, int], Partition] = {}

    @cached_property
    def sample(self) -> Sample:
        """A random sample, with the rows farthest from it: it misses rare clusters."""
        if self.is_whole:
            return Sample(self.data.draw(2 * self._size, self._random))
        sample = Sample(self.data.draw(self._size, self._random))
        count, units = self._n_components, sample.units(standardised=True)
        centres = sample.seeds(count, units, True, self._random)
        near = Gaussians(np.ones(count), centres, np.tile(1 / units, (count, 1)))
        rare = self.data.least_likely(near, self._size // 16)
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

    def units(self, number: int) -> Array:
        """Return start `number`'s units: the raw ones and standardised ones by turns."""
        units = self.sample.units(standardised=number % 2 == 1)
        # Gaps get the unit as their spread, which must not blur tight clusters.
        return units * 1e-3 if self.sample.has_gaps else units

    def partition(self, n_components: int, method: str, number: int) -> Partition:
        """Return the clusters of start `number`.

        "merged" finds twice as many and joins them, since seeds miss some of many clusters.
        """
        key = n_components, method, number
        if key not in self._partitions:
            random = np.random.default_rng([self._seed, n_components, number])
            units, spread = self.units(number), method not in ("random_from_data", "random")
            is_merged = method == "merged" and n_components <= _MOST_MERGED
            centres = self.sample.seeds(n_components * (1 + is_merged), units, spread, random)
            if is_merged:
                centres = merged(k_means(self.local, centres, units, 4), n_components, units)
            n_steps = 10 if method in ("kmeans", "merged") else 1
            self._partitions[key] = k_means(self.local, centres, units, n_steps)
        return self._partitions[key]
