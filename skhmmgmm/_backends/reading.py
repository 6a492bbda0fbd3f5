"""Copying features out of a user's table, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._backends.hmm import Inputs, Sequences
from skhmmgmm._runtime.arrays import to_numpy

ONLY_INTERCEPT = np.ones((1, 1))


def take_rows(array: Any, rows: Any) -> NDArray:
    """Index rows; `take` is several times faster than brackets on C order."""
    if isinstance(rows, slice) or not (
        isinstance(array, np.ndarray) and array.flags.c_contiguous
    ):
        return array[rows]
    return array.take(rows, axis=0)


def read_features(sequences: Sequences, rows: Any, features: NDArray | slice) -> NDArray:
    """Return features of some rows, as a new float64 array (n_features, n_rows)."""
    X, columns = sequences.X, sequences.columns[features]
    if sparse.issparse(X):
        return np.ascontiguousarray(X[rows][:, columns].toarray().T, np.float64)
    return np.ascontiguousarray(to_numpy(take_rows(X, rows)).T[columns], np.float64)


def design_of(values: NDArray, inputs: Inputs) -> NDArray:
    """Standardise features (D, U) and put ones on top."""
    if not len(values):
        return ONLY_INTERCEPT
    design = np.empty((1 + len(values), values.shape[1]))
    design[0] = 1
    np.subtract(values, inputs.centre[:, None], out=design[1:])
    design[1:] *= inputs.inverse_scale[:, None]
    return design


def read_design(sequences: Sequences, rows: Any, inputs: Inputs) -> NDArray:
    """Return a regression's design at some rows of X."""
    if not inputs.features.size:
        return ONLY_INTERCEPT
    return design_of(read_features(sequences, rows, inputs.features), inputs)
