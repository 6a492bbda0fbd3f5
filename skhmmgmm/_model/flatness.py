"""Directions in which the whole data are flat, so that no component is at fault there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.mixture import Mixture
from skhmmgmm._model.rounding import Rounding


class Flatness(NamedTuple):
    """The least sound variances (d,), the columns (d,) that are narrower than those, and
    how many of the others are linear functions of the rest.
    """

    least_variances: NDArray
    is_flat: NDArray
    n_dependent: int

    def count_collapsed(self, kind: CovarianceType, mixture: Mixture) -> int:
        """Count a mixture's collapsed axes, beyond those that the data force on it."""
        n_flat = self.is_flat.sum() + self.n_dependent * (not kind.is_diagonal)
        n_beyond = np.maximum(mixture.n_collapsed - n_flat, 0)
        # A spherical floor is an average, which one coarse column can exceed.
        is_narrow = (kind.variances(mixture.covariances) < self.least_variances) & ~self.is_flat
        return int(max(n_beyond.sum(), is_narrow.sum()))


def find_flatness(values: NDArray, rounding: Rounding, dtype: Any) -> Flatness:
    """Read the flatness off some rows (n, d), which may have missing values."""
    values, least = np.ma.masked_invalid(values), rounding.variances
    variances = values.var(axis=0).filled(0)
    is_flat = (rounding.steps == 0) | (variances < least)
    n_dependent = _count_dependent(np.ma.compress_rows(values[:, ~is_flat]), dtype)
    if n_dependent:  # the likelihood then follows the floor, which all must share
        least = np.maximum(least, 1e-7 * variances)
    return Flatness(least, is_flat, n_dependent)


def _count_dependent(rows: NDArray, dtype: Any) -> int:
    """Count the columns that others determine exactly, if the rows are enough to tell."""
    d = rows.shape[1]
    if d < 2 or len(np.unique(rows @ np.cos(np.arange(d)))) < 5 * d:
        return 0
    centred = rows - rows.mean(axis=0)
    sizes = np.linalg.svdvals(np.nan_to_num(centred / np.linalg.norm(centred, axis=0)))
    return int((sizes < 100 * np.finfo(dtype).eps).sum())
