"""Rows held for the CPU core: blocks, threads and the choice of kernel."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from skhmmgmm._backends.cpu.mixture.kernels import add_statistics, write_rows
from skhmmgmm._backends.cpu.mixture.missing import components_last, pass_over_gaps
from skhmmgmm._backends.cpu.simd.functions import padded
from skhmmgmm._backends.mixture import (
    Gaussians,
    MixtureStatistics,
    RowOutput,
    WeightedRows,
    log_peaks,
)
from skhmmgmm._backends.sampling import draw_positions, lowest_rows
from skhmmgmm._runtime.arrays import Array, add_up
from skhmmgmm._runtime.threads import ordered_map

_BLOCK_BYTES = 2**23
_TILE_BYTES = 2**19
_PART_NUMBERS = 2**19
# Multiply-adds that take about as long as handing a block to a thread.
_HANDOVER_WORK = 4e6
# Tied components share one whitening, whose rounding error grows with the distance
# between them, in standard deviations. Beyond these they are treated as full ones.
_TIED_REACH = {4: 1e3, 8: 1e5}
_UNWEIGHTED = np.empty(0)
_UNWEIGHTED.flags.writeable = False


class _KernelModel(NamedTuple):
    means: Array
    log_peaks: Array
    full: Array | None = None
    tied: tuple[Array, int, Array] | None = None
    diagonal: Array | None = None


def _kernel_model(gaussians: Gaussians, dtype: Any) -> _KernelModel:
    weights, means, factors = gaussians
    shared = means.astype(dtype, "C"), log_peaks(gaussians).astype(dtype)
    if factors.ndim == 2:
        if factors.shape[1] >= 8 and (factors == factors[:, :1]).all():  # spherical
            factors = factors[:, :1]
        return _KernelModel(*shared, diagonal=factors.astype(dtype, "C"))
    if len(factors) < len(means):
        origin = int(weights.argmax())
        white_means = (means - means[origin]) @ factors[0]
        if np.abs(white_means).max() < _TIED_REACH[dtype.itemsize]:
            tied = padded(factors, 4, dtype), origin, white_means.astype(dtype)
            return _KernelModel(*shared, tied=tied)
        factors = np.broadcast_to(factors, (len(means), *factors.shape[1:]))
    return _KernelModel(*shared, full=padded(factors, 4, dtype))


@cache
def _lower_triangle(size: int) -> Array:
    return np.tri(size, dtype=bool)


def _symmetric(lower: Array, size: int) -> Array:
    lower = lower[:, :size, :size]
    return np.where(_lower_triangle(size), lower, lower.mT)


def _unstack_tied(products: Array, means: Array) -> tuple[Array, Array, Array]:
    """Get the tied statistics from the products of residuals and responsibilities."""
    n_components, d = means.shape
    products = _symmetric(products, d + n_components)[0]
    overlap = products[d:, d:]
    counts = overlap.sum(axis=1)
    # Rows that components share add the spread between those components' means.
    laplacian = np.diag(counts) - overlap
    centred = means - means[counts.argmax()]
    pull = laplacian @ centred
    return counts, products[d:, :d] - pull, (products[:d, :d] + centred.T @ pull)[None]


def _read_only(array: Array, dtype: Any) -> Array:
    """Give every input one type, so that a kernel compiles once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class NumpyMixtureData:
    """`MixtureData` on the CPU. X is read in place, a block at a time.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        Of any real dtype and memory order.
    weights : ndarray of shape (n_rows,) or None
    has_gaps : bool
        Whether X holds NaN.
    dtype : float32 or float64
        The precision of the arithmetic.
    """

    def __init__(self, X: Array, weights: Array | None, has_gaps: bool, dtype: Any) -> None:
        self.shape, self.dtype = X.shape, np.dtype(dtype)
        self._X = _read_only(X, self.dtype) if X.nbytes <= 4 * _BLOCK_BYTES else X
        self._weights = _UNWEIGHTED if weights is None else _read_only(weights, float)
        self._has_gaps = has_gaps
        self.total_weight = float(len(X) if weights is None else weights.sum())
        self.n_weighted = len(X) if weights is None else int(np.count_nonzero(weights))

    def _blocks(self, work_per_row: float) -> list[slice]:
        """Cut the rows evenly, whatever the number of threads."""
        n_rows, d = self.shape
        count = math.sqrt(n_rows * work_per_row / _HANDOVER_WORK)
        count = max(count, n_rows * d * self.dtype.itemsize / _BLOCK_BYTES)
        count = min(count, n_rows / 64)
        if count < 1.5:
            return [slice(0, n_rows)]
        size = math.ceil(n_rows / (2 * math.ceil(count / 2)))
        return [slice(first, first + size) for first in range(0, n_rows, size)]

    def _plan(self, gaussians: Gaussians) -> tuple[list[slice], int]:
        n_components, d = gaussians.means.shape
        work = gaussians.factors.size + n_components * (4 * d + 30)
        fitting = _TILE_BYTES // ((3 * d + n_components) * self.dtype.itemsize)
        most = 4096 // self.dtype.itemsize
        tile_rows = max(64, min(most, fitting, self.shape[0] + 63) // 64 * 64)
        return self._blocks(work), tile_rows

    def _read(self, block: slice) -> Array:
        return _read_only(self._X[block], self.dtype)

    def statistics(self, gaussians: Gaussians, hard: bool = False) -> MixtureStatistics:
        n_components, d = gaussians.means.shape
        model = _kernel_model(gaussians, self.dtype)
        blocks, tile_rows = self._plan(gaussians)
        shape: tuple[int, ...]
        if model.diagonal is not None:
            shape = n_components, 1, d
        elif model.tied is not None:
            shape = 1, *[(d + n_components + 3) // 4 * 4] * 2
        else:
            shape = n_components, *[(d + 3) // 4 * 4] * 2

        def one_block(block: slice) -> tuple[float, Array, Array, Array]:
            sums = np.zeros(n_components), np.zeros((n_components, d)), np.zeros(shape)
            rows = self._read(block), self._weights[block], self._has_gaps, tile_rows
            return add_statistics(*rows, *model, hard, *sums), *sums

        likelihood, counts, shifts, products = add_up(ordered_map(one_block, blocks))
        if model.diagonal is not None:
            scatters = products[:, 0]
        elif model.tied is not None:
            counts, shifts, scatters = _unstack_tied(products, gaussians.means)
        else:
            scatters = _symmetric(products, d)
        result = MixtureStatistics(likelihood, counts, shifts, scatters)
        if self._has_gaps:
            gaps = self._gap_statistics(gaussians, hard, blocks)
            result = add_up(_pooled(part, gaussians) for part in (result, gaps))
        return _pooled(result, gaussians)

    def _gap_statistics(
        self, gaussians: Gaussians, hard: bool, blocks: list[slice]
    ) -> MixtureStatistics:
        n_components, d = gaussians.means.shape
        model = components_last(gaussians)

        def one_block(block: slice) -> tuple[float, tuple[Array, ...]]:
            sums = tuple(np.zeros_like(like) for like in model[:3])
            rows = self._read(block), self._weights[block]
            return pass_over_gaps(*rows, model, hard, sums, None), sums

        likelihood, sums = add_up(ordered_map(one_block, blocks))
        counts, shifts, scatters = (part.T[:n_components] for part in sums)
        if gaussians.factors.ndim == 3:
            scatters = _symmetric(scatters.reshape(-1, d, d), d)
        return MixtureStatistics(likelihood, counts[:, 0], shifts, scatters)

    def rows(self, gaussians: Gaussians, output: RowOutput) -> Array:
        n_rows, d = self.shape
        model = _kernel_model(gaussians, self.dtype)
        gap_model = components_last(gaussians) if self._has_gaps else None
        blocks, tile_rows = self._plan(gaussians)
        outputs = {
            name: np.empty((n_rows if name == output else 0, *shape), dtype)
            for name, shape, dtype in (
                ("label", (), np.intp),
                ("proba", gaussians.weights.shape, self.dtype),
                ("log_density", (), self.dtype),
                ("filled", (d,), self.dtype),
            )
        }

        def one_block(block: slice) -> None:
            X, parts = self._read(block), [part[block] for part in outputs.values()]
            if output == "filled":
                parts[3][...] = X
            else:
                write_rows(X, self._has_gaps, tile_rows, *model, *parts[:3])
            if gap_model is not None:
                pass_over_gaps(X, _UNWEIGHTED, gap_model, False, None, tuple(parts))

        list(ordered_map(one_block, blocks))
        return outputs[output]

    def _parts(self, numbers_per_row: int) -> Iterator[tuple[int, "NumpyMixtureData"]]:
        """Yield stretches whose results per row are small, with their first rows."""
        step = max(64, _PART_NUMBERS // numbers_per_row)
        if self.shape[0] <= step:
            yield 0, self
            return
        for first in range(0, self.shape[0], step):
            rows = slice(first, first + step)
            weights = self._weights[rows] if self._weights.size else None
            yield (
                first,
                NumpyMixtureData(self._X[rows], weights, self._has_gaps, self.dtype),
            )

    def _total(self, values: Array) -> float:
        if self._weights.size:
            values = np.where(self._weights > 0, values, 0) * self._weights
        return float(values.sum(dtype=np.float64))

    def log_likelihood(self, gaussians: Gaussians) -> float:
        return sum(
            part._total(part.rows(gaussians, "log_density")) for _, part in self._parts(1)
        )

    def entropy(self, gaussians: Gaussians) -> float:
        parts = self._parts(len(gaussians.weights))
        return sum(part._total(entr(part.rows(gaussians, "proba")).sum(1)) for _, part in parts)

    def observed_weights(self) -> Array:
        if not self._has_gaps:
            return np.full(self.shape[1], self.total_weight)

        def one_block(block: slice) -> Array:
            observed = ~np.isnan(self._X[block])
            weights = self._weights[block]
            return weights @ observed if weights.size else observed.sum(axis=0)

        return add_up(ordered_map(one_block, self._blocks(30 * self.shape[1])))

    def _take(self, positions: Array) -> WeightedRows:
        values = self._X[positions].astype(np.float64, copy=False)
        if self._weights.size:
            return WeightedRows(values, self._weights[positions])
        return WeightedRows(values, np.ones(len(values)))

    def draw(self, size: int, random: np.random.Generator) -> WeightedRows:
        weights = self._weights if self._weights.size else None
        positions, stands_for = draw_positions(self.shape[0], weights, size, random)
        return WeightedRows(self._take(positions).values, stands_for)

    def least_likely(self, gaussians: Gaussians, size: int) -> WeightedRows:
        candidates = []
        for first, part in self._parts(1):
            densities = part.rows(gaussians, "log_density")
            densities[np.flatnonzero(part._weights == 0)] = np.inf
            positions = lowest_rows(densities, size)
            candidates.append((densities[positions], positions + first))
        densities, positions = map(np.concatenate, zip(*candidates, strict=True))
        return self._take(positions[lowest_rows(densities, size)])

    def holding(self, rows: WeightedRows) -> "NumpyMixtureData":
        return NumpyMixtureData(*rows, self._has_gaps, self.dtype)


def _pooled(statistics: MixtureStatistics, gaussians: Gaussians) -> MixtureStatistics:
    """Sum the scatters of tied components that were treated as full ones."""
    if len(statistics.scatters) == len(gaussians.factors):
        return statistics
    return statistics._replace(scatters=statistics.scatters.sum(axis=0, keepdims=True))
