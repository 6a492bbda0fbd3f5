"""Between an HMM estimator's attributes and the model layer.

The functions read an estimator's `_schema`, its `_settings` and its fitted attributes,
and change none of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import RowFilter
from skhmmgmm._backends.hmm import HMMData, Parameters, Sequences, Structure
from skhmmgmm._data.columns import factorize
from skhmmgmm._data.labels import classes_for_each, sorted_classes
from skhmmgmm._data.schema import Schema, set_outputs
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.coef_table import tabulate
from skhmmgmm._estimator.hmm_checks import check_start
from skhmmgmm._estimator.mixture_input import check_covariances, covariance_type
from skhmmgmm._estimator.progress import CallbackData, run_fit
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.families.categorical import Categorical
from skhmmgmm._model.families.gaussian import Gaussian
from skhmmgmm._model.families.poisson import Poisson
from skhmmgmm._model.hmm import (
    Coefficients,
    HMMModel,
    count_parameters,
    forbid,
    stationary_logits,
)
from skhmmgmm._model.information import contrasts
from skhmmgmm._model.quantiles import predictive_quantiles
from skhmmgmm._model.regression import Scaling, join, plain_inputs
from skhmmgmm._model.simulation import simulate
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm._runtime.threads import single_threaded_blas
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.hmm import HMMSearch
from skhmmgmm.exceptions import DegenerateWarning

_FAMILIES: dict[str, Any] = {"gaussian": Gaussian, "poisson": Poisson}
_RANKS = {
    "start_intercept": 1,
    "start_coef": 2,
    "transition_intercept": 2,
    "transition_coef": 3,
    "emission_intercept": 2,
    "emission_coef": 3,
}


def check_family(family: Any) -> Any:
    """Check the `family` parameter; return what `_settings` stores of it."""
    return checks.check_choice("family", family, _FAMILIES)


def family_of(settings: dict[str, Any]) -> Any:
    """Return what has the outcomes' `support` and `name`; None for labels."""
    return _FAMILIES.get(settings["family"])


def _families(estimator: Any, means: NDArray, deviations: NDArray) -> list[Family]:
    settings = estimator._settings
    if settings["family"] is None:
        return [Categorical(j, len(c)) for j, c in enumerate(estimator._schema["classes"])]
    if family_of(settings) is Gaussian:
        return [Gaussian(covariance_type(settings["covariance_type"]), means, deviations)]
    return [family_of(settings)(means)]


def coefficients(estimator: Any) -> Coefficients:
    """Return the fitted attributes as the model's arrays, in the user's units."""
    intercept, coef = estimator.emission_intercept_, estimator.emission_coef_
    emissions: tuple[Arrays, ...]
    if isinstance(coef, list):
        emissions = tuple((both,) for both in map(join, intercept, coef))
    elif family_of(estimator._settings) is Gaussian:
        kind = covariance_type(estimator._settings["covariance_type"])
        covariances = kind.from_public(estimator.emission_covariance_, estimator.n_outputs_)
        emissions = ((join(intercept, coef), covariances.copy()),)
    else:
        emissions = ((join(intercept, coef),),)
    return Coefficients(
        join(estimator.start_intercept_, estimator.start_coef_)[None],
        join(estimator.transition_intercept_, estimator.transition_coef_),
        emissions,
    )


def _attributes(estimator: Any, user: Coefficients, mask: NDArray) -> dict[str, Any]:
    """Undo `coefficients`, and count the free parameters."""
    schema, settings = estimator._schema, estimator._settings
    intercepts = [arrays[0][..., 0].copy() for arrays in user.emissions]
    coefs = [arrays[0][..., 1:].copy() for arrays in user.emissions]
    is_list = settings["family"] is None and schema["has_output_axis"]
    sizes = [1 + len(part) for part in schema["parts"]]
    sizes[0] *= settings["start"] == "learned"
    neutral = np.ones(schema["n_outputs"])
    moves = np.eye(len(mask), dtype=bool) if schema["form"] == "bare" else mask
    attributes = {
        "start_intercept_": user.start[0, :, 0].copy(),
        "start_coef_": user.start[0, :, 1:].copy(),
        "transition_intercept_": user.transition[..., 0].copy(),
        "transition_coef_": user.transition[..., 1:].copy(),
        "emission_intercept_": intercepts if is_list else intercepts[0],
        "emission_coef_": coefs if is_list else coefs[0],
        "_n_parameters": count_parameters(_families(estimator, neutral, neutral), sizes, moves),
    }
    if family_of(settings) is Gaussian:
        kind = covariance_type(settings["covariance_type"])
        attributes["emission_covariance_"] = kind.to_public(user.emissions[0][1]).copy()
    return attributes


