"""A bounded summary of a stream: small clusters, each known by its moments.

They are the clustering features of BIRCH (Zhang, Ramakrishnan & Livny 1996), with
covariances. Merging two keeps the moments exact, so early rows count as much as late ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import (
    Gaussians,
    MixtureData,
    MixtureStatistics,
    RowOutput,
    Rows,
    WeightedRows,
)
from skhmmgmm._model.covariance import COVARIANCE_TYPES, CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel
from skhmmgmm._model.partition import Sample
from skhmmgmm._search.mixture_rows import draw
from skhmmgmm._search.mixture_starts import sample_size

_FULL, _TIED, _DIAGONAL = (COVARIANCE_TYPES[name] for name in ("full", "tied", "diag"))
# Clusters are compared after this share of the components' variances is added to theirs.
_BLUR = 0.3
# Up to so many features, the summary for a diagonal type keeps correlations too: they decide
# where its components lie.
_MOST_CORRELATED = 16


class Clusters(NamedTuple):
    """The weights (M,), means (M, d) and covariances of some groups of rows.

    In a summary the covariances are (M, d, d) or (M, d). With one cluster for each
    component, they are stored as the mixture's are.
    """

    counts: NDArray
    means: NDArray
    covariances: NDArray

    @property
    def kind(self) -> CovarianceType:
        """How a summary's covariances are stored."""
        return _DIAGONAL if self.covariances.ndim == 2 else _FULL

    def at(self, index: NDArray) -> "Clusters":
        """Select some of a summary's clusters."""
        return Clusters(*[array[index] for array in self])


def _summary_kind(kind: CovarianceType, d: int) -> CovarianceType:
    return _DIAGONAL if kind.is_diagonal and d > _MOST_CORRELATED else _FULL


def _convert(kind: CovarianceType, array: NDArray, count: int) -> NDArray:
    """Store covariances or factors as a summary does, with one for each of `count`."""
    if _summary_kind(kind, array.shape[-1]) is _FULL:
        array = kind.as_matrices(array)
    return np.broadcast_to(array, (count, *array.shape[1:]))


def separate(kind: CovarianceType, components: Clusters) -> Clusters:
    """Turn one cluster for each component into a summary."""
    counts, means, covariances = components
    return Clusters(counts, means, _convert(kind, covariances, len(counts)).copy())


def moments(kind: CovarianceType, centres: NDArray, sums: MixtureStatistics) -> Clusters:
    """Return the clusters behind one run's sums about `centres`."""
    free = {"full": _FULL, "tied": _TIED, "diagonal": _DIAGONAL}[kind.storage]
    found = MixtureModel(free, None, 0.0, np.float64).estimate(centres, sums)
    return Clusters(*[array[0] for array in found])


def merge(kind: CovarianceType, first: Clusters, second: Clusters) -> Clusters:
    """Join the rows of each first cluster with those of its second."""
    counts, apart = first.counts + second.counts, second.means - first.means
    steps = apart * (second.counts / counts)[:, None]
    scatters = kind.outer(steps * first.counts[:, None], apart)
    for part in first, second:
        scatters += part.covariances * kind.divisors(part.counts)
    return Clusters(counts, first.means + steps, scatters / kind.divisors(counts))


def join(*parts: Clusters) -> Clusters:
    """Put summaries side by side."""
    return Clusters(*map(np.concat, zip(*parts, strict=True)))


def _occupied(clusters: Clusters) -> Clusters:
    return clusters.at(clusters.counts > np.finfo(float).eps * clusters.counts.sum())


def _per_row(gaussians: Gaussians, values: NDArray, output: RowOutput) -> NDArray:
    held = hold_rows(Rows(values, None, bool(np.isnan(values).any()), np.float64))
    return held.rows(gaussians, output)


def subdivide(
    model: MixtureModel,
    mixture: Mixture,
    batch: MixtureData,
    count: int,
    random: np.random.Generator,
) -> Clusters:
    """Cut a batch's rows by component, and those into about `count` sectors, in one pass.

    A sector is a copy of its component that is moved towards one row. With few features it
    goes all the way, which tells tails from centres. With many, that would blur the borders of
    components; and missing values must be filled in almost as the mixture would.
    """
    gaussians, (n_components, d) = model.gaussians(mixture), mixture.means.shape
    values, weights = draw(batch, sample_size(n_components, d), random)
    sample = Sample(WeightedRows(_per_row(gaussians, values, "filled"), weights))
    spread = np.array([True])
    (seeds,) = sample.seeds(min(count, len(weights)), sample.units(spread), spread, random)
    # Repeats would tie, and share their rows.
    seeds = np.unique(seeds, axis=0)
    parents = np.concat([np.arange(n_components), _per_row(gaussians, seeds, "label")])
    centres = mixture.means[parents]
    nudge = 0.1 if batch.has_missing else min(1, (4 / d) ** 2)
    centres[n_components:] += nudge * (seeds - centres[n_components:])
    centres, kind = model.rounded(centres), _summary_kind(model.kind, d)
    factors = _convert(model.kind, mixture.factors, n_components)[parents]
    sectors = Gaussians(mixture.weights[parents], centres, factors, kind.storage)
    return _occupied(moments(kind, centres, batch.statistics(sectors.at(None), hard=True)))


