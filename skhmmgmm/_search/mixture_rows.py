"""What the search asks of a mixture's rows besides passes, on any core."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from skhmmgmm._backends.mixture import Gaussians, HeldRows, MixtureData, WeightedRows
from skhmmgmm._backends.sampling import allot
from skhmmgmm._runtime.arrays import add_up, to_numpy
from skhmmgmm._search.rescue import keep_lowest, lowest

WEIGHT_TYPES = "auto", "frequency", "sampling"


def draw(data: MixtureData, size: int, random: np.random.Generator) -> WeightedRows:
    """Return about `size` random rows that stand for all; all of weight, if no more."""
    if data.n_weighted <= size:
        return data.reduce(_weighted_rows, _joined)
    counts = allot(np.array(data.part_weights), size, random)
    seeds = random.integers(2**63, size=len(counts))
    return data.reduce(partial(_draw, data.total_weight / size), _joined, counts, seeds)


def _joined(parts: list[WeightedRows]) -> WeightedRows:
    return WeightedRows(*map(np.concat, zip(*parts, strict=True)))


def _weighted_rows(held: HeldRows) -> WeightedRows:
    weights = held.weights
    return held.take(np.arange(held.shape[0]) if weights is None else np.flatnonzero(weights))


def _draw(share: float, held: HeldRows, count: int, seed: int) -> WeightedRows | None:
    """Draw rows that weigh `count` shares in all, to make up for parts that get none."""
    if not count:
        return None
    random = np.random.default_rng(seed)
    if held.n_weighted <= count:
        values, weights = _weighted_rows(held)
    elif held.weights is None:
        places = random.choice(held.shape[0], count, replace=False, shuffle=False)
        values, weights = held.take(np.sort(places))
    else:  # one draw from each of `count` stretches of equal weight
        cumulative = np.cumsum(held.weights)
        marks = (np.arange(count) + random.random(count)) * (cumulative[-1] / count)
        places, weights = np.unique(np.searchsorted(cumulative, marks), return_counts=True)
        values = held.take(np.minimum(places, held.shape[0] - 1)).values
    return WeightedRows(values, weights * (count * share / weights.sum()))


def least_likely(data: MixtureData, gaussians: Gaussians, size: int) -> WeightedRows:
    """Return up to `size` rows of positive weight with the lowest density."""
    found = data.reduce(partial(_least_likely, gaussians, size), partial(keep_lowest, size))
    return WeightedRows(*found[1:])


def _least_likely(gaussians: Gaussians, size: int, held: HeldRows) -> tuple[NDArray, ...]:
    found = []
    for slab in held.slabs(1):
        densities = to_numpy(slab.rows(gaussians, "log_density"))
        if slab.weights is not None:
            densities[slab.weights == 0] = np.inf
        places = lowest(densities, size)
        found.append((densities[places], *slab.take(places)))
    return keep_lowest(size, found)


def entropy(data: MixtureData, gaussians: Gaussians) -> float:
    """Return the weighted mean of the entropies of the rows' posteriors."""
    return float(data.reduce(partial(_entropy, gaussians))) / data.total_weight


def _entropy(gaussians: Gaussians, held: HeldRows) -> NDArray:
    return add_up(
        slab.total(entr(to_numpy(slab.rows(gaussians, "proba"))).sum(axis=1))
        for slab in held.slabs(len(gaussians.weights))
    )


class WeightSums(NamedTuple):
    """The sum of some weights, how many are not whole numbers, and each part's 2-norm."""

    total: float
    n_fractional: int
    norms: list[float]

    @property
    def norm(self) -> float:
        """The root of the sum of squares."""
        return math.hypot(*self.norms)

    def are_counts(self, weight_type: str) -> bool:
        """Tell frequencies from sampling weights."""
        return weight_type == "frequency" or (weight_type == "auto" and not self.n_fractional)

    def sample_size(self, weight_type: str) -> float:
        """Return the sum of counts, or the effective size of sampling weights (Kish 1965)."""
        return self.total if self.are_counts(weight_type) else (self.total / self.norm) ** 2


def weight_sums(held: HeldRows) -> WeightSums:
    """Return a part's sums. Those of parts add up."""
    total, weights = held.total_weight, held.weights
    if weights is None or not total:
        return WeightSums(total, 0, [math.sqrt(total)])
    norm = total * math.sqrt(np.square(weights / total).sum())
    return WeightSums(total, int(np.count_nonzero(weights != weights.round())), [norm])


def squared_shares(data: MixtureData, batch: Gaussians, norm: float) -> NDArray:
    """Return each component's share (B, K) of the squared weights, whose 2-norm is given."""
    return data.reduce(partial(_squared_shares, batch, norm))


def _squared_shares(batch: Gaussians, norm: float, held: HeldRows) -> NDArray:
    weights = np.ones(held.shape[0]) if held.weights is None else held.weights
    return held.reweighted(np.square(weights / norm)).statistics(batch).counts


def observed_weights(data: MixtureData) -> NDArray:
    """Return the weight (d,) of the rows that have a value in each column."""
    if not data.has_missing:
        return np.full(data.shape[1], data.total_weight)
    return data.reduce(_observed_weights)


def _observed_weights(held: HeldRows) -> NDArray:
    return add_up(slab.total(slab.X == slab.X) for slab in held.slabs(held.shape[1]))
