"""Where an HMM's runs begin: random starts, and moves away from an optimum."""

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
from skhmmgmm._search.moves import Regrouping


class _Style(NamedTuple):
    """How a start sets its states' emissions apart. Each field has a value for each start.

    Labels only get noise. Numeric outcomes get clusters of the residuals too.
    """

    perturbation_scale: NDArray
    is_clustered: NDArray  # if not, states differ in slope or spread, and not in level
    is_k_means: NDArray  # if not, the clusters lie around random rows


# Starts take these three styles in turn,
_STYLES = _Style(
    np.array([1, 2, 0.5]), np.array([True, True, False]), np.array([False, True, False])
)
# and the chance of staying in a state. At 0, chains wander or alternate.
_STAY_PROBA = np.array([0.9, 0.6, 0.97, 0.0])
_MOST_CLUSTERED = 4096


def _jitter(
    block: Regression, leading: tuple[int, ...], random: np.random.Generator
) -> NDArray:
    """Return noise (*leading, Q, 1 + R) that moves each linear predictor by about 1."""
    tail_ratios = block.basis.tail_ratios
    noise = random.normal(size=(*leading, block.layout[-1], 1 + len(tail_ratios)))
    noise[..., 1:] /= tail_ratios * np.sqrt(len(tail_ratios))
    return block.basis.reduce(noise)


class Starts:
    """Makes random starts around the fit of a single state.

    Parameters
    ----------
    model : HMM
    pooled : Values
        That fit, in every state.
    excerpt : Sequences
    random : Generator
    """

    def __init__(
        self, model: HMM, pooled: Values, excerpt: Sequences, random: np.random.Generator
    ) -> None:
        self._model, self._pooled, self._random = model, pooled, random
        self._residuals: dict[Any, Sample] = {}
        for emission, (block, *_) in model.emissions.items():
            if (outcomes := emission.linearised(excerpt.targets)) is not None:
                rows = np.flatnonzero(~np.isnan(outcomes).all(axis=1))[:_MOST_CLUSTERED]
                design = read_design(excerpt, rows, block.basis.inputs)
                residuals = (
                    outcomes[rows] - (block.basis.expand(pooled[block][0, 0]) @ design).T
                )
                residuals = residuals if len(rows) else np.zeros((1, emission.n_means))
                self._residuals[block] = Sample(
                    WeightedRows(residuals, np.ones(len(residuals)))
                )

    def draw(self, numbers: NDArray) -> NDArray:
        """Return positions (B, P). A start's number sets its style."""
        model, style = (
            self._model,
            _Style(*(field.take(numbers, mode="wrap") for field in _STYLES)),
        )
        values = {block: array.repeat(len(numbers), 0) for block, array in self._pooled.items()}
        values[model.transition][..., 0] = self._transition_logits(numbers)
        for block, *others in model.emissions.values():
            noise = _jitter(block, (len(numbers), model.n_states), self._random)
            noise *= style.perturbation_scale[:, None, None, None]
            if block in self._residuals:
                self._spread_over_clusters(values, block, others, noise, style)
            else:
                values[block] += noise
        return model.space.flatten(values)

    def _transition_logits(self, numbers: NDArray) -> NDArray:
        n_states, stay = (
            self._model.n_states,
            _STAY_PROBA.take(numbers, mode="wrap")[:, None, None],
        )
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
                values[other] = (
                    other.kind.from_variances(within, n_states).T * np.exp(shifts.T)
                ).T
            else:
                values[other] += shifts[..., None, None] * (other.link != "identity") / 2


def _softened(coef: NDArray) -> NDArray:
    """Return softmax coefficients (..., C, 1 + R) under which no class is hopeless."""
    coef = coef - coef.mean(axis=-2, keepdims=True)
    steepest = np.abs(coef[..., 1:]).max(axis=(-2, -1), keepdims=True, initial=0)
    coef[..., 1:] /= np.maximum(1, steepest / 4)
    coef[..., 0] = np.maximum(coef[..., 0], coef[..., 0].max(axis=-1, keepdims=True) - 5)
    return coef


class SearchMoves:
    """Makes starts that differ from one run's optimum in ways that no small step reaches."""

    def __init__(self, model: HMM, position: NDArray, random: np.random.Generator) -> None:
        self._model, self._random = model, random
        values = model.space.split(position.copy())
        self._resolutions = {}
        for (emission, (block, *_)), arrays in zip(
            model.emissions.items(), model.parameters(values)[0].emissions, strict=True
        ):
            noise = np.broadcast_to(emission.intercept_resolution(arrays), (1, *block.layout))[
                0, ..., None
            ]
            self._resolutions[block] = (
                noise if block.link == "identity" else np.minimum(noise, 1)
            )
        for block in model.regressions:
            if block.link == "softmax":
                values[block] = _softened(values[block])
        self._values = values

    def _separate(self, values: Values, block: Regression, twins: NDArray) -> None:
        """Move two states apart in a random direction, in place."""
        noise = 0.7 * _jitter(block, (), self._random) * self._resolutions[block][twins[0]]
        values[block][0, twins] += [noise, -noise]

    def split_and_drop(self, regrouping: Regrouping) -> NDArray:
        """Give up one state, and split another in two; return (1, P)."""
        model, (order, twins) = self._model, regrouping
        values = model.reordered(self._values, order)
        values[model.transition][0, twins, twins[::-1], 0] -= self._random.choice(
            [3.0, 3.0, 0.0]
        )
        for block in self._resolutions:
            self._separate(values, block, twins)
        return model.space.flatten(values)

    def shake(self) -> NDArray:
        """Keep the states, and redraw some of their emissions; return (1, P)."""
        values, random = (
            {block: array.copy() for block, array in self._values.items()},
            self._random,
        )
        for block in self._resolutions:
            if block.link != "softmax":
                self._separate(values, block, random.permutation(self._model.n_states)[:2])
                continue
            # Forget which states give the rarer labels, since a state never regains one.
            logits = values[block][0, ..., 0]
            logits -= logits.max(axis=1, keepdims=True)
            is_forgotten = random.random(logits.shape[1]) > np.exp(logits.max(axis=0)) / 2 + 0.3
            logits[:, is_forgotten] = random.normal(-3, 1.5, (len(logits), is_forgotten.sum()))
        return self._model.space.flatten(values)
