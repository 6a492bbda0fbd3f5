"""Moves away from an HMM's optimum, in ways that no small step reaches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._model.blocks import Regression
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.space import Values
from skhmmgmm._search.hmm_starts import jitter
from skhmmgmm._search.moves import Regrouping, regrouping


def _softened(coef: NDArray) -> NDArray:
    """Return softmax coefficients (..., C, 1 + R) under which no class is hopeless."""
    coef = coef - coef.mean(axis=-2, keepdims=True)
    steepest = np.abs(coef[..., 1:]).max(axis=(-2, -1), keepdims=True, initial=0)
    coef[..., 1:] /= np.maximum(1, steepest / 4)
    coef[..., 0] = np.maximum(coef[..., 0], coef[..., 0].max(axis=-1, keepdims=True) - 5)
    return coef


class SearchMoves:
    """Makes starts that differ from one run's optimum, given its `HMMDetails`."""

    def __init__(self, model: HMM, details: Any, random: np.random.Generator) -> None:
        self._model, self._random, self._occupancy = model, random, details.occupancy[0]
        values = model.space.split(details.position.copy())
        parameters, *_ = model.parameters(values)
        self._resolutions, self._widths = {}, np.ones(model.n_states)
        for (emission, (block, *_)), arrays in zip(
            model.emissions.items(), parameters.emissions, strict=True
        ):
            (steps,) = emission.intercept_resolution(arrays) * np.ones((1, *block.layout))
            if block.link == "identity":
                self._widths *= np.exp(np.log(steps).mean(axis=1))
            else:
                steps = np.minimum(steps, 1)
            self._resolutions[block] = steps
        for block in model.regressions:
            if block.link == "softmax":
                values[block] = _softened(values[block])
        self._values = values

    def promising_regroupings(self, count: int) -> list[Regrouping]:
        """Draw different ones, favouring a light state to drop and a wide one to split."""
        log_shares = np.log(self._occupancy + 1)
        promise = 3 * (log_shares + np.log(self._widths) - log_shares[:, None])
        promise += self._random.gumbel(size=promise.shape)  # then the top ones are a draw
        np.fill_diagonal(promise, -np.inf)
        chosen = np.argsort(-promise, axis=None)[: min(count, promise.size - len(promise))]
        return [regrouping(len(promise), *divmod(cell, len(promise))) for cell in chosen]

    def _separate(self, values: Values, block: Regression, twins: NDArray) -> None:
        """Move two states apart in a random direction, in place."""
        resolution = self._resolutions[block][twins[0], :, None]
        noise = 0.7 * resolution * jitter(block, (), self._random)
        values[block][0, twins] += [noise, -noise]

    def split_and_drop(self, regrouping: Regrouping) -> NDArray:
        """Give up one state, and split another in two; return (1, P)."""
        model, (order, twins) = self._model, regrouping
        if model.transition.offset is None:
            values = model.reordered(self._values, order)
            values[model.transition][0, twins, twins[::-1], 0] -= self._random.choice([3, 3, 0])
        else:  # under a mask the chain stays, and the emissions move up beside the twins
            values = model.reordered(self._values, np.sort(order))
            values |= {block: self._values[block] for block in (model.start, model.transition)}
            twins = np.flatnonzero(np.sort(order) == twins[0])
        for block in self._resolutions:
            self._separate(values, block, twins)
        return model.space.flatten(values)

    def shake(self) -> NDArray:
        """Keep the states, and redraw some of their emissions; return (1, P)."""
        values = {block: array.copy() for block, array in self._values.items()}
        random = self._random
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
