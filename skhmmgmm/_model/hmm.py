"""The conditional HMM: its parameters as one vector, its prior and its slope."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, softmax

from skhmmgmm._backends.hmm import HMMData, Parameters, Structure
from skhmmgmm._backends.stationary import Stationary
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.families.categorical import KnownState
from skhmmgmm._model.objective import resolution_of
from skhmmgmm._model.prior import log_prior
from skhmmgmm._model.regression import Basis, Preconditioner, softmax_slope
from skhmmgmm._runtime.arrays import Array

# No step changes a typical row's logit by more than this.
_LONGEST_STEP = 12.0
# start="auto" adds this many sequences, which begin evenly in all states.
_PRIOR_SEQUENCES = 3.0


class Coefficients(NamedTuple):
    """Start (1, K, 1 + D) and transition (K, K, 1 + D) logits, and the families' arrays.

    Intercepts come first. The units depend on the holder: the user's, or a `Basis`.
    """

    start: Array
    transition: Array
    emissions: tuple[Arrays, ...]

    def flat(self) -> Iterable[Array]:
        """Return all the arrays."""
        return chain(self[:2], *self.emissions)


class HMMModel:
    """A conditional HMM in the coordinates of three bases.

    Parameters
    ----------
    bases : start, transition and emission `Basis`
    families : sequence of Family
    mask : ndarray of shape (K, K)
        False where a move is forbidden.
    known_column : int or None
        The target column that holds known states.
    """

    def __init__(
        self,
        bases: Sequence[Basis],
        families: Sequence[Family],
        mask: Array,
        known_column: int | None = None,
        start: Any = "free",
    ) -> None:
        self.bases, self.families, self.mask = bases, families, mask
        self.n_states = n_states = len(mask)
        self.known_column = known_column
        known: Any = () if known_column is None else (KnownState(known_column, n_states),)
        u, v, w = (basis.inputs for basis in bases)
        self.start = start if isinstance(start, str) else "fixed"
        self._fixed_start = None if isinstance(start, str) else np.log(start)[None, :, None]
        self.is_stationary = self.start == "stationary"
        self.learns_start = self.start in ("auto", "free")
        self.structure = Structure(
            n_states,
            v if self.is_stationary else u,
            v,
            w,
            (*families, *known),
            self.is_stationary,
        )
        start, transition, emission = (len(basis.prior) for basis in bases)
        self.initial = Coefficients(
            np.zeros((1, n_states, start)),
            np.zeros((n_states, n_states, transition)),
            tuple(family.initial(n_states, emission) for family in families),
        )
        self._shapes = [array.shape for array in self.initial.flat()]
        borders = accumulate((array.size for array in self.initial.flat()), initial=0)
        self._slices = [slice(*pair) for pair in pairwise(borders)]
        self.prior = self._per_coordinate(
            "prior", [np.reshape(family.scale, (-1, 1)) ** -2.0 for family in families]
        )
        self.sensitivity = np.sqrt(
            self._per_coordinate("variances", [f.is_log_linear for f in families])
        )
        self._choices, self._n_choices = self._number_softmaxes()

    def _number_softmaxes(self) -> tuple[Array, Array]:
        """Give the same number to the entries that one softmax compares; 0 to the rest."""
        numbers, count = np.zeros(len(self.prior), np.intp), 1
        views = self.split(numbers)
        pairs = zip(self.families, views.emissions, strict=True)
        for coef in (*views[:2], *(own[0] for family, own in pairs if family.has_reference)):
            size = len(coef) * coef.shape[2]
            coef[...] = np.arange(count, count + size).reshape(len(coef), 1, -1)
            count += size
        views.transition[~self.mask] = 0
        return numbers, np.concat([[np.inf], np.bincount(numbers)[1:]])

    def centred(self, vector: Array) -> Array:
        """Make each softmax's logits sum to 0, as they do at the optimum.

        Only the prior tells such shifts apart, so steps would take very long to find it.
        """
        return vector - (np.bincount(self._choices, vector) / self._n_choices)[self._choices]

    def _per_coordinate(self, field: str, family_factors: list[Any]) -> Array:
        """Spread a field of the bases over the regressions' entries in a vector."""
        start, transition, emission = (getattr(basis, field) for basis in self.bases)
        vector = np.zeros(self._slices[-1].stop)
        views = self.split(vector)
        views.start[...], views.transition[...] = start, transition
        for arrays, factor in zip(views.emissions, family_factors, strict=True):
            arrays[0][...] = emission * factor
        return vector

    def arrays(self, vector: Array) -> list[Array]:
        """Return views of a vector, in the order of `Coefficients.flat`."""
        return [
            vector[part].reshape(shape)
            for part, shape in zip(self._slices, self._shapes, strict=True)
        ]

    def split(self, vector: Array) -> Coefficients:
        """Return views of a vector."""
        arrays = iter(self.arrays(vector))
        return Coefficients(
            next(arrays),
            next(arrays),
            tuple(tuple(next(arrays) for _ in own) for own in self.initial.emissions),
        )

    def parameters(self, coordinates: Coefficients) -> Parameters:
        """Return what a core takes."""
        start, transition, emission = self.bases
        emissions = [
            family.parameters((emission.expand(coef), *rest))
            for family, (coef, *rest) in zip(self.families, coordinates.emissions, strict=True)
        ]
        if self.known_column is not None:
            emissions.append(())
        moves = forbid(transition.expand(coordinates.transition), self.mask)
        first = (
            start.expand(coordinates.start) if self._fixed_start is None else self._fixed_start
        )
        return Parameters(first, moves, tuple(emissions))

    def to_user(self, coordinates: Coefficients) -> Coefficients:
        """Convert to the user's units; forbidden moves have the intercept -inf."""
        start, transition, emission = self.bases
        emissions = []
        for family, (coef, *rest) in zip(self.families, coordinates.emissions, strict=True):
            emissions.append((emission.to_user(coef), *rest))
            emissions[-1][0][..., 0] += family.offset
        moves = forbid(transition.to_user(coordinates.transition), self.mask)
        first = (
            start.to_user(coordinates.start) if self._fixed_start is None else self._fixed_start
        )
        if self.is_stationary:
            first = stationary_logits(forbid(coordinates.transition, self.mask)[..., 0])
        return Coefficients(first, moves, tuple(emissions))

    def from_user(self, user: Coefficients) -> Coefficients:
        """Undo `to_user`. An intercept of -inf becomes one that fitting can raise."""

        def convert(basis: Basis, coef: Array, offset: Array = 0.0) -> Array:
            coef = np.nan_to_num(coef, neginf=-30.0)
            coef[..., 0] -= offset
            return basis.from_user(coef)

        start, transition, emission = self.bases
        return Coefficients(
            convert(start, user.start) * self.learns_start,
            convert(transition, user.transition) * self.mask[..., None],
            tuple(
                (convert(emission, coef, family.offset), *rest)
                for family, (coef, *rest) in zip(self.families, user.emissions, strict=True)
            ),
        )

    def reordered(self, coordinates: Coefficients, order: Array) -> Coefficients:
        """Renumber the states."""
        return Coefficients(
            coordinates.start[:, order],
            coordinates.transition[order][:, order],
            tuple(
                family.reordered(arrays, order)
                for family, arrays in zip(self.families, coordinates.emissions, strict=True)
            ),
        )

    def at(
        self, coordinates: Coefficients, data: HMMData, prior_share: float = 1.0
    ) -> "HMMPoint | None":
        """Make a pass at the nearest valid parameters; None if there are none."""
        emissions, n_collapsed = [], 0
        for family, arrays in zip(self.families, coordinates.emissions, strict=True):
            valid = family.constrain(arrays)
            if valid is None:
                return None
            emissions.append(valid[0])
            n_collapsed += valid[1]
        valid_coordinates = Coefficients(*coordinates[:2], tuple(emissions))
        return HMMPoint(self, data, prior_share, valid_coordinates, n_collapsed)

    def log_prior(self, coordinates: Coefficients) -> tuple[float, Array]:
        """Return the log-prior and its gradient."""
        total, gradient = 0.0, np.zeros(len(self.prior))
        if not self.bases[0].alpha:
            return total, gradient
        views, (start, transition, emission) = self.split(gradient), self.bases
        parts = [
            (start, coordinates.start, views.start, 1.0),
            (transition, coordinates.transition, views.transition, 1.0),
            *(
                (emission, arrays[0], view[0], np.reshape(family.scale, (-1, 1)))
                for family, arrays, view in zip(
                    self.families, coordinates.emissions, views.emissions, strict=True
                )
            ),
        ]
        for basis, coef, view, unit in parts:
            terms, slope = log_prior(basis.expand(coef) / unit, basis.typical)
            total += basis.alpha * terms.sum()
            view[...] = basis.alpha * basis.reduce(slope) / unit
        if self.start == "auto":
            logs, observed, expected = self.added_starts(coordinates)
            total += observed @ logs
            views.start[0, :, 0] += observed - expected
        return total, gradient

    def added_starts(self, coordinates: Coefficients) -> tuple[Array, Array, Array]:
        """Return log-shares among states that reach each other, and the prior's counts."""
        classes = connected_components(self.mask, connection="strong")[1]
        together = classes == classes[:, None]
        logits = np.where(together, coordinates.start[0, :, 0], -np.inf)
        logs, sizes = log_softmax(logits, axis=1).diagonal(), together.sum(axis=1)
        added = _PRIOR_SEQUENCES * (sizes > 1)
        return logs + np.log(sizes), added / sizes, added * np.exp(logs)

    def shortened(self, step: Array) -> Array:
        """Scale down a step that would throw logits far."""
        return step / max(1.0, np.abs(step * self.sensitivity).max() / _LONGEST_STEP)

    def clipped(self, step: Array) -> Array:
        """Shorten only the long entries, so that a dying logit holds no other back."""
        excess = np.abs(step * self.sensitivity) * (3 / _LONGEST_STEP)
        return step if excess.max() <= 1 else self.centred(step / np.maximum(1, excess))


