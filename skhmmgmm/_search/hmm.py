"""The search for an HMM's best optimum."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.excerpts import copy_stretches, draw_excerpt, end_to_end
from skhmmgmm._backends.hmm import HeldSequences, HMMData, Parameters, Sequences, Structure
from skhmmgmm._backends.reading import read_features
from skhmmgmm._model.bulk import require_resolved
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.hmm_objective import HMMObjective
from skhmmgmm._model.space import Values
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import batches, improve, settle, successive_halving
from skhmmgmm._search.hmm_moves import SearchMoves
from skhmmgmm._search.hmm_segmentations import Segmentations
from skhmmgmm._search.hmm_starts import Starts, pooled_residuals
from skhmmgmm._search.moves import random_regroupings
from skhmmgmm._search.rescue import keep_lowest, lowest

_N_STARTS = 16
# Multiply-adds in a pass, rows times K squared: up to the first, runs are cheap enough to be
# judged late, and beyond the second there are fewer of them.
_CHEAP_PASS, _COSTLY_PASS = 2e4, 2e6
_POOLED_LIMITS = Limits(max_steps=12, tol=1e-3)
# A prior is costly where a Newton step without it would add this much log-likelihood.
_WEAK_PRIOR, _COSTLY_PRIOR = 1e-6, 10.0
_STRETCH_ROWS = 128
_MOST_UNUSUAL = 8
# In median absolute deviations: about seven standard deviations, beyond any chance.
_FAR = 10


class HMMSearch:
    """Finds the run worth finishing. On much data, starts are compared on an excerpt."""

    def __init__(
        self,
        model: HMM,
        data: HMMData,
        alpha: float,
        limits: Limits,
        random: np.random.Generator,
    ) -> None:
        self.model, self.data, self.alpha = model, data, alpha
        self.limits, self.random = limits, random
        self._use_excerpt(draw_excerpt(data, self._excerpt_size(), random))
        self._refuse_extremes()
        work = self._excerpt_data.n_rows * model.n_states**2
        self._n_starts = int(np.clip(_N_STARTS * np.sqrt(_COSTLY_PASS / work), 4, _N_STARTS))
        # Among three states or more, the run that ends best is often behind at first.
        self._first_stage_steps = 10 if model.n_states > 2 and work < _CHEAP_PASS else 4

    def _excerpt_size(self) -> int:
        size = max(20_000, 100 * self.model.space.size)
        # The excerpt is dense, so wide inputs get fewer rows.
        n_inputs = sum(len(basis.inputs.features) for basis in self.model.bases)
        size = min(size, max(20, 20_000_000 // (1 + n_inputs)))
        # An excerpt of over half the rows would save too little.
        return size if self.data.n_rows > 2 * size else self.data.n_rows

    def _use_excerpt(self, excerpt: Sequences) -> None:
        self._excerpt, held = excerpt, self.data.holding(excerpt)
        # Starts run in this process, even where a cluster holds the same few rows.
        is_same = held.n_rows == self.data.n_rows and type(held) is type(self.data)
        self._excerpt_data = self.data if is_same else held

    def _refuse_extremes(self) -> None:
        for emission, (block, *_) in self.model.emissions.items():
            if block.link == "identity":
                outcomes = self._excerpt.targets.T[emission.first_column :][: emission.n_means]
                require_resolved(outcomes, np.asarray(block.unit), "y")
        if self.alpha:  # under a prior, differences too small to resolve have no effect anyway
            return
        rows = slice(None, None, 1 + self._excerpt_data.n_rows // 1000)
        for basis in self.model.bases:
            features, _, inverse_scale = basis.inputs
            if (varies := inverse_scale > 0).any():
                values = read_features(self._excerpt, rows, features[varies])
                deviations = basis.tail_ratios[varies] / inverse_scale[varies]
                require_resolved(values, deviations, "A feature of X")

    def _runs(
        self,
        model: HMM,
        data: HMMData,
        positions: NDArray,
        previous_values: Sequence[float] = (),
    ) -> Ascent:
        objective = HMMObjective(model, data, self.alpha, data.n_rows / self.data.n_rows)
        points = objective.evaluate(model.space.project(positions))
        if not np.isfinite(points.value).any():
            raise ValueError(
                "The likelihood overflows, or is 0, at the start. Rescale y or remove its most "
                "extreme values; check that a fixed start allows the known states."
            )
        return Ascent(objective, points, previous_values=previous_values)

    def resumed(self, position: NDArray, previous_values: Sequence[float] = ()) -> Ascent:
        """Return a run on all the data from a position (1, P); see `Ascent`."""
        self.model = self.model.for_flat_states(position)
        run = self._runs(self.model, self.data, position, previous_values)
        return run.step() if previous_values else run

    def best_run(self, n_init: int | None) -> Ascent:
        """Return the most promising of `n_init` runs (None for "auto"), on all the data."""
        best = self._best_on_excerpt(n_init)
        model = self.model.for_flat_states(best.points.details.position)
        if model is not self.model:
            self.model = model
            best = self._best_on_excerpt(n_init)
        if n_init is None and self.alpha:
            best = self._past_the_prior(best)
            self.model = model = best.objective.model
        if self._excerpt_data is self.data:
            return best
        finalists = [best.points.details.position]
        if n_init != 1 and model.n_states > 1 and self._excerpt_data.n_rows < self.data.n_rows:
            # The excerpt may have missed a rare regime altogether.
            find = partial(
                _unusual_stretches, model.structure, model.parameters_at(finalists[0])
            )
            _, stretches = self.data.reduce(find, partial(keep_lowest, _MOST_UNUSUAL))
            if len(stretches):
                self._use_excerpt(end_to_end([*stretches, self._excerpt]))
                finalists.append(self._best_on_excerpt(n_init).points.details.position)
        runs = self._runs(model, self.data, np.concat(finalists))
        return successive_halving([runs], self._first_stage_steps, self.limits)

    def _best_on_excerpt(self, n_init: int | None) -> Ascent:
        model, n_rows = self.model, self._excerpt_data.n_rows
        if model.n_states == 1:
            best = self._runs(model, self._excerpt_data, model.space.prior_mean[None])
        else:
            best = self._best_start(n_init)
        if n_init is None and model.n_states > 2:
            patience = min(model.n_states - 2, 3)
            best = improve(best, self._challenger, n_rows, self.limits, patience)
        return best if self._excerpt_data is self.data else settle(best, self.limits)

    def _past_the_prior(self, best: Ascent) -> Ascent:
        """Search again under a weak prior, if inputs have far tails and the prior costs much.

        Inputs that cancel in far rows, as a code and its flag do, need huge weights. The prior
        is not concave, so a run can stay in its centre though the data would pay for leaving
        it (compare Blake & Zisserman 1987).
        """
        model, data = self.model.with_tails(), self._excerpt_data
        if model is self.model:
            return best
        values = self.model.space.split(best.points.details.position)
        position = model.position(self.model.to_attributes(values))
        share = data.n_rows / self.data.n_rows
        weak = HMMObjective(model, data, _WEAK_PRIOR * self.alpha, share)
        pull = model.space.project(self.alpha * share * model.space.log_prior(position)[1])
        step = weak.precondition(weak.evaluate(position), pull) / data.n_rows
        if not np.vdot(pull, step) / 2 > _COSTLY_PRIOR:
            return best
        search = HMMSearch(model, data, weak.alpha, self.limits, self.random)
        released = settle(search.best_run(self._n_starts), self.limits).points.details.position
        runs = best, self._runs(model, data, released)
        return min((settle(run, self.limits) for run in runs), key=Ascent.rank_key)

    def _best_start(self, n_init: int | None) -> Ascent:
        model, pooled = self.model, self._pooled_fit()
        residuals = pooled_residuals(model, pooled, self._excerpt)
        draw = partial(self._draw, Starts(model, pooled, residuals, self.random))
        if model.n_states == 2 and model.transition.offset is None:  # random ones serve
            return self._winner((n_init or self._n_starts, draw))
        segmentations = Segmentations(model, pooled, self._excerpt, residuals, self.random)
        count = n_init or self._n_starts
        kinds: list[Any] = [(count - count // 3, draw), (count // 3, segmentations.draw)]
        if n_init is None and model.transition.offset is not None:
            path = self._path_without_mask()
            kinds.append(
                (2, lambda numbers: np.concat([segmentations.following(path) for _ in numbers]))
            )
        return self._winner(*kinds)

    def _path_without_mask(self) -> NDArray:
        """Decode under any moves. A mask traps runs whose states are in the wrong order."""
        model, data = self.model, self.data.holding(self._excerpt)
        free = HMM(model.n_states, model.bases, list(model.emissions), "free")
        run = HMMSearch(free, data, self.alpha, self.limits, self.random).best_run(None)
        parameters = free.parameters_at(run.points.details.position)
        return to_numpy(data.rows(free.structure, parameters, "path"))

    def _winner(self, *kinds: tuple[int, Callable[[NDArray], NDArray]]) -> Ascent:
        """Return the best run, given counts and what makes positions from their numbers."""
        runs = (
            self._runs(self.model, self._excerpt_data, draw(np.array(numbers)))
            for count, draw in kinds
            for numbers in batches(count, self.model.space.size)
        )
        return successive_halving(runs, self._first_stage_steps, self.limits)

    def _pooled_fit(self) -> Values:
        """Fit a single state, and copy it into every state."""
        model = self.model
        single = HMM(1, model.bases, list(model.emissions), "free")
        run = self._runs(single, self._excerpt_data, single.space.prior_mean[None])
        position = run.advance(_POOLED_LIMITS.max_steps, _POOLED_LIMITS).points.details.position
        copies = single.reordered(
            single.space.split(position), np.zeros(model.n_states, np.intp)
        )
        return dict(zip(model.space.blocks, copies.values(), strict=True))

    def _draw(self, starts: Starts, numbers: NDArray) -> NDArray:
        """Draw starts. With known states, every fourth fits its emissions to those rows."""
        model, excerpt, column = self.model, self._excerpt, self.model.structure.known_column
        is_anchored = (numbers % 4 == 0) & (column is not None)
        positions = starts.draw(np.where(is_anchored, 0, numbers))
        if is_anchored.any():
            targets = np.where(np.isnan(excerpt.targets[:, column:]), np.nan, excerpt.targets)
            anchors = self.data.holding(excerpt._replace(targets=targets))
            runs = self._runs(model, anchors, positions[is_anchored]).advance(1, self.limits)
            values = model.space.split(positions)
            fitted = model.space.split(runs.points.details.position)
            # A few anchors place a state, but say little of its spread.
            for block, *_ in model.emissions.values():
                values[block][is_anchored] = fitted[block]
        return positions

    def _challenger(self, best: Ascent) -> Ascent:
        moves = SearchMoves(self.model, best.points.details, self.random)
        regroupings = moves.promising_regroupings(self._n_starts // 2)
        regroupings += random_regroupings(self.model.n_states, self._n_starts // 4, self.random)
        makers = [partial(moves.split_and_drop, regrouping) for regrouping in regroupings]
        makers += [partial(moves.shake)] * (self._n_starts // 4)
        return self._winner(
            (len(makers), lambda numbers: np.concat([makers[n]() for n in numbers]))
        )


def _unusual_stretches(
    structure: Structure, parameters: Parameters, held: HeldSequences
) -> tuple[NDArray, ...]:
    """Return scores, lowest first, and the stretches with outlying mean log-likelihood."""
    sequences = held.sequences
    evidence = to_numpy(held.rows(structure, parameters, "log_likelihood"))
    if sequences.order is not None:
        evidence = evidence.take(sequences.order)
    firsts = np.arange(0, max(1, held.n_rows - _STRETCH_ROWS + 1), _STRETCH_ROWS)
    lengths = np.diff(firsts, append=held.n_rows)
    means = np.add.reduceat(evidence, firsts) / lengths
    deviations = np.abs(means - np.median(means))
    scores = np.where(deviations > _FAR * np.median(deviations), -deviations, np.inf)
    places = lowest(scores, _MOST_UNUSUAL)

    def stretch(first: int, length: int) -> Sequences:
        offsets = sequences.offsets_within(first, first + length)
        return copy_stretches(sequences, first + offsets[:-1], np.diff(offsets))

    return scores[places], np.fromiter(map(stretch, firsts[places], lengths[places]), object)
