"""Starts for the conditional HMM, and the choice among them."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from skhmmgmm._backends.cpu.hmm.blocks import design_of, gather
from skhmmgmm._backends.excerpts import end_to_end
from skhmmgmm._backends.hmm import HMMData, Sequences
from skhmmgmm._model.bulk import require_resolved
from skhmmgmm._model.families.base import Excerpt, Starter
from skhmmgmm._model.hmm import Coefficients, HMMModel, HMMPoint
from skhmmgmm._model.objective import Points
from skhmmgmm._model.regression import softened
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import batches, improve, settle, successive_halving

_N_STARTS = 16
_FIRST_ROUND = 4
_BOLDNESS = 1.0, 2.0, 0.5

Run = Ascent


class PointByPoint:
    """An `Objective` whose state is an array of `HMMPoint`s."""

    has_exact_em = False

    def __init__(self, model: HMMModel) -> None:
        self.model = model

    def points(self, found: list[HMMPoint]) -> Points:
        fields = zip(*((p.objective, p.resolution, p.n_collapsed) for p in found), strict=True)
        value, resolution, n_collapsed = map(np.array, fields)
        return Points(value, resolution, n_collapsed, np.array(found, object))

    def coordinates(self, points: Points) -> tuple[Array, Array]:
        found = points.state
        return np.array([p.position for p in found]), np.array([p.gradient for p in found])

    def precondition(self, points: Points, vectors: Array) -> Array:
        return np.array(list(map(HMMPoint.precondition, points.state, vectors)))

    def limit(self, steps: Array, is_plain: Array) -> Array:
        model, pairs = self.model, zip(steps, is_plain, strict=True)
        return np.array(
            [model.shortened(s) if plain else model.clipped(s) for s, plain in pairs]
        )

    def move(self, points: Points, positions: Array, is_plain: Array) -> Points:
        found, model = [], self.model
        for old, position, plain in zip(points.state, positions, is_plain, strict=True):
            new = model.at(model.split(position), old.data, old.prior_share)
            found.append(new if new and (plain or new.n_collapsed <= old.n_collapsed) else old)
        trials = self.points(found)
        trials.value[trials.state == points.state] = -np.inf
        return trials


class HMMSearch:
    """Finds the run worth finishing. On much data, starts race on an excerpt."""

    def __init__(
        self,
        model: HMMModel,
        data: HMMData,
        limits: Limits,
        random: np.random.Generator,
    ) -> None:
        self.model, self.data, self.limits, self.random = model, data, limits, random
        self._prepare(data.excerpt(self._excerpt_size(), random))

    def _prepare(self, excerpt: Sequences) -> None:
        data, self._excerpt = self.data, excerpt
        held = data.holding(excerpt)
        # Starts race in this process, even where a cluster holds the same few rows.
        is_same = held.n_rows == data.n_rows and type(held) is type(data)
        self._local = data if is_same else held
        self._check_features()
        self._starters = self._make_starters()

    def _check_features(self) -> None:
        # Under a prior, differences too small to resolve have no effect anyway.
        for (features, _, inverse), *_, alpha, _ in self.model.bases:
            if len(features) and not alpha:
                rows = slice(None, None, 1 + self._local.n_rows // 1000)
                values = gather(self._excerpt, rows, features[inverse > 0])
                require_resolved(values, 1 / inverse[inverse > 0], "A feature of X")

    def _excerpt_size(self) -> int:
        size = max(20_000, 100 * self.model.prior.size)
        # The excerpt is dense, so wide inputs get fewer rows.
        n_inputs = sum(len(basis.inputs.features) for basis in self.model.bases)
        size = min(size, max(20, 20_000_000 // (1 + n_inputs)))
        return size if self.data.n_rows > 2 * size else 2 * size

    def _run(self, model: HMMModel, start: Coefficients, data: HMMData) -> Run:
        return self._runs(model, [start], data)

    def _runs(self, model: HMMModel, starts: list[Coefficients], data: HMMData) -> Run:
        objective = PointByPoint(model)
        return Ascent(
            objective, objective.points([self._point(model, s, data) for s in starts])
        )

    def _point(self, model: HMMModel, start: Coefficients, data: HMMData) -> HMMPoint:
        start = model.split(model.centred(np.concat(tuple(start.flat()), axis=None)))
        point = model.at(start, data, data.n_rows / self.data.n_rows)
        if point is None or np.isnan(point.objective):
            raise ValueError(
                "The likelihood overflows at the start. Rescale y, or remove its most "
                "extreme values."
            )
        return point

    def _make_starters(self) -> list[Starter]:
        """Fit one state to the excerpt, and let each family prepare starts around it."""
        model, emission = self.model, self.model.bases[2]
        pooled_model = HMMModel(model.bases, model.families, np.ones((1, 1), bool))
        run = self._run(pooled_model, pooled_model.initial, self._local)
        pooled = run.advance(12, Limits(12, 1e-3)).points.state[0].coordinates
        values = gather(self._excerpt, slice(None), emission.inputs.features)
        excerpt = Excerpt(design_of(values, emission.inputs), self._excerpt.targets.T)
        return [
            family.starter((emission.expand(coef), *rest), model.n_states, excerpt, self.random)
            for family, (coef, *rest) in zip(model.families, pooled.emissions, strict=True)
        ]

    def _transitions(self, number: int) -> Array:
        """Make chains that stay, and among them some that wander or alternate."""
        model, n_states = self.model, self.model.n_states
        logits = self.random.normal(size=(n_states, n_states))
        style = number % 4
        if style == 3:
            logits = 1.5 * logits - np.eye(n_states)
        else:
            stay = (0.9, 0.6, 0.97)[style]
            odds = max(1, n_states - 1) * stay / (1 - stay)
            logits = 0.3 * logits + np.log(odds) * np.eye(n_states)
        transition = np.zeros_like(model.initial.transition)
        transition[..., 0] = (logits - logits.mean(axis=1, keepdims=True)) * model.mask
        return transition

    def _start(self, number: int) -> Coefficients:
        emission, boldness = self.model.bases[2], _BOLDNESS[number % len(_BOLDNESS)]
        if self.model.n_states == 1:
            boldness = 0.0
        drawn = (starter(self.random, boldness) for starter in self._starters)
        emissions = tuple((emission.reduce(coef), *rest) for coef, *rest in drawn)
        return Coefficients(self.model.initial.start, self._transitions(number), emissions)

    def _supervised_start(self) -> Coefficients:
        """Fit the emissions to the rows whose state is known, and to no others."""
        excerpt, model = self._excerpt, self.model
        known = ~np.isnan(excerpt.targets[:, model.known_column])
        targets = np.where(known[:, None], excerpt.targets, np.nan)
        data = self.data.holding(Sequences(*excerpt[:2], targets, *excerpt[3:]))
        start = self._start(0)
        fitted = (
            self._run(model, start, data).advance(1, self.limits).points.state[0].coordinates
        )
        # A few anchors place a state, but say little of its spread.
        emissions = tuple(
            (new[0], *old[1:])
            for new, old in zip(fitted.emissions, start.emissions, strict=True)
        )
        return start._replace(emissions=emissions)

    def _starts(self, count: int) -> Iterator[Coefficients]:
        for number in range(count):
            if self.model.known_column is not None and number % 4 == 0:
                yield self._supervised_start()
            else:
                yield self._start(number)

    def _regrouped(self, point: HMMPoint, dropped: int, halved: int) -> Coefficients:
        """Give up one state, and split another in two."""
        model, twins = self.model, [halved, dropped]
        order = np.arange(model.n_states)
        order[dropped] = halved
        start, transition, emissions = model.reordered(point.coordinates, order)
        transition[twins, twins[::-1], 0] -= self.random.choice([3.0, 3.0, 0.0])
        pairs = zip(model.families, emissions, strict=True)
        parted = tuple(family.parted(arrays, twins, self.random) for family, arrays in pairs)
        return Coefficients(start, transition, parted)

    def _loosened(self, point: HMMPoint) -> Coefficients:
        pairs = zip(self.model.families, point.coordinates.emissions, strict=True)
        loosened = tuple(family.loosened(arrays, self.random) for family, arrays in pairs)
        return point.coordinates._replace(emissions=loosened)

    def _variations(self, point: HMMPoint) -> Iterator[Coefficients]:
        """Yield starts that differ from an optimum in one or two respects."""
        mask = self.model.mask
        pairs = self.random.permutation(np.argwhere(~np.eye(len(mask), dtype=bool)))
        for start, transition, emissions in chain(
            (self._regrouped(point, *pair) for pair in pairs[: 3 * _N_STARTS // 4]),
            (self._loosened(point) for _ in range(_N_STARTS // 4)),
        ):
            yield Coefficients(
                softened(start), softened(transition) * mask[..., None], emissions
            )

    def _winner(self, starts: Iterable[Coefficients]) -> Run:
        listed = list(starts)
        runs = (
            self._runs(self.model, [listed[n] for n in numbers], self._local)
            for numbers in batches(len(listed), self.model.prior.size)
        )
        return successive_halving(runs, _FIRST_ROUND, self.limits)

    def resumed(self, start: Coefficients) -> Run:
        """Return a run on all the data from the given parameters."""
        return self._run(self.model, start, self.data)

    def _best_on_excerpt(self, n_init: int | None) -> Run:
        n_states = self.model.n_states
        count = 1 if n_states == 1 else n_init or _N_STARTS
        best = self._winner(self._starts(count))
        if n_init is None and n_states > 2:
            best = improve(
                best,
                lambda run: self._winner(self._variations(run.points.state[0])),
                self._local.n_rows,
                self.limits,
                patience=min(n_states - 2, 3),
            )
        return best if self._local is self.data else settle(best, self.limits)

    def best_run(self, n_init: int | None) -> Run:
        """Return the most promising of `n_init` runs (None for "auto"), on all the data."""
        model, best = self.model, self._best_on_excerpt(n_init)
        if self._local is self.data:
            return best
        finalists = [best.points.state[0].coordinates]
        if n_init != 1 and model.n_states > 1 and self._local.n_rows < self.data.n_rows:
            # The excerpt may have missed a rare regime altogether.
            unusual = self.data.unusual(model.structure, model.parameters(finalists[0]))
            if unusual:
                self._prepare(end_to_end([*(own.stretch for own in unusual), self._excerpt]))
                finalists.append(self._best_on_excerpt(n_init).points.state[0].coordinates)
        return successive_halving(
            [self._runs(model, finalists, self.data)], _FIRST_ROUND, self.limits
        )