class CoreModel(NamedTuple):
    """A fitted model as a core takes it. It shares nothing with the estimator."""

    structure: Structure
    parameters: Parameters
    emissions: tuple[Arrays, ...]


def core_model(estimator: Any) -> CoreModel:
    """Read the fitted attributes."""
    start, transition, emissions = coefficients(estimator)
    neutral = np.ones(estimator.n_outputs_)
    families = _families(estimator, neutral, neutral)
    parameters = tuple(f.adopt(arrays) for f, arrays in zip(families, emissions, strict=True))
    u, v, w = map(plain_inputs, estimator._schema["parts"])
    is_stationary = estimator._settings["start"] == "stationary"
    u = v if is_stationary else u
    structure = Structure(len(transition), u, v, w, tuple(families), is_stationary)
    return CoreModel(structure, Parameters(start, transition, parameters), emissions)


def draw(core: CoreModel, sequences: Sequences, random: Any) -> tuple[NDArray, NDArray]:
    """Simulate targets (n_rows, n_outputs) and states, for sequences on the host."""
    return simulate(*core, sequences, random)


def quantiles(core: CoreModel, sequences: Sequences, shares: NDArray, levels: Any) -> NDArray:
    """Return quantiles (n_rows, n_outputs, n_levels), given the predicted states."""
    structure, parameters, emissions = core
    return predictive_quantiles(structure, parameters, emissions[0], sequences, shares, levels)


def row_filter(core: CoreModel) -> RowFilter:
    """Return what steps a stream."""
    return RowFilter(core.structure, core.parameters)


def build_model(
    estimator: Any, data: HMMData, mask: NDArray, has_known: bool, start: Any
) -> HMMModel:
    """Check the model's size, and scale its coordinates to the data."""
    schema, alpha = estimator._schema, estimator._settings["alpha"]
    parts, n_features, n_outputs = schema["parts"], len(schema["features"]), schema["n_outputs"]
    neutral = np.ones(n_outputs)
    # Forbidden moves, and the outputs' products, take memory like parameters.
    sizes, every_move = [1 + len(part) for part in parts], np.ones_like(mask)
    count = count_parameters(_families(estimator, neutral, neutral), sizes, every_move)
    checks.check_size(
        count + len(mask) * n_outputs**2,
        "Use fewer states, features or classes, or transition_features=None.",
    )
    scaling = Scaling(data, n_features)
    outputs = slice(n_features, n_features + n_outputs)
    if not scaling.counts[outputs].all():
        raise ValueError(
            "Every value of y, or of one of its outputs, is missing (NaN), so there "
            "is nothing to learn from. Check y."
        )
    families = _families(estimator, scaling.means[outputs], scaling.deviations[outputs])
    bases = [scaling.basis(part, alpha) for part in parts[:2]]
    if len(parts[2]) and scaling.counts[outputs].max() < data.n_rows:
        scaling = Scaling(data, n_features, n_outputs)
    bases.append(scaling.basis(parts[2], alpha))
    start = "free" if isinstance(start, str) and start == "auto" and not alpha else start
    return HMMModel(bases, families, mask, n_outputs if has_known else None, start)


def check_search(estimator: Any) -> tuple[int | None, Limits]:
    """Check the parameters of the search: `n_init`, `max_iter` and `tol`."""
    n_init = checks.check_integer("n_init", estimator.n_init, 1, auto=True)
    max_iter = checks.check_integer("max_iter", estimator.max_iter, 1)
    return n_init, Limits(max_iter, checks.check_real("tol", estimator.tol))


