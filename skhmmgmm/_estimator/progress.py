"""Telling scikit-learn's callbacks, and a verbose user, how a fit goes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metadata_routing import process_routing

from skhmmgmm._estimator.checks import warn
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import finish

# From scikit-learn 1.10 on, callbacks request metadata as scorers do.
_ROUTES_TO_CALLBACKS = hasattr(CallbackSupportMixin, "get_metadata_routing")


class CallbackData(NamedTuple):
    """The X, y and metadata that callbacks get as each task begins, and as it ends."""

    begin: dict[str, Any]
    end: dict[str, Any]


def callback_data(
    estimator: Any, X: Any, y: Any, params: dict[str, Any], sample_weight: Any = None
) -> CallbackData:
    """Route a fit's weights, and its extra keyword arguments, to its callbacks."""
    begin = end = {} if sample_weight is None else {"sample_weight": sample_weight}
    if _ROUTES_TO_CALLBACKS and get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **begin, **params).callback
        begin, end = routed.on_fit_task_begin, routed.on_fit_task_end
    elif params:
        raise TypeError(
            f"{type(estimator).__name__}.fit() got an unexpected keyword argument "
            f"{next(iter(params))!r}. Extra arguments, such as X_val, are for callbacks, and "
            "need scikit-learn 1.10 or later with set_config(enable_metadata_routing=True)."
        )
    return CallbackData(*({"X": X, "y": y, "metadata": given} for given in (begin, end)))


def run_fit(
    estimator: Any,
    data: CallbackData,
    search: Callable[[], Ascent],
    limits: Limits,
    attributes: Callable[[Ascent, bool], dict[str, Any]],
) -> Ascent:
    """Find the best start, finish it, and set the fitted attributes.

    The callbacks see one task for the starts and one for each later iteration; they get
    `data` and may stop the fit. `attributes` takes a run and if it converged.
    """
    root = estimator._init_callback_context(max_subtasks=None)
    root.call_on_fit_task_begin(estimator=estimator, **data.begin)
    is_watched = bool(getattr(estimator, "_skl_callbacks", ()))
    interval = getattr(estimator, "verbose_interval", 10)

    def task(name: str, work: Callable[[], Ascent]) -> tuple[Ascent, bool]:
        if not is_watched:
            return work(), False
        context = root.subcontext(task_name=name)
        context.call_on_fit_task_begin(estimator=estimator, **data.begin)
        run = work()
        return run, context.call_on_fit_task_end(
            estimator=estimator,
            reconstruction_attributes=lambda: attributes(run, False),
            **data.end,
        )

    def say(run: Ascent, event: str) -> None:
        if estimator.verbose:
            print(f"{event}: objective per row {run.points.value[0]:.8f}")

    def step(run: Ascent) -> bool:
        _, stop = task("iteration", run.step)
        if estimator.verbose and (run.n_steps % interval == 0 or estimator.verbose > 1):
            say(run, f"Iteration {run.n_steps}")
        return stop

    run, stop = task("starts", search)
    say(run, "Best start")
    ending = "stopped" if stop else finish(run, limits, step)
    say(run, f"Fit {ending} after {run.n_steps} steps")
    vars(estimator).update(attributes(run, ending == "converged"))
    root.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **data.end)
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
