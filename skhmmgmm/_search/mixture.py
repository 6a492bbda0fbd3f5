"""Turning partitions into a mixture's starts, and choosing among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import MixtureData, log_peaks
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel, n_parameters
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._model.objective import Points, take
from skhmmgmm._model.partition import Partition, automatic_floor, k_means, nearest_rows
from skhmmgmm._runtime.arrays import concatenate
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import batches, successive_halving
from skhmmgmm._search.mixture_starts import StartingRows
from skhmmgmm._search.moves import likeliest_regrouping

INIT_METHODS = "kmeans", "k-means++", "random_from_data", "random"
# Each is tried on raw and on standardised columns. Clusterings find groups that lie
# apart; on real data, whose groups overlap, random rows lead to the optimum more often.
_AUTOMATIC_METHODS = (
    *("merged", "random_from_data", "kmeans", "random"),
    *("random_from_data", "k-means++", "random_from_data", "random_from_data"),
)
_FIRST_STAGE_STEPS = 6
# How many of the lightest components are tried for dropping, or of the heaviest for splitting.
_MOST_CHANGES = 8
# A component with less than this share of the average weight may be idle.
_STARVED = 0.3


@dataclass(frozen=True)
class MixtureSettings:
    """What the user asked for. `ridge` and `n_init` are None for "auto".

    `weights`, `means` and `covariances` are given starting values.
    """

    n_components: int
    kind: CovarianceType
    ridge: float | None
    n_init: int | None
    method: str
    accelerate: bool
    limits: Limits
    weights: NDArray | None = None
    means: NDArray | None = None
    covariances: NDArray | None = None

    @property
    def given(self) -> tuple[NDArray | None, ...]:
        """The starting weights, means and covariances."""
        return self.weights, self.means, self.covariances


class MixtureSearch:
    """Finds the run, on all the data, that is worth finishing."""

    def __init__(self, rows: StartingRows, settings: MixtureSettings) -> None:
        self.rows, self.settings = rows, settings

    def _methods(self) -> tuple[str, ...]:
        """Return each start's method."""
        settings = self.settings
        if settings.n_components == 1:
            return ("k-means++",)
        if settings.n_init is not None:
            return (settings.method,) * settings.n_init
        # Few rows have more optima and cost less, unless the parameters are many.
        n_rows, d = self.rows.sample.filled.shape
        size = n_parameters(settings.kind, settings.n_components, d)
        count = max(6, min(16, 20_000_000 // (n_rows * size)), min(48, 24_000 // n_rows))
        count = min(count, max(2, 4_000_000 // size))
        methods = _AUTOMATIC_METHODS if settings.method == "kmeans" else [settings.method]
        return tuple(methods[number // 2 % len(methods)] for number in range(count))

    def _model(self, partition: Partition | None) -> MixtureModel:
        """Return the model with the floor that these clusters suggest, or with the ridge."""
        settings, dtype = self.settings, self.rows.data.dtype
        if partition is None:
            return MixtureModel(settings.kind, None, settings.ridge or 0.0, dtype)
        variances, relative = automatic_floor(partition, self.rows.sample.scales, dtype)
        if settings.n_components > 1:
            variances = np.minimum(variances, self.rows.sample.finest_variances)
        return MixtureModel(settings.kind, Floor(variances, relative), 0.0, dtype)

    def _model_around(self, means: NDArray) -> MixtureModel:
        if self.settings.ridge is not None:
            return self._model(None)
        return self._model(k_means(self.rows.local, means[None], self.rows.units(1), 1))

    def _starts(
        self,
        model: MixtureModel,
        data: MixtureData,
        centres: NDArray,
        units: NDArray,
        is_random: NDArray,
    ) -> Ascent:
        """Estimate from the rows nearest each centre whatever the user did not give."""
        settings, kind = self.settings, model.kind
        counts, means, covariances = nearest_rows(data, kind, centres, units)
        shares = counts[:, None] / data.total_weight
        if is_random.any():  # like components, near the middle of the data
            middle = (shares @ means)[is_random]
            means[is_random], counts[is_random] = middle + (means[is_random] - middle) / 4, 1
            spread = kind.from_variances(self.rows.sample.scales**2, settings.n_components)
            covariances[is_random] = kind.project(spread)
        covariances = kind.widened(covariances, model.ridge)
        for found, given in zip((counts, means, covariances), settings.given, strict=True):
            if given is not None:
                found[:] = given
        batch, is_valid = model.build(counts, means, covariances)
        if settings.covariances is None and batch.n_collapsed.any():
            # A cluster of very few rows gets room to attract more.
            pooled = shares @ np.broadcast_to(kind.variances(covariances), means.shape)
            runs, held = batch.n_collapsed.nonzero()
            covariances[runs, held] += kind.project(kind.from_variances(pooled[runs, 0], 1))[
                :, 0
            ]
            batch, is_valid = model.build(counts, means, covariances)
        if not is_valid.any():
            model.require(counts, means, covariances)
        return self._run(model, data, take(batch, np.flatnonzero(is_valid)))

    def _run(
        self,
        model: MixtureModel,
        data: MixtureData,
        batch: Mixture,
        previous_values: Sequence[float] = (),
    ) -> Ascent:
        objective, settings = MixtureObjective(model, data), self.settings
        # A ridge is the user's own remedy for a collapse, and the likeliest run then wins.
        score = self.rows.score if settings.ridge is None else None
        return Ascent(
            objective, objective.at(batch), settings.accelerate, previous_values, score
        )

    def resumed(
        self, parameters: Sequence[Any], previous_values: Sequence[float] = ()
    ) -> Ascent:
        """Return a run from weights, means and covariances that another run led to."""
        weights, means, covariances = parameters
        model = self._model_around(means)
        batch = model.require(weights[None], means[None], covariances[None])
        return self._run(model, self.rows.data, batch, previous_values)

    def best_run(self) -> Ascent:
        """Return the run from the given start, or else the best of several."""
        settings, rows = self.settings, self.rows
        if settings.means is None:
            return self._best_start()
        if settings.weights is not None and settings.covariances is not None:
            return self.resumed(settings.given)
        model, is_random = self._model_around(settings.means), np.array([False])
        return self._starts(model, rows.data, settings.means[None], rows.units(1), is_random)

    def best_near(self, kind: CovarianceType, other: Mixture) -> Ascent:
        """Return the best run from a fit of any type, with up to one component more or less.

        Each component in turn is the one that is dropped, or split.
        """
        settings, rows, count = self.settings, self.rows, len(other.weights)
        model, random = self._model_around(other.means), np.random.default_rng(count)
        start = model.converted(kind, other)

        def changed(k: int) -> Mixture:
            if count > settings.n_components:
                return model.without(start, k)
            twins = np.array([k, count])
            return model.split(model.reordered(start, np.r_[:count, k]), twins, random)

        starts = [start]
        if count != settings.n_components:
            order = np.argsort(other.weights * (count - settings.n_components), kind="stable")
            starts = [changed(k) for k in order[:_MOST_CHANGES]]
        size = n_parameters(model.kind, *other.means.shape)
        runs = (
            self._run(model, rows.local, concatenate([starts[k].at(None) for k in numbers]))
            for numbers in batches(len(starts), size)
        )
        best = successive_halving(runs, _FIRST_STAGE_STEPS, settings.limits)
        return (
            best if rows.is_whole else self._run(model, rows.data, best.points.details.current)
        )

    def _best_start(self) -> Ascent:
        rows, settings, methods = self.rows, self.settings, self._methods()
        partition = rows.partitions(settings.n_components, methods)
        distinct, units = _distinct(partition, rows), rows.units(len(methods))
        is_random = np.array([method == "random" for method in methods])
        # Under a ridge a collapse is an error. With none at all, the likeliest runs are on
        # their way to one: a floor tells them apart, and does not touch the others.
        may_fail = settings.ridge is not None and len(methods) > 1
        borrows_floor = may_fail and settings.ridge == 0
        model = self._model(partition if settings.ridge is None or borrows_floor else None)
        size, limits = n_parameters(model.kind, *partition.means.shape[1:]), settings.limits

        def starts() -> Iterator[Ascent]:
            for numbers in batches(len(distinct), size):
                chosen = take((partition.means, units, is_random), distinct[numbers])
                yield self._starts(model, rows.local, *chosen)

        best = successive_halving(starts(), _FIRST_STAGE_STEPS, limits)
        if may_fail and best.advance(limits.max_steps, limits).points.n_collapsed[0]:
            best = successive_halving(starts(), limits.max_steps, limits)  # let all finish
        if rows.is_whole and not (borrows_floor and best.points.n_collapsed[0]):
            return best
        model = self._model(None) if borrows_floor else model
        best = self._run(model, rows.data, best.points.details.current)
        return best if settings.n_init or rows.is_whole else self._mended(model, best)

    def _mended(self, model: MixtureModel, run: Ascent) -> Ascent:
        """Find a better use for a component that only the sample's noise supports."""
        limits, n_steps = self.settings.limits, 3 * _FIRST_STAGE_STEPS
        for attempt in range(self.settings.n_components // 4):
            if not self._has_idle_component(model, run.advance(n_steps, limits).points):
                break
            mixture = run.points.details.following.at(0)
            log_volumes = np.log(mixture.weights + 1e-300) - log_peaks(model.gaussians(mixture))
            order, twins = likeliest_regrouping(mixture.weights, log_volumes)
            random = np.random.default_rng(attempt)
            start = model.split(model.reordered(mixture, order), twins, random)
            rival = self._run(model, self.rows.data, start.at(None))
            if rival.advance(n_steps, limits).rank_key() >= run.rank_key():
                break
            run = rival
        return run

    def _has_idle_component(self, model: MixtureModel, point: Points) -> bool:
        """Tell if the lightest component is starved, and gains less than BIC would charge."""
        data, mixture = self.rows.data, point.details.current.at(0)
        (count, d), n_rows = mixture.means.shape, data.total_weight
        if mixture.weights.min() > _STARVED / count:
            return False
        others = model.without(mixture, mixture.weights.argmin())
        gain = point.value[0] * n_rows - data.log_likelihood(model.gaussians(others))
        return bool(gain < n_parameters(model.kind, count, d) / count * np.log(n_rows))


def _distinct(partition: Partition, rows: StartingRows) -> NDArray[np.intp]:
    """Return one of every set of starts that found the same clusters."""
    places = (partition.means - rows.sample.filled[0]) @ (1 / rows.sample.scales)
    fingerprints = map(bytes, np.sort(places).round(4))
    return np.array(list({key: start for start, key in enumerate(fingerprints)}.values()))
