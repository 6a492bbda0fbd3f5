"""Running an HMM estimator's search, and turning its result into fitted attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import HMMData
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.hmm_model import scaled_model
from skhmmgmm._estimator.progress import CallbackData, run_fit
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.hmm import HMMSearch
from skhmmgmm.exceptions import DegenerateWarning


def check_search(estimator: Any) -> tuple[int | None, Limits]:
    """Check the parameters of the search: `n_init`, `max_iter` and `tol`."""
    n_init = checks.check_integer("n_init", estimator.n_init, 1, auto=True)
    max_iter = checks.check_integer("max_iter", estimator.max_iter, 1)
    return n_init, Limits(max_iter, checks.check_real("tol", estimator.tol))


def fit_parameters(
    estimator: Any,
    data: HMMData,
    mask: NDArray,
    start: Any,
    has_known: bool,
    earlier: dict[str, Any] | None,
    callbacks: CallbackData,
) -> None:
    """Search, or continue from `earlier` attributes, and set the fitted ones."""
    n_init, limits = check_search(estimator)
    model = scaled_model(estimator, data, mask, start, has_known)
    if len(mask) > data.n_rows:
        raise ValueError(
            f"Expected n_samples >= n_components, but got n_components = {len(mask)}, "
            f"n_samples = {data.n_rows}. Use fewer components or more rows."
        )

    def search() -> Ascent:
        random = checks.generator(estimator.random_state)
        found = HMMSearch(model, data, estimator._settings["alpha"], limits, random)
        if earlier is None:
            return found.best_run(n_init)
        return found.resumed(model.position(earlier), earlier.get("_recent_objectives", ()))

    def attributes(run: Ascent, converged: bool) -> dict[str, Any]:
        state = run.points.state
        values = model.space.split(state.position)
        if earlier is None and model.is_exchangeable:
            values = model.sorted_by_share(values, state.occupancy[0] / data.n_rows)
        return model.to_attributes(values) | {
            "log_likelihood_": state.log_likelihood.item(),
            "objective_history_": np.array(run.history[1:]) * data.n_rows,
            "converged_": converged,
            # A fit that is continued a step at a time needs these to see that it converges.
            "_recent_objectives": [] if converged else run.recent_history()[:-1],
            "n_iter_": run.n_steps,
            "_n_parameters": model.space.n_free,
        }

    if run_fit(estimator, callbacks, search, limits, attributes).points.n_collapsed.item():
        checks.warn(
            "A state fits its outcomes exactly, and its covariance is held at the "
            "floor. Unless that is real, use fewer states or covariance_type='tied'.",
            DegenerateWarning,
        )
