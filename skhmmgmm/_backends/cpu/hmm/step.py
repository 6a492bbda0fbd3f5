"""The forward recursion one row at a time, for live use.

Its cost is all in calls, not arithmetic, so the chain's part is one scalar kernel.
Beliefs are log-probabilities of the states; empty before the first row.
"""

from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.operations import NUMPY
from skhmmgmm._backends.hmm import Parameters, Structure
from skhmmgmm._backends.tables import public_table, start_table
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel, subroutine


@subroutine
def _normalised(logits: Array) -> bool:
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
    belief: Array, x: Array, coef: Array, features: Array, emitted: Array
) -> tuple[Array, Array]:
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
def _condition(predicted: Array, log_likelihood: Array) -> Array:
    belief = np.empty(predicted.size)
    for k in range(belief.size):
        belief[k] = predicted[k] + log_likelihood[k, 0]
    return belief if _normalised(belief) else predicted


@kernel
def _mix(predicted: Array, means: Array) -> Array:
    mixed = np.zeros(means.shape[1])
    for k in range(predicted.size):
        share = np.exp(predicted[k])
        for q in range(mixed.size):
            mixed[q] += share * means[k, q, 0]
    return mixed


class RowFilter:
    """Steps a belief under fixed parameters, whose inputs are read as they are."""

    def __init__(self, structure: Structure, parameters: Parameters) -> None:
        self._structure, self._parameters = structure, parameters
        emitted = structure.emission.features
        self._move = parameters.transition, structure.transition.features, emitted
        self._read: dict[tuple[float, ...], list[Any]] = {}

    def _start(self, x: Array) -> tuple[Array, Array, Array]:
        structure = self._structure
        design = np.append(1, x[structure.start.features])[:, None]
        with np.errstate(all="ignore"):
            logits = start_table(structure, self._parameters, design, NUMPY).log_proba
        return logits, structure.start.features[:0], structure.emission.features

    def means(self, belief: Array, x: Array) -> Array:
        """Return the next row's class probabilities or expected outcomes (sum of Q,)."""
        predicted, design = _predict(belief, x, *self._move if belief.size else self._start(x))
        table = public_table(self._structure, self._parameters, "emission", design, NUMPY)
        return _mix(predicted, table)

    def update(self, belief: Array, x: Array, targets: list[float]) -> Array:
        """Return the belief after a row; NaN targets are unknown."""
        belief, design = _predict(belief, x, *self._move if belief.size else self._start(x))
        emissions, key = self._structure.emissions, tuple(targets)
        outcomes = self._read.get(key)
        if outcomes is None:
            column = np.array(targets)[:, None]
            outcomes = [emission.read(column, design, NUMPY) for emission in emissions]
            if len(self._read) < 256:  # labels and counts recur
                self._read[key] = outcomes
        terms = [
            emission.log_likelihood(own, design, read, NUMPY)[0]
            for emission, own, read in zip(
                emissions, self._parameters.emissions, outcomes, strict=True
            )
        ]
        return _condition(belief, sum(terms[1:], terms[0]))
