"""What a family of outcomes declares."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Support(NamedTuple):
    """The values that an outcome can take.

    Parameters
    ----------
    low, high : float, default=-inf and inf
        Whole numbers may equal a finite limit; real numbers lie strictly between the two.
    is_integer : bool, default=False
    """

    low: float = -np.inf
    high: float = np.inf
    is_integer: bool = False

    def excludes(self, values: NDArray | float) -> NDArray | bool:
        """Tell which values cannot occur; NaN, which marks a missing one, can."""
        if self.is_integer:
            return (values < self.low) | (values > self.high) | (values % 1 > 0)
        return (values <= self.low) | (values >= self.high)