def shaped_like(
    model: MixtureModel, mixture: Mixture, coarse: Clusters, like: Clusters
) -> Clusters:
    """Give one cluster for each component the finer shape that another summary has there.

    Copies of that summary's clusters are moved and stretched until they have its moments.
    """
    kind, fine, components = model.kind, like.kind, np.arange(len(coarse.counts))
    labels = np.concat([_per_row(model.gaussians(mixture), like.means, "label"), components])
    # With a trace of each component among them, every one has some.
    traces = np.full(len(components), 1e-6 * like.counts.sum())
    counts, means, covariances = join(
        like, separate(kind, Clusters(traces, mixture.means, mixture.covariances))
    )
    totals = np.bincount(labels, counts)
    members = (labels == components[:, None]) * counts / totals[:, None]
    apart = means - (members @ means)[labels]
    spreads = np.tensordot(members, covariances + fine.outer(apart, apart), 1)
    if kind.is_diagonal:
        stretch = np.sqrt(np.maximum(coarse.covariances, 0) / fine.variances(spreads))[labels]
        apart, covariances = apart * stretch, covariances * fine.outer(stretch, stretch)
    else:
        if kind.storage == "tied":
            spreads = np.average(spreads, 0, coarse.counts)[None]
        spreads, whiten, *_ = fine.factor(spreads, Floor(np.zeros(means.shape[1]), 1e-12))
        roots = _square_roots(whiten.mT @ coarse.covariances @ whiten)
        stretch = kind.take(spreads @ whiten @ roots @ whiten.mT, labels)
        apart, covariances = (
            np.vecdot(stretch, apart[:, None]),
            stretch @ covariances @ stretch.mT,
        )
    counts = counts * (coarse.counts / totals)[labels]
    return _occupied(Clusters(counts, coarse.means[labels] + apart, covariances))


def _square_roots(matrices: NDArray) -> NDArray:
    values, axes = np.linalg.eigh(matrices)
    return (axes * np.sqrt(np.maximum(values, 0))[:, None]) @ axes.mT


def condense(clusters: Clusters, count: int, variances: NDArray) -> Clusters:
    """Merge the most similar clusters until `count` are left.

    The cost is Ward's (1963), with the Gaussians' symmetric Kullback-Leibler divergence as
    the squared distance: that tells a narrow cluster from a wide one around it. `variances`
    (d,) are typical of components, and differences far below them hardly count.
    """
    while (excess := len(clusters.counts) - count) > 0:
        costs = _divergences(clusters, np.sqrt(variances))
        costs /= np.add.outer(1 / clusters.counts, 1 / clusters.counts)
        np.fill_diagonal(costs, np.inf)
        nearest, is_free, pairs = costs.argmin(axis=1), np.ones(len(costs), bool), []
        for one in np.argsort(costs.min(axis=1), kind="stable")[:excess]:
            if is_free[one] and is_free[nearest[one]]:
                pairs.append((one, nearest[one]))
                is_free[one] = is_free[nearest[one]] = False
        merged = merge(clusters.kind, *map(clusters.at, np.transpose(pairs)))
        clusters = join(clusters.at(is_free), merged)
    return clusters


def _divergences(clusters: Clusters, units: NDArray) -> NDArray:
    """Return twice the symmetric divergence (M, M) of each pair, once they are blurred."""
    kind, (count, d) = clusters.kind, clusters.means.shape
    means = (clusters.means - np.median(clusters.means, axis=0)) / units
    covariances = clusters.covariances / kind.outer(units[None], units[None])
    covariances, factors, *_ = kind.factor(
        kind.widened(covariances, _BLUR), Floor(np.full(d, _BLUR / 100), 1e-12)
    )
    precisions = kind.precisions(factors)
    pulls = kind.apply(precisions, means[..., None])[..., 0]
    squares = (covariances + kind.outer(means, means)).reshape(count, -1)
    one_way = precisions.reshape(count, -1) @ squares.T - 2 * pulls @ means.T
    one_way += np.vecdot(pulls, means)[:, None] - d
    return np.abs(one_way + one_way.T)


def synthetic_rows(clusters: Clusters, size: int, random: np.random.Generator) -> WeightedRows:
    """Draw at least `size` rows from the clusters' Gaussians, with exactly their moments."""
    counts, means, covariances = clusters
    d, is_diagonal = means.shape[1], clusters.kind.is_diagonal
    half = 4 if is_diagonal else max(4, d)  # rows come in sets, of this many mirrored pairs
    n_sets = np.ceil(counts * (size / (2 * half * counts.sum()))).astype(np.intp)
    sources = np.arange(len(counts)).repeat(n_sets)
    noise = random.standard_normal((len(sources), half, d))
    scales = np.sqrt(np.maximum(clusters.kind.variances(covariances), 0))
    if is_diagonal:
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)
    else:
        # A variance of mere rounding errors is no unit: its correlations could be far above 1.
        apart = means - np.average(means, 0, counts)
        spread = np.sqrt(np.average(apart**2 + scales**2, 0, counts))
        scales = np.where(scales > 0, np.maximum(scales, 1e-3 * spread), 0)
        inverse = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        roots = _square_roots(covariances * _FULL.outer(inverse, inverse))
        noise = np.linalg.qr(noise).Q @ roots[sources]
    noise *= np.sqrt(half) * scales[sources, None]
    rows = means[sources, None] + np.concat([noise, -noise], axis=1)
    weights = (counts / (2 * half * n_sets))[sources].repeat(2 * half)
    return WeightedRows(rows.reshape(-1, d), weights)
