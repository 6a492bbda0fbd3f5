"""Starts for the Gaussian mixture, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np

from skhmmgmm._core.mixture import Gaussians, MixtureData, WeightedRows
from skhmmgmm._core.types import Array, to_numpy
from skhmmgmm._fitting.ascent import Ascent
from skhmmgmm._fitting.driver import Limits, race
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.mixture import Mixture, MixtureModel, MixturePoint
from skhmmgmm._model.partition import (
    Partition,
    Sample,
    automatic_floor,
    k_means,
    nearest_rows,
)

INIT_METHODS = "kmeans", "k-means++", "random_from_data", "random"
_FIRST_ROUND = 6


@dataclass(frozen=True)
class MixtureSettings:
    """What the user asked for. `n_init` and `ridge` are None for "auto"."""

    n_components: int
    kind: CovarianceType
    ridge: float | None
    n_init: int | None
    method: str
    accelerate: bool
    limits: Limits
    weights: Array | None = None
    means: Array | None = None
    covariances: Array | None = None


def sample_size(n_components: int, n_features: int) -> int:
    """Return how many rows are enough to tell good starts from bad ones."""
    return max(2048, n_components * max(128, 8 * n_features))


class MixtureSearch:
    """Finds the run worth finishing. Starts are made and raced on a sample."""

    def __init__(
        self, data: MixtureData, settings: MixtureSettings, random: np.random.Generator
    ) -> None:
        self.data, self.settings, self.random = data, settings, random
        self._size = sample_size(settings.n_components, data.shape[1])
        self._is_small = data.n_weighted <= 2 * self._size

    @cached_property
    def _sample(self) -> Sample:
        size = 2 * self._size if self._is_small else self._size
        sample = Sample(self.data.draw(size, self.random))
        if self._is_small or self.settings.means is not None:
            return sample
        return self._with_rare_rows(sample)

    def _with_rare_rows(self, sample: Sample) -> Sample:
        """Add the rows farthest from the sample: it misses small, distant clusters."""
        count, units = self.settings.n_components, sample.units(True)
        centres = sample.seeds(count, units, True, self.random)
        near = Gaussians(np.ones(count), centres, np.tile(1 / units, (count, 1)))
        rare = self.data.least_likely(near, self._size // 16)
        lowest = self._log_density(rare, near).max()
        values, weights = sample.rows
        common = self._log_density(sample.rows, near) > lowest
        if common.mean() < 0.5:  # ties: nothing stands out
            return sample
        rest = self.data.total_weight - rare.weights.sum()
        weights = weights[common] * (rest / weights[common].sum())
        both = (
            np.concat([values[common], rare.values]),
            np.concat([weights, rare.weights]),
        )
        return Sample(WeightedRows(*both))

    def _log_density(self, rows: WeightedRows, gaussians: Gaussians) -> Array:
        return to_numpy(self.data.holding(rows).rows(gaussians, "log_density"))

    @cached_property
    def _local(self) -> MixtureData:
        return self.data.holding(self._sample.rows)

    def _units(self, standardised: bool) -> Array:
        # Gaps get the unit as their spread, which must not blur tight clusters.
        return self._sample.units(standardised) * (1e-3 if self._sample.has_gaps else 1)

    def _recipes(self) -> Iterator[tuple[str, bool]]:
        """Yield each start's method, and whether it standardises the columns."""
        settings = self.settings
        methods = [settings.method]
        if settings.n_init is None and settings.method == "kmeans":
            methods += ["kmeans", "k-means++", "random_from_data"]
        recipes = [(method, scaled) for method in methods for scaled in (False, True)]
        count = settings.n_init or self._automatic_count()
        return islice(cycle(recipes), 1 if settings.n_components == 1 else count)

    def _automatic_count(self) -> int:
        """Try more starts on few rows, which have more optima and cost less."""
        return int(np.clip(24_000 // len(self._sample.filled), 6, 48))

    def _partition(self, method: str, standardised: bool) -> tuple[Partition, Array]:
        units, count = self._units(standardised), self.settings.n_components
        spread = method in ("kmeans", "k-means++")
        centres = self._sample.seeds(count, units, spread, self.random)
        if method == "kmeans":
            return k_means(self._local, centres, units), units
        return k_means(self._local, centres, units, 1), units

    def _model(self, partitions: list[Partition]) -> MixtureModel:
        settings, dtype = self.settings, self.data.dtype
        if settings.ridge is not None:
            return MixtureModel(settings.kind, None, settings.ridge, dtype)
        floor = automatic_floor(partitions, self._sample.scales, dtype)
        return MixtureModel(settings.kind, floor, 0.0, dtype)

    def _mixture(
        self, model: MixtureModel, data: MixtureData, centres: Array, units: Array
    ) -> Mixture:
        """Estimate from the rows nearest each centre whatever the user did not give."""
        settings, kind = self.settings, model.kind
        counts, means, covariances = nearest_rows(data, kind, centres, units)
        variances = kind.variances(covariances)
        pooled = counts @ np.broadcast_to(variances, means.shape) / counts.sum()
        if settings.method == "random" and settings.means is None:
            centre = counts @ means / counts.sum()
            means, counts = centre + (means - centre) / 4, np.ones(len(counts))
            covariances = kind.diagonal(self._sample.scales**2, len(counts))
        covariances = covariances + kind.diagonal(np.full(len(units), model.ridge), 1)
        mixture = model.build(counts, means, covariances)
        if mixture is not None and mixture.n_held.any():
            # A cluster of very few rows gets room to attract more.
            thin = mixture.n_held > 0
            covariances[thin] += kind.diagonal(pooled, 1)
        given = settings.weights, settings.means, settings.covariances
        found = counts, means, covariances
        return model.require(
            *(a if g is None else g for a, g in zip(found, given, strict=True))
        )

    def _run(
        self, model: MixtureModel, data: MixtureData, mixture: Mixture
    ) -> Ascent[Any]:
        return Ascent(MixturePoint(model, data, mixture), self.settings.accelerate)

    def _model_around(self, means: Array) -> MixtureModel:
        if self.settings.ridge is not None:
            return self._model([])
        return self._model([k_means(self._local, means, self._units(False), 1)])

    def _from_given_means(self) -> Ascent[MixturePoint]:
        settings = self.settings
        if settings.weights is not None and settings.covariances is not None:
            return self.resumed(settings.weights, settings.means, settings.covariances)
        model = self._model_around(settings.means)
        mixture = self._mixture(model, self.data, settings.means, self._units(False))
        return self._run(model, self.data, mixture)

    def resumed(
        self, weights: Array, means: Array, covariances: Array
    ) -> Ascent[MixturePoint]:
        """Return a run on all the data from the given parameters."""
        model = self._model_around(means)
        return self._run(model, self.data, model.require(weights, means, covariances))

    def best_run(self) -> Ascent[MixturePoint]:
        """Return the most promising run, on all the data."""
        if self.settings.means is not None:
            return self._from_given_means()
        starts = [self._partition(*recipe) for recipe in self._recipes()]
        model = self._model([partition for partition, _ in starts])
        distinct = {
            (
                np.sort(partition.counts).tobytes(),
                np.sort(partition.means[:, 0]).round(12).tobytes(),
            ): (partition.means, units)
            for partition, units in starts
        }
        runs = [
            self._run(model, self._local, self._mixture(model, self._local, *start))
            for start in distinct.values()
        ]
        if self._is_small:
            return race(runs, _FIRST_ROUND, self.settings.limits)[0]
        (best,) = race(runs, _FIRST_ROUND, self.settings.limits)
        return self._run(model, self.data, best.point.mixture)
