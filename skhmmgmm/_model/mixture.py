"""The Gaussian mixture: its parameters, EM's update and the slope of its likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._backends.mixture import Gaussians, MixtureData, MixtureStatistics, log_peaks
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.point import logarithmic_mean, resolution_of
from skhmmgmm._runtime.arrays import Array, add_up

_EPSILON = float(np.finfo(float).eps)
_MOST_MENDING_STEPS = 20


class Mixture(NamedTuple):
    """`Gaussians`, followed by the other fields of `Factored`."""

    weights: Array
    means: Array
    covariances: Array
    factors: Array
    n_held: Array

    @property
    def gaussians(self) -> Gaussians:
        """What a core needs."""
        return Gaussians(self.weights, self.means, self.factors)


@dataclass(frozen=True)
class MixtureModel:
    """A covariance type, regularised by a `floor` or by adding a `ridge`."""

    kind: CovarianceType
    floor: Floor | None
    ridge: float
    dtype: Any

    def build(self, weights: Array, means: Array, covariances: Array) -> Mixture | None:
        """Factor the covariances; None if that is impossible."""
        factored = self.kind.factor(covariances, self.floor)
        if factored is None:
            return None
        if self.dtype != np.float64:  # statistics must be about the means as computed
            means = means.astype(self.dtype).astype(np.float64)
        return Mixture(weights / weights.sum(), means, *factored)

    def require(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        """Do as `build`, or explain why not."""
        mixture = self.build(weights, means, covariances)
        if mixture is not None:
            return mixture
        if not np.isfinite(covariances).all():
            raise ValueError(
                f"The squares of X's values overflow {self.dtype}. Rescale X, remove "
                "its most extreme values, or pass float64."
            )
        raise ValueError(
            "A component collapsed onto a few points or a flat subspace, so its "
            "covariance cannot be inverted. Use reg_covar='auto', a larger reg_covar "
            "or fewer components."
        )

    def estimate(
        self, means: Array, statistics: MixtureStatistics
    ) -> tuple[Array, Array, Array]:
        """Return counts, means and covariances from statistics taken about `means`."""
        _, counts, shifts, scatters = statistics
        counts = np.maximum(counts, _EPSILON * _EPSILON * counts.max())
        steps = shifts / counts[:, None]
        covariances = self.kind.average(scatters - self.kind.outer(shifts, steps), counts)
        if self.ridge:
            self.kind.widen(covariances, self.ridge)
        return counts, means + steps, covariances

    def update(self, means: Array, statistics: MixtureStatistics) -> Mixture:
        """Take EM's M step."""
        return self.require(*self.estimate(means, statistics))

    def absorb(self, mixture: Mixture, batch: MixtureStatistics, rate: float) -> Mixture:
        """Take a step of online EM, in which the batch has the share `rate`."""
        counts = mixture.weights * (batch.counts.sum() * (1 - rate) / rate)
        covariances = mixture.covariances.copy()
        self.kind.widen(covariances, -self.ridge)
        past = MixtureStatistics(0, counts, 0, covariances * self.kind.counts(counts))
        return self.update(mixture.means, add_up([past, batch]))

    def reordered(self, mixture: Mixture, order: Array) -> Mixture:
        """Renumber the components."""
        shared = (self.kind.take(array, order) for array in mixture[2:])
        return Mixture(mixture.weights[order], mixture.means[order], *shared)

    def regrouped(self, mixture: Mixture, random: np.random.Generator) -> Mixture:
        """Give up the lightest component, and split in two one that is heavy and broad."""
        order = np.arange(len(mixture.weights))
        reach = 3 * np.log(mixture.weights + 1e-300) - log_peaks(mixture.gaussians)
        reach[mixture.weights.argmin()] = -np.inf
        twins = [reach.argmax(), mixture.weights.argmin()]
        order[twins] = twins[0]
        weights, means, covariances, *_ = self.reordered(mixture, order)
        weights[twins] /= 2
        # Power iteration turns the cut towards where this component exceeds the others.
        own = self.kind.take(covariances, twins[:1])
        usual = np.median(self.kind.variances(covariances), axis=0)[:, None]
        cut = random.standard_normal(usual.shape) * np.sqrt(usual)
        for _ in range(6):
            pull = cut / usual
            cut = self.kind.apply(own, pull[None])[0]
            cut /= np.sqrt(np.vdot(cut, pull))  # one standard deviation long
        means[twins] += np.concat([cut.T, -cut.T])
        return self.require(weights, means, covariances)


