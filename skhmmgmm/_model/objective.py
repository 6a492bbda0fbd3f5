"""What the search needs to know of a model, for a batch of B runs with P parameters each."""

from operator import methodcaller
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel

from skhmmgmm._runtime.arrays import map_arrays

# The `n_collapsed` of a run whose M step fails. It stays where it is, and ranks last.
FAILED = np.iinfo(np.int64).max


class Points(NamedTuple):
    """Parameters, and the result of one pass over the data with them. Never written to.

    Attributes
    ----------
    value : ndarray of shape (B,)
        The objective per row; -inf where the parameters are invalid.
    resolution : ndarray of shape (B,)
        Changes of the value below this are rounding.
    n_collapsed : ndarray of shape (B,)
        How many axes of covariances lie on their floor; fewer is sounder.
    details : nested tuples of arrays, with the batch axis first
        Whatever the model keeps.
    """

    value: NDArray[np.float64]
    resolution: NDArray[np.float64]
    n_collapsed: NDArray[np.int64]
    details: Any


class Objective(Protocol):
    """A model on some data. Positions, gradients and steps have the shape (B, P).

    Attributes
    ----------
    has_exact_em : bool
        Whether plain steps are closed-form M steps, which never lose. If not, a plain step
        is the preconditioned gradient (Lange 1995), shortened until it gains.
    """

    has_exact_em: bool

    def coordinates(self, points: Points) -> tuple[NDArray, NDArray]:
        """Return the parameters as vectors, and the gradients of the value."""

    def precondition(self, points: Points, vectors: NDArray) -> NDArray:
        """Apply the inverse complete-data information: the gradient gives EM's step."""

    def limit(self, steps: NDArray, is_plain: NDArray[np.bool_]) -> NDArray:
        """Shorten steps that are too long to try."""

    def try_positions(
        self, points: Points, positions: Any, is_plain: NDArray[np.bool_]
    ) -> Points:
        """Make one pass at the nearest valid positions.

        Only a plain step may take a covariance down to its floor; any other that does so
        is invalid. With `has_exact_em`, plain steps ignore their positions, which are None
        if all are plain.
        """


def take(tree: Any, runs: Any) -> Any:
    """Select runs, by their places, from nested tuples of arrays."""
    return map_arrays(methodcaller("take", runs, 0), tree)


def replaced(tree: Any, runs: NDArray[np.intp], others: Any, chosen: Any = None) -> Any:
    """Return a copy in which `runs` have the arrays of the `chosen` others, or of all."""

    def replace(array: NDArray, other: NDArray) -> NDArray:
        result = array.copy()
        result[runs] = other if chosen is None else other.take(chosen, 0)
        return result

    return map_arrays(replace, tree, others)


def resolution_of(size: Any, dtype: Any) -> Any:
    """Return `Points.resolution` for an objective whose terms are about this large."""
    return (1e-14 if dtype == np.float64 else 2e-8) * size


def logarithmic_mean(observed: NDArray, expected: NDArray) -> NDArray:
    """Return the curvature that makes Newton's step log(observed / expected).

    For the logits of a table of probabilities, that step is EM's.
    """
    return expected * exprel(np.log(observed / expected + 1e-15))
