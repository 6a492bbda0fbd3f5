"""X as people hold it: arrays, stacks, frames, sparse matrices and tensors."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_torch_array
from narwhals.dependencies import is_polars_lazyframe
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import validate_data

from skhmmgmm._data.columns import as_array, as_numbers, by_position, is_frame, is_plain_number
from skhmmgmm._runtime.arrays import Array, to_numpy
from skhmmgmm._runtime.threads import ordered_map

_SCAN_NUMBERS = 2**20
_FILL = "Impute it, as SimpleImputer does; if it is a lag, drop each sequence's first rows."


class Features(NamedTuple):
    """A numeric `matrix`, and the `columns` of it that were asked for."""

    matrix: Array
    columns: NDArray[np.intp]
    has_missing: bool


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
        self._names: list[Any] = []
        if type(X) is not np.ndarray:
            X = self._convert(X)
        ndim = len(X.shape)
        if ndim != 2 and not (stacks and ndim == 3):
            stack = " or a stack (n_sequences, n_steps, n_features)" * stacks
            raise ValueError(
                f"X has shape {tuple(X.shape)}; it must be a 2D table (n_rows, "
                f"n_columns){stack}. Reshape your data, with X.reshape(-1, 1) for one "
                "feature (a Series has to_frame()) or X.reshape(1, -1) for one row."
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
        if sparse.issparse(X):
            self.values = sparse.csr_array(self.values)

    def _convert(self, X: Any) -> Any:
        if is_frame(X):
            self.is_frame = True
            self._names = X.columns if type(X.columns) is list else X.columns.tolist()
            return X
        if is_polars_lazyframe(X):
            raise TypeError("X is a LazyFrame. Pass X.collect().")
        if sparse.issparse(X):
            return X
        if is_torch_array(X):
            return X.detach() if X.is_cuda else to_numpy(X)
        try:
            return as_array(X)
        except ValueError as error:
            raise ValueError(
                "X's rows or sequences differ in length. Pass sequences of different "
                "lengths as one table, with sequence_col and time_col."
            ) from error

    def check_columns(self, estimator: Any, reset: bool) -> None:
        """Record the columns' count and names on an estimator, or compare with them."""
        known = vars(estimator).get("feature_names_in_")
        if not reset and known is not None and known.tolist() == self._names:
            return
        if self.is_frame or known is not None:
            validate_data(estimator, self.values, reset=reset, skip_check_array=True)
        elif reset:
            estimator.n_features_in_ = self.n_columns
        elif self.n_columns != estimator.n_features_in_:
            raise ValueError(
                f"X has {self.n_columns} features, but {type(estimator).__name__} is "
                f"expecting {estimator.n_features_in_} features as input. Pass the "
                "columns that it was fitted on."
            )

    def unflattened(self, results: Array) -> Array:
        """Give results for each row the two leading axes of a stack, if X is one."""
        if len(self.leading) == 1:
            return results
        return results.reshape(*self.leading, *results.shape[1:])

    def name(self, position: int) -> str:
        """Describe a column in a message."""
        return repr(self._names[position]) if self.is_frame else str(position)

    def positions(self, parameter: str, columns: Any) -> list[int]:
        """Resolve a parameter that names none, one or several columns."""
        if columns is None:
            return []
        if isinstance(columns, slice):
            return list(range(self.n_columns)[columns])
        is_single = isinstance(columns, str) or not np.iterable(columns)
        keys = [columns] if is_single else list(columns)
        positions = [self._position(parameter, key) for key in keys]
        if isinstance(columns, set | frozenset):
            positions.sort()
        if len(set(positions)) < len(positions):
            raise ValueError(f"{parameter} names a column twice: {columns!r}. Drop one.")
        return positions

    def _position(self, parameter: str, key: Any) -> int:
        names = self._names
        if isinstance(key, Integral) and not isinstance(key, bool):
            if -self.n_columns <= int(key) < self.n_columns:
                return int(key) % self.n_columns
            remedy = f"X has {self.n_columns} columns, counted from 0."
        elif isinstance(key, str) and key in names:
            return names.index(key)
        elif self.is_frame and key in getattr(getattr(self.values, "index", 0), "names", ()):
            remedy = "It is in the index: pass X.reset_index()."
        elif any(str(name).endswith(f"__{key}") for name in names):
            remedy = "Give the ColumnTransformer verbose_feature_names_out=False."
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
            return self.values[self._names[position]]
        if sparse.issparse(self.values):
            return self.values[:, [position]].toarray()[:, 0]
        return to_numpy(self.values[:, position])

    def numbers(self, columns: NDArray[np.intp], allow_missing: bool) -> Features:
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
            return Features(matrix, places, False)
        has_nan, has_infinity = _scan(matrix, places)
        for found, what, remedy in (
            (has_infinity, "infinity", "Replace or drop such values."),
            (None if allow_missing else has_nan, "NaN", _FILL),
        ):
            if found is not None and found.any():
                name = self.name(columns[found.argmax()])
                raise ValueError(f"Input X contains {what} in column {name}. {remedy}")
        return Features(matrix, places, has_nan is not None and bool(has_nan.any()))

    def _numeric_copy(self, columns: NDArray[np.intp]) -> NDArray:
        is_single = False
        if self.is_frame and len(columns):
            frame = self.values
            if len(columns) < self.n_columns:
                is_run = columns[-1] - columns[0] + 1 == len(columns)  # a view, if possible
                chosen = slice(columns[0], columns[-1] + 1) if is_run else list(columns)
                frame = by_position(frame)[:, chosen]
            dtypes = set(frame.dtypes)
            if all(map(is_plain_number, dtypes)):
                return frame.to_numpy()
            is_single = all(str(d).lower() in ("float32", "float[pyarrow]") for d in dtypes)
        matrix = np.empty((len(columns), self.n_rows), "f4" if is_single else "f8")
        for place, position in enumerate(columns):
            try:
                matrix[place] = as_numbers(self.column(position))
            except (ValueError, TypeError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(
                    f"Column {self.name(position)} of X cannot be a feature: {error}. "
                    "Encode it as numbers (OneHotEncoder, for text), or leave it out. "
                    "An HMM takes ids in sequence_col, and times in time_col."
                ) from None
        return matrix.T


def copy_columns(source: Any, target: Any) -> None:
    """Give an estimator the count and names of the columns that another has seen."""
    vars(target).pop("feature_names_in_", None)
    for name in "n_features_in_", "feature_names_in_":
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def _scan(matrix: Array, columns: NDArray[np.intp]) -> tuple[NDArray | None, NDArray | None]:
    """Tell which columns have NaN, and which infinity; both are None if none has."""
    if sparse.issparse(matrix):
        if np.isfinite(matrix.data).all():
            return None, None
        nan, infinity = (matrix.indices[test(matrix.data)] for test in (np.isnan, np.isinf))
        return np.isin(columns, nan), np.isin(columns, infinity)
    on_device = is_torch_array(matrix)
    step = max(1, (_SCAN_NUMBERS << 6 * on_device) // matrix.shape[1])
    is_small = not on_device and len(matrix) <= step  # the pool would cost more than the scan
    if is_small and np.count_nonzero(np.isfinite(matrix)) == matrix.size:
        return None, None

    def flags(first: int) -> NDArray | None:
        block = matrix[first : first + step]
        if (block.isfinite() if on_device else np.isfinite(block)).all():
            return None
        tests = block != block, abs(block) == np.inf
        return np.array([to_numpy(bad.any(0))[columns] for bad in tests])

    # A GPU's work stays in the caller's thread, and so on its stream.
    each = (map if on_device else ordered_map)(flags, range(0, len(matrix), step))
    found = [block for block in each if block is not None]
    return tuple(np.any(found, axis=0)) if found else (None, None)
