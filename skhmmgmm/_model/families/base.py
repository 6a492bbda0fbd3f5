"""What a family adds to the core's `Emission`, so that it can be fitted."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._backends.hmm import Emission
from skhmmgmm._model.regression import Basis, Preconditioner, softened
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families.base import Support

# A family's parameters: regression coefficients (K, Q, 1 + D), then any others.
Arrays = tuple[Array, ...]
Starter = Callable[[np.random.Generator, float], Arrays]


class Excerpt(NamedTuple):
    """Some rows to start from: their design (1 + D, n) and targets (M, n)."""

    design: Array
    targets: Array


class Family(Emission):
    """A regression per state, for some target columns.

    Attributes
    ----------
    offset : float or ndarray of shape (Q,)
        Added to the intercepts to give the user's.
    scale : float or ndarray of shape (Q,)
        The unit of the coefficients, under the prior.
    is_log_linear : bool
        Whether coefficients act through an exponential, so that steps must be short.
    has_reference : bool
        Whether only contrasts with the first of the Q regressions matter.
    """

    name: str
    support = Support()
    offset: Array = 0.0
    scale: Array = 1.0
    is_log_linear = True
    has_reference = False

    def initial(self, n_states: int, n_coordinates: int) -> Arrays:
        """Return parameters that know nothing."""
        return (np.zeros((n_states, self.n_means, n_coordinates)),)

    def constrain(self, arrays: Arrays) -> tuple[Arrays, int] | None:
        """Return the nearest valid parameters and how many axes collapsed, or None."""
        return arrays, 0

    def parameters(self, arrays: Arrays) -> Arrays:
        """Return what `log_likelihood` and `means` take."""
        return arrays

    def adopt(self, arrays: Arrays) -> Arrays:
        """Do as `parameters`, for arrays in the user's units, which have no offset."""
        return arrays

    def reordered(self, arrays: Arrays, order: Array) -> Arrays:
        """Renumber the states."""
        return tuple(array[order] for array in arrays)

    def parted(self, arrays: Arrays, twins: list[int], random: np.random.Generator) -> Arrays:
        """Move two states apart, in a random direction."""
        coef = softened(arrays[0]) if self.has_reference else arrays[0].copy()
        noise = jitter(np.zeros_like(coef[:1]), 1, 0.7, random) * self._spread(arrays, twins[0])
        coef[twins] += np.concat([noise, -noise])
        return coef, *arrays[1:]

    def loosened(self, arrays: Arrays, random: np.random.Generator) -> Arrays:
        """Undo choices that no small step can, and keep the states as they are."""
        return self.parted(arrays, random.permutation(len(arrays[0]))[:2].tolist(), random)

    def _spread(self, arrays: Arrays, state: int) -> Array:
        """Return the change of intercepts that one row can about detect."""
        return 1.0

    def n_parameters(self, n_states: int, n_coordinates: int) -> int:
        """Count the free parameters."""
        return n_states * (self.n_means - self.has_reference) * n_coordinates

    def other_directions(self, n_states: int) -> Arrays:
        """Number the free parameter behind each entry of the arrays after the first."""
        return ()

    @abstractmethod
    def slope(
        self, arrays: Arrays, statistics: Arrays, basis: Basis
    ) -> list[tuple[Array, Preconditioner]]:
        """Return each array's gradient of the log-likelihood, and its preconditioner."""

    @abstractmethod
    def starter(
        self,
        pooled: Arrays,
        n_states: int,
        excerpt: Excerpt,
        random: np.random.Generator,
    ) -> Starter:
        """Return a maker of starts, of a given boldness, around a one-state fit."""

    @abstractmethod
    def sample(
        self, arrays: Arrays, means: Array, states: Array, random: np.random.Generator
    ) -> Array:
        """Draw targets (n, M), given rows' states (n,) and those states' means (n, Q)."""


def jitter(coef: Array, n_states: int, size: float, random: Any) -> Array:
    """Copy one state's coefficients to all, and add noise of about `size` to a logit."""
    noise = random.normal(size=(n_states, *coef.shape[1:])) * size
    noise[..., 1:] /= np.sqrt(max(1, coef.shape[2] - 1))
    return coef + noise
