"""What an emission adds to a core's `EmissionPass`, so that it can be fitted."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import EmissionPass
from skhmmgmm._model.basis import Basis
from skhmmgmm._model.blocks import Block, Regression
from skhmmgmm._model.space import Values

# Added to a cell's observed and expected counts, so that its logit stops falling when empty.
EMPTY_COUNT = 1e-6


class Derivatives(NamedTuple):
    """A block's gradient of the log-likelihood, and what its steps are preconditioned with.

    Unless its emission overrides `precondition`, that is the information's diagonal, with
    the prior's precision added.
    """

    gradient: NDArray
    information: NDArray


class Emission(EmissionPass):
    """A regression for each state, on the target columns that begin at `first_column`.

    Its methods take the `blocks` that it made, of which the first is the regression, and
    the `values` of all the model's blocks. It holds neither, so a core gets only a few numbers.
    """

    first_column: int

    @abstractmethod
    def blocks(self, n_states: int, basis: Basis) -> tuple[Regression, *tuple[Block, ...]]:
        """Make the parameter blocks."""

    def constrain(
        self, blocks: Any, values: Values
    ) -> tuple[Any, NDArray | bool, NDArray | int]:
        """Move the blocks' values, in place, to the nearest valid ones.

        Returns what a core takes; and for each run whether it is valid, and along how many
        axes its states have collapsed.
        """
        return tuple(block.expand(values[block]) for block in blocks), True, 0

    def for_flat_states(self, parameters: Any) -> "Emission":
        """Return an emission that can go on, if this run's states lie flat; else this one."""
        return self

    def from_user(self, arrays: list[NDArray]) -> Any:
        """Return what a core takes, given each block's array in the user's units."""
        return tuple(arrays)

    @abstractmethod
    def derivatives(
        self, blocks: Any, parameters: Any, statistics: Any, alpha: float
    ) -> list[Derivatives]:
        """Return each block's derivatives, from a pass with the `parameters` of `constrain`."""

    def precondition(
        self, blocks: Any, values: Values, information: Values, vectors: Values
    ) -> None:
        """Apply the inverse information to the blocks' vectors, in place."""
        for block in blocks:
            vectors[block] /= information[block]

    def linearised(self, targets: NDArray) -> NDArray | None:
        """Return outcomes (n, Q) on the scale of the linear predictors, if they have one."""
        return None

    def intercept_resolution(self, parameters: Any) -> NDArray | float:
        """Return the change of intercepts (B, K, Q) that one outcome can about detect."""
        return 1.0

    @abstractmethod
    def sample(
        self, parameters: Any, design: NDArray, states: NDArray, random: np.random.Generator
    ) -> NDArray:
        """Draw one run's targets (n, M), given the rows' design and states (n,)."""


def of_states(table: NDArray, states: NDArray) -> NDArray:
    """Pick from one run's table (1, K or 1, Q, n or 1) each row's entries (n, Q)."""
    return table[0, states % table.shape[1], :, np.arange(len(states)) % table.shape[3]]