def count_parameters(families: Sequence[Family], sizes: Sequence[int], mask: Array) -> int:
    """Count free parameters, given the coordinates of each of the three regressions."""
    n_states, (start, transition, emission) = len(mask), sizes
    logits = (n_states - 1) * start + (int(mask.sum()) - n_states) * transition
    return logits + sum(family.n_parameters(n_states, emission) for family in families)


def stationary_logits(logits: Array) -> Array:
    """Return the start (1, K, 1) that transitions with these logits (K, K) keep."""
    return Stationary(softmax(logits, axis=1)[None, ..., None], np).log_proba


def forbid(transition: Array, mask: Array) -> Array:
    """Give forbidden moves the intercept -inf and no slopes."""
    if mask.all():
        return transition
    transition = np.where(mask[..., None], transition, 0.0)
    transition[~mask, 0] = -np.inf
    return transition


class HMMPoint:
    """A `Point` of an `HMMModel`. An excerpt of the rows gets its share of the prior."""

    def __init__(
        self,
        model: HMMModel,
        data: HMMData,
        prior_share: float,
        coordinates: Coefficients,
        n_collapsed: int,
    ) -> None:
        self.model, self.data, self.prior_share = model, data, prior_share
        self.coordinates, self.n_collapsed = coordinates, n_collapsed
        self.position = np.concat(tuple(coordinates.flat()), axis=None)
        self.statistics = data.statistics(model.structure, model.parameters(coordinates))
        log_density, slope = model.log_prior(coordinates)
        self._pull, penalty = -prior_share * slope, -prior_share * float(log_density)
        self.objective = (self.statistics.log_likelihood - penalty) / data.n_rows
        self.resolution = resolution_of(1 + abs(self.objective), data.dtype)

    @cached_property
    def _slopes(self) -> list[tuple[Array, Preconditioner]]:
        model, (starts, moves, *emitted) = self.model, self.statistics.parts
        start, transition, emission = model.bases
        if model.is_stationary:
            moves = moves[0] + starts[0], *moves[1:]
        if model.start == "auto":
            _, *added = model.added_starts(self.coordinates)
            observed, expected = (self.prior_share * counts[:, None] for counts in added)
            starts = starts[0], starts[1] + observed, starts[2] + expected, starts[3]
        slopes = [
            softmax_slope(start, *starts)
            if model.learns_start
            else (np.zeros_like(self.coordinates.start), np.zeros_like),
            softmax_slope(transition, *moves),
        ]
        for family, arrays, statistics in zip(
            model.families, self.coordinates.emissions, emitted, strict=False
        ):
            slopes += family.slope(arrays, statistics, emission)
        return slopes

    @cached_property
    def likelihood_gradient(self) -> Array:
        """Of the total log-likelihood."""
        return np.concat([gradient for gradient, _ in self._slopes], axis=None)

    @cached_property
    def gradient(self) -> Array:
        return (self.likelihood_gradient - self._pull) / self.data.n_rows

    def precondition(self, vector: Array) -> Array:
        arrays = self.model.arrays(vector * self.data.n_rows)
        steps = [solve(a) for (_, solve), a in zip(self._slopes, arrays, strict=True)]
        return self.model.centred(np.concat(steps, axis=None))

    def usual_order(self) -> Array:
        """Sort the states by the share of rows they hold, the largest first."""
        shares = (self.statistics.occupancy / self.data.n_rows).round(4)
        return np.lexsort((self.coordinates.emissions[0][0][:, -1, 0], -shares))

    def displaced(self, step: Array) -> "HMMPoint | None":
        """Take exactly this step."""
        coordinates = self.model.split(self.position + step)
        return self.model.at(coordinates, self.data, self.prior_share)

    def moved(self, step: Array) -> "HMMPoint | None":
        point = self.displaced(self.model.clipped(step))
        # Only EM's own steps may take a state down to the floor.
        return None if point is None or point.n_collapsed > self.n_collapsed else point

    def updated(self) -> "HMMPoint":
        """Take one Newton step on EM's objective, shortened until it gains."""
        step = self.model.shortened(self.precondition(self.gradient))
        slope = float(step @ self.gradient)
        while self.resolution / 100 < slope < np.inf:
            trial = self.displaced(step)
            if trial is not None and trial.objective >= self.objective + 1e-4 * slope:
                return trial
            step, slope = step / 3, slope / 3
        return self
