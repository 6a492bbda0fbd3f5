"""A mixture's log-likelihood on some data, with its slope, for a batch of runs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import MixtureData
from skhmmgmm._model.mixture import Mixture, MixtureModel
from skhmmgmm._model.objective import (
    FAILED,
    Points,
    logarithmic_mean,
    replaced,
    resolution_of,
    take,
)

_MOST_MENDING_STEPS = 20


class MixtureDetails(NamedTuple):
    """The parameters at some `Points`, and those after EM's step from there."""

    current: Mixture
    following: Mixture


class MixtureObjective:
    """An `Objective` whose positions are log-weights, means and covariances."""

    has_exact_em = True

    def __init__(self, model: MixtureModel, data: MixtureData) -> None:
        self.model, self.data = model, data
        self._rounding = resolution_of(1.0, data.dtype)

    def at(self, batch: Mixture) -> Points:
        """Make a pass."""
        model, data = self.model, self.data
        statistics = data.statistics(model.gaussians(batch))
        value = statistics.log_likelihood / data.total_weight
        following, is_valid = model.build(*model.estimate(batch.means, statistics))
        n_collapsed = np.add.reduce(following.n_collapsed, 1)
        if np.count_nonzero(is_valid) < len(value):
            failed = np.flatnonzero(~is_valid)
            following, n_collapsed[failed] = replaced(following, failed, batch, failed), FAILED
            value[failed] = np.finfo(float).min
        resolution = (np.abs(value) + data.shape[1]) * self._rounding
        return Points(value, resolution, n_collapsed, MixtureDetails(batch, following))

    def result(self, point: Points) -> Mixture:
        """Return a single run's parameters after EM's step, or explain why that fails."""
        model, (current, following) = self.model, point.details
        if point.n_collapsed[0] == FAILED:
            statistics = self.data.statistics(model.gaussians(current))
            following = model.require(*model.estimate(current.means, statistics))
        return following.at(0)

    def coordinates(self, points: Points) -> tuple[NDArray, NDArray]:
        # The gradient is read off EM's step, so it vanishes where floor or ridge stop EM.
        kind, (now, then) = self.model.kind, points.details
        precisions, steps = kind.precisions(now.factors), then.means - now.means
        shifts = steps * then.weights[..., None]
        scatters = then.covariances * kind.divisors(then.weights) + kind.outer(shifts, steps)
        target = kind.estimate(scatters, then.weights)  # the M step, if the means stayed
        position = _join(np.log(np.maximum(now.weights, 1e-300)), now.means, now.covariances)
        return position, _join(
            then.weights - now.weights,
            kind.apply(precisions, shifts[..., None]),
            kind.gradient(now.covariances, precisions, target, then.weights),
        )

    def precondition(self, points: Points, vectors: NDArray) -> NDArray:
        kind, now, shares = (
            self.model.kind,
            points.details.current,
            points.details.following.weights,
        )
        logits, means, covariances = _split(vectors, now)
        return _join(
            logits / logarithmic_mean(shares, now.weights + 1e-300),
            kind.apply(now.covariances, (means / shares[..., None])[..., None]),
            kind.precondition(now.covariances, shares, covariances),
        )

    def limit(self, steps: NDArray, is_plain: NDArray) -> NDArray:
        return steps

    def try_positions(self, points: Points, positions: Any, is_plain: NDArray) -> Points:
        current, following = points.details
        if positions is None:
            return self._mended(points, self.at(following), is_plain)
        logits, means, covariances = _split(positions, current)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        batch, is_valid = self.model.build(weights, means, self.model.kind.project(covariances))
        is_valid &= (batch.n_collapsed <= current.n_collapsed).all(axis=1)
        if len(plain := is_plain.nonzero()[0]):
            batch = replaced(batch, plain, following, plain)
        runs = (is_valid | is_plain).nonzero()[0]
        if len(runs) == len(is_plain):
            trials = self.at(batch)
        else:
            trials = points._replace(value=np.full(len(is_plain), -np.inf))
            trials = replaced(trials, runs, self.at(take(batch, runs))) if len(runs) else trials
        return self._mended(points, trials, is_plain) if len(plain) else trials

    def _mended(self, points: Points, trials: Points, is_plain: NDArray) -> Points:
        """Go on from plain steps that lost, which under a floor only rounding can cause.

        After a mean has let go of a far outlier, further steps mend the loss. At a
        covariance as thin as rounding they do not, and the run ends where it was.
        """
        if self.model.floor is None:
            return trials
        least = points.value - 100 * points.resolution
        for n_steps in range(_MOST_MENDING_STEPS + 1):
            runs = ((trials.value < least) & is_plain).nonzero()[0]
            runs = runs[trials.n_collapsed[runs] != FAILED] if len(runs) else runs
            if not len(runs):
                break
            if n_steps < _MOST_MENDING_STEPS:
                further = self.at(take(trials.details.following, runs))
            else:
                value, resolution, _, (current, _) = take(points, runs)
                details = MixtureDetails(current, current)
                further = Points(value, resolution, current.n_collapsed.sum(axis=1), details)
            trials = replaced(trials, runs, further)
        return trials


def _join(logits: NDArray, means: NDArray, covariances: NDArray) -> NDArray:
    n_runs = len(logits)
    return np.concat((logits, means.reshape(n_runs, -1), covariances.reshape(n_runs, -1)), 1)


def _split(vectors: NDArray, like: Mixture) -> tuple[NDArray, NDArray, NDArray]:
    _, count, d = like.means.shape
    return (
        vectors[:, :count],
        vectors[:, count : count * (1 + d)].reshape(like.means.shape),
        vectors[:, count * (1 + d) :].reshape(like.covariances.shape),
    )
