"""The Gaussian mixture's parameters, and EM's update (Dempster, Laird & Rubin 1977)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import Gaussians, MixtureStatistics
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Floor

# An empty component counts as this share of the rows, so that it can be divided by.
_LEAST_SHARE = float(np.finfo(float).eps) ** 2


class Mixture(NamedTuple):
    """Weights (..., K), means (..., K, d) and the first fields of `Factored`."""

    weights: NDArray
    means: NDArray
    covariances: NDArray
    factors: NDArray
    n_collapsed: NDArray

    def at(self, index: Any) -> "Mixture":
        """Index the batch axis: 0 gives the first mixture, and None makes a batch of one."""
        return Mixture(*[array[index] for array in self])


@dataclass(frozen=True)
class MixtureModel:
    """A covariance type, regularised by a `floor` or by adding a `ridge`.

    Methods take one mixture or a batch, unless they say otherwise.
    """

    kind: CovarianceType
    floor: Floor | None
    ridge: float
    dtype: Any

    def gaussians(self, mixture: Mixture) -> Gaussians:
        """Return what a core needs."""
        return Gaussians(mixture.weights, mixture.means, mixture.factors, self.kind.storage)

    def rounded(self, means: NDArray) -> NDArray:
        """Return means as a core holds them, since its statistics are about those."""
        return (
            means if self.dtype == np.float64 else means.astype(self.dtype).astype(np.float64)
        )

    def build(
        self, weights: NDArray, means: NDArray, covariances: NDArray
    ) -> tuple[Mixture, NDArray[np.bool_]]:
        """Normalise the weights and factor the covariances; also tell where that worked."""
        covariances, factors, n_collapsed, is_valid = self.kind.factor(covariances, self.floor)
        weights = weights / np.add.reduce(weights, -1, keepdims=True)
        return Mixture(
            weights, self.rounded(means), covariances, factors, n_collapsed
        ), is_valid

    def require(self, weights: NDArray, means: NDArray, covariances: NDArray) -> Mixture:
        """Do as `build`, or explain why not."""
        mixture, is_valid = self.build(weights, means, covariances)
        if np.count_nonzero(is_valid) == is_valid.size:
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
        self, means: NDArray, statistics: MixtureStatistics
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Take the M step: return counts, means and covariances, from sums about `means`."""
        _, counts, shifts, scatters = statistics
        counts = np.maximum(counts, _LEAST_SHARE * counts.item(counts.argmax()))
        steps = shifts / counts[..., None]
        covariances = self.kind.estimate(scatters - self.kind.outer(shifts, steps), counts)
        if self.ridge:
            covariances = self.kind.widened(covariances, self.ridge)
        return counts, means + steps, covariances

    def absorb(self, mixture: Mixture, new: MixtureStatistics, rate: float) -> Mixture:
        """Take a step of online EM, in which the new rows have the share `rate`."""
        kind, covariances = self.kind, mixture.covariances
        counts = mixture.weights * (
            np.add.reduce(new.counts, -1)[..., None] * ((1 - rate) / rate)
        )
        if self.ridge:
            covariances = kind.widened(covariances, -self.ridge)
        scatters = new.scatters + covariances * kind.divisors(counts)
        both = new._replace(counts=new.counts + counts, scatters=scatters)
        return self.require(*self.estimate(mixture.means, both))

    def reordered(self, mixture: Mixture, order: NDArray) -> Mixture:
        """Select or renumber one mixture's components."""
        weights, means, *rest = mixture
        places = self.kind.covariance_places(order)
        return Mixture(weights[order], means[order], *[array[places] for array in rest])

    def without(self, mixture: Mixture, component: Any) -> Mixture:
        """Drop one of a mixture's components."""
        others = self.reordered(mixture, np.delete(np.arange(len(mixture.weights)), component))
        return others._replace(weights=others.weights / others.weights.sum())

    def converted(self, kind: CovarianceType, mixture: Mixture) -> Mixture:
        """Return the nearest to one mixture whose covariances are of another `kind`."""
        weights, means, covariances, *_ = mixture
        scatters = self.kind.from_matrices(
            kind.as_matrices(covariances) * weights[:, None, None]
        )
        if self.kind.storage == "tied":
            scatters = scatters.sum(axis=0, keepdims=True)
        return self.require(weights, means, self.kind.estimate(scatters, weights))

    def split(self, mixture: Mixture, twins: NDArray, random: np.random.Generator) -> Mixture:
        """Part two copies of a component, in one mixture, along its widest axis."""
        weights, means, covariances = (
            mixture.weights.copy(),
            mixture.means.copy(),
            mixture.covariances,
        )
        weights[twins] /= 2
        # Power iteration turns the cut towards where this component exceeds the others.
        covariance = self.kind.take(covariances, twins[:1])
        usual = np.median(self.kind.variances(covariances), axis=0)[:, None]
        cut = random.standard_normal(usual.shape) * np.sqrt(usual)
        for _ in range(6):
            pull = cut / usual
            cut = self.kind.apply(covariance, pull[None])[0]
            cut /= np.sqrt(np.vdot(cut, pull))  # one standard deviation long
        means[twins] += np.concat([cut.T, -cut.T])
        return self.require(weights, means, covariances)


def n_parameters(kind: CovarianceType, n_components: int, d: int) -> int:
    """Count a mixture's free parameters."""
    return kind.n_parameters(n_components, d) + n_components * (d + 1) - 1
