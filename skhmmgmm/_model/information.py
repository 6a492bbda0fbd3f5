"""Standard errors of an HMM's contrasts, from the observed information.

The information is the negative Hessian of the marginal log-likelihood, by central
differences of its exact gradient. It is taken at the fit and one Newton step nearer the
likelihood's top, at four passes for each free parameter, on any core.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skhmmgmm._model.hmm import HMMPoint
from skhmmgmm._model.regression import Basis
from skhmmgmm._runtime.arrays import Array

# A logit whose standard error, per standard deviation of its input, is larger than this
# is off at infinity: its class is never seen, or the inputs separate it.
_WIDEST_LOGIT = 50.0
# A contrast may lean this far into directions of which the data say nothing.
_MOST_LEAN = 0.02
# On the way to a top at infinity, each Newton step widens an error by about sqrt(e).
_MOST_WIDENING = 1.4
# The information is a dense square matrix.
MOST_FREE = 5000


class Contrast(NamedTuple):
    """One regression less its reference, in the user's units, intercept first.

    `part` counts the start, the transitions and then each family. A standard error is
    NaN where the data do not identify the coefficient.
    """

    part: int
    group: int
    target: int
    estimates: Array
    errors: Array


class _Regression(NamedTuple):
    part: int
    group: int
    target: int
    reference: int | None
    free: slice


def _number_parameters(
    point: HMMPoint, has_transitions: bool
) -> tuple[Array, list[_Regression]]:
    """Number the free parameter behind each coordinate; -1 for those held fixed."""
    model = point.model
    numbers = np.full(len(point.position), -1)
    views, count, regressions = model.split(numbers), 0, []

    def add(part: int, coef: Array, group: int, targets: Array, reference: int | None) -> None:
        nonlocal count
        for target in targets:
            if target != reference:
                free = slice(count, count + coef.shape[2])
                coef[group, target], count = np.arange(free.start, free.stop), free.stop
                regressions.append(_Regression(part, group, int(target), reference, free))

    add(0, views.start, 0, np.arange(model.n_states * model.learns_start), 0)
    for state, allowed in enumerate(model.mask if has_transitions else []):
        reference = state if allowed[state] else int(allowed.argmax())
        add(1, views.transition, state, np.flatnonzero(allowed), reference)
    for part, (family, (coef, *others)) in enumerate(
        zip(model.families, views.emissions, strict=True), 2
    ):
        for state in range(model.n_states):
            add(
                part,
                coef,
                state,
                np.arange(family.n_means),
                0 if family.has_reference else None,
            )
        for other, own in zip(others, family.other_directions(model.n_states), strict=True):
            other[...], count = count + own, count + own.max() + 1
    return numbers, regressions


class _Information:
    """The free parameters' covariance, and the directions that have none."""

    def __init__(self, point: HMMPoint, numbers: Array) -> None:
        self._point, self._numbers = point, numbers
        self.scales = np.array([self._scale(j) for j in range(numbers.max() + 1)])
        information = np.array([self._curvature(j) for j in range(len(self.scales))])
        information *= np.outer(self.scales, self.scales)
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        # A flat ridge seems to curve by about as much as the fit is short of its top.
        shortfall = np.median(
            np.abs(point.precondition(point.gradient) * point.model.sensitivity)
        )
        is_informed = values > np.clip(10 * shortfall, 1e-6, 1e-3)
        self.blind = vectors[:, ~is_informed]
        self.root = (
            self.scales[:, None] * vectors[:, is_informed] / np.sqrt(values[is_informed])
        )
        self.newton_step = self.root @ (self._free(point.likelihood_gradient) @ self.root)

    def nearer_the_top(self) -> "_Information":
        """Return the information after one Newton step on the likelihood alone."""
        point = self._point.displaced(np.append(self.newton_step, 0)[self._numbers])
        return self if point is None else _Information(point, self._numbers)

    def plain_errors(self, basis: Basis, free: slice) -> Array:
        """Return one regression's standard errors, identified or not."""
        return np.linalg.norm(basis.to_user(self.root[free].T), axis=0)

    def _free(self, gradient: Array) -> Array:
        return np.bincount(self._numbers + 1, gradient)[1:]

    def _scale(self, j: int) -> float:
        """Return about the standard error that known states would give."""
        direction, point = 1.0 * (self._numbers == j), self._point
        variance = direction @ point.precondition(direction) / point.data.n_rows
        sensitivity = (direction * point.model.sensitivity).max()
        return float(min(np.sqrt(variance) / direction.sum(), 10 / sensitivity))

    def _curvature(self, j: int) -> Array:
        size = 1e-3 * self.scales[j]
        ends = [self._point.displaced(sign * size * (self._numbers == j)) for sign in (-1, 1)]
        if ends[0] is None or ends[1] is None:
            return np.zeros(len(self.scales))
        change = ends[0].likelihood_gradient - ends[1].likelihood_gradient
        return np.nan_to_num(self._free(change) / (2 * size))

    def errors(self, basis: Basis, free: slice, is_logit: bool) -> Array:
        """Return the errors of one regression's coefficients, the prior's bias included."""
        identity = np.eye(len(basis.prior))
        to_user, root = basis.to_user(identity).T, self.root[free]
        errors = self.plain_errors(basis, free)
        scaled = to_user * self.scales[free]
        lean = np.linalg.norm(scaled @ self.blind[free], axis=1)
        is_identified = lean < _MOST_LEAN * np.linalg.norm(scaled, axis=1)
        is_identified &= basis.is_estimable()
        # Where the prior moves an estimate by more than its error, it is the prior's.
        bias = np.abs(to_user @ self.newton_step[free])
        is_identified &= bias < errors
        if is_logit:
            standardised = basis.expand(identity).T @ root
            is_identified &= np.linalg.norm(standardised, axis=1) < _WIDEST_LOGIT
        return np.where(is_identified, np.hypot(errors, bias), np.nan)


def contrasts(point: HMMPoint, user: list[Array], has_transitions: bool) -> Iterator[Contrast]:
    """Yield every contrast of the parts' coefficients `user`, which `point` is at."""
    model = point.model
    numbers, regressions = _number_parameters(point, has_transitions)
    if not regressions:
        return
    if numbers.max() >= MOST_FREE:
        raise ValueError(
            f"The model has {numbers.max() + 1:,} free parameters, but standard errors are "
            f"limited to {MOST_FREE:,}. Use fewer states, features or classes."
        )
    information = _Information(point, numbers)
    nearer = information.nearer_the_top()
    n_sequences = point.statistics.parts[0][1].sum()
    for part, group, target, reference, free in regressions:
        coef = user[part][group]
        estimates = coef[target] - (0 if reference is None else coef[reference])
        is_logit = part < 2 or model.families[part - 2].is_log_linear
        basis = model.bases[min(part, 2)]
        errors = information.errors(basis, free, is_logit)
        if is_logit:
            before, after = (own.plain_errors(basis, free) for own in (information, nearer))
            errors[after > _MOST_WIDENING * before] = np.nan
        if part == 0 and n_sequences < 1.5:  # the likelihood is linear in the start
            errors[:] = np.nan
        yield Contrast(part, group, target, estimates, errors)
