"""Random starts for an HMM, around the fit of a single state."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._backends.mixture import WeightedRows
from skhmmgmm._backends.reading import read_design
from skhmmgmm._model.blocks import Covariances, Regression
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.partition import Sample, k_means
from skhmmgmm._model.space import Values


class _Style(NamedTuple):
    """How a start sets its states' emissions apart. Each field has a value for each start.

    Labels only get noise. Numeric outcomes get clusters of the residuals too.
    """

    perturbation_scale: NDArray
    is_clustered: NDArray  # if not, states differ in slope or spread, and not in level
    is_k_means: NDArray  # if not, the clusters lie around random rows


# Starts take these three styles in turn,
_STYLES = _Style(
    np.array([1, 0.5, 2]), np.array([True, False, True]), np.array([False, False, True])
)
# and the chance of staying in a state. At 0, chains wander or alternate.
_STAY_PROBA = np.array([0.9, 0.6, 0.97, 0.0])
_MOST_CLUSTERED = 4096


def jitter(block: Regression, leading: tuple[int, ...], random: np.random.Generator) -> NDArray:
    """Return noise (*leading, Q, 1 + R) that moves each linear predictor by about 1."""
    tail_ratios = block.basis.tail_ratios
    noise = random.normal(size=(*leading, block.layout[-1], 1 + len(tail_ratios)))
    noise[..., 1:] /= tail_ratios * np.sqrt(len(tail_ratios))
    return block.basis.reduce(noise)


def pooled_residuals(model: HMM, pooled: Values, excerpt: Sequences) -> Values:
    """Return each numeric regression's residuals (n, Q), on the scale of its predictors."""
    residuals: Values = {}
    for emission, (block, *_) in model.emissions.items():
        if (outcomes := emission.linearised(excerpt.targets)) is not None:
            design = read_design(excerpt, slice(None), block.basis.inputs)
            residuals[block] = outcomes - (block.basis.expand(pooled[block][0, 0]) @ design).T
    return residuals


class Starts:
    """Makes random starts, given a single state's fit in every state, and its residuals."""

    def __init__(
        self, model: HMM, pooled: Values, residuals: Values, random: np.random.Generator
    ) -> None:
        self._model, self._pooled, self._random = model, pooled, random
        self._residuals: dict[Any, Sample] = {}
        for block, values in residuals.items():
            known = values[~np.isnan(values).all(axis=1)]
            known = known[:: 1 + len(known) // _MOST_CLUSTERED]
            known = known if len(known) else np.zeros_like(values[:1])
            self._residuals[block] = Sample(WeightedRows(known, np.ones(len(known))))

    def draw(self, numbers: NDArray) -> NDArray:
        """Return positions (B, P). A start's number sets its style."""
        model = self._model
        style = _Style(*(field.take(numbers, mode="wrap") for field in _STYLES))
        values = {block: array.repeat(len(numbers), 0) for block, array in self._pooled.items()}
        values[model.transition][..., 0] = self._transition_logits(numbers)
        for block, *others in model.emissions.values():
            noise = jitter(block, (len(numbers), model.n_states), self._random)
            noise *= style.perturbation_scale[:, None, None, None]
            if block in self._residuals:
                self._spread_over_clusters(values, block, others, noise, style)
            else:
                values[block] += noise
        return model.space.flatten(values)

    def _transition_logits(self, numbers: NDArray) -> NDArray:
        n_states = self._model.n_states
        stay = _STAY_PROBA.take(numbers, mode="wrap")[:, None, None]
        noise = self._random.normal(size=(len(numbers), n_states, n_states))
        staying = np.where(stay > 0, np.log((n_states - 1) * stay / (1 - stay)), -1)
        return noise * np.where(stay > 0, 0.3, 1.5) + staying * np.eye(n_states)

    def _spread_over_clusters(
        self,
        values: Values,
        block: Regression,
        others: list[Any],
        noise: NDArray,
        style: _Style,
    ) -> None:
        """Put the states' intercepts and spreads on clusters of the residuals, in place."""
        sample, n_states, random = self._residuals[block], self._model.n_states, self._random
        scales, is_clustered, is_k_means = style
        units = np.tile(sample.scales, (len(scales), 1))
        seeds = sample.seeds(n_states, units, is_k_means, random)
        counts, means, variances = k_means(
            sample.on_host, seeds, units, np.where(is_k_means, 4, 1)
        )
        noise *= np.multiply.outer(0.3 * ~is_k_means, sample.scales)[:, None, :, None]
        noise[is_clustered, ..., 0] = means[is_clustered]
        values[block] += noise
        within = (counts[:, None] @ variances)[:, 0] / counts.sum(axis=1, keepdims=True)
        # Clusters of equal values must leave room to move.
        within = np.where(~is_clustered[:, None] | (within <= 0), sample.scales**2, within)
        for other in others:
            shifts = random.normal(size=(len(scales), other.shape[0])) * ~is_clustered[:, None]
            if isinstance(other, Covariances):
                covariances = other.kind.from_variances(within, n_states)
                values[other] = (covariances.T * np.exp(shifts.T)).T
            else:
                values[other] += shifts[..., None, None] * (other.link != "identity") / 2
