"""X as people hold it: arrays, stacks, frames, sparse matrices and tensors."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_torch_array
from scipy import sparse
from sklearn.utils.validation import validate_data

from skhmmgmm._core.types import Array, to_numpy
from skhmmgmm._estimator.columns import as_array, as_numbers, is_from

_SCAN_NUMBERS = 2**17


class Numbers(NamedTuple):
    """A numeric `matrix`, and the `columns` of it that were asked for."""

    matrix: Array
    columns: Array
    has_gaps: bool


class Table:
    """X as rows and columns, with no copy where it already is a numeric array.

    Attributes
    ----------
    values : array, CSR matrix, tensor or frame of shape (n_rows, n_columns)
    leading : tuple
        The shape of one result per row: (n_rows,), or a stack's first two axes.
    """

    def __init__(self, X: Any, stacks: bool = False) -> None:
        self.is_frame = False
        if type(X) is not np.ndarray:
            X = self._convert(X)
        ndim = len(X.shape)
        if ndim != 2 and not (stacks and ndim == 3):
            stack = " or a stack (n_sequences, n_steps, n_features)" * stacks
            raise ValueError(
                f"X has shape {tuple(X.shape)}; it must be a 2D table (n_rows, "
                f"n_columns){stack}. Reshape your data, with X.reshape(-1, 1) for one "
                "feature or X.reshape(1, -1) for one row."
            )
        self.leading, self.n_columns = tuple(X.shape[:-1]), X.shape[-1]
        self.n_rows = X.shape[0] * (X.shape[1] if ndim == 3 else 1)
        if not self.n_rows or not (self.n_columns or ndim == 3):
            what = "feature" if self.n_rows else "sample"
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={tuple(X.shape)}) while a minimum "
                "of 1 is required. Check how X was selected."
            )
        self.values = X if ndim == 2 else X.reshape(self.n_rows, self.n_columns)

    def _convert(self, X: Any) -> Any:
        if is_from("pandas", X, "DataFrame") or is_from("polars", X, "DataFrame"):
            self.is_frame = True
            return X
        if sparse.issparse(X):
            return sparse.csr_array(X) if X.ndim == 2 else X
        if is_torch_array(X):
            return X.detach() if X.device.type != "cpu" else to_numpy(X)
        try:
            return as_array(X)
        except ValueError as error:
            raise ValueError(
                "X's rows or sequences differ in length. Pass sequences of different "
                "lengths as one table, with sequence_col and time_col."
            ) from error

    def check_columns(self, estimator: Any, reset: bool) -> None:
        """Record the columns' count and names on an estimator, or compare with them."""
        if self.is_frame or "feature_names_in_" in vars(estimator):
            validate_data(estimator, self.values, reset=reset, skip_check_array=True)
        elif reset:
            estimator.n_features_in_ = self.n_columns
        elif self.n_columns != estimator.n_features_in_:
            raise ValueError(
                f"X has {self.n_columns} features, but {type(estimator).__name__} is "
                f"expecting {estimator.n_features_in_} features as input. Pass the "
                "columns that it was fitted on."
            )

    def name(self, position: int) -> str:
        """Describe a column in a message."""
        return repr(self.values.columns[position]) if self.is_frame else str(position)

    def positions(self, parameter: str, columns: Any) -> list[int]:
        """Resolve a parameter that names none, one or several columns."""
        if columns is None:
            return []
        is_single = isinstance(columns, str) or not np.iterable(columns)
        keys = [columns] if is_single else list(columns)
        if isinstance(columns, slice):
            return list(range(self.n_columns)[columns])
        names = list(self.values.columns) if self.is_frame else []
        positions = [self._position(parameter, key, names) for key in keys]
        if len(set(positions)) < len(positions):
            raise ValueError(f"{parameter} names a column twice: {columns!r}. Drop one.")
        return positions

    def _position(self, parameter: str, key: Any, names: list[Any]) -> int:
        if isinstance(key, Integral) and not isinstance(key, bool):
            if -self.n_columns <= int(key) < self.n_columns:
                return int(key) % self.n_columns
            remedy = f"X has {self.n_columns} columns, counted from 0."
        elif isinstance(key, str) and key in names:
            return names.index(key)
        elif names:
            remedy = f"Use a position, or one of X's columns: {names[:30]}."
        else:
            remedy = (
                "X has no column names. Use positions or pass a DataFrame; in a "
                "Pipeline, call set_output(transform='pandas')."
            )
        raise ValueError(f"{parameter} names {key!r}, which is no column of X. {remedy}")

    def column(self, position: int) -> Any:
        """Return a column on the host, in its own type."""
        if self.is_frame:
            return frame_column(self.values, position)
        if sparse.issparse(self.values):
            return self.values[:, [position]].toarray()[:, 0]
        return to_numpy(self.values[:, position])

    def numbers(self, columns: Array, allow_gaps: bool) -> Numbers:
        """Return the features, checked to be real and finite or, if allowed, NaN."""
        matrix, places = self.values, columns
        if is_torch_array(matrix):
            kind = "c" if matrix.is_complex() else "f"
        else:
            kind = "O" if self.is_frame else matrix.dtype.kind
        if kind == "c":
            raise ValueError("Complex data not supported. Pass real numbers in X.")
        if kind not in "biuf":
            matrix, places = self._numeric_copy(columns), np.arange(len(columns))
        if kind in "biu" or not len(columns):
            return Numbers(matrix, places, False)
        has_nan, has_infinity = _scan(matrix, places)
        for found, what, remedy in (
            (has_infinity, "infinity", "Replace or drop such values."),
            (
                None if allow_gaps else has_nan,
                "NaN",
                "Impute it, as SimpleImputer does.",
            ),
        ):
            if found is not None and found.any():
                name = self.name(columns[found.argmax()])
                raise ValueError(f"Input X contains {what} in column {name}. {remedy}")
        return Numbers(matrix, places, has_nan is not None and bool(has_nan.any()))

    def _numeric_copy(self, columns: Sequence[int]) -> Array:
        frame = self.values
        if is_from("pandas", frame, "DataFrame") and len(columns) == self.n_columns:
            dtypes = set(frame.dtypes)
            if all(isinstance(d, np.dtype) and d.kind in "iuf" for d in dtypes):
                return frame.to_numpy()
        is_single = self.is_frame and all(
            str(dtype).lower().startswith("float32")
            for dtype in np.array(list(frame.dtypes), object)[columns]
        )
        matrix = np.empty((len(columns), self.n_rows), "f4" if is_single else "f8")
        for place, position in enumerate(columns):
            try:
                matrix[place] = as_numbers(self.column(position))
            except ValueError as error:
                raise ValueError(
                    f"Column {self.name(position)} of X cannot be a feature: {error}. "
                    "Encode it as numbers (OneHotEncoder, for text), or leave it out."
                ) from None
        return matrix.T