def n_parameters(kind: CovarianceType, n_components: int, d: int) -> int:
    """Count a mixture's free parameters."""
    return kind.n_parameters(n_components, d) + n_components * (d + 1) - 1


class MixturePoint:
    """A `Point` whose position is log-weights, means and covariances."""

    def __init__(self, model: MixtureModel, data: MixtureData, mixture: Mixture) -> None:
        self.model, self.data, self.mixture = model, data, mixture
        self.statistics = data.statistics(mixture.gaussians)
        self.objective = self.statistics.log_likelihood / data.total_weight
        self.resolution = resolution_of(
            mixture.means.shape[1] + abs(self.objective), data.dtype
        )

    @cached_property
    def following(self) -> Mixture:
        """The parameters after EM's step."""
        return self.model.update(self.mixture.means, self.statistics)

    @property
    def n_collapsed(self) -> int:
        return int(self.following.n_held.sum())

    def has_idle_component(self) -> bool:
        """Tell if the lightest component gains little more than BIC would charge."""
        (count, d), n_rows = self.mixture.means.shape, self.data.total_weight
        others = self.model.reordered(self.mixture, np.argsort(self.mixture.weights)[1:])
        others = others._replace(weights=others.weights / others.weights.sum())
        gain = self.statistics.log_likelihood - self.data.log_likelihood(others.gaussians)
        return bool(gain < n_parameters(self.model.kind, count, d) / count * np.log(n_rows))

    @cached_property
    def position(self) -> Array:
        weights, means, covariances, *_ = self.mixture
        return _join(np.log(np.maximum(weights, 1e-300)), means, covariances)

    @cached_property
    def gradient(self) -> Array:
        # Read off EM's step, so that it vanishes where floor or ridge stop EM.
        kind, now, then = self.model.kind, self.mixture, self.following
        precisions = kind.precisions(now.factors)
        steps = then.means - now.means
        shifts = steps * then.weights[:, None]
        excess = (then.covariances - now.covariances) * kind.counts(then.weights)
        return _join(
            then.weights - now.weights,
            kind.apply(precisions, shifts[..., None]),
            kind.sandwich(precisions, excess + kind.outer(shifts, steps)) / 2,
        )

    def precondition(self, vector: Array) -> Array:
        kind, now, shares = self.model.kind, self.mixture, self.following.weights
        logits, means, covariances = self._split(vector)
        return _join(
            logits / logarithmic_mean(shares, now.weights + 1e-300),
            kind.apply(now.covariances, (means / shares[:, None])[..., None]),
            kind.sandwich(now.covariances, covariances) * (2 / kind.counts(shares)),
        )

    def _split(self, vector: Array) -> tuple[Array, Array, Array]:
        weights, means, covariances, *_ = self.mixture
        first, second = weights.size, weights.size + means.size
        return (
            vector[:first],
            vector[first:second].reshape(means.shape),
            vector[second:].reshape(covariances.shape),
        )

    def updated(self) -> "MixturePoint":
        point, least = self, self.objective - 100 * self.resolution
        # Under a floor, only rounding makes EM's step lose. After a mean has let go of a far
        # outlier, further steps mend that; at a covariance as thin as rounding, the run ends.
        for _ in range(_MOST_MENDING_STEPS):
            point = MixturePoint(self.model, self.data, point.following)
            if self.model.floor is None or not point.objective < least:
                return point
        self.following = self.mixture
        return self

    def moved(self, step: Array) -> "MixturePoint | None":
        logits, means, covariances = self._split(self.position + step)
        if covariances.ndim == 3:
            covariances = (covariances + covariances.mT) / 2
        mixture = self.model.build(np.exp(logits - logits.max()), means, covariances)
        # Only EM's own steps may take a component down to the floor.
        if mixture is None or (mixture.n_held > self.mixture.n_held).any():
            return None
        return MixturePoint(self.model, self.data, mixture)


def _join(*arrays: Array) -> Array:
    return np.concat(arrays, axis=None)
