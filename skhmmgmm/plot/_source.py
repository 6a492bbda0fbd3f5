"""The model behind a figure, and the user's names and values for its columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._data.columns import as_array
from skhmmgmm._estimator.unwrap import find_model
from skhmmgmm.classifier import ConditionalHMMClassifier
from skhmmgmm.regressor import ConditionalHMMRegressor

HMMS = ConditionalHMMClassifier, ConditionalHMMRegressor


def fitted_model(estimator: Any, *kinds: type) -> tuple[Any, list[Any]]:
    """Return the fitted model of one of these kinds, and the transformers before it."""
    model, steps = find_model(estimator, *kinds)
    check_is_fitted(model)
    return model, steps


def input_names(estimator: Any) -> list[str]:
    """Return the names of the columns that an estimator was fitted on, or number them."""
    numbered = (f"x{j}" for j in range(getattr(estimator, "n_features_in_", 0)))
    return list(getattr(estimator, "feature_names_in_", numbered))


def known_names(model: Any, steps: list[Any]) -> list[str]:
    """Return the names that the model or its transformers give its columns, if any."""
    if hasattr(model, "feature_names_in_"):
        return input_names(model)
    names = None
    for step in steps:
        try:
            names = step.get_feature_names_out(
                None if hasattr(step, "feature_names_in_") else names
            )
        except AttributeError:  # a transformer need not name its outputs
            return []
    return [] if names is None else list(names)


def model_names(model: Any, steps: list[Any]) -> list[str]:
    """Name the model's columns, or number them."""
    return known_names(model, steps) or input_names(model)


def take(values: Any, rows: NDArray) -> Any:
    """Return a copy of some rows of X or y; a tensor's come to the host."""
    if sparse.issparse(values):
        return sparse.csr_array(values)[rows]
    if type(values).__module__.startswith(("pandas", "polars")) or hasattr(values, "iloc"):
        return _safe_indexing(values, rows)
    return as_array(values)[rows]


def some_rows(n_rows: int, most: int) -> NDArray:
    """Choose at most so many rows at random, the same on every call."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.random.default_rng(0).choice(n_rows, most, replace=False)
