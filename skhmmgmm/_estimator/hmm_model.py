"""Checking what an HMM estimator says of its model, and building that model."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skhmmgmm._backends.hmm import HMMData, Parameters, Structure
from skhmmgmm._data.schema import DECLARE_ORDER, Schema, declare_schema
from skhmmgmm._data.table import Table
from skhmmgmm._data.times import GAP_POLICIES
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import covariance_type
from skhmmgmm._model.basis import plain_basis
from skhmmgmm._model.emissions.base import Emission
from skhmmgmm._model.emissions.categorical import CategoricalEmission
from skhmmgmm._model.hmm import HMM, Bases
from skhmmgmm._model.scaling import Moments, Scaling
from skhmmgmm.families import BY_NAME, Family


def check_mask(n_components: Any, transition_mask: Any) -> NDArray[np.bool_]:
    """Return the allowed moves, of shape (K, K)."""
    n_states = checks.check_integer("n_components", n_components, 1, checks.MOST_STATES)
    if transition_mask is None:
        return np.ones((n_states, n_states), bool)
    mask = checks.check_shape("transition_mask", transition_mask, (n_states, n_states))
    if not (np.isin(mask, (0, 1)).all() and mask.any(axis=1).all()):
        raise ValueError(
            "transition_mask must hold True and False, and allow a move out of every "
            "state. For a state that is never left, allow the move to itself."
        )
    return mask.astype(bool)


def check_start(start: Any, mask: NDArray[np.bool_], schema: Schema) -> tuple[str, Any]:
    """Return "learned", "stationary" or "fixed", and the start's name or probabilities."""
    is_bare = schema["form"] == "bare"
    if isinstance(start, str):
        kind = checks.check_choice("start", start, ("auto", "free", "stationary"))
        if kind != "stationary":
            return "learned", "free" if is_bare else start
    else:
        kind, start = "fixed", checks.check_shape("start", start, mask.shape[:1])
        if start.min() < 0 or abs(start.sum() - 1) > 1e-5:
            raise ValueError(
                f"start must hold probabilities that sum to 1; got {start.tolist()}. "
                "Normalise them."
            )
        start /= start.sum()
    if len(schema["parts"][0]):
        raise ValueError(
            f"A {kind} start has no weights for start_features. Use start_features=None, or "
            "start='auto'."
        )
    if kind == "stationary" and is_bare:
        raise ValueError(f"start='stationary' needs transitions. {DECLARE_ORDER}")
    if kind == "stationary" and connected_components(mask, connection="strong")[0] > 1:
        raise ValueError(
            "start='stationary' needs every state to be reachable from every other, but "
            "transition_mask forbids that. Use start='auto', or give the probabilities."
        )
    return kind, start


def check_family(family: Any) -> str | Family:
    """Check the `family` parameter; return what `_settings` stores of it."""
    if isinstance(family, Family):
        return deepcopy(family)
    if isinstance(family, str) and family in BY_NAME:
        return family
    raise ValueError(
        f"family must be one of {', '.join(map(repr, BY_NAME))}, or an instance of "
        f"skhmmgmm.families.Family; got {family!r}."
    )


def declare(estimator: Any, header: Table, form: str | None = None) -> Schema:
    """Check and store `_settings`; return what the parameters say of X's columns."""
    checks.check_choice("gaps", estimator.gaps, GAP_POLICIES)
    alpha = checks.check_real("alpha", estimator.alpha)
    estimator._settings = estimator._emission_settings() | {"alpha": alpha}
    return declare_schema(estimator.get_params(deep=False), header, form)


def output_attributes(schema: Schema) -> dict[str, Any]:
    """Return `n_outputs_` and, for labels, `classes_`."""
    attributes: dict[str, Any] = {"n_outputs_": schema["n_outputs"]}
    if classes := schema["classes"]:
        attributes["classes_"] = list(classes) if schema["has_output_axis"] else classes[0]
    return attributes


def family_of(settings: dict[str, Any]) -> Any:
    """Return the outcomes' `Family`; None for labels."""
    family = settings["family"]
    return BY_NAME[family] if isinstance(family, str) else family


def _emissions(estimator: Any, moments: Moments | None) -> list[Emission]:
    schema, settings = estimator._schema, estimator._settings
    if (family := family_of(settings)) is None:
        return [
            CategoricalEmission(j, len(labels)) for j, labels in enumerate(schema["classes"])
        ]
    kind = covariance_type(settings["covariance_type"])
    return [family.emission(0, schema["n_outputs"], moments, kind)]


def plain_model(estimator: Any, n_states: int, start: Any, mask: NDArray | None = None) -> HMM:
    """Return the model whose coordinates are the fitted attributes themselves."""
    schema = estimator._schema
    bases = Bases(*map(plain_basis, schema["parts"]))
    return HMM(
        n_states, bases, _emissions(estimator, None), start, mask, schema["form"] != "bare"
    )


def scaled_model(
    estimator: Any, data: HMMData, mask: NDArray, start: Any, has_known: bool
) -> HMM:
    """Return the model whose coordinates suit the data, after checking its size."""
    schema, n_states = estimator._schema, len(mask)
    n_features, n_outputs = len(schema["features"]), schema["n_outputs"]
    checks.check_size(
        # The outputs' products take memory like parameters.
        plain_model(estimator, n_states, start).space.size + n_states * n_outputs**2,
        "Use fewer states, features or classes, or transition_features=None.",
    )
    scaling = Scaling(data, n_features)
    moments = Moments(*(values[:n_outputs] for values in scaling.targets))
    if not moments.counts.all():
        raise ValueError(
            "Every value of y, or of one of its outputs, is missing (NaN), so there "
            "is nothing to learn from. Check y."
        )
    first, moves, emitting = schema["parts"]
    labelled = scaling
    if len(emitting) and moments.counts.max() < data.n_rows:
        labelled = Scaling(data, n_features, n_outputs)
    bases = Bases(scaling.basis(first), scaling.basis(moves), labelled.basis(emitting))
    emissions, has_moves = _emissions(estimator, moments), schema["form"] != "bare"
    return HMM(
        n_states, bases, emissions, start, mask, has_moves, n_outputs if has_known else None
    )


def fitted_start(estimator: Any) -> Any:
    """Return a fitted estimator's `start`, as the models take it."""
    kind = estimator._settings["start"]
    if kind == "fixed":
        return np.exp(estimator.start_intercept_)
    return "free" if kind == "learned" else kind


def fitted_mask(estimator: Any) -> NDArray:
    """Tell which moves a fitted estimator allows."""
    return estimator.transition_intercept_ > -np.inf


def core_model(estimator: Any) -> tuple[Structure, Parameters]:
    """Return a fitted model as a core takes it, sharing no array with the estimator."""
    start = "stationary" if estimator._settings["start"] == "stationary" else "free"
    model = plain_model(estimator, len(estimator.start_intercept_), start)
    return model.structure, model.given_parameters(vars(estimator))
