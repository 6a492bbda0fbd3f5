"""What fitting needs to know of a model at one value of its parameters."""

from typing import Any, Protocol, Self

import numpy as np
from scipy.special import exprel

from skhmmgmm._runtime.arrays import Array


class Point(Protocol):
    """Parameters, and the result of one pass over the data with them.

    Attributes
    ----------
    objective : float
        Per row.
    resolution : float
        Changes of the objective below this are rounding.
    """

    objective: float
    resolution: float

    @property
    def n_collapsed(self) -> int:
        """How many axes of covariances lie on their floor; fewer is sounder."""

    @property
    def position(self) -> Array:
        """The parameters as one vector."""

    @property
    def gradient(self) -> Array:
        """Of the objective."""

    def precondition(self, vector: Array) -> Array:
        """Apply the inverse complete-data information: the gradient gives EM's step."""

    def updated(self) -> Self:
        """Take EM's step."""

    def moved(self, step: Array) -> Self | None:
        """Take any step; None if it leads to no valid parameters."""


def resolution_of(size: float, dtype: Any) -> float:
    """Return `Point.resolution` for an objective whose terms are about this large."""
    return (1e-14 if dtype == np.float64 else 2e-8) * size


def logarithmic_mean(observed: Array, expected: Array) -> Array:
    """Return the curvature that makes Newton's step log(observed / expected).

    For the logits of a table of probabilities, that step is EM's.
    """
    return expected * exprel(np.log(observed / expected + 1e-15))
