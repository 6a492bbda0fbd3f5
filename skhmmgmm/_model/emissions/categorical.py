"""Class labels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST
from skhmmgmm._backends.hmm import Backend, SoftmaxSums
from skhmmgmm._backends.tables import Softmax, softmax, softmax_sums
from skhmmgmm._model.basis import Basis
from skhmmgmm._model.blocks import Regression
from skhmmgmm._model.emissions.base import EMPTY_COUNT, Derivatives, Emission, of_states
from skhmmgmm._model.gaussian_draws import draw_classes
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel


class _Labels(NamedTuple):
    is_known: Array  # (U,)
    cells: Array  # (U,), in a state's table of logits, flattened
    one_hot: Array | None  # (C, U), if there are inputs


class CategoricalEmission(Emission):
    """A softmax regression over the class codes in one target column."""

    def __init__(self, column: int, n_classes: int) -> None:
        self.first_column, self.n_means = column, n_classes

    def blocks(self, n_states: int, basis: Basis) -> tuple[Regression]:
        return (Regression("emission", "softmax", basis, (n_states, self.n_means)),)

    def read(self, targets: Array, design: Array, backend: Backend) -> _Labels:
        xp, codes = backend.xp, targets[self.first_column]
        is_known = codes == codes
        cells = xp.astype(xp.where(is_known, codes, 0.0), xp.int64)
        if design.shape[0] == 1:
            return _Labels(is_known, cells, None)
        one_hot = codes == xp.arange(self.n_means, device=codes.device)[:, None]
        cells = cells * len(codes) + xp.arange(len(codes), device=codes.device)
        return _Labels(is_known, cells, xp.astype(one_hot, design.dtype))

    def log_likelihood(
        self, parameters: Any, design: Array, outcomes: _Labels, backend: Backend
    ) -> tuple[Array, Softmax]:
        table = softmax(parameters[0], design, backend)
        flat = table.logits.reshape(*table.logits.shape[:2], -1)
        chosen = backend.xp.take(flat, outcomes.cells, axis=2) - table.log_normaliser[:, :, 0]
        return backend.xp.where(outcomes.is_known, chosen, 0.0), table

    def statistics(
        self,
        kept: Softmax,
        design: Array,
        outcomes: _Labels,
        posterior: Array,
        backend: Backend,
    ) -> SoftmaxSums:
        is_known, cells, one_hot = outcomes
        if one_hot is not None:
            return softmax_sums(kept.proba, design, posterior[:, :, None] * one_hot)
        shares = (posterior * is_known).reshape(-1, len(cells))
        counts = backend.sum_by(shares, cells, self.n_means).reshape(kept.proba.shape)
        return softmax_sums(kept.proba, design, counts)

    def means(self, parameters: Any, design: Array, backend: Backend) -> Array:
        return softmax(parameters[0], design, backend).proba

    def derivatives(
        self, blocks: Any, parameters: Any, statistics: SoftmaxSums, alpha: float
    ) -> list[Derivatives]:
        return [softmax_derivatives(blocks[0], statistics, alpha)]

    def sample(
        self, parameters: Any, design: NDArray, states: NDArray, random: np.random.Generator
    ) -> NDArray:
        proba = of_states(self.means(parameters, design, HOST), states)
        return draw_classes(proba, random)[:, None]


def softmax_derivatives(block: Regression, sums: SoftmaxSums, alpha: float) -> Derivatives:
    """Return the derivatives of any block of softmax regressions."""
    information = _information(
        sums.observed, sums.expected, sums.expected_times_proba, block.basis.variances
    )
    if alpha:
        information += alpha * block.prior_precision
    return Derivatives(block.basis.reduce(sums.gradient), information.reshape(-1, *block.shape))


@kernel
def _information(
    observed: NDArray, expected: NDArray, expected_times_proba: NDArray, variances: NDArray
) -> NDArray:
    """Approximate the diagonal (B, G, C, 1 + R) of the information, from `SoftmaxSums`."""
    n_runs, n_groups, n_classes = observed.shape
    information = np.empty((n_runs, n_groups, n_classes, variances.size))
    for b in range(n_runs):
        for g in range(n_groups):
            total, squares, explained = EMPTY_COUNT, 0.0, 0.0
            for c in range(n_classes):
                total += expected[b, g, c]
                squares += expected[b, g, c] * expected[b, g, c]
                explained += expected_times_proba[b, g, c]
            # Rows that the inputs predict with confidence add little curvature.
            unexplained = (total - explained) / (total - squares / total)
            unexplained = min(max(unexplained, 1e-2), 1.0) if variances.size > 1 else 1.0
            for c in range(n_classes):
                seen = max(observed[b, g, c], 0.0) + EMPTY_COUNT
                due = expected[b, g, c] + EMPTY_COUNT
                # Their logarithmic mean makes the step log(seen / due), which is EM's.
                mean = (
                    due if abs(seen - due) < 1e-8 * due else (seen - due) / np.log(seen / due)
                )
                for r in range(variances.size):
                    information[b, g, c, r] = mean * unexplained * variances[r]
    return information
