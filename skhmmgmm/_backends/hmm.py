"""What a core takes and gives for a hidden Markov model.

A pass evaluates a batch of B parameter sets on the same rows. Tables keep the batch on
their first axis and their U rows on the last, so that arithmetic runs along long axes. A
table with no inputs has one row, whatever the data's length.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.arrays import Array, add_up, map_arrays

RowOutput = Literal["predicted", "filtered", "smoothed", "log_likelihood", "path", "mean"]
TableOutput = Literal["start", "transition", "emission"]
Result = TypeVar("Result")


class Conditioned(NamedTuple):
    """What G Gaussians say of n rows with missing values.

    Attributes
    ----------
    deviations : array of shape (G, d, n)
        From the means, with conditional means for the missing values.
    log_volumes : array of shape (G, n)
        What integrating those values out adds to the log-density.
    spreads : callable
        From shares (G, n) to the sums of those values' covariances, shaped like the factors.
    """

    deviations: Array
    log_volumes: Array
    spreads: Callable[[Array], Array]


class Backend(NamedTuple):
    """The array operations that regressions and emissions are written in.

    Attributes
    ----------
    xp : module
        An array API namespace, with special functions in `xp.special`.
    softmax : callable
        From logits (B, G, C, U) to probabilities of that shape, and log-normalisers
        (B, G, 1, U). Where all logits are -inf, these are 0 and -inf.
    sum_by : callable
        From values (G, U), codes (U,) and their count C to sums (G, C).
    condition : callable
        From deviations (G, d, n) that have NaN in the same places, factors of the precisions
        (G, d, d) or (G, d), and whether those are diagonal, to `Conditioned`.
    """

    xp: Any
    softmax: Callable[[Array], tuple[Array, Array]]
    sum_by: Callable[[Array, Array, int], Array]
    condition: Callable[[Array, Array, bool], Conditioned]


class EmissionPass(Protocol):
    """How some target columns depend on the state, for U rows at a time.

    `parameters` is a tuple of arrays with the batch axis first. `design` is (1 + D, U) with
    ones on top, or (1, 1) if there are no inputs.

    Attributes
    ----------
    n_means : int
        Q, the number of outputs or classes.
    """

    n_means: int

    def read(self, targets: Array, design: Array, backend: Backend) -> Any:
        """Derive from all the targets (M, U) whatever no parameter changes."""

    def log_likelihood(
        self, parameters: Any, design: Array, outcomes: Any, backend: Backend
    ) -> tuple[Array, Any]:
        """Return log P(outcome | state) (B, K, U), and what `statistics` can reuse."""

    def statistics(
        self, kept: Any, design: Array, outcomes: Any, posterior: Array, backend: Backend
    ) -> tuple[Any, ...]:
        """Return sums over the rows, given their state posteriors (B, K, U)."""

    def means(self, parameters: Any, design: Array, backend: Backend) -> Array:
        """Return each state's expected outcomes or class probabilities (B, K, Q, U)."""


class Inputs(NamedTuple):
    """A regression's features (positions), read as (x - centre) * inverse_scale."""

    features: NDArray
    centre: NDArray
    inverse_scale: NDArray


@dataclass(eq=False)
class Structure:
    """All that stays the same from pass to pass; `token` keys what cores keep of it.

    Attributes
    ----------
    is_stationary : bool
        If so, the start's inputs and coefficients are those of the transitions.
    known_column : int or None
        A target column that names the state, where it is not NaN.
    """

    n_states: int
    start: Inputs
    transition: Inputs
    emission: Inputs
    emissions: tuple[EmissionPass, ...]
    is_stationary: bool = False
    known_column: int | None = None
    token: bytes = field(default_factory=lambda: os.urandom(16))


class Parameters(NamedTuple):
    """A batch of coefficients, intercepts first; an intercept of -inf forbids a move.

    Attributes
    ----------
    start : ndarray of shape (B, 1, K, 1 + D_start)
    transition : ndarray of shape (B, K, K, 1 + D_transition)
    emissions : tuple with a tuple of arrays for each emission
    """

    start: NDArray
    transition: NDArray
    emissions: tuple[Any, ...]

    def split(self, most: int) -> list["Parameters"]:
        """Cut the batch into even ones of at most this many runs."""
        n_runs = len(self.start)
        if n_runs <= most:
            return [self]
        places = np.array_split(np.arange(n_runs), -(-n_runs // max(1, most)))
        return [map_arrays(itemgetter(runs), self) for runs in places]


class SoftmaxSums(NamedTuple):
    """A softmax regression's gradient (B, G, C, 1 + D), and sums (B, G, C) for curvature.

    They are of the counts, of those that the regression expects, and of the expected ones
    times their probability.
    """

    gradient: Array
    observed: Array
    expected: Array
    expected_times_proba: Array


class HMMStatistics(NamedTuple):
    """Sums over rows, in float64 NumPy arrays with the batch axis first.

    Attributes
    ----------
    log_likelihood : ndarray of shape (B,)
    occupancy : ndarray of shape (B, K)
        The expected number of rows in each state.
    start, transition : SoftmaxSums
    emissions : tuple with the statistics of each emission
    """

    log_likelihood: NDArray
    occupancy: NDArray
    start: SoftmaxSums
    transition: SoftmaxSums
    emissions: tuple[Any, ...]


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
    columns: NDArray
    targets: NDArray
    order: NDArray | None
    offsets: NDArray

    def n_labelled(self, n_outputs: int) -> int:
        """Count the rows with a value in any of the first `n_outputs` targets."""
        if self.targets.dtype.kind != "f":
            return len(self.targets)
        return int(np.count_nonzero(~np.isnan(self.targets[:, :n_outputs]).all(axis=1)))

    def rows_at(self, first: int, last: int) -> Any:
        """Index the rows of X at these positions."""
        return slice(first, last) if self.order is None else self.order[first:last]

    def offsets_within(self, first: int, last: int) -> NDArray:
        """Return the offsets of these positions alone, as if they were all."""
        begin, end = self.offsets.searchsorted((first + 1, last))
        offsets = self.offsets[begin - 1 : end + 1] - first
        offsets[0], offsets[-1] = 0, last - first
        return offsets


class HMMData(Protocol):
    """Sequences held by a core, in one part or in several.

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
        """Make one forward-backward pass for each run of the batch."""

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[list[Result]], Result] = add_up,
        *each: Iterable[Any],
    ) -> Result:
        """Call `function` on each held part and its entries of `each`; merge in order."""

    def holding(self, sequences: Sequences) -> "HeldSequences":
        """Return other sequences, held in this process; on the same device, if here."""


class HeldSequences(HMMData, Protocol):
    """One part, held in this process. Its own methods take a batch of one run."""

    sequences: Sequences

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[list[Result]], Result] = add_up,
        *each: Iterable[Any],
    ) -> Result:
        return merge(list(map(function, [self], *each)))

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        """Return the total, by a forward pass alone."""

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> Array:
        """Return one result per row of X, in X's order.

        State probabilities are (n, K); "log_likelihood" and "path" (n,). "mean" is the
        emissions' means side by side, (n, sum of Q), under the predicted states.
        """

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> Array:
        """Return (n, K), (n, K, K) or the emissions' means (n, K, sum of Q)."""

    def map_columns(self, function: Callable[[Array, Any], Result]) -> Iterable[Result]:
        """Call `function(values, xp)` on blocks (D + M, n) of features and targets."""
