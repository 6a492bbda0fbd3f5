"""Choosing among starts by successive halving, and finishing the winner, for either model."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from skhmmgmm._search.ascent import Ascent, Limits

_SETTLING_STEPS = 60
_MOST_CHALLENGES = 20
# A challenge that adds less than this to the total log-likelihood has failed.
_LEAST_GAIN = 1.0
# The most parameters in all of a batch's runs.
_BATCH_NUMBERS = 2_000_000


def batches(n_starts: int, n_parameters: int) -> list[range]:
    """Divide the starts, so that few runs of a large model are held at once."""
    size = max(1, _BATCH_NUMBERS // n_parameters)
    return [range(first, min(first + size, n_starts)) for first in range(0, n_starts, size)]


def successive_halving(
    starts: Iterable[Ascent], first_stage_steps: int, limits: Limits
) -> Ascent:
    """Return the best run of these batches (Jamieson & Talwalkar 2016).

    The worse half of a batch is dropped after `first_stage_steps` steps, and again and again
    after more and more. The batches' winners are compared after equally many steps.
    """
    winners = (_halve(runs, first_stage_steps, limits) for runs in starts)
    best = next(winners)
    for rival in winners:
        n_steps = max(first_stage_steps, best.n_steps, rival.n_steps)
        best = min((run.advance(n_steps, limits) for run in (best, rival)), key=Ascent.rank_key)
    return best


def _halve(runs: Ascent, n_steps: int, limits: Limits) -> Ascent:
    while len(runs) > 1:
        order = runs.advance(n_steps, limits).ranking()
        # Runs that came to rest behind the best must not crowd out slower ones.
        moving = order[1:][runs.is_moving(limits)[order[1:]]]
        runs = runs.take(np.concat([order[:1], moving[: (len(runs) - 1) // 2]]))
        n_steps += n_steps * 2 // 3
    return runs


def settle(run: Ascent, limits: Limits) -> Ascent:
    """Continue a run until it is near enough to its optimum to be judged."""
    return run.advance(_SETTLING_STEPS, limits)


def improve(
    best: Ascent,
    challenger: Callable[[Ascent], Ascent],
    n_rows: float,
    limits: Limits,
    patience: int,
) -> Ascent:
    """Let runs that start near the best one challenge it, until `patience` have failed.

    With many states, a random start rarely gets all of them right; mending the best run
    one state at a time does.
    """
    best = settle(best, limits)
    for _ in range(_MOST_CHALLENGES):
        before = best.points
        best = min(best, settle(challenger(best), limits), key=Ascent.rank_key)
        gain = (best.points.value - before.value).item() * n_rows
        if gain < _LEAST_GAIN and best.points.n_collapsed.item() == before.n_collapsed.item():
            patience -= 1
        if not patience:
            break
    return best


def _step_and_go_on(run: Ascent) -> bool:
    run.step()
    return False


def finish(
    run: Ascent, limits: Limits, step: Callable[[Ascent], bool] = _step_and_go_on
) -> Literal["converged", "ran out", "stopped"]:
    """Call `step` until a single run ends. It takes one, and returns True to stop early."""
    while not run.has_converged(limits.tol)[0]:
        if run.n_steps >= limits.max_steps:
            return "ran out"
        if step(run):
            return "stopped"
    return "converged"
