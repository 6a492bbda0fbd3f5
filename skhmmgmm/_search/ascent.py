"""One run uphill, for either model: EM's steps, extrapolated by L-BFGS.

EM's step is the gradient times the inverse complete-data information. L-BFGS starts
from that matrix and learns the missing information from recent steps. A step counts
only if it raises the objective; otherwise EM's own step is taken.
"""

import math
from typing import Any, Generic, Self, TypeVar

import numpy as np
from scipy.linalg.lapack import dtrtrs

from skhmmgmm._model.point import Point
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.threads import stop_if_abandoned

P = TypeVar("P", bound=Point)

_MEMORY = 20
_MEMORY_NUMBERS = 1_000_000
# EM's first steps choose the basin better than extrapolation does.
_PLAIN_STEPS = 3


class Ascent(Generic[P]):
    """A run that can be paused, compared with others and resumed.

    Attributes
    ----------
    point : Point
        The latest one.
    history : list of float
        The objective per row at the start, and after each step.
    """

    def __init__(self, point: P, accelerate: bool, plain_steps: int = _PLAIN_STEPS) -> None:
        self.point = point
        self.history = [point.objective]
        self.earlier: list[float] = []
        self._plain_steps = plain_steps if accelerate else math.inf
        self._steps: Array = None
        self._bends: Array = None
        self._stretch = 1.0

    @property
    def n_steps(self) -> int:
        """How many steps were accepted."""
        return len(self.history) - 1

    def step(self) -> Self:
        """Take one step."""
        stop_if_abandoned()
        before = self.point
        after = self._extrapolate() if self.n_steps >= self._plain_steps else None
        self.point = after or before.updated()
        self.history.append(self.point.objective)
        if self.n_steps >= self._plain_steps:
            self._remember(before, self.point)
        return self

    def _extrapolate(self) -> P | None:
        point = self.point
        if self._steps is None and self._stretch == 1:
            return None
        direction = self._direction() * self._stretch
        slope = float(direction @ point.gradient)
        for _ in range(3 if 0 < slope < math.inf else 0):
            trial = point.moved(direction)
            gain = -math.inf if trial is None else trial.objective - point.objective
            if gain >= 1e-4 * slope or (gain >= 0 and slope < point.resolution):
                return trial
            if slope < point.resolution:
                break
            # Go to the top of the parabola through what is known.
            shrink = slope / (2 * (slope - gain)) if math.isfinite(gain) else 0.3
            shrink, self._stretch = max(0.1, shrink), 1.0
            direction, slope = direction * shrink, slope * shrink
        self._steps, self._stretch = None, 1.0
        return None

    def _direction(self) -> Array:
        """Run L-BFGS's two loops, as two triangular solves."""
        gradient, precondition = self.point.gradient, self.point.precondition
        if self._steps is None:
            return precondition(gradient)
        steps, bends = self._steps, self._bends
        overlaps = steps @ bends.T
        back = dtrtrs(overlaps, steps @ gradient)[0]
        direction = precondition(gradient - back @ bends)
        rest = overlaps.diagonal() * back - bends @ direction
        return direction + dtrtrs(overlaps, rest, trans=1)[0] @ steps

    def _remember(self, before: Any, after: Any) -> None:
        step, bend = after.position - before.position, before.gradient - after.gradient
        slope, curvature = step @ before.gradient, step @ bend
        # Near a saddle the slope does not ease, and steps must grow to get away.
        self._stretch = min(2 * self._stretch, 1e3) if curvature < 0.1 * slope else 1.0
        if not 0 < 1e-3 * slope < curvature < math.inf:
            return
        if self._steps is None:
            self._steps, self._bends = step[None], bend[None]
            return
        kept = max(3, min(_MEMORY, _MEMORY_NUMBERS // step.size)) - 1
        self._steps = np.concat([self._steps[-kept:], step[None]])
        self._bends = np.concat([self._bends[-kept:], bend[None]])

    def recent_history(self) -> list[float]:
        """Return the objectives by which a resumed run judges its first steps."""
        return list(map(float, (self.earlier + self.history[-4:])[-4:]))

    def remaining_gain(self) -> float:
        """Estimate what further steps would add, if gains keep shrinking as they do."""
        history = self.earlier + self.history if self.earlier else self.history
        n_steps = len(history) - 1
        if n_steps < 1:
            return math.inf
        last = abs(history[-1] - history[-2])
        if last <= self.point.resolution:
            return 0.0
        # Twenty steps that together move less than the last one lost are rounding.
        if self.n_steps >= 20 and abs(history[-1] - history[-21]) < history[-2] - history[-1]:
            return 0.0
        if n_steps < 2:
            return math.inf
        span = min(2, n_steps // 2)
        recent = abs(history[-1] - history[-1 - span])
        earlier = abs(history[-1 - span] - history[-1 - 2 * span])
        ratio = min(recent / earlier, 0.999) if earlier else 0.999
        return max(last, recent * ratio / (1 - ratio))

    def has_converged(self, tol: float) -> bool:
        """Tell if the remaining gain per row is below `tol`."""
        gain = self.remaining_gain()
        if not 0 < gain < tol or self._steps is None:
            return gain < tol
        # Extrapolated steps are uneven: two short ones may come well before the top.
        gradient = self.point.gradient
        return bool(gradient @ self.point.precondition(gradient) < tol)
