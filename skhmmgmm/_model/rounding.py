"""What a mixture gains on rounded data by centring components on the rounded values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Rounding(NamedTuple):
    """Each column's step between values (0 if it has one value), and a value on its grid."""

    steps: NDArray
    origins: NDArray

    @property
    def variances(self) -> NDArray:
        """The variance (d,) of the rounding error."""
        return self.steps**2 / 12

    def inflation(self, weights: NDArray, means: NDArray, variances: NDArray) -> float:
        """Return the log-likelihood per row that a mixture gains from the grid alone.

        That is the log of its density summed over the grid, times the cell's size: 0 for
        a wide mixture. By Poisson's summation formula, one wave per column gives it.
        """
        rounded = self.steps > 0
        frequencies = 2 * np.pi / self.steps[rounded]
        phases = (means - self.origins)[:, rounded] * frequencies
        waves = 2 * np.exp(-variances[:, rounded] * frequencies**2 / 2) * np.cos(phases)
        return float(np.log(max(1.0, weights @ np.nan_to_num(1 + waves, nan=1).prod(axis=1))))


def find_rounding(values: NDArray, dtype: Any) -> Rounding:
    """Read the rounding off some rows (n, d), which may have missing values."""
    columns = (column[column == column] for column in values.T)
    grids = np.array([_grid(column, float(np.finfo(dtype).eps)) for column in columns])
    return Rounding(np.where(grids[:, 0] < 1e150, grids[:, 0], 0), grids[:, 1])


def _grid(column: NDArray, epsilon: float) -> tuple[float, float]:
    """Return the usual spacing if nearly all values keep to it, and else the least."""
    levels = np.unique(column)
    spacings = np.diff(levels)
    real = spacings > 4 * epsilon * np.abs(levels[1:])
    if not real.any():
        return 0.0, 0.0
    origins, spacings = levels[1:][real], spacings[real]
    order = np.argsort(spacings)
    if len(order) >= 3 and 2 * len(levels) <= len(column):
        # Arithmetic on rounded values leaves noise, and imputed values lie off the grid.
        wide = order[spacings[order] > 1e-9 * spacings[order[-3]]]
        step, origin = spacings[wide[len(wide) // 2]], origins[wide[len(wide) // 2]]
        places = (levels - origin) / step
        on_grid = np.abs(places - places.round()) < 1e-4
        n_strays = len(levels) - on_grid.sum()
        if n_strays <= 2 + len(column) // 100 and len(set(places[on_grid].round())) >= 4:
            return step, origin
    return spacings[order[0]], origins[order[0]]
