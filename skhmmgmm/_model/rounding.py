"""How rounded data flatter a mixture whose components sit on the rounded values."""

from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._core.types import Array


class Rounding(NamedTuple):
    """Each column's least spacing between values (0 if it has one), and one such value."""

    steps: Array
    origins: Array

    @property
    def variances(self) -> Array:
        """The variance (d,) of the rounding error."""
        return self.steps**2 / 12

    def inflation(self, weights: Array, means: Array, variances: Array) -> float:
        """Return the log-likelihood per row that a mixture gains from the grid alone.

        That is the log of its density summed over the grid, times the cell's size: 0 for
        a wide mixture. By Poisson's summation formula, one wave per column gives it.
        """
        rounded = self.steps > 0
        frequencies = 2 * np.pi / self.steps[rounded]
        phases = (means - self.origins)[:, rounded] * frequencies
        waves = 2 * np.exp(-variances[:, rounded] * frequencies**2 / 2) * np.cos(phases)
        return float(np.log(max(1.0, weights @ np.nan_to_num(1 + waves, nan=1).prod(axis=1))))


def find_rounding(values: Array, dtype: Any) -> Rounding:
    """Read the rounding off some rows (n, d), which may have gaps."""
    values = np.sort(values, axis=0)
    spacings = np.diff(values, axis=0)
    noise = 4 * np.finfo(dtype).eps * np.abs(values[1:])
    steps = np.where(spacings > noise, spacings, np.inf).min(axis=0, initial=np.inf)
    return Rounding(np.where(steps < 1e150, steps, 0), np.nan_to_num(values[0]))
