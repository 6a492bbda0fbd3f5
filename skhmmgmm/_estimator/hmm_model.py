"""The model that an HMM estimator stands for, from its `_schema` and its `_settings`."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import HMMData, Parameters, Structure
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import covariance_type
from skhmmgmm._model.basis import plain_basis
from skhmmgmm._model.emissions.base import Emission
from skhmmgmm._model.emissions.categorical import CategoricalEmission
from skhmmgmm._model.hmm import HMM, Bases
from skhmmgmm._model.scaling import Moments, Scaling
from skhmmgmm.families import BY_NAME, Family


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


class CoreModel(NamedTuple):
    """A fitted model as a core takes it. It shares no array with the estimator."""

    structure: Structure
    parameters: Parameters


def core_model(estimator: Any) -> CoreModel:
    """Read the fitted attributes."""
    start = "stationary" if estimator._settings["start"] == "stationary" else "free"
    model = plain_model(estimator, len(estimator.start_intercept_), start)
    return CoreModel(model.structure, model.given_parameters(vars(estimator)))
