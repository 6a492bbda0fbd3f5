"""Turning partitions into a mixture's starts, and choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skhmmgmm._backends.mixture import MixtureData
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel, MixturePoint, n_parameters
from skhmmgmm._model.partition import Partition, automatic_floor, k_means, nearest_rows
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.driver import Limits, advance, race, standing
from skhmmgmm._search.mixture_starts import StartingRows

INIT_METHODS = "kmeans", "k-means++", "random_from_data", "random"
# Each is tried on raw and on standardised columns. Clusterings find groups that lie
# apart; on real data, whose groups overlap, random rows lead to the optimum more often.
_AUTOMATIC_METHODS = (
    *("merged", "random_from_data", "kmeans", "random"),
    *("random_from_data", "k-means++", "random_from_data", "random_from_data"),
)
_FIRST_ROUND = 6
# A component with less than this share of the average weight may be idle.
_STARVED = 0.3

Run = Ascent[MixturePoint]


@dataclass(frozen=True)
class MixtureSettings:
    """What the user asked for. `ridge` and `n_init` are None for "auto".

    `weights`, `means` and `covariances` are given starting values, and
    `least_variances` (d,) raises the automatic floor.
    """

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
    least_variances: Array = 0.0


class MixtureSearch:
    """Finds the run, on all the data, that is worth finishing."""

    def __init__(self, rows: StartingRows, settings: MixtureSettings) -> None:
        self.rows, self.settings = rows, settings

    def _methods(self) -> list[str]:
        """Return each start's method."""
        settings = self.settings
        if settings.n_components == 1:
            return ["k-means++"]
        if settings.n_init is not None:
            return [settings.method] * settings.n_init
        # Few rows have more optima and cost less, unless the parameters are many.
        n_rows, d = self.rows.sample.filled.shape
        size = n_parameters(settings.kind, settings.n_components, d)
        count = max(6, min(16, 20_000_000 // (n_rows * size)), min(48, 24_000 // n_rows))
        count = min(count, max(2, 4_000_000 // size))
        methods = _AUTOMATIC_METHODS if settings.method == "kmeans" else [settings.method]
        return [methods[number // 2 % len(methods)] for number in range(count)]

    def _model(self, partitions: list[Partition]) -> MixtureModel:
        settings, dtype = self.settings, self.rows.data.dtype
        if settings.ridge is not None:
            return MixtureModel(settings.kind, None, settings.ridge, dtype)
        variances, relative = automatic_floor(partitions, self.rows.sample.scales, dtype)
        floor = Floor(np.maximum(variances, settings.least_variances), relative)
        return MixtureModel(settings.kind, floor, 0.0, dtype)

    def _model_around(self, means: Array) -> MixtureModel:
        if self.settings.ridge is not None:
            return self._model([])
        return self._model([k_means(self.rows.local, means, self.rows.units(0), 1)])

    def _start(
        self, model: MixtureModel, data: MixtureData, centres: Array, units: Array, method: str
    ) -> Run:
        """Estimate from the rows nearest each centre whatever the user did not give."""
        settings, kind = self.settings, model.kind
        counts, means, covariances = nearest_rows(data, kind, centres, units)
        if method == "random":
            centre = counts @ means / counts.sum()
            means, counts = centre + (means - centre) / 4, np.ones(len(counts))
            covariances = kind.diagonal(self.rows.sample.scales**2, len(counts))
        kind.widen(covariances, model.ridge)
        weights = counts if settings.weights is None else settings.weights
        means = means if settings.means is None else settings.means
        if settings.covariances is not None:
            return self._run(model, data, model.require(weights, means, settings.covariances))
        mixture = model.require(weights, means, covariances)
        if mixture.n_held.any():  # a cluster of very few rows gets room to attract more
            variances = np.broadcast_to(kind.variances(covariances), means.shape)
            pooled = counts @ variances / counts.sum()
            covariances[mixture.n_held > 0] += kind.diagonal(pooled, 1)
            mixture = model.require(weights, means, covariances)
        return self._run(model, data, mixture)

    def _run(self, model: MixtureModel, data: MixtureData, mixture: Mixture) -> Run:
        return Ascent(MixturePoint(model, data, mixture), self.settings.accelerate)

    def resumed(
        self, weights: Array, means: Array, covariances: Array, earlier: Sequence[float] = ()
    ) -> Run:
        """Return a run from the given parameters, which had the `earlier` objectives."""
        model = self._model_around(means)
        run = self._run(model, self.rows.data, model.require(weights, means, covariances))
        run.earlier = list(earlier)
        return run

    def best_run(self) -> Run:
        """Return the run from the given start, or else the winner of a race."""
        settings, rows = self.settings, self.rows
        if settings.means is None:
            return self._race()
        if settings.weights is not None and settings.covariances is not None:
            return self.resumed(settings.weights, settings.means, settings.covariances)
        model = self._model_around(settings.means)
        return self._start(model, rows.data, settings.means, rows.units(0), "given")

    def _race(self) -> Run:
        rows, count = self.rows, self.settings.n_components
        methods = self._methods()
        partitions = [rows.partition(count, method, n) for n, method in enumerate(methods)]
        model = self._model(partitions)
        distinct = {_fingerprint(own, rows): n for n, own in enumerate(partitions)}
        runs = (
            self._start(model, rows.local, partitions[n].means, rows.units(n), methods[n])
            for n in distinct.values()
        )
        best = race(runs, _FIRST_ROUND, self.settings.limits)
        if rows.is_whole:
            return best
        best = self._run(model, rows.data, best.point.mixture)
        return best if self.settings.n_init else self._mended(best)

    def _mended(self, run: Run) -> Run:
        """Find a better use for a component that only the sample's noise supports."""
        limits, count = self.settings.limits, self.settings.n_components
        for attempt in range(count // 4):
            point = advance(run, 3 * _FIRST_ROUND, limits).point
            if point.mixture.weights.min() > _STARVED / count or not point.has_idle_component():
                break
            start = point.model.regrouped(point.following, np.random.default_rng(attempt))
            rival = self._run(point.model, point.data, start)
            if standing(advance(rival, 3 * _FIRST_ROUND, limits)) >= standing(run):
                break
            run = rival
        return run


def _fingerprint(partition: Partition, rows: StartingRows) -> bytes:
    """Return the same for starts that found the same clusters."""
    places = (partition.means - rows.sample.filled[0]) @ (1 / rows.sample.scales)
    return bytes(np.sort(places).round(4))
