"""Racing several starts and finishing the winner, for either model."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from skhmmgmm._search.ascent import Ascent, P

# In a race, a run rests once this little is left per row.
_RACE_TOL = 1e-5
_SETTLING_STEPS = 60
_MOST_CHALLENGES = 20
_HEAT_NUMBERS = 2_000_000


class Limits(NamedTuple):
    """When a run stops: the most steps, and the least remaining gain per row."""

    max_steps: int
    tol: float


def standing(run: Ascent[Any]) -> tuple[int, float]:
    """Sort sound runs before collapsed ones, and then the likelier first."""
    objective = run.point.objective
    return run.point.n_collapsed, -objective if objective == objective else float("inf")


def _rests(run: Ascent[Any], limits: Limits) -> bool:
    return run.n_steps >= limits.max_steps or run.has_converged(max(limits.tol, _RACE_TOL))


def advance(run: Ascent[P], n_steps: int, limits: Limits) -> Ascent[P]:
    """Continue a racing run until it has taken `n_steps` in all."""
    while run.n_steps < n_steps and not _rests(run, limits):
        run.step()
    return run


def settle(run: Ascent[P], limits: Limits) -> Ascent[P]:
    """Continue a run until it is near enough to its optimum to be judged."""
    return advance(run, _SETTLING_STEPS, limits)


def race(starts: Iterable[Ascent[P]], first_round: int, limits: Limits) -> Ascent[P]:
    """Return the winner. Large models race in heats, so that few are held at once."""
    runs: list[Ascent[P]] = []
    for run in starts:
        runs.append(run)
        if len(runs) * run.point.position.size > _HEAT_NUMBERS:
            runs = [_heat(runs, first_round, limits)]
    return _heat(runs, first_round, limits)


def _heat(runs: list[Ascent[P]], n_steps: int, limits: Limits) -> Ascent[P]:
    """Drop the worse half of the runs after each round; rounds grow longer."""
    while len(runs) > 1:
        best, *rest = sorted((advance(run, n_steps, limits) for run in runs), key=standing)
        # Runs that came to rest behind the best must not crowd out slower ones.
        moving = [run for run in rest if not _rests(run, limits)]
        runs = [best, *moving[: len(rest) // 2]]
        n_steps += n_steps * 2 // 3
    return runs[0]


def improve(
    best: Ascent[P],
    challenger: Callable[[P], Ascent[P]],
    n_rows: float,
    limits: Limits,
    patience: int,
) -> Ascent[P]:
    """Let runs that start near the best one challenge it, until `patience` have failed.

    With many states, a random start rarely gets all of them right; mending the best run
    one state at a time does.
    """
    best = settle(best, limits)
    for _ in range(_MOST_CHALLENGES):
        rival = settle(challenger(best.point), limits)
        earlier, best = best, min(best, rival, key=standing)
        gain = (best.point.objective - earlier.point.objective) * n_rows
        patience -= gain < 1 and best.point.n_collapsed == earlier.point.n_collapsed
        if not patience:
            break
    return best


def finish(
    run: Ascent[P], limits: Limits, step: Callable[[Ascent[P]], bool]
) -> Literal["converged", "ran out", "stopped"]:
    """Call `step`, which takes one and may ask to stop, until the run ends."""
    while not run.has_converged(limits.tol):
        if run.n_steps >= limits.max_steps:
            return "ran out"
        if step(run):
            return "stopped"
    return "converged"
