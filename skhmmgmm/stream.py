"""Filtering one sequence live, a row at a time."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from skhmmgmm._backends.cpu.hmm.step import RowFilter
from skhmmgmm._data.columns import as_array, as_numbers, is_missing
from skhmmgmm._runtime.arrays import Array

__all__ = ["ClassifierStream", "RegressorStream"]


class _Stream:
    """What both filters share. A pickle holds the model and the states' beliefs."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.n_steps = 0
        self._log_proba = np.empty(0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "n_steps", "_log_proba")}

    @cached_property
    def _filter(self) -> RowFilter:
        return RowFilter(*self.model._fitted())

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """Return the features' places in a whole row, and in one with only inputs."""
        layout = self.model._layout
        special = layout["ids"] + layout["time"] + layout["previous"]
        others = np.setdiff1d(range(self.model.n_features_in_), special)
        return layout["features"], np.union1d(others, layout["features"])

    @property
    def state_proba(self) -> Array | None:
        """P(state | the rows so far), of shape (K,); None before the first row."""
        return np.exp(np.minimum(self._log_proba, 0)) if self.n_steps else None

    def _features(self, x: Any) -> Array:
        values = self._select(x)
        if type(values) is np.ndarray and values.dtype == np.float64:
            return values
        try:
            return np.array(as_numbers(values))
        except ValueError as error:
            raise ValueError(f"The features in x must be numbers, but {error}.") from None

    def _select(self, x: Any) -> Any:
        features, inputs = self._columns
        if type(x) is not np.ndarray:
            names = getattr(self.model, "feature_names_in_", None)
            if names is not None and hasattr(x, "keys") and getattr(x, "ndim", 1) == 1:
                if absent := [name for name in names[features] if name not in x]:
                    raise ValueError(f"x lacks the features {absent}. Add them.")
                return [x[name] for name in names[features]]
            x = x.toarray() if sparse.issparse(x) else as_array(x)
        if x.shape == (self.model.n_features_in_,):
            return x.take(features)
        if x.shape == inputs.shape:
            return x.take(inputs.searchsorted(features))
        raise ValueError(
            f"x has shape {x.shape}, but must be one row of X, of shape "
            f"({self.model.n_features_in_},), such as X[t] or df.iloc[t]. Its id, time and "
            "previous-label columns may be left out."
        )

    def _means(self, x: Any) -> Array:
        return self._filter.means(self._log_proba, self._features(x))

    def _target(self, value: Any, output: int) -> float:
        if is_missing(value):
            return np.nan
        return float(self.model._encode(np.fromiter([value], object), output)[0])

    def _targets(self, y: Any) -> list[float]:
        n_outputs = self.model.n_outputs_
        if hasattr(y, "tolist"):  # arrays, tensors and their scalars
            y = y.tolist()
        is_row = isinstance(y, list) or (isinstance(y, tuple) and self.model._has_output_axis)
        values = y if is_row else [y] * (n_outputs if is_missing(y) else 1)
        if len(values) != n_outputs:
            raise ValueError(
                f"y has {len(values)} values, but the model has {n_outputs} outputs. Pass "
                "one for each."
            )
        return [self._target(value, output) for output, value in enumerate(values)]

    def update(self, x: Any, y: Any) -> Self:
        """Move on by one row.

        Parameters
        ----------
        x : array-like of shape (n_features_in_,), or a mapping from column names
            The id, time and previous-label columns are ignored, and may be left out:
            each call is one step.
        y : label or outcome, or a sequence with one for each output
            None or NaN where it is not known.

        Returns
        -------
        self
        """
        features, targets = self._features(x), self._targets(y)
        self._log_proba = self._filter.update(self._log_proba, features, targets)
        self.n_steps += 1
        return self


class ClassifierStream(_Stream):
    """A live filter for one sequence, made by `ConditionalHMMClassifier.stream`.

    Attributes
    ----------
    model : ConditionalHMMClassifier
        A copy, which a later fit does not change.
    n_steps : int
        The number of updates so far.
    """

    @cached_property
    def _codes(self) -> list[dict[Any, float]]:
        every = self.model._each(self.model.classes_)
        return [{label: float(c) for c, label in enumerate(own.tolist())} for own in every]

    def _target(self, value: Any, output: int) -> float:
        code = self._codes[output].get(value) if value.__hash__ else None
        return super()._target(value, output) if code is None else code

    def predict_proba(self, x: Any) -> Any:
        """Return the class probabilities of the next row, without moving on.

        Parameters
        ----------
        x : array-like of shape (n_features_in_,), or a mapping from column names

        Returns
        -------
        proba : ndarray of shape (C,)
            For several outputs, a list of these.
        """
        proba = np.minimum(self._means(x), 1)
        return self.model._split(proba) if self.model._has_output_axis else proba

    def predict(self, x: Any) -> Any:
        """Return the likeliest label of the next row, without moving on.

        Parameters
        ----------
        x : array-like of shape (n_features_in_,), or a mapping from column names

        Returns
        -------
        label : one of `classes_`
            For several outputs, an array of these.
        """
        codes = [part.argmax() for part in self.model._split(self._means(x))]
        return self.model._shaped(self.model._decode_targets(np.array([codes])))[0]


class RegressorStream(_Stream):
    """A live filter for one sequence, made by `ConditionalHMMRegressor.stream`.

    Attributes
    ----------
    model : ConditionalHMMRegressor
        A copy, which a later fit does not change.
    n_steps : int
        The number of updates so far.
    """

    def _target(self, value: Any, output: int) -> float:
        if isinstance(value, float | int) and abs(value) < np.inf:
            is_count = value >= 0 and value == int(value)
            if is_count or self.model._emission_kind[0] != "poisson":
                return float(value)
        return super()._target(value, output)

    def predict(self, x: Any) -> Any:
        """Return the expected outcome of the next row, without moving on.

        Parameters
        ----------
        x : array-like of shape (n_features_in_,), or a mapping from column names

        Returns
        -------
        mean : float, or ndarray of shape (n_outputs,) if y had that axis in `fit`
        """
        means = self._means(x)
        return means if self.model._has_output_axis else means[0]
