"""Fitting a mixture to batches that are each seen once, in any order.

While batches resemble the past, each is a step of online EM (Cappé & Moulines 2009). Once
such steps would move the mixture by more than chance, it is searched for afresh, on the batch
and a summary of all earlier rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skhmmgmm._backends.mixture import MixtureData, WeightedRows
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.mixture import Mixture, MixtureModel, n_parameters
from skhmmgmm._runtime.arrays import add_up
from skhmmgmm._search import summary
from skhmmgmm._search.mixture_rows import draw
from skhmmgmm._search.mixture_starts import sample_size
from skhmmgmm._search.summary import Clusters

# How far online steps may move the mixture beyond chance, in log-likelihood per row.
_MOST_DRIFT = 0.01


class Past(NamedTuple):
    """What is remembered of a stream's rows.

    Attributes
    ----------
    weight, n_rows : float
        The sum of their weights, and their number, in which weights above 1 are repeats.
    clusters : Clusters
        The summary of all but the `familiar` rows.
    familiar : Clusters or None
        By component, the batches since the last refit that showed no drift.
    anchor : Clusters
        The mixture from which drift is measured. Its counts sum to the `n_rows` of its time.
    refit_at : float
        The `n_rows` at which a young stream is refitted even without drift; later, inf.
    """

    weight: float
    n_rows: float
    clusters: Clusters
    familiar: Clusters | None
    anchor: Clusters
    refit_at: float


class Stream(NamedTuple):
    """A mixture between two batches."""

    model: MixtureModel
    mixture: Mixture
    past: Past


def count_rows(batch: MixtureData) -> float:
    """Return what a batch adds to `Past.n_rows`."""
    return max(batch.n_weighted, batch.total_weight)


def _components(mixture: Mixture, total: float) -> Clusters:
    return Clusters(mixture.weights * total, mixture.means, mixture.covariances)


def after_fit(model: MixtureModel, mixture: Mixture, weight: float, n_rows: float) -> Past:
    """Let a mixture's components stand for the rows that it was fitted to."""
    kind, covariances = model.kind, model.kind.widened(mixture.covariances, -model.ridge)
    if model.floor is not None:  # so that a point mass stays one
        covariances -= kind.project(
            kind.from_variances(model.floor.variances, len(covariances))
        )
    components = _components(mixture._replace(covariances=covariances), weight)
    clusters = summary.separate(kind, components).at(mixture.weights > 0)
    return Past(weight, n_rows, clusters, None, _components(mixture, n_rows), np.inf)


def online_step(
    stream: Stream, batch: MixtureData, random: np.random.Generator
) -> tuple[Stream, float] | None:
    """Blend in a batch, and also return its log-likelihood per row; None if a refit is due.

    Rows count in proportion to how late they came. A plain average would take long to
    forget responsibilities from early, poor parameters; this costs a quarter of the
    effective sample size.
    """
    model, mixture, past = stream
    weight, n_rows = past.weight + batch.total_weight, past.n_rows + count_rows(batch)
    if n_rows >= past.refit_at:
        return None
    kind, stacked, share = model.kind, mixture.at(None), batch.total_weight / weight
    statistics = batch.statistics(model.gaussians(stacked))
    mixture = model.absorb(stacked, statistics, share * (2 - share)).at(0)

    n_anchored = past.anchor.counts.sum()
    # At least twice the divergence that batches in random order give on average.
    chance = 4 * n_parameters(kind, *mixture.means.shape) * (1 / n_anchored - 1 / n_rows)
    drift = _divergence(kind, mixture, past.anchor) - chance
    if drift > _MOST_DRIFT:
        return None
    past = past._replace(weight=weight, n_rows=n_rows)
    if n_rows >= 2 * n_anchored:  # an old anchor's own noise would hide drift
        past = past._replace(anchor=_components(mixture, n_rows))
    if drift > 0 or past.refit_at < np.inf:  # components would describe these rows poorly
        clusters = _summarise(model, mixture, [past.clusters], batch, n_rows, random)
        past = past._replace(clusters=clusters)
    else:
        familiar = summary.moments(kind, stacked.means, statistics)
        if past.familiar is not None:
            familiar = summary.merge(kind, past.familiar, familiar)
        past = past._replace(familiar=familiar)
    return Stream(model, mixture, past), statistics.log_likelihood.item() / batch.total_weight