def fit_parameters(
    estimator: Any,
    data: HMMData,
    mask: NDArray,
    has_known: bool,
    start: Any,
    earlier: Coefficients | None,
    callbacks: CallbackData,
) -> None:
    """Search, from `earlier` if given; `run_fit` then sets the fitted attributes."""
    n_init, limits = check_search(estimator)
    model = build_model(estimator, data, mask, has_known, start)
    if len(mask) > data.n_rows:
        raise ValueError(
            f"Expected n_samples >= n_components, but got n_components = {len(mask)}, "
            f"n_samples = {data.n_rows}. Use fewer components or more rows."
        )
    is_free = earlier is None and not has_known and bool(mask.all())
    is_free = is_free and (isinstance(start, str) or not np.ptp(start))

    def search() -> Ascent:
        found = HMMSearch(model, data, limits, checks.generator(estimator.random_state))
        if earlier is None:
            return found.best_run(n_init)
        return found.resumed(model.from_user(earlier))

    def attributes(run: Ascent, converged: bool) -> dict[str, Any]:
        point, model = run.points.state[0], run.objective.model
        coordinates = point.coordinates
        if is_free:
            coordinates = model.reordered(coordinates, point.usual_order())
        return _attributes(estimator, model.to_user(coordinates), mask) | {
            "log_likelihood_": float(point.statistics.log_likelihood),
            "objective_history_": np.array(run.history[1:]) * point.data.n_rows,
            "converged_": converged,
            "n_iter_": run.n_steps,
        }

    if run_fit(estimator, callbacks, search, limits, attributes).points.state[0].n_collapsed:
        checks.warn(
            "A state fits its outcomes exactly, and its covariance is held at the "
            "floor. Unless that is real, use fewer states or covariance_type='tied'.",
            DegenerateWarning,
        )


def contrast_table(
    estimator: Any, data: HMMData, has_known: bool, outputs: list[Any]
) -> dict[str, NDArray]:
    """Return `coef_table`, given the training data and the names of y's columns."""
    user, mask = coefficients(estimator), estimator.transition_intercept_ > -np.inf
    with single_threaded_blas(), np.errstate(all="ignore"):
        kinds = {"learned": "free", "fixed": np.exp(estimator.start_intercept_)}
        start = kinds.get(estimator._settings["start"], "stationary")
        model = build_model(estimator, data, mask, has_known, start)
        point: Any = model.at(model.from_user(user), data)
        parts = [*user[:2], *(arrays[0] for arrays in user.emissions)]
        found = contrasts(point, parts, has_transitions=estimator._schema["form"] != "bare")
        return tabulate(found, feature_names(estimator), target_names(estimator, outputs))


def feature_names(estimator: Any) -> list[list[str]]:
    """Name the features of the start, the transitions and the emissions."""
    schema, numbered = estimator._schema, [f"x{j}" for j in range(estimator.n_features_in_)]
    names = np.array(getattr(estimator, "feature_names_in_", numbered), object)
    return [names[schema["features"][part]].tolist() for part in schema["parts"]]


def target_names(estimator: Any, outputs: list[Any]) -> list[list[Any]]:
    """Name each family's regressions, given the names of y's columns."""
    classes = estimator._schema["classes"]
    if len(classes) == 0 or not estimator._schema["has_output_axis"]:
        return [classes[0].tolist() if classes else outputs]
    pairs = zip(outputs, classes, strict=True)
    return [[f"{name}={label}" for label in labels] for name, labels in pairs]


def count_given_states(given: dict[str, Any]) -> dict[str, int]:
    """Return `n_components` as a keyword, if an array of `from_parameters` shows it."""
    for name, rank in _RANKS.items():
        array = given[name]
        if isinstance(array, list) and array and np.ndim(to_numpy(array[0])) == rank:
            array = array[0]  # one for each output
        if hasattr(array, "__len__") and getattr(array, "ndim", None) != 0:
            return {"n_components": len(array)}
    return {}


