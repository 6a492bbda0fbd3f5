"""Telling scikit-learn's callbacks, and a verbose user, how a fit goes."""

from collections.abc import Callable
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from skhmmgmm._estimator.checks import warn
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.driver import Limits, finish


def run_fit(
    estimator: Any,
    data: dict[str, Any],
    search: Callable[[], Ascent[Any]],
    limits: Limits,
    attributes: Callable[[Ascent[Any], bool], dict[str, Any]],
) -> Ascent[Any]:
    """Find the best start, finish it, and set the fitted attributes.

    The callbacks see one task for the starts and one for each later iteration; they get
    `data` (X and y) and may stop the fit. `attributes` takes a run and if it converged.
    """
    root = estimator._init_callback_context(max_subtasks=None)
    root.call_on_fit_task_begin(estimator=estimator, **data)
    is_watched = bool(getattr(estimator, "_skl_callbacks", ()))
    interval = getattr(estimator, "verbose_interval", 10)

    def task(name: str, work: Callable[[], Ascent[Any]]) -> tuple[Ascent[Any], bool]:
        if not is_watched:
            return work(), False
        context = root.subcontext(task_name=name)
        context.call_on_fit_task_begin(estimator=estimator, **data)
        run = work()
        return run, context.call_on_fit_task_end(
            estimator=estimator,
            reconstruction_attributes=lambda: attributes(run, False),
            **data,
        )

    def say(run: Ascent[Any], event: str) -> None:
        if estimator.verbose:
            print(f"{event}: objective per row {run.point.objective:.8f}")

    def step(run: Ascent[Any]) -> bool:
        _, stop = task("iteration", run.step)
        if run.n_steps % interval == 0 or estimator.verbose > 1:
            say(run, f"Iteration {run.n_steps}")
        return stop

    run, stop = task("starts", search)
    say(run, "Best start")
    ending = "stopped" if stop else finish(run, limits, step)
    say(run, f"Fit {ending} after {run.n_steps} steps")
    vars(estimator).update(attributes(run, ending == "converged"))
    root.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **data)
    if ending == "ran out" and estimator.max_iter > 0:
        warn_unconverged(estimator)
    return run


def warn_unconverged(estimator: Any) -> None:
    """Say that a fit used up its iterations."""
    warn(
        f"The fit did not converge in max_iter={estimator.max_iter} iterations. "
        "Increase max_iter or tol.",
        ConvergenceWarning,
    )
