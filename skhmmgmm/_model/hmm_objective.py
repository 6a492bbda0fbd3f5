"""An HMM's penalised likelihood on some data, with its gradient and preconditioner."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skhmmgmm._backends.hmm import HMMData, HMMStatistics, Parameters, SoftmaxSums
from skhmmgmm._model.emissions.base import Derivatives
from skhmmgmm._model.emissions.categorical import softmax_derivatives
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.objective import Points, resolution_of
from skhmmgmm._model.space import Values
from skhmmgmm._runtime.arrays import add_up

# start="auto" adds this many sequences, which begin evenly in all states.
_PRIOR_SEQUENCES = 3.0


class HMMState(NamedTuple):
    """What `Points` keep of an HMM. The gradient is that of the objective per row."""

    position: NDArray  # (B, P)
    gradient: NDArray  # (B, P)
    log_likelihood: NDArray  # (B,), in all
    occupancy: NDArray  # (B, K)
    information: tuple[NDArray, ...]  # each block's, as in `Derivatives`


class _EvenStart:
    """A Dirichlet prior on the start at typical inputs, among states that reach each other.

    A mask with one-way moves says that sequences have a true beginning, so the data alone
    choose between such classes of states.
    """

    def __init__(self, model: HMM, n_sequences: float) -> None:
        classes = np.zeros(model.n_states, int)
        if model.transition.offset is not None:
            classes = connected_components(model.mask, connection="strong")[1]
        self._together = 1.0 * (classes == classes[:, None])
        self._sizes = self._together.sum(axis=1)
        self._totals = n_sequences * (self._sizes > 1)
        self._counts = self._totals / self._sizes

    def added_to(self, sums: SoftmaxSums, logits: NDArray) -> tuple[SoftmaxSums, NDArray]:
        """Return the start's sums with the added sequences, and the log-prior (B, 1)."""
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True)) + 1e-300
        shares = weights / (weights @ self._together)
        expected, gradient = shares * self._totals, np.zeros_like(sums.gradient)
        gradient[..., 0] = self._counts - expected
        added = SoftmaxSums(gradient, self._counts, expected, expected * shares)
        return add_up([sums, added]), np.log(shares * self._sizes) @ self._counts


class HMMObjective:
    """The `Objective` of an HMM. An excerpt of the rows gets its `prior_share` of the prior."""

    has_exact_em = False

    def __init__(
        self, model: HMM, data: HMMData, alpha: float, prior_share: float = 1.0
    ) -> None:
        self.model, self.data, self.alpha, self._prior_share = model, data, alpha, prior_share
        self._even_start = None
        if model.start_kind == "auto" and alpha and prior_share:
            self._even_start = _EvenStart(model, _PRIOR_SEQUENCES * prior_share)

    def evaluate(self, positions: NDArray) -> Points:
        """Make one pass, after moving positions (B, P) in place to the nearest valid ones."""
        model, space, n_rows = self.model, self.model.space, self.data.n_rows
        values = space.split(positions)
        parameters, is_valid, n_collapsed = model.parameters(values)
        statistics = self.data.statistics(model.structure, parameters)
        total = statistics.log_likelihood
        if self._even_start:
            sums, log_prior = self._even_start.added_to(
                statistics.start, parameters.start[..., 0]
            )
            statistics, total = statistics._replace(start=sums), total + log_prior[:, 0]
        gradients, information = zip(
            *self._derivatives(values, parameters, statistics), strict=True
        )
        gradient = np.concat([array.reshape(len(total), -1) for array in gradients], axis=1)
        if weight := self.alpha * self._prior_share:
            log_prior, pull = space.log_prior(positions)
            total, gradient = total + weight * log_prior, gradient + weight * pull
        value = np.where(
            is_valid & np.isfinite(total + gradient.sum(axis=1)), total / n_rows, -np.inf
        )
        gradient = space.project(gradient / n_rows)
        return Points(
            value,
            resolution_of(1 + np.abs(value), self.data.dtype),
            np.zeros(len(value), np.int64) + n_collapsed,
            HMMState(
                positions,
                gradient,
                statistics.log_likelihood,
                statistics.occupancy,
                information,
            ),
        )

    def _derivatives(
        self, values: Values, parameters: Parameters, sums: HMMStatistics
    ) -> list[Derivatives]:
        model, alpha, moves = self.model, self.alpha, sums.transition
        if model.structure.is_stationary:  # the start's gradient is then the transitions' too
            moves = moves._replace(gradient=moves.gradient + sums.start.gradient)
            start = Derivatives(
                np.zeros_like(values[model.start]), np.ones_like(values[model.start])
            )
        else:
            start = softmax_derivatives(model.start, sums.start, alpha)
        derivatives = [start, softmax_derivatives(model.transition, moves, alpha)]
        for (emission, blocks), arrays, statistics in zip(
            model.emissions.items(), parameters.emissions, sums.emissions, strict=True
        ):
            derivatives += emission.derivatives(blocks, arrays, statistics, alpha)
        return derivatives

    def coordinates(self, points: Points) -> tuple[NDArray, NDArray]:
        return points.details.position, points.details.gradient

    def precondition(self, points: Points, vectors: NDArray) -> NDArray:
        model, space, state = self.model, self.model.space, points.details
        vectors = vectors * self.data.n_rows
        values, steps = space.split(state.position), space.split(vectors)
        information = dict(zip(space.blocks, state.information, strict=True))
        for block in model.start, model.transition:
            steps[block] /= information[block]
        for emission, blocks in model.emissions.items():
            emission.precondition(blocks, values, information, steps)
        return space.project(vectors)

    def limit(self, steps: NDArray, is_plain: NDArray) -> NDArray:
        return self.model.space.limit(steps, keeps_direction=is_plain)

    def try_positions(self, points: Points, positions: NDArray, is_plain: NDArray) -> Points:
        trials = self.evaluate(positions)
        trials.value[(trials.n_collapsed > points.n_collapsed) & ~is_plain] = -np.inf
        return trials
