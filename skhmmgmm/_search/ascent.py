"""A batch of runs uphill, for either model: EM's steps, extrapolated by L-BFGS.

EM's step is the gradient times the inverse complete-data information. L-BFGS starts from
that matrix and learns the missing information from recent steps (compare Jamshidian &
Jennrich 1997). In a round, each run proposes one trial, one pass evaluates them all, and
each run accepts its trial or backtracks. After three failures it takes EM's plain step.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._model.objective import FAILED, Objective, Points, replaced, take
from skhmmgmm._runtime.jit import kernel
from skhmmgmm._runtime.threads import stop_if_abandoned
from skhmmgmm._search import lbfgs

Goal = TypeVar("Goal", bound=Objective)

# EM's first steps choose the basin better than extrapolation does.
_PLAIN_STEPS = 3
# The share of the gain promised by the slope that a step must reach (Armijo 1966).
_SUFFICIENT_GAIN = 1e-4
# While runs are being compared, one rests once this little is left per row.
_RESTING_TOL = 1e-5
# How many values of an earlier fit help to judge the first steps that continue it.
_N_PREVIOUS = 4

_RECORD = np.dtype(
    [
        ("n_steps", np.int64),
        ("remaining_gain", np.float64),
        ("plain_step_slope", np.float64),  # gradient @ EM's step; NaN until it is needed
        ("length", np.float64),  # the share of its direction that the next trial goes
        ("n_failures", np.int64),
        *lbfgs.FIELDS,
    ],
    align=True,
)
_AT_START = np.array([(0, np.inf, 0.0, 1.0, 0, 0, 1.0, True)], _RECORD)


class Limits(NamedTuple):
    """When a run stops: the most steps, and the least remaining gain per row."""

    max_steps: int
    tol: float


class Ascent(Generic[Goal]):
    """Runs that can be paused, compared and resumed.

    Parameters
    ----------
    objective : Objective
    points : Points
        Where the runs start; the attribute holds where they are.
    accelerate : bool, default=True
        False takes only plain steps.
    previous_values : sequence of float, default=()
        For a single run that continues another, that one's `recent_values`.
    score : callable, default=None
        Takes the objective and points, and returns what ranks the runs (B,), the highest
        first. Without one, sound runs come before collapsed ones, and then the likelier.
    """

    def __init__(
        self,
        objective: Goal,
        points: Points,
        accelerate: bool = True,
        previous_values: Sequence[float] = (),
        score: Callable[[Goal, Points], NDArray] | None = None,
    ) -> None:
        self.objective, self.points, self._score = objective, points, score
        self._plain_steps = float(_PLAIN_STEPS if accelerate else np.inf)
        self._all, self._n_previous = np.arange(len(points.value)), len(previous_values)
        self._records = _AT_START.repeat(len(self._all))
        self._n_rounds = 0
        self._memory: lbfgs.Memory | None = None
        self._history = np.empty((len(self._all), 32))
        self._history[:, len(previous_values)] = points.value
        if previous_values:
            self._history[0, : len(previous_values)] = previous_values
            gain = _remaining_gain(self._history, 0, self._n_previous, 0, points.resolution[0])
            self._records["remaining_gain"] = gain

    def __len__(self) -> int:
        return len(self._all)

    def take(self, runs: NDArray[np.intp]) -> Self:
        """Return a copy of some runs."""
        other = copy(self)
        other.points, other._all = take(self.points, runs), np.arange(len(runs))
        other._history, other._records = self._history.take(runs, 0), self._records.take(runs)
        other._memory = self._memory and self._memory.take(runs)
        return other

    def _rank_keys(self) -> tuple[NDArray, NDArray]:
        points = self.points
        if self._score is None:
            return points.n_collapsed, -points.value
        return points.n_collapsed == FAILED, -self._score(self.objective, points)

    def ranking(self) -> NDArray[np.intp]:
        """Order the runs, the best first."""
        return np.lexsort(self._rank_keys()[::-1])

    def rank_key(self) -> tuple[int, float]:
        """Return what sorts a single run among others, as `ranking` does."""
        tier, loss = (key.item() for key in self._rank_keys())
        return tier, loss if loss == loss else np.inf

    @property
    def n_steps(self) -> int:
        """How many steps a single run has taken."""
        return self._records["n_steps"].item()

    @property
    def history(self) -> list[float]:
        """A single run's value at the start, and after each step."""
        return self._history[0, self._n_previous :][: self.n_steps + 1].tolist()

    def recent_values(self) -> list[float]:
        """Return the values by which a run that continues this one judges its first steps."""
        return self._history[0, : self._n_previous + self.n_steps + 1][-_N_PREVIOUS:].tolist()

    def has_converged(self, tol: float) -> NDArray[np.bool_]:
        """Tell for each run if its remaining gain per row is below `tol`."""
        is_near = self._records["remaining_gain"] < tol
        if not (self._memory and np.count_nonzero(is_near)):
            return is_near
        # Extrapolated steps are uneven: two short ones may come well before the top.
        slopes, gradient = self._records["plain_step_slope"], self._memory.gradient
        is_unknown, is_plain = np.isnan(slopes), self._records["is_plain"]
        if np.count_nonzero(is_near & is_unknown & ~is_plain):
            found = np.vecdot(gradient, self.objective.precondition(self.points, gradient))
            np.copyto(slopes, found, where=is_unknown)
        return is_near & (is_plain | (slopes < tol))

    def is_moving(self, limits: Limits) -> NDArray[np.bool_]:
        """Tell for each run if more steps could change how it compares with others."""
        has_rested = self.has_converged(max(limits.tol, _RESTING_TOL))
        return (self._records["n_steps"] < limits.max_steps) & ~has_rested

    def advance(self, n_steps: int, limits: Limits) -> Self:
        """Continue the runs until they have taken `n_steps` in all, or have come to rest."""
        limits = Limits(min(n_steps, limits.max_steps), limits.tol)
        while len(runs := self.is_moving(limits).nonzero()[0]):
            self._round(runs)
        return self

    def step(self) -> Self:
        """Take one step of a single run."""
        while not self._round(self._all):
            pass
        return self

    def _round(self, runs: NDArray[np.intp]) -> int:
        """Try a step in each of these runs; return how many have finished their step."""
        stop_if_abandoned()
        objective, records, memory = self.objective, self._records, self._prepare_round()
        points = self.points if len(runs) == len(self._all) else take(self.points, runs)
        is_plain = records["is_plain"][runs]
        positions, slopes = None, points.value  # an exact step is taken whatever its slope
        if memory and not (objective.has_exact_em and np.count_nonzero(is_plain) == len(runs)):
            steps = memory.directions(records, runs, partial(objective.precondition, points))
            steps = objective.limit(steps * records["step_scale"][runs, None], is_plain)
            steps *= records["length"][runs, None]
            positions = memory.position.take(runs, 0) + steps
            slopes = np.vecdot(steps, memory.gradient.take(runs, 0))
        trials = objective.try_positions(points, positions, is_plain)

        is_accepted = np.empty(len(runs), bool)
        n_finished = _judge(
            records, runs, self._history, self._n_previous, objective.has_exact_em,
            slopes, trials.value, points.resolution, trials.resolution, is_accepted,
        )  # fmt: skip
        accepted = is_accepted.nonzero()[0]
        if len(accepted) == len(self._all):
            self.points = trials
        elif len(accepted):
            self.points = replaced(self.points, runs[accepted], trials, accepted)
        if memory and len(accepted):
            coordinates = objective.coordinates(trials)
            memory.remember(records, runs, is_accepted, coordinates, self._plain_steps)
        return n_finished

    def _prepare_round(self) -> lbfgs.Memory | None:
        self._n_rounds += 1
        if self._n_previous + self._n_rounds == self._history.shape[1]:
            self._history = lbfgs.lengthened(self._history)
        if self._memory:
            self._memory.reserve(self._n_rounds + 1 - _PLAIN_STEPS)
        # Exact steps need no gradient, which costs as much as a pass where features are many.
        elif self._n_rounds >= self._plain_steps or not self.objective.has_exact_em:
            self._memory = lbfgs.Memory(*self.objective.coordinates(self.points))
        return self._memory


