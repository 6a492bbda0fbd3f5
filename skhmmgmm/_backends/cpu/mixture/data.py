"""Rows held for the CPU core: blocks, threads and the choice of kernel."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.mixture.kernels import add_statistics, write_rows
from skhmmgmm._backends.cpu.mixture.missing import (
    ComponentsLast,
    components_last,
    pass_over_incomplete,
)
from skhmmgmm._backends.cpu.simd.functions import padded
from skhmmgmm._backends.mixture import (
    Gaussians,
    HeldRows,
    MixtureStatistics,
    RowOutput,
    log_peaks,
)
from skhmmgmm._runtime.arrays import add_up
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_BYTES = 2**23
_TILE_BYTES = 2**19
# Multiply-adds that take about as long as handing a block to a thread.
_HANDOVER_WORK = 4e6
# Tied components share one whitening, whose rounding error grows with the distance
# between them, in standard deviations. Beyond these they are treated as full ones.
_TIED_REACH = {4: 1e3, 8: 1e5}
_UNWEIGHTED = np.empty(0)
_UNWEIGHTED.flags.writeable = False


class _KernelModel(NamedTuple):
    """`tied` holds the factor, a centre (1, d), and the whitened means about that centre."""

    means: NDArray
    log_peaks: NDArray
    full: NDArray | None
    tied: tuple[NDArray, NDArray, NDArray] | None
    diagonal: NDArray | None


def _kernel_model(gaussians: Gaussians, dtype: Any) -> _KernelModel:
    weights, means, factors, storage = gaussians
    shared = means.astype(dtype, "C"), np.asarray(log_peaks(gaussians), dtype, "C")
    if storage == "diagonal":
        if factors.shape[-1] >= 8 and (factors == factors[..., :1]).all():  # spherical
            factors = factors[..., :1]
        return _KernelModel(*shared, None, None, factors.astype(dtype, "C"))
    if storage == "tied" and means.shape[-2] > 1:
        centre = np.asarray(weights[..., None, :] @ means, dtype, "C")
        white_means = (means - centre) @ factors[..., 0, :, :]
        if not np.count_nonzero(np.abs(white_means) > _TIED_REACH[dtype.itemsize]):
            tied = padded(factors, 4, dtype), centre, np.asarray(white_means, dtype, "C")
            return _KernelModel(*shared, None, tied, None)
        factors = np.broadcast_to(factors, (*means.shape, means.shape[-1]))
    return _KernelModel(*shared, padded(factors, 4, dtype), None, None)


@lru_cache(4)
def _lower_places(size: int, stride: int) -> NDArray:
    row, column = np.indices((size, size))
    return np.maximum(row, column) * stride + np.minimum(row, column)


def _symmetric(lower: NDArray, size: int) -> NDArray:
    """Return the matrices (B, K, size, size) whose lower triangles begin these."""
    n_runs, count, _, stride = lower.shape
    return lower.reshape(n_runs, count, -1).take(_lower_places(size, stride), 2)


def _unstack_tied(products: NDArray, centred: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Get the tied statistics from the products of residuals and responsibilities."""
    n_runs, n_components, d = centred.shape
    products = _symmetric(products, d + n_components)[:, 0]
    laplacian = -products[:, d:, d:]
    counts = np.add.reduce(products[:, d:, d:], 2)
    laplacian.reshape(n_runs, -1)[:, :: n_components + 1] += counts
    # Rows that components share add the spread between those components' means.
    pull = laplacian @ centred
    return (
        counts,
        products[:, d:, :d] - pull,
        (products[:, :d, :d] + centred.mT @ pull)[:, None],
    )


