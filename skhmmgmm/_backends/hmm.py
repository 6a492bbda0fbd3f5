"""What a core takes and gives for a hidden Markov model.

Tables keep their rows on the last axis, (groups, classes, rows), so that arithmetic
runs along long axes. A table with no inputs has one row, whatever the data's length.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from skhmmgmm._runtime.arrays import Array

RowOutput = Literal["predicted", "filtered", "smoothed", "log_likelihood", "path", "mean"]
TableOutput = Literal["start", "transition", "emission"]


class Backend(NamedTuple):
    """The array operations that regressions and emission families are written in.

    Attributes
    ----------
    xp : module
        An array API namespace.
    softmax : callable
        From logits (G, C, U) to probabilities (G, C, U) and log-normalisers (G, 1, U).
        Where all logits are -inf, these are 0 and -inf.
    sum_by : callable
        From values (K, U), codes (U,) and their count C to sums (K, C).
    log_gamma : callable
    """

    xp: Any
    softmax: Callable[[Array], tuple[Array, Array]]
    sum_by: Callable[[Array, Array, int], Array]
    log_gamma: Callable[[Array], Array]


class Emission(Protocol):
    """How some target columns depend on the state, for U rows at a time.

    `parameters` is a tuple of arrays. `design` is (1 + D, U) with ones on top, or
    (1, 1) if there are no inputs.
    """

    def read(self, targets: Array, design: Array, backend: Backend) -> Any:
        """Derive from the targets (M, U) whatever no parameter changes."""

    def log_likelihood(
        self, parameters: Any, design: Array, outcomes: Any, backend: Backend
    ) -> tuple[Array, Any]:
        """Return log P(outcome | state) (K, U), and what `statistics` can reuse."""

    def statistics(
        self,
        kept: Any,
        design: Array,
        outcomes: Any,
        posterior: Array,
        backend: Backend,
    ) -> tuple[Array, ...]:
        """Return sums over the rows, given their state posteriors (K, U)."""

    def means(self, parameters: Any, design: Array, backend: Backend) -> Array:
        """Return each state's expected outcome or class probabilities (K, Q, U)."""

    @property
    def n_means(self) -> int:
        """Q."""


class Inputs(NamedTuple):
    """A regression's features (positions), read as (x - centre) * inverse_scale."""

    features: Array
    centre: Array
    inverse_scale: Array


@dataclass(frozen=True, eq=False)
class Structure:
    """All that stays the same from pass to pass; `token` keys what cores keep of it."""

    n_states: int
    start: Inputs
    transition: Inputs
    emission: Inputs
    emissions: tuple[Emission, ...]
    is_stationary: bool = False
    token: bytes = field(default_factory=lambda: os.urandom(16))


class Parameters(NamedTuple):
    """Float64 NumPy arrays, intercepts first; an intercept of -inf forbids a move.

    Attributes
    ----------
    start : ndarray of shape (1, K, 1 + D_start)
    transition : ndarray of shape (K, K, 1 + D_transition)
    emissions : tuple with a tuple of arrays for each emission
    """

    start: Array
    transition: Array
    emissions: tuple[Any, ...]


class HMMStatistics(NamedTuple):
    """Sums over rows, in float64 NumPy arrays.

    Attributes
    ----------
    log_likelihood : float
    occupancy : ndarray of shape (K,)
        The expected number of rows in each state.
    parts : tuple
        The statistics of the start, the transitions and then each emission.
    """

    log_likelihood: float
    occupancy: Array
    parts: tuple[tuple[Array, ...], ...]


class Sequences(NamedTuple):
    """Sequences laid end to end, as a view of the user's table.

    Attributes
    ----------
    X : array, CSR matrix or tensor of shape (n_rows, n_columns)
    columns : ndarray of shape (n_features,)
        Where the features are in X.
    targets : ndarray of shape (n_rows, n_targets)
        Outcomes, class codes and known states, beside the rows of X; NaN if missing.
        Of any real dtype, and possibly a read-only broadcast.
    order : ndarray of shape (n_rows,) or None
        The row of X at each position; None if X is in order.
    offsets : ndarray of shape (n_sequences + 1,)
        The position at which each sequence begins, and then n_rows.
    """

    X: Array
    columns: Array
    targets: Array
    order: Array | None
    offsets: Array

    def n_labelled(self, n_outputs: int) -> int:
        """See `HeldSequences`."""
        if self.targets.dtype.kind != "f":
            return len(self.targets)
        return int(np.count_nonzero(~np.isnan(self.targets[:, :n_outputs]).all(axis=1)))

    def rows_at(self, first: int, last: int) -> Any:
        """Index the rows of X at these positions."""
        return slice(first, last) if self.order is None else self.order[first:last]

    def offsets_within(self, first: int, last: int) -> Array:
        """Return the offsets of these positions alone, as if they were all."""
        begin, end = self.offsets.searchsorted((first + 1, last))
        offsets = self.offsets[begin - 1 : end + 1] - first
        offsets[0], offsets[-1] = 0, last - first
        return offsets


class Unusual(NamedTuple):
    """A dense stretch, and how far its log-likelihood per row is from the median one's."""

    deviation: float
    stretch: Sequences


class HMMData(Protocol):
    """Sequences held by a core.

    An observation that no state can explain has log-likelihood -inf and otherwise
    counts as missing, so that no result is NaN.

    Attributes
    ----------
    n_rows : int
    dtype : numpy.dtype
        The precision of the arithmetic.
    """

    n_rows: int
    dtype: Any

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        """Make one forward-backward pass."""

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        """Return the total, by a forward pass alone."""

    def ranges(self, n_outputs: int = 0) -> tuple[Array, Array]:
        """Return the least and greatest value of each feature, then of each target."""

    def moments(
        self, inputs: Inputs, pairwise: bool, n_outputs: int = 0
    ) -> tuple[Array, Array, Array]:
        """Return counts, sums and products of columns numbered as in `ranges`.

        Missing values count as 0. The products are a matrix if `pairwise`, else its
        diagonal.
        """

    def excerpt(self, size: int, random: np.random.Generator) -> Sequences:
        """Return about `size` rows, in stretches, in NumPy arrays; all, if no more."""

    def unusual(self, structure: Structure, parameters: Parameters) -> list[Unusual]:
        """Return a few stretches, if any, that the model explains unlike the others."""

    def holding(self, sequences: Sequences) -> "HeldSequences":
        """Return other sequences, held in this process; on the same device, if here."""


class HeldSequences(HMMData, Protocol):
    """Sequences held in this process, so that a result for each row fits in memory."""

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> Array:
        """Return one result per row of X, in X's order.

        State probabilities are (n, K); "log_likelihood" and "path" (n,). "mean" is the
        emissions' means side by side, (n, sum of Q), under the predicted states.
        """

    def n_labelled(self, n_outputs: int) -> int:
        """Count the rows with a value in any of the first `n_outputs` targets."""

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> Array:
        """Return (n, 1, K), (n, K, K) or the emissions' means (n, K, sum of Q)."""
