"""Filtering one sequence live, a row at a time."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import RowFilter
from skhmmgmm._data.columns import is_missing
from skhmmgmm._data.row import NO_PROGRESS, RowReader
from skhmmgmm._data.schema import like_y, split_classes

__all__ = ["ClassifierStream", "RegressorStream"]

_NO_BELIEF = np.empty(0)
_ONE = np.array(1.0)  # NumPy would convert a float at each call


class _Stream:
    """What both filters share. A pickle holds the model, the belief and the last time."""

    n_steps = 0
    _log_proba = _NO_BELIEF
    _progress = NO_PROGRESS

    def __init__(self, model: Any) -> None:
        model._require_transitions()
        self.__setstate__({"model": deepcopy(model).set_callbacks()})

    def __getstate__(self) -> dict[str, Any]:
        stored = "model", "n_steps", "_log_proba", "_progress"
        return {name: getattr(self, name) for name in stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        model = state["model"]
        self._reader, core, _ = model._fitted()
        self._filter = RowFilter(*core)
        names = getattr(model, "feature_names_in_", None)
        self._rows = RowReader(model._schema, model.n_features_in_, names)

    @property
    def state_proba(self) -> NDArray[np.float64] | None:
        """P(state | the rows so far), of shape (K,); None before the first row."""
        return np.exp(np.minimum(self._log_proba, 0)) if self.n_steps else None

    def _means(self, x: Any) -> NDArray[np.float64]:
        features, _, restarts = self._rows.read(x, self._progress)
        return self._filter.means(_NO_BELIEF if restarts else self._log_proba, features)

    def _targets(self, y: Any) -> list[float]:
        codecs, has_axis = self._reader.codecs, self._reader.schema["has_output_axis"]
        if hasattr(y, "tolist"):  # arrays, tensors and their scalars
            y = y.tolist()
        if not (isinstance(y, list) or (has_axis and isinstance(y, tuple))):
            if len(codecs) == 1:
                return [codecs[0].encode_one(y)]
            y = [y] * (len(codecs) if is_missing(y) else 1)
        if len(y) != len(codecs):
            raise ValueError(
                f"y has {len(y)} values, but the model has {len(codecs)} outputs. Pass one "
                "for each."
            )
        return [codec.encode_one(value) for codec, value in zip(codecs, y, strict=True)]

    def update(self, x: Any, y: Any) -> Self:
        """Move on by one row.

        Parameters
        ----------
        x : array-like of shape (n_features_in_,), or a mapping from column names
            Its time must follow the last row's as `gaps` says, and its id must be the
            same. Both may be left out, and the row is then the next step. A
            previous-label column is ignored, and may be left out too.
        y : label or outcome, or a sequence with one for each output
            None or NaN where it is not known.

        Returns
        -------
        self
        """
        features, progress, restarts = self._rows.read(x, self._progress)
        belief = _NO_BELIEF if restarts else self._log_proba
        self._log_proba = self._filter.update(belief, features, self._targets(y))
        self._progress = progress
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

    def predict_proba(self, x: Any) -> Any:
        """Return the class probabilities of the next row, without moving on.

        Parameters
        ----------
        x : as in `update`

        Returns
        -------
        proba : ndarray of shape (C,)
            For several outputs, a list of these.
        """
        return like_y(np.minimum(self._means(x), _ONE), self._reader.schema)

    def predict(self, x: Any) -> Any:
        """Return the likeliest label of the next row, without moving on.

        Parameters
        ----------
        x : as in `update`

        Returns
        -------
        label : one of `classes_`
            For several outputs, an array of these.
        """
        outputs = split_classes(self._means(x)[None], self._reader.schema)
        return self._reader.decode([proba.argmax(1) for proba in outputs])[0]


class RegressorStream(_Stream):
    """A live filter for one sequence, made by `ConditionalHMMRegressor.stream`.

    Attributes
    ----------
    model : ConditionalHMMRegressor
        A copy, which a later fit does not change.
    n_steps : int
        The number of updates so far.
    """

    def predict(self, x: Any) -> Any:
        """Return the expected outcome of the next row, without moving on.

        Parameters
        ----------
        x : as in `update`

        Returns
        -------
        mean : float, or ndarray of shape (n_outputs,) if y had that axis in `fit`
        """
        means = self._means(x)
        return means if self._reader.schema["has_output_axis"] else means[0]
