"""Making a fitted HMM from the arrays of `from_parameters`."""

import fnmatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.columns import factorize
from skhmmgmm._data.labels import classes_for_each, sorted_classes
from skhmmgmm._data.schema import PARTS, set_outputs
from skhmmgmm._data.source import open_source
from skhmmgmm._estimator import checks, hmm_model
from skhmmgmm._estimator.hmm_model import plain_model
from skhmmgmm._estimator.mixture_input import check_covariances
from skhmmgmm._model.blocks import Block, Covariances, Regression
from skhmmgmm._model.hmm import stationary_logits
from skhmmgmm._runtime.arrays import to_numpy

_RANKS = {
    "start_intercept": 1,
    "start_coef": 2,
    "transition_intercept": 2,
    "transition_coef": 3,
    "emission_intercept": 2,
    "emission_coef": 3,
}


def given_model(cls: type, X: Any, given: dict[str, Any], parameters: dict[str, Any]) -> Any:
    """Return a fitted estimator; of `given`, only the arrays of the three parts are read."""
    for name in fnmatch.filter(parameters, "emission_*"):
        if name != "emission_features":  # a family's further array
            given[name] = parameters.pop(name)
    estimator = cls(**_count_states(given) | parameters)
    mask = hmm_model.check_mask(estimator.n_components, estimator.transition_mask)
    header = open_source(X, stacks=True).header
    header.check_columns(estimator, reset=True)
    estimator._schema = hmm_model.declare(estimator, header, "any")
    vars(estimator).update(_attributes(estimator, given, mask))
    vars(estimator).update(hmm_model.output_attributes(estimator._schema))
    return estimator


def _count_states(given: dict[str, Any]) -> dict[str, int]:
    """Return `n_components` as a keyword, if an array shows it."""
    for name, rank in _RANKS.items():
        array = given[name]
        if isinstance(array, list) and array and np.ndim(to_numpy(array[0])) == rank:
            array = array[0]  # one for each output
        if hasattr(array, "__len__") and getattr(array, "ndim", None) != 0:
            return {"n_components": len(array)}
    return {}


def _attributes(estimator: Any, given: dict[str, Any], mask: NDArray) -> dict[str, Any]:
    """Return the fitted attributes; complete `_schema` and `_settings` from the arrays."""
    settings, n_states = estimator._settings, len(mask)
    given = {
        f"{name}_": array
        for name, array in given.items()
        if name.startswith(PARTS) and array is not None
    }
    class_orders = _learn_outputs(estimator, given)
    model = plain_model(estimator, n_states, "free")
    known = {name for block in model.space.blocks for name in block.attribute_shapes}
    if unknown := sorted(set(given) - known):
        name = unknown[0][:-1]
        if name == "emission_covariance":
            raise ValueError(f"Give {name} only if the family has one, as 'gaussian' does.")
        raise TypeError(f"from_parameters got an unexpected keyword argument {name!r}.")
    arrays = [_checked(block, entries) for block, entries in model.by_block(given)]
    start, moves, *emitting = arrays
    moves["transition_intercept_"][~mask], moves["transition_coef_"][~mask] = -np.inf, 0
    _require_possible(model.transition, moves)
    for place, order in enumerate(class_orders):
        emitting[place] = {name: array[:, order] for name, array in emitting[place].items()}

    mask = moves["transition_intercept_"] > -np.inf
    settings["start"], chosen = hmm_model.check_start(estimator.start, mask, estimator._schema)
    if settings["start"] != "learned" and "start_intercept_" in given:
        raise ValueError(f"A {settings['start']} start sets start_intercept. Leave one out.")
    model = plain_model(estimator, n_states, chosen, mask)
    if model.start.offset is not None:
        start["start_intercept_"] = model.start.offset
    if model.structure.is_stationary:
        start["start_intercept_"] = stationary_logits(moves["transition_intercept_"])
    return model.gathered([start, moves, *emitting]) | {"_n_parameters": model.space.n_free}


def _learn_outputs(estimator: Any, given: dict[str, Any]) -> list[NDArray]:
    """Read the outputs off the arrays; return the order that sorts each one's classes."""
    name = "emission_intercept_" if "emission_intercept_" in given else "emission_coef_"
    if estimator._settings["family"] is not None:
        n_outputs = (*np.shape(given.get(name, ())), 1, 1)[1]
        set_outputs(estimator._schema, n_outputs, n_outputs > 1, [])
        return []
    if name not in given:
        raise ValueError("from_parameters needs emission_intercept or emission_coef.")
    is_listed = isinstance(given[name], list) and np.ndim(given[name][0]) == _RANKS[name[:-1]]
    shown = given[name] if is_listed else [given[name]]
    if is_listed and len(shown) == 1:  # a single output is never listed
        given |= {key: array[0] for key, array in given.items() if key.startswith("emission")}
    each = classes_for_each(estimator.classes, len(shown), is_listed)
    declared = [
        range((*np.shape(array), 1, 1)[1]) if labels is None else labels
        for array, labels in zip(shown, each, strict=True)
    ]
    classes = list(map(sorted_classes, declared))
    set_outputs(estimator._schema, len(classes), len(classes) > 1, classes)
    return [np.argsort(factorize(list(labels)).codes) for labels in declared]


def _checked(block: Block, given: dict[str, Any]) -> dict[str, NDArray]:
    """Return a block's attributes. Of a regression, one that is left out is zero."""
    arrays = {}
    for name, shape in block.attribute_shapes.items():
        if name in given:
            logs = name.endswith("_intercept_")
            arrays[name] = checks.check_shape(name[:-1], given[name], shape, logs)
        elif type(block) is Regression:
            arrays[name] = np.zeros(shape)
        else:
            raise ValueError(f"Give {name[:-1]}, of shape {shape}: this family needs it.")
    if isinstance(block, Covariances):
        check_covariances(block.name, arrays[f"{block.name}_"], block.kind, *block.layout)
    elif type(block) is Regression:
        _require_possible(block, arrays)
    else:
        with np.errstate(all="ignore"):
            if not np.isfinite(block.from_attributes(arrays)).all():
                raise ValueError(
                    f"{block.name} lies outside the range of its link. Correct it."
                )
    return arrays


def _require_possible(block: Regression, arrays: dict[str, NDArray]) -> None:
    name = f"{block.name}_intercept"
    if block.link == "softmax" and np.isneginf(arrays[f"{name}_"]).all(axis=-1).any():
        raise ValueError(
            f"{name} is -inf for every choice of some row, whose probabilities then "
            "cannot sum to 1. Make one of them finite."
        )
