"""Racing several starts and finishing the winner, for either model."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from skhmmgmm._fitting.ascent import Ascent, P

# In a race, a run rests once this little is left per row.
_RACE_TOL = 1e-5


class Limits(NamedTuple):
    """When a run stops: the most steps, and the least remaining gain per row."""

    max_steps: int
    tol: float


def standing(run: Ascent[Any]) -> tuple[int, float]:
    """Sort sound runs before collapsed ones, and then the likelier first."""
    objective = run.point.objective
    return run.point.n_collapsed, -objective if objective == objective else float("inf")


def advance(run: Ascent[P], n_steps: int, limits: Limits) -> Ascent[P]:
    """Continue a racing run until it has taken `n_steps` in all."""
    tol = max(limits.tol, _RACE_TOL)
    while run.n_steps < min(n_steps, limits.max_steps) and not run.has_converged(tol):
        run.step()
    return run


def race(
    starts: Iterable[Ascent[P]], first_round: int, limits: Limits, n_finalists: int = 1
) -> list[Ascent[P]]:
    """Drop the worse half of the runs after each round; rounds grow longer.

    Returns the finalists, the best first.
    """
    runs, n_steps = list(starts), first_round
    while len(runs) > n_finalists:
        runs = sorted((advance(run, n_steps, limits) for run in runs), key=standing)
        runs = runs[: max(n_finalists, (len(runs) + 1) // 2)]
        n_steps += n_steps * 2 // 3
    return runs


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
