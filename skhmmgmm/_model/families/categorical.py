"""Class labels, and states that are known."""

from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.tables import Softmax, softmax, softmax_statistics
from skhmmgmm._model.families.base import Arrays, Excerpt, Family, Starter, jitter
from skhmmgmm._model.gaussian_draws import draw_classes
from skhmmgmm._model.regression import Basis, Preconditioner, softened, softmax_slope
from skhmmgmm._runtime.arrays import Array


class _Labels(NamedTuple):
    known: Array  # (U,)
    cells: Array  # (U,), in a state's table of logits, flattened
    one_hot: Array | None  # (C, U), if there are inputs


class Categorical(Family):
    """A softmax regression over the class codes in one target column."""

    has_reference = True

    def __init__(self, column: int, n_classes: int) -> None:
        self.column, self.n_classes = column, n_classes

    @property
    def n_means(self) -> int:
        return self.n_classes

    def read(self, targets: Array, design: Array, backend: Backend) -> _Labels:
        xp, codes = backend.xp, targets[self.column]
        known = codes == codes
        cells = xp.astype(xp.where(known, codes, 0.0), xp.int64)
        if design.shape[0] == 1:
            return _Labels(known, cells, None)
        one_hot = codes == xp.arange(self.n_classes, device=codes.device)[:, None]
        cells = cells * len(codes) + xp.arange(len(codes), device=codes.device)
        return _Labels(known, cells, xp.astype(one_hot, design.dtype))

    def log_likelihood(
        self, parameters: Arrays, design: Array, outcomes: _Labels, backend: Backend
    ) -> tuple[Array, Softmax]:
        table = softmax(parameters[0], design, backend)
        flat = table.logits.reshape(len(table.logits), -1)
        chosen = backend.xp.take(flat, outcomes.cells, axis=1)
        chosen -= table.log_normaliser[:, 0]
        return backend.xp.where(outcomes.known, chosen, 0.0), table

    def statistics(
        self,
        kept: Softmax,
        design: Array,
        outcomes: Any,
        posterior: Array,
        backend: Backend,
    ) -> Arrays:
        known, cells, one_hot = outcomes
        if one_hot is None:
            counts = backend.sum_by(posterior * known, cells, self.n_classes)[..., None]
        else:
            counts = posterior[:, None] * one_hot
        return softmax_statistics(kept.proba, design, counts)

    def means(self, parameters: Arrays, design: Array, backend: Backend) -> Array:
        return softmax(parameters[0], design, backend).proba

    def slope(
        self, arrays: Arrays, statistics: Arrays, basis: Basis
    ) -> list[tuple[Array, Preconditioner]]:
        return [softmax_slope(basis, *statistics)]

    def starter(
        self,
        pooled: Arrays,
        n_states: int,
        excerpt: Excerpt,
        random: np.random.Generator,
    ) -> Starter:
        return lambda random, boldness: (jitter(pooled[0], n_states, boldness, random),)

    def loosened(self, arrays: Arrays, random: np.random.Generator) -> Arrays:
        """Forget which states give the rarer labels: a state that lost one stays so."""
        coef = softened(arrays[0])
        coef[..., 0] -= coef[..., 0].max(axis=1, keepdims=True)
        forgotten = random.random(self.n_classes) > np.exp(coef[..., 0].max(axis=0)) / 2 + 0.3
        coef[:, forgotten, 0] = random.normal(-3, 1.5, (len(coef), forgotten.sum()))
        return (coef,)

    def sample(
        self, arrays: Arrays, means: Array, states: Array, random: np.random.Generator
    ) -> Array:
        return draw_classes(means, random)[:, None]


class KnownState:
    """An `Emission` for a target column that names the state, and rules out others."""

    n_means = 0

    def __init__(self, column: int, n_states: int) -> None:
        self.column, self.n_states = column, n_states

    def read(self, targets: Array, design: Array, backend: Backend) -> Array:
        xp, known = backend.xp, targets[self.column]
        states = xp.arange(self.n_states, device=known.device)[:, None]
        return xp.where((known == states) | (known != known), xp.zeros_like(known), -np.inf)

    def log_likelihood(
        self, parameters: Arrays, design: Array, outcomes: Array, backend: Backend
    ) -> tuple[Array, None]:
        return outcomes, None

    def statistics(self, *_: Any) -> Arrays:
        return ()
