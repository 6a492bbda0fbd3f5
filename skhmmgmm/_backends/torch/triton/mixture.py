"""A mixture's pass over complete rows, by Triton kernels."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from skhmmgmm._backends.torch.mixture.passes import (
    LOWEST,
    NEGLIGIBLE,
    Components,
    DeviceRows,
    Posterior,
)
from skhmmgmm._backends.torch.triton import mixture_density as density
from skhmmgmm._backends.torch.triton import mixture_moments as moments
from skhmmgmm._backends.torch.triton.launch import launch

# The responsibilities that exist at any time: few enough for an H100's L2 cache.
_TABLE_NUMBERS = 2**23
# Programs that keep every multiprocessor busy.
_N_PROGRAMS = 2048
_SEGMENT = 1024
# Tensor cores take 16 columns at a time; up to this many, plain arithmetic is quicker.
_MOST_NARROW = 8


def _within(size: int, most: int) -> int:
    """Round up to a power of two, up to `most`."""
    return min(most, next_power_of_2(size))


class KernelPass:
    """Does as `PlainPass`, in the rows' precision; deviations stay in registers.

    Four kernels take each block of rows in turn: distances, responsibilities, the lists
    of rows that count, and the sums.
    """

    def __init__(self, components: Components, dtype: torch.dtype) -> None:
        self._peaks, self._means, self._factors = (
            part.to(dtype, copy=True) for part in components[:3]
        )
        self._n_components, self._d = self._means.shape
        self._size = max(1, _TABLE_NUMBERS // self._n_components // _SEGMENT) * _SEGMENT
        self._is_diagonal = components.is_diagonal
        # Tiles hold half as many numbers in float64, and so as many registers.
        self._per_float64 = 8 // dtype.itemsize
        self._columns = _within(self._d, (64 if self._is_diagonal else 32) * self._per_float64)
        # Three products on tensor cores together keep float32's precision.
        self._precision = "tf32x3" if dtype == torch.float32 else "ieee"

    def _distances(self, values: Tensor) -> Tensor:
        sizes = n_rows, n_components = len(values), self._n_components
        table = values.new_empty(n_components, n_rows)
        tile: dict[str, Any] = {"D": self._d, "IS_TIED": len(self._factors) == 1}
        if self._is_diagonal or self._d <= _MOST_NARROW:
            kernel, values = density.distances_by_columns, values.T.contiguous()
            group, size = (
                (8, 512 * self._per_float64)
                if self._is_diagonal
                else (2, 256 * self._per_float64)
            )
            group = min(group, 1 << n_components.bit_length() - 1)
            tile |= {"IS_DIAGONAL": self._is_diagonal}
        else:
            kernel, group, size = density.distances_by_products, 8, 64
            tile |= {"COLUMNS": self._columns, "PRECISION": self._precision, "num_stages": 2}
        launch(
            kernel, cdiv(n_rows, size) * cdiv(n_components, group),
            values, self._means, self._factors, table, *sizes, GROUP=group, ROWS=size, **tile,
        )  # fmt: skip
        return table

    def _shares(
        self, rows: DeviceRows, log_density: Tensor, hard: bool, negligible: float
    ) -> Tensor:
        table = self._distances(rows.values)
        n_components, n_rows = table.shape
        group = _within(n_components, 32)
        size = 1024 // group
        launch(
            density.normalise, cdiv(n_rows, size),
            table, self._peaks, rows.weights, log_density, n_rows, n_components, GROUP=group,
            ROWS=size, HARD=hard, LOWEST=LOWEST[table.dtype], NEGLIGIBLE=negligible,
        )  # fmt: skip
        return table

    def posteriors(self, rows: DeviceRows) -> Iterator[Posterior]:
        """Yield the posteriors of successive blocks."""
        for values in rows.values.split(self._size):
            log_density = values.new_empty(len(values))
            shares = self._shares(DeviceRows(values, None), log_density, False, 0.0)
            yield Posterior(shares, log_density)

    def _moments_tile(self) -> dict[str, int]:
        columns = self._columns
        if self._is_diagonal:
            return {"ROWS": min(256, 1024 * self._per_float64 // columns), "num_warps": 4}
        if self._d <= _MOST_NARROW:
            return {"ROWS": 64 * self._per_float64, "num_warps": 4}
        return {"ROWS": 32, "num_warps": columns // 16}

    def sums(self, rows: DeviceRows, hard: bool) -> Iterator[tuple[Tensor, ...]]:
        """Yield the statistics, whose scatters are right on and above the diagonal."""
        n_components, d, values = self._n_components, self._d, rows.values
        n_parts = n_components * cdiv(d, self._columns) ** (1 if self._is_diagonal else 2)
        n_segments = cdiv(min(len(values), self._size), _SEGMENT)
        n_splits = max(1, min(_N_PROGRAMS // n_parts, n_segments))
        totals = [
            values.new_zeros(n_splits, n_components, *shape, dtype=torch.float64)
            for shape in ((), (d,), self._factors.shape[1:])
        ]
        lengths = values.new_empty(n_components * n_segments, dtype=torch.int32)
        lists = lengths.new_empty(len(lengths), _SEGMENT)
        log_density = values.new_empty(len(values))
        blocks = zip(rows.tiles(self._size), log_density.split(self._size), strict=True)
        for block, densities in blocks:
            shares = self._shares(block, densities, hard, NEGLIGIBLE[values.dtype])
            listed = shares, lists, lengths
            n_rows = len(densities)
            n_lists = n_components * cdiv(n_rows, _SEGMENT)
            launch(moments.list_rows, n_lists, *listed, n_rows, SEGMENT=_SEGMENT)
            launch(
                moments.add_moments, n_splits * n_parts,
                block.values, self._means, *listed, *totals, n_rows, n_components, n_splits,
                D=d, IS_DIAGONAL=self._is_diagonal, SEGMENT=_SEGMENT, COLUMNS=self._columns,
                PRECISION=self._precision, num_stages=2, **self._moments_tile(),
            )  # fmt: skip
        yield rows.total(log_density), *(total.sum(0) for total in totals)