def copy_columns(source: Any, target: Any) -> None:
    """Give an estimator the count and names of the columns that another has seen."""
    vars(target).pop("feature_names_in_", None)
    for name in "n_features_in_", "feature_names_in_":
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def frame_column(frame: Any, position: int) -> Any:
    """Return a column of a pandas or Polars frame."""
    if is_from("polars", frame, "DataFrame"):
        return frame.to_series(position)
    return (
        frame[frame.columns[position]] if frame.columns.is_unique else frame.iloc[:, position]
    )


def _scan(matrix: Array, columns: Array) -> tuple[Array | None, Array | None]:
    """Tell which columns have NaN, and which infinity; both are None if none has."""
    if sparse.issparse(matrix):
        tests = np.isnan(matrix.data), np.isinf(matrix.data)
        return tuple(np.isin(columns, matrix.indices[bad]) for bad in tests)  # type: ignore[return-value]
    on_device = is_torch_array(matrix)
    step = max(1, (_SCAN_NUMBERS << 9 * on_device) // matrix.shape[1])
    found = None
    for first in range(0, len(matrix), step):
        block = matrix[first : first + step]
        if (block.isfinite() if on_device else np.isfinite(block)).all():
            continue
        flags = [
            to_numpy(bad.any(0))[columns] for bad in (block != block, abs(block) == np.inf)
        ]
        found = np.array(flags) if found is None else found | flags
    return (None, None) if found is None else (found[0], found[1])
