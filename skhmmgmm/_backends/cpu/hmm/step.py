"""The forward recursion one row at a time, for live use.

Its cost is all in calls, not arithmetic, so the chain's part is one scalar kernel.
Beliefs are log-probabilities of the states; empty before the first row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.operations import NUMPY
from skhmmgmm._backends.hmm import Parameters, Structure
from skhmmgmm._runtime.jit import kernel, subroutine


@subroutine
def _normalised(logits: NDArray) -> bool:
    top, mass = -np.inf, 0.0
    for logit in logits:
        top = max(top, logit)
    for logit in logits:
        mass += np.exp(logit - top)
    for j in range(logits.size):
        logits[j] -= top + np.log(mass)
    return top > -np.inf


@kernel
def _predict(
    belief: NDArray, x: NDArray, coef: NDArray, features: NDArray, emitted: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the next row's log predicted states, and its emission design."""
    for value in x:
        if not np.isfinite(value):
            raise ValueError("x contains NaN or infinity. Impute or replace it.")
    predicted, logits = np.full(coef.shape[1], -np.inf), np.empty(coef.shape[1])
    for i in range(coef.shape[0]):
        for j in range(coef.shape[1]):
            logits[j] = coef[i, j, 0]
            for d in range(features.size):
                logits[j] += coef[i, j, d + 1] * x[features[d]]
        _normalised(logits)
        for j in range(coef.shape[1]):
            arrival = logits[j] + (belief[i] if belief.size else 0.0)
            predicted[j] = np.logaddexp(predicted[j], arrival)
    design = np.ones((1 + emitted.size, 1))
    for d in range(emitted.size):
        design[d + 1, 0] = x[emitted[d]]
    return predicted, design


@kernel
def _condition(predicted: NDArray, log_likelihood: NDArray) -> NDArray:
    belief = np.empty(predicted.size)
    for k in range(belief.size):
        belief[k] = predicted[k] + log_likelihood[0, k, 0]
    return belief if _normalised(belief) else predicted


@kernel
def _mix(predicted: NDArray, means: NDArray) -> NDArray:
    mixed = np.zeros(means.shape[1])
    for k in range(predicted.size):
        share = np.exp(predicted[k])
        for q in range(mixed.size):
            mixed[q] += share * means[k, q, 0]
    return mixed


class RowFilter:
    """Steps a belief under one run's parameters, whose inputs are read as they are."""

    def __init__(self, structure: Structure, parameters: Parameters) -> None:
        self._structure, self._parameters = structure, parameters
        self._move = parameters.transition[0], structure.transition.features
        self._outcomes: dict[tuple[float, ...], Any] = {}

    def _predict(self, belief: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        structure, move = self._structure, self._move
        if not belief.size:  # the start is a move, with no inputs, out of a single state
            design = np.append(1, x[structure.start.features])[:, None]
            with np.errstate(all="ignore"):
                start = tables.start_table(structure, self._parameters, design, NUMPY)
                move = start.log_proba[0], structure.start.features[:0]
        return _predict(belief, x, *move, structure.emission.features)

    def means(self, belief: NDArray, x: NDArray) -> NDArray:
        """Return the next row's class probabilities or expected outcomes (sum of Q,)."""
        predicted, design = self._predict(belief, x)
        table = tables.public_table(
            self._structure, self._parameters, "emission", design, NUMPY
        )
        return _mix(predicted, table)

    def update(self, belief: NDArray, x: NDArray, targets: list[float]) -> NDArray:
        """Return the belief after a row; NaN targets are unknown."""
        (predicted, design), key = self._predict(belief, x), tuple(targets)
        structure, outcomes = self._structure, self._outcomes.get(key)
        if outcomes is None:
            outcomes, _ = tables.read_targets(
                structure, np.array(targets)[:, None], design, NUMPY
            )
            if len(self._outcomes) < 256:  # labels and counts recur
                self._outcomes[key] = outcomes
        table, _ = tables.emission_table(structure, self._parameters, design, outcomes, NUMPY)
        return _condition(predicted, table)
