"""Fitting an HMM estimator: from X and y, through the search, to its fitted attributes."""

import fnmatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import HMMData
from skhmmgmm._data import training
from skhmmgmm._data.schema import DECLARE_ORDER
from skhmmgmm._data.source import open_source
from skhmmgmm._data.targets import column_names, require_y
from skhmmgmm._estimator import checks, hmm_model
from skhmmgmm._estimator.progress import callback_data, run_fit
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.hmm import HMMSearch
from skhmmgmm.exceptions import DegenerateWarning, NoTransitionsWarning


def fit_hmm(estimator: Any, X: Any, y: Any, known_states: Any, params: dict[str, Any]) -> None:
    """Search, or continue from the earlier fit, and set the fitted attributes."""
    require_y(estimator, y)
    mask = hmm_model.check_mask(estimator.n_components, estimator.transition_mask)
    n_init = checks.check_integer("n_init", estimator.n_init, 1, auto=True)
    max_iter = checks.check_integer("max_iter", estimator.max_iter, 1)
    limits = Limits(max_iter, checks.check_real("tol", estimator.tol))
    checks.check_integer("verbose", estimator.verbose, 0)
    is_warm = checks.check_choice("warm_start", estimator.warm_start, (True, False))
    earlier = dict(vars(estimator)) if is_warm and estimator.__sklearn_is_fitted__() else {}

    data = _learn_data(estimator, X, y, known_states, mask, reset=not earlier)
    if earlier and (
        _identity(earlier, len(earlier["start_intercept_"]))
        != _identity(vars(estimator), len(mask))
    ):
        raise ValueError(
            "The states, features, classes or outputs changed since the last fit, so "
            "it cannot be continued. Restore them, or use warm_start=False."
        )
    schema, settings = estimator._schema, estimator._settings
    settings["start"], start = hmm_model.check_start(estimator.start, mask, schema)
    for name in fnmatch.filter(vars(estimator), "emission_*_"):  # families have different ones
        delattr(estimator, name)
    callbacks = callback_data(estimator, X, y, params)
    model = hmm_model.scaled_model(estimator, data, mask, start, known_states is not None)
    if len(mask) > data.n_rows:
        raise ValueError(
            f"Expected n_samples >= n_components, but got n_components = {len(mask)}, "
            f"n_samples = {data.n_rows}. Use fewer components or more rows."
        )

    def search() -> Ascent:
        random = checks.generator(estimator.random_state)
        found = HMMSearch(model, data, settings["alpha"], limits, random)
        if not earlier:
            return found.best_run(n_init)
        return found.resumed(model.position(earlier), earlier.get("_recent_objectives", ()))

    def attributes(run: Ascent, converged: bool) -> dict[str, Any]:
        state, model = run.points.details, run.objective.model
        values = model.space.split(state.position)
        if not earlier and model.is_exchangeable:
            values = model.sorted_by_share(values, state.occupancy[0] / data.n_rows)
        return model.to_attributes(values) | {
            "log_likelihood_": state.log_likelihood.item(),
            "objective_history_": np.array(run.history[1:]) * data.n_rows,
            "converged_": converged,
            # A fit that is continued a step at a time needs these to see that it converges.
            "_recent_objectives": [] if converged else run.recent_values()[:-1],
            "n_iter_": run.n_steps,
            "_n_parameters": model.space.n_free,
        }

    if run_fit(estimator, callbacks, search, limits, attributes).points.n_collapsed.item():
        checks.warn(
            "A state fits its outcomes exactly, and its covariance is held at the "
            "floor. Unless that is real, use fewer states or covariance_type='tied'.",
            DegenerateWarning,
        )
    if schema["form"] == "bare" and len(mask) > 1:
        checks.warn(
            "X is a bare table, so its rows count as independent and no transitions "
            f"were learned: the model is a mixture of regressions. {DECLARE_ORDER}",
            NoTransitionsWarning,
        )


def _learn_data(
    estimator: Any, X: Any, y: Any, known_states: Any, mask: NDArray, reset: bool
) -> HMMData:
    """Learn what X's columns and y are, and hand them to a core."""
    names = column_names(y, [] if reset else estimator._schema["output_names"])
    source = open_source(X, stacks=True, y=y, known_states=known_states)
    source.header.check_columns(estimator, reset)
    declared = hmm_model.declare(estimator, source.header)
    declared["output_names"] = names
    parts = training.sorted_parts(source, declared)
    family, classes = hmm_model.family_of(estimator._settings), vars(estimator).get("classes")
    estimator._schema = training.learn_schema(parts, declared, family, classes)
    vars(estimator).update(hmm_model.output_attributes(estimator._schema))
    kept = training.keep_sequences(parts, estimator._reader(), mask)
    return hold_sequences(kept, estimator.device)


def _identity(attributes: dict[str, Any], n_states: int) -> list[Any]:
    """Return what must stay the same for a fit to be continued."""
    schema, settings = attributes["_schema"], attributes["_settings"]
    arrays = [schema["features"][part] for part in schema["parts"]] + schema["classes"]
    sizes = [n_states, schema["n_outputs"], settings["family"], settings["covariance_type"]]
    return sizes + [array.tolist() for array in arrays]