def given_attributes(estimator: Any, given: dict[str, Any], mask: NDArray) -> dict[str, Any]:
    """Check the arrays of `from_parameters`; complete `_schema` and `_settings` from them."""
    schema, settings = estimator._schema, estimator._settings
    known = {*_RANKS, "emission_covariance"} if settings["family"] else _RANKS
    if unknown := [key for key in given if key.startswith("emission_") and key not in known]:
        raise TypeError(f"from_parameters got an unexpected keyword argument {unknown[0]!r}.")
    start = _given(schema, given, "start", (len(mask),), 0)
    transition = forbid(_given(schema, given, "transition", mask.shape, 1), mask)
    read: Callable[..., Any] = _given_labels if settings["family"] is None else _given_outcomes
    emissions = read(estimator, given)
    for name, coef in ("start", start), ("transition", transition):
        _require_possible(f"{name}_intercept", coef)
    mask = transition[..., 0] > -np.inf
    settings["start"], chosen = check_start(estimator.start, mask, schema)
    if settings["start"] != "learned" and given["start_intercept"] is not None:
        raise ValueError(f"A {settings['start']} start sets start_intercept. Leave one out.")
    if settings["start"] == "stationary":
        start = stationary_logits(transition[..., 0])[0]
    elif settings["start"] == "fixed":
        with np.errstate(divide="ignore"):
            start = np.log(chosen)[:, None]
    return _attributes(estimator, Coefficients(start[None], transition, emissions), mask)


def _given_labels(estimator: Any, given: dict[str, Any]) -> tuple[Arrays, ...]:
    names = "emission_intercept", "emission_coef"
    name = next((name for name in names if given[name] is not None), None)
    if name is None:
        raise ValueError("from_parameters needs emission_intercept or emission_coef.")
    has_axis = isinstance(given[name], list) and np.ndim(given[name][0]) == _RANKS[name]
    shown = given[name] if has_axis else [given[name]]
    all_classes, emissions = [], []
    for output, declared in enumerate(
        classes_for_each(estimator.classes, len(shown), has_axis)
    ):
        arrays = {n: given[n] for n in names}
        if has_axis:
            arrays = {n: None if a is None else a[output] for n, a in arrays.items()}
        if declared is None:
            declared = range((*np.shape(shown[output]), 1, 1)[1])
        all_classes.append(sorted_classes(declared))
        shape = estimator.n_components, len(all_classes[-1])
        coef = _given(estimator._schema, arrays, "emission", shape, 2)
        _require_possible("emission_intercept", coef)
        emissions.append((coef[:, np.argsort(factorize(list(declared)).codes)],))
    set_outputs(estimator._schema, len(shown), has_axis, all_classes)
    return tuple(emissions)


def _given_outcomes(estimator: Any, given: dict[str, Any]) -> tuple[Arrays, ...]:
    name = "emission_coef" if given["emission_intercept"] is None else "emission_intercept"
    n_outputs = (*np.shape(given[name]), 1, 1)[1]
    set_outputs(estimator._schema, n_outputs, n_outputs > 1, [])
    shape, covariances = (estimator.n_components, n_outputs), given["emission_covariance"]
    coef = _given(estimator._schema, given, "emission", shape, 2)
    if (family_of(estimator._settings) is Gaussian) == (covariances is None):
        raise ValueError("Give emission_covariance if, and only if, family is 'gaussian'.")
    if covariances is None:
        return ((coef,),)
    kind = covariance_type(estimator._settings["covariance_type"])
    return ((coef, check_covariances("emission_covariance", covariances, kind, *shape)),)


def _given(
    schema: Schema, given: dict[str, Any], name: str, shape: tuple[int, ...], part: int
) -> NDArray:
    """Join a given intercept and coefficients; either is 0 if left out."""
    shapes = shape, (*shape, len(schema["parts"][part]))
    intercept, coef = (
        np.zeros(size)
        if given[key] is None
        else checks.check_shape(key, given[key], size, True)
        for key, size in zip((f"{name}_intercept", f"{name}_coef"), shapes, strict=True)
    )
    if not np.isfinite(coef).all():
        raise ValueError(f"{name}_coef must be finite; only intercepts may be -inf.")
    return join(intercept, coef)


def _require_possible(name: str, coef: NDArray) -> None:
    """Check that each softmax has a class whose intercept is not -inf."""
    if np.isneginf(coef[..., 0]).all(axis=-1).any():
        raise ValueError(
            f"{name} is -inf for every choice of some row, whose probabilities then "
            "cannot sum to 1. Make one of them finite."
        )
