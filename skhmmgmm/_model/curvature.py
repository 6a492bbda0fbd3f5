"""The diagonal information by which the steps of softmax regressions are scaled."""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.hmm import SoftmaxSums
from skhmmgmm._model.basis import Basis
from skhmmgmm._runtime.jit import kernel

# Added to both counts of a cell, so that logits stop falling once it is this empty.
EMPTY_COUNT = 1e-6


@kernel
def _softmax_information(
    observed: NDArray, expected: NDArray, certainty: NDArray, variances: NDArray
) -> NDArray:
    information = np.empty((*observed.shape, variances.size))
    for g in range(len(observed)):
        total, squares, explained = EMPTY_COUNT, 0.0, 0.0
        for c in range(observed.shape[1]):
            total += expected[g, c]
            squares += expected[g, c] * expected[g, c]
            explained += certainty[g, c]
        # Rows that the inputs predict with confidence add little curvature.
        impurity_share = (total - explained) / (total - squares / total)
        impurity_share = min(max(impurity_share, 1e-2), 1.0) if variances.size > 1 else 1.0
        for c in range(observed.shape[1]):
            seen, due = max(observed[g, c], 0.0) + EMPTY_COUNT, expected[g, c] + EMPTY_COUNT
            # Their logarithmic mean makes the step log(seen / due), which is EM's.
            mean = due if abs(seen - due) < 1e-8 * due else (seen - due) / np.log(seen / due)
            for r in range(variances.size):
                information[g, c, r] = mean * impurity_share * variances[r]
    return information


def softmax_information(sums: SoftmaxSums, basis: Basis) -> NDArray:
    """Return the information (..., C, 1 + R) of the coordinates of softmax regressions."""
    shape = sums.observed.shape
    flat = (np.ascontiguousarray(array).reshape(-1, shape[-1]) for array in sums[1:])
    return _softmax_information(*flat, basis.variances).reshape(*shape, -1)
