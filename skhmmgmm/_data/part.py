"""Rows that are in memory together: all of X, or one partition of it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.columns import as_number_array
from skhmmgmm._data.ordering import Timeline
from skhmmgmm._data.table import Table

NO_WEIGHT = "Every sample weight is zero. Give some rows a positive weight."


class Part(NamedTuple):
    """Rows of X, and what goes beside them, unchecked; None where nothing was given.

    `rows` holds their places along X's first axis; it is None if they are all of X.
    `timeline` keeps their order in time between the passes of a fit.
    """

    table: Table
    y: Any = None
    sample_weight: Any = None
    known_states: Any = None
    rows: NDArray[np.int64] | None = None
    timeline: Timeline | None = None

    def weights(self) -> NDArray[np.float64] | None:
        """Return the checked weights, one for each row of the table."""
        if self.sample_weight is None:
            return None
        shape = self.table.leading
        weights = as_number_array("sample_weight", self.sample_weight)
        if weights.ndim == 0:
            weights = np.full(shape, weights)
        if weights.shape != shape:
            raise ValueError(
                f"sample_weight has shape {weights.shape}, but {shape} is needed: one "
                "weight for each row."
            )
        if not (weights.min() >= 0 and np.isfinite(weights.sum())):
            raise ValueError(
                "sample_weight has negative, NaN or infinite values. Weights must be "
                "finite and >= 0; use 0 to leave a row out."
            )
        if not weights.any():
            raise ValueError(NO_WEIGHT)
        return weights.ravel()

    def row_number(self, row: int) -> int:
        """Return the number that a row of the table has in the whole of X."""
        if self.rows is None:
            return row
        n_steps = self.table.n_rows // len(self.rows)
        return int(self.rows[row // n_steps]) * n_steps + row % n_steps