def _divergence(kind: CovarianceType, mixture: Mixture, anchor: Clusters) -> float:
    """Return the Kullback-Leibler divergence of rows with their labels, to second order."""
    weights, shares = mixture.weights, anchor.counts / anchor.counts.sum()
    precisions, apart = kind.precisions(mixture.factors), mixture.means - anchor.means
    shifts = np.vecdot(apart, kind.apply(precisions, apart[..., None])[..., 0])
    slope = kind.gradient(mixture.covariances, precisions, anchor.covariances, weights)
    return (
        (weights - shares) @ np.log((weights + 1e-300) / (shares + 1e-300))
        + weights @ shifts
        + np.vdot(slope, anchor.covariances - mixture.covariances)
    ) / 2


def _summarise(
    model: MixtureModel,
    mixture: Mixture,
    earlier: list[Clusters],
    batch: MixtureData,
    n_rows: float,
    random: np.random.Generator,
) -> Clusters:
    """Add a batch to the summary of any earlier rows; `n_rows` counts both."""
    count, d = mixture.means.shape
    # A cluster is about as large as d rows, and should stand for several.
    most = min(128 + 4 * count, 2 * sample_size(count, d) // d, max(count, int(n_rows) // 3))
    new = summary.subdivide(model, mixture, batch, 512 // max(d, 4) + 4 * count, random)
    variances = np.broadcast_to(model.kind.variances(mixture.covariances), (count, d))
    return summary.condense(summary.join(*earlier, new), most, mixture.weights @ variances)


class Refit:
    """The rows on which a stream's mixture is searched for afresh, and what follows from it.

    Attributes
    ----------
    data : MixtureData
        Synthetic rows from the summary, with the batch or a sample of it. With no `stream`
        yet, the batch.
    """

    def __init__(
        self, stream: Stream | None, batch: MixtureData, random: np.random.Generator
    ) -> None:
        self._stream, self._batch, self._random, self.data = stream, batch, random, batch
        self._weight, self._n_rows = batch.total_weight, count_rows(batch)
        self._earlier: list[Clusters] = []
        if stream is None:
            return
        model, mixture, past = stream
        self._weight += past.weight
        self._n_rows += past.n_rows
        self._earlier.append(past.clusters)
        if past.familiar is not None:
            self._earlier.append(
                summary.shaped_like(model, mixture, past.familiar, past.clusters)
            )
        size = 2 * sample_size(*mixture.means.shape)
        self._synthetic = summary.synthetic_rows(
            summary.join(*self._earlier), min(size, 4 * int(past.n_rows)), random
        )
        both = zip(self._synthetic, draw(batch, size, random), strict=True)
        self.data = batch.holding(WeightedRows(*map(np.concat, both)))
        self._is_sampled = batch.n_weighted > size

    def conclude(self, model: MixtureModel, mixture: Mixture) -> Stream:
        """Take the mixture that was fitted to `data`, and remember the batch."""
        batch, n_rows = self._batch, self._n_rows
        if self._stream is not None:
            order = _matching_order(model, mixture, self._stream.mixture.means)
            mixture = model.reordered(mixture, order)
            if self._is_sampled:  # a last step, with every row of the batch
                stacked = model.gaussians(mixture.at(None))
                parts = batch.holding(self._synthetic), batch
                sums = add_up(part.statistics(stacked) for part in parts)
                mixture = model.require(*model.estimate(stacked.means, sums)).at(0)
        clusters = _summarise(model, mixture, self._earlier, batch, n_rows, self._random)
        # A few rows make a poor start, so they are refitted whenever they have doubled.
        enough = sample_size(*mixture.means.shape)
        refit_at = min(2 * n_rows, enough) if n_rows < enough else np.inf
        past = Past(
            self._weight, n_rows, clusters, None, _components(mixture, n_rows), refit_at
        )
        return Stream(model, mixture, past)


def _matching_order(model: MixtureModel, mixture: Mixture, earlier_means: NDArray) -> NDArray:
    """Number a refitted mixture's components after the nearest earlier ones."""
    scales = np.sqrt(model.kind.variances(mixture.covariances).mean(axis=0))
    apart = np.abs((earlier_means[:, None] - mixture.means) / scales).sum(axis=2)
    return linear_sum_assignment(apart)[1]
