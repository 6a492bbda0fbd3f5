"""The L-BFGS memory of a batch of runs (Nocedal & Wright 2006, algorithm 7.4).

These loops are compiled: as array operations they cost a small model more than its pass.
"""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.jit import kernel

# The fields that the memory keeps in each run's record. With no pairs and a scale of 1 it
# has nothing to add, and the run's next step is plain.
FIELDS = [("n_pairs", np.int64), ("step_scale", np.float64), ("is_plain", np.bool_)]

_MOST_PAIRS = 20
# Large models keep fewer pairs: about this many numbers, in each run's steps.
_MOST_NUMBERS = 1_000_000


class Memory:
    """Where B runs are, and a ring of each run's recent steps and gradient changes.

    Attributes
    ----------
    position, gradient : ndarray of shape (B, P)
    """

    def __init__(self, position: NDArray, gradient: NDArray) -> None:
        self.position, self.gradient = position.copy(), gradient.copy()
        n_runs, size = position.shape
        self._curvatures = np.empty((n_runs, max(3, min(_MOST_PAIRS, _MOST_NUMBERS // size))))
        self._steps, self._gradient_changes = np.empty((2, n_runs, 4, size))

    def take(self, runs: NDArray[np.intp]) -> Self:
        """Return a copy of some runs' memory."""
        other = copy(self)
        vars(other).update({name: array.take(runs, 0) for name, array in vars(self).items()})
        return other

    def reserve(self, n_pairs: int) -> None:
        """Make room. The rings grow as they fill, since most runs are dropped early."""
        most = self._curvatures.shape[1]
        if self._steps.shape[1] < min(n_pairs, most):
            self._steps = lengthened(self._steps, most)
            self._gradient_changes = lengthened(self._gradient_changes, most)

    def directions(
        self, records: NDArray, runs: NDArray, precondition: Callable[[NDArray], NDArray]
    ) -> NDArray:
        """Return the steps that some runs propose; `precondition` is the initial matrix."""
        steps, changes, curvatures = self._steps, self._gradient_changes, self._curvatures
        vectors, shares = self.gradient.take(runs, 0), np.empty(curvatures.shape)
        _recurse(records, runs, changes, steps, curvatures, shares, vectors, True)
        vectors = precondition(vectors)
        _recurse(records, runs, steps, changes, curvatures, shares, vectors, False)
        return vectors

    def remember(
        self,
        records: NDArray,
        runs: NDArray,
        is_accepted: NDArray,
        coordinates: tuple[NDArray, NDArray],
        plain_steps: float,
    ) -> None:
        """Move runs to their accepted trials, and learn from all but their first steps."""
        _remember(
            records, runs, is_accepted, plain_steps, self.position, self.gradient,
            *coordinates, self._steps, self._gradient_changes, self._curvatures,
        )  # fmt: skip


def lengthened(array: NDArray, most: float = np.inf) -> NDArray:
    """Return a copy whose second axis is twice as long, up to `most`."""
    n_runs, length, *rest = array.shape
    result = np.empty((n_runs, int(min(2 * length, most)), *rest))
    result[:, :length] = array
    return result


@kernel
def _recurse(
    records: NDArray,
    runs: NDArray,
    added: NDArray,
    tested: NDArray,
    curvatures: NDArray,
    shares: NDArray,
    vectors: NDArray,
    is_first: bool,
) -> None:
    """Run one of the two loops on the vectors, in place: the first goes back in time."""
    for i in range(runs.size):
        b = runs[i]
        n_pairs = records[b]["n_pairs"]
        count = min(n_pairs, curvatures.shape[1])
        for turn in range(count):
            slot = (n_pairs - (1 + turn if is_first else count - turn)) % curvatures.shape[1]
            share = 0.0
            for p in range(vectors.shape[1]):
                share += tested[b, slot, p] * vectors[i, p]
            share /= curvatures[b, slot]
            amount = -share if is_first else shares[b, slot] - share
            shares[b, slot] = share
            for p in range(vectors.shape[1]):
                vectors[i, p] += amount * added[b, slot, p]


@kernel
def _remember(
    records: NDArray,
    runs: NDArray,
    is_accepted: NDArray,
    plain_steps: float,
    position: NDArray,
    gradient: NDArray,
    new_position: NDArray,
    new_gradient: NDArray,
    steps: NDArray,
    gradient_changes: NDArray,
    curvatures: NDArray,
) -> None:
    for i in range(runs.size):
        if not is_accepted[i]:
            continue
        b = runs[i]
        run, slope, curvature = records[b], 0.0, 0.0
        if run["n_steps"] >= plain_steps:
            for p in range(position.shape[1]):
                step = new_position[i, p] - position[b, p]
                slope += step * gradient[b, p]
                curvature += step * (gradient[b, p] - new_gradient[i, p])
        is_concave = 0 < 1e-3 * slope < curvature < np.inf
        slot = run["n_pairs"] % curvatures.shape[1]
        for p in range(position.shape[1]):
            if is_concave:
                steps[b, slot, p] = new_position[i, p] - position[b, p]
                gradient_changes[b, slot, p] = gradient[b, p] - new_gradient[i, p]
            position[b, p], gradient[b, p] = new_position[i, p], new_gradient[i, p]
        if is_concave:
            curvatures[b, slot] = curvature
            run["n_pairs"] += 1
        # Near a saddle the slope does not ease along a step, and steps must grow to get away.
        is_saddle = curvature < 0.1 * slope
        run["step_scale"] = min(2 * run["step_scale"], 1e3) if is_saddle else 1.0
        run["is_plain"] = run["n_pairs"] == 0 and not is_saddle