def _read_only(array: NDArray, dtype: Any) -> NDArray:
    """Give every input one type, so that a kernel compiles once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


class NumpyMixtureData(HeldRows):
    """`HeldRows` on the CPU. X is read in place, a block at a time."""

    def __init__(
        self, X: NDArray, weights: NDArray | None, has_missing: bool, dtype: Any
    ) -> None:
        super().__init__(X, weights, has_missing, dtype)
        self._is_ready = X.nbytes <= 4 * _BLOCK_BYTES
        if self._is_ready:
            self.X = _read_only(X, self.dtype)
        self._weights = _UNWEIGHTED if weights is None else _read_only(weights, float)

    def _blocks(self, gaussians: Gaussians) -> list[slice]:
        """Cut the rows evenly, whatever the number of threads."""
        n_rows, d = self.shape
        work = n_rows * (gaussians.factors.size + gaussians.weights.size * (4 * d + 30))
        count = max(
            math.sqrt(work / _HANDOVER_WORK), n_rows * d * self.dtype.itemsize / _BLOCK_BYTES
        )
        if count < 1.5 or n_rows < 96:
            return [slice(0, n_rows)]
        size = math.ceil(n_rows / (2 * math.ceil(min(count, n_rows / 64) / 2)))
        return [slice(first, first + size) for first in range(0, n_rows, size)]

    def _tile_rows(self, n_components: int) -> int:
        (n_rows, d), itemsize = self.shape, self.dtype.itemsize
        fitting = _TILE_BYTES // ((3 * d + n_components) * itemsize)
        return max(64, min(4096 // itemsize, fitting, n_rows + 63) // 64 * 64)

    def _read(self, block: slice) -> NDArray:
        return self.X[block] if self._is_ready else _read_only(self.X[block], self.dtype)

    def _sum(self, function: Callable[[slice], Any], blocks: list[slice]) -> Any:
        return (
            function(blocks[0]) if len(blocks) == 1 else add_up(ordered_map(function, blocks))
        )

    def statistics(self, batch: Gaussians, hard: bool = False) -> MixtureStatistics:
        shape = n_runs, n_components, d = batch.means.shape
        model, blocks = _kernel_model(batch, self.dtype), self._blocks(batch)
        tile_rows = self._tile_rows(n_components)
        if model.diagonal is not None:
            products_shape = n_runs, n_components, 1, d
        else:
            count, size = (1, d + n_components) if model.tied else (n_components, d)
            products_shape = n_runs, count, size + -size % 4, size + -size % 4

        def one_block(block: slice) -> tuple[NDArray, ...]:
            sums = (
                np.zeros(n_runs),
                np.zeros(shape[:2]),
                np.zeros(shape),
                np.zeros(products_shape),
            )
            rows = self._read(block), self._weights[block], self.has_missing, tile_rows
            add_statistics(*rows, *model, hard, *sums)
            return sums

        likelihood, counts, shifts, products = self._sum(one_block, blocks)
        if model.diagonal is not None:
            scatters = products[:, :, 0]
        elif model.tied:
            counts, shifts, scatters = _unstack_tied(products, batch.means - model.tied[1])
        else:
            scatters = _pooled(_symmetric(products, d), batch)
        complete = MixtureStatistics(likelihood, counts, shifts, scatters)
        if not self.has_missing:
            return complete
        return add_up([complete, self._incomplete_statistics(batch, hard, blocks)])

    def _incomplete_statistics(
        self, batch: Gaussians, hard: bool, blocks: list[slice]
    ) -> MixtureStatistics:
        n_runs, n_components, d = batch.means.shape
        models, is_diagonal = components_last(batch), batch.storage == "diagonal"

        def one_block(block: slice) -> tuple[NDArray, ...]:
            likelihoods, sums = np.empty(n_runs), [np.zeros_like(like) for like in models[:3]]
            rows = self._read(block), self._weights[block]
            for b in range(n_runs):
                model = ComponentsLast(*[array[b] for array in models]), is_diagonal
                run_sums = tuple(array[b] for array in sums)
                likelihoods[b] = pass_over_incomplete(*rows, *model, hard, run_sums, None)
            return likelihoods, *sums

        likelihood, *sums = self._sum(one_block, blocks)
        counts, shifts, scatters = (part.mT[:, :n_components] for part in sums)
        if not is_diagonal:
            scatters = _pooled(_symmetric(scatters.reshape(n_runs, -1, d, d), d), batch)
        return MixtureStatistics(likelihood, counts[..., 0], shifts, scatters)

    def rows(self, gaussians: Gaussians, output: RowOutput) -> NDArray:
        n_rows, n_components = self.shape[0], len(gaussians.weights)
        model, tile_rows = _kernel_model(gaussians, self.dtype), self._tile_rows(n_components)
        is_diagonal = gaussians.storage == "diagonal"
        laid_out = components_last(gaussians) if self.has_missing else None
        # The kernels write to every output that is not empty.
        shape = {"proba": (n_rows, n_components), "filled": self.shape}.get(output, n_rows)
        result = np.empty(shape, np.intp if output == "label" else self.dtype)

        def one_block(block: slice) -> int:
            X, parts = self._read(block), (_no_outputs(self.dtype) | {output: result[block]})
            labels, probas, log_densities, filled = outputs = tuple(parts.values())
            if output == "filled":
                filled[...] = X
            else:
                write_rows(
                    X, self.has_missing, tile_rows, *model, labels, probas, log_densities
                )
            if laid_out is not None:
                pass_over_incomplete(
                    X, _UNWEIGHTED, laid_out, is_diagonal, False, None, outputs
                )
            return 0

        self._sum(one_block, self._blocks(gaussians))
        return result


@cache
def _no_outputs(dtype: Any) -> dict[RowOutput, NDArray]:
    vector, table = np.empty(0, dtype), np.empty((0, 0), dtype)
    return {
        "label": np.empty(0, np.intp),
        "proba": table,
        "log_density": vector,
        "filled": table,
    }


def _pooled(scatters: NDArray, batch: Gaussians) -> NDArray:
    """Sum the scatters of tied components that were treated as full ones."""
    return scatters.sum(axis=1, keepdims=True) if batch.storage == "tied" else scatters
