"""Laying a fitted HMM's contrasts out as a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from skhmmgmm._backends.hmm import HMMData
from skhmmgmm._estimator.hmm_model import fitted_mask, fitted_start, plain_model, scaled_model
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.information import StandardErrors
from skhmmgmm._runtime.threads import single_threaded_blas

_COLUMNS = {"part": str, "state": int, "target": object, "feature": str, "estimate": float}


def estimate_table(estimator: Any, outputs: list[Any]) -> dict[str, NDArray]:
    """Return `coef_table` up to its estimates, which need no data, given y's column names."""
    mask = fitted_mask(estimator)
    return _tabulate(
        estimator, plain_model(estimator, len(mask), fitted_start(estimator), mask), outputs
    )


@np.errstate(all="ignore")
def coef_table(
    estimator: Any, outputs: list[Any], data: HMMData, has_known: bool
) -> dict[str, NDArray]:
    """Return the whole table, given the training data too."""
    with single_threaded_blas():
        model = scaled_model(
            estimator, data, fitted_mask(estimator), fitted_start(estimator), has_known
        )
        table, errors = _tabulate(estimator, model, outputs), [np.empty(0)]
        if len(table["estimate"]):
            found = StandardErrors(
                model, data, estimator._settings["alpha"], model.position(vars(estimator))
            )
            errors = [
                found.of(block, place)
                for block in model.regressions
                for place, _ in block.contrasts()
            ]
    estimate, error = table["estimate"], np.concat(errors)
    z, margin = estimate / error, ndtri(0.975) * error
    return table | {
        "std_error": error,
        "z": z,
        "p_value": 2 * ndtr(-np.abs(z)),
        "lower": estimate - margin,
        "upper": estimate + margin,
    }


@np.errstate(invalid="ignore")
def _tabulate(estimator: Any, model: HMM, outputs: list[Any]) -> dict[str, NDArray]:
    numbered = [f"x{j}" for j in range(estimator.n_features_in_)]
    names = np.array(getattr(estimator, "feature_names_in_", numbered), object)
    features, states = names[estimator._schema["features"]], range(model.n_states)
    attributes, rows = dict(model.by_block(vars(estimator))), []
    all_targets = [states, states, *_emission_targets(estimator._schema, outputs)]
    for block, targets in zip(model.regressions, all_targets, strict=True):
        coef = block.from_attributes(attributes[block])[0]
        inputs = "intercept", *features[block.basis.inputs.features]
        for place, reference in block.contrasts():
            estimates = coef[place] if reference is None else coef[place] - coef[reference]
            for pair in zip(inputs, estimates, strict=True):
                rows.append((block.name, place[0], targets[place[-1]], *pair))
    return {
        name: np.fromiter((row[j] for row in rows), object).astype(kind)
        for j, (name, kind) in enumerate(_COLUMNS.items())
    }


def _emission_targets(schema: Any, outputs: list[Any]) -> list[list[Any]]:
    """Name each emission's regressions: outputs, classes, or the classes of each output."""
    classes = schema["classes"]
    if len(classes) < 2:
        return [classes[0].tolist() if classes else outputs]
    pairs = zip(outputs, classes, strict=True)
    return [[f"{name}={label}" for label in labels] for name, labels in pairs]