@kernel
def _judge(
    records: NDArray,
    runs: NDArray,
    history: NDArray,
    n_previous: int,
    has_exact_em: bool,
    slopes: NDArray,
    trial_values: NDArray,
    resolutions: NDArray,
    trial_resolutions: NDArray,
    is_accepted: NDArray,
) -> int:
    """Accept each run's trial or shorten its next; return how many steps have ended."""
    n_finished = 0
    for i in range(runs.size):
        b, slope, resolution = runs[i], slopes[i], resolutions[i]
        run = records[b]
        now = n_previous + run["n_steps"]
        value = history[b, now]
        gain = trial_values[i] - value
        is_uphill = 0 < slope < np.inf
        needed = _SUFFICIENT_GAIN * slope if run["is_plain"] or slope >= resolution else 0.0
        is_accepted[i] = (has_exact_em and run["is_plain"]) or (is_uphill and gain >= needed)
        if is_accepted[i]:
            value, resolution = trial_values[i], trial_resolutions[i]
        elif not run["is_plain"]:
            # Go to the top of the parabola through what is known.
            run["length"] *= max(0.1, slope / (2 * (slope - gain))) if gain > -np.inf else 0.3
            run["n_failures"] += 1
            if run["n_failures"] == 3 or not (is_uphill and slope >= resolution):
                run["n_pairs"], run["step_scale"], run["is_plain"] = 0, 1.0, True
                run["length"] = 1.0
            continue
        elif is_uphill and slope / 3 > resolution / 100:
            run["length"] /= 3
            continue
        # The step ends here: at the trial or, if no length gains, where the run was.
        if run["n_failures"]:
            run["step_scale"] = 1.0
        run["n_steps"] += 1
        history[b, now + 1] = value
        run["remaining_gain"] = _remaining_gain(history, b, now + 1, run["n_steps"], resolution)
        run["plain_step_slope"] = np.nan if run["remaining_gain"] > 0 else 0.0
        run["length"], run["n_failures"] = 1.0, 0
        n_finished += 1
    return n_finished


@kernel
def _remaining_gain(
    history: NDArray, b: int, now: int, n_steps: int, resolution: float
) -> float:
    """Estimate what further steps would add, if gains keep shrinking at their rate.

    This is Aitken's extrapolation (Böhning et al. 1994), over pairs of steps.
    """
    value = history[b, now]
    last = value - history[b, now - 1]
    # Stop once the objective stands still, or only oscillates at rounding level.
    if abs(last) <= resolution or (n_steps >= 20 and abs(value - history[b, now - 20]) < -last):
        return 0.0
    if now < 2:
        return np.inf
    span = 2 if now >= 4 else 1
    recent = abs(value - history[b, now - span])
    earlier = abs(history[b, now - span] - history[b, now - 2 * span])
    ratio = recent / earlier if recent < 0.999 * earlier else 0.999
    return max(abs(last), recent * ratio / (1 - ratio))
