"""Rows held for the torch core."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skhmmgmm._backends.mixture import Gaussians, HeldRows, MixtureStatistics, RowOutput
from skhmmgmm._backends.torch import triton as kernels
from skhmmgmm._backends.torch.memory import (
    Kept,
    Results,
    download_all,
    spare_bytes,
    torch_dtype,
    upload,
)
from skhmmgmm._backends.torch.mixture.missing import IncompletePass
from skhmmgmm._backends.torch.mixture.passes import (
    Components,
    DeviceRows,
    PlainPass,
    Posterior,
    components_on,
    may_expand,
    tile_rows,
)
from skhmmgmm._runtime.arrays import Array, add_up

# The most of X that is moved, or sorted by its missing values, at once.
_SLAB_BYTES = 2**30


class _Group(NamedTuple):
    """Rows with equally many missing values, and their first place in X, or all places."""

    rows: DeviceRows
    n_missing: int
    positions: int | Tensor


class _Tile(NamedTuple):
    rows: DeviceRows
    positions: slice | Tensor
    posterior: Posterior


class TorchMixtureData(HeldRows):
    """`HeldRows` on a torch device.

    X, an ndarray or a tensor, moves there once. What does not fit is moved again in each
    pass, a slab at a time.
    """

    def __init__(
        self,
        X: Array,
        weights: NDArray | None,
        has_missing: bool,
        dtype: Any,
        device: torch.device,
    ) -> None:
        super().__init__(X, weights, has_missing, dtype)
        self.device = device
        if device.type != "cpu":  # each further slab would be moved to the device again
            self._slab_numbers = 2**26
        slab_bytes = min(_SLAB_BYTES, 1 << (spare_bytes(device) // 8).bit_length())
        self._slab_rows = max(1, slab_bytes // (X.shape[1] * self.dtype.itemsize + 16))
        self._kept: Kept[list[_Group]] = Kept(device)

    def _read(self, first: int) -> list[_Group]:
        slab = slice(first, first + self._slab_rows)
        values, weights = upload(self.X[slab], self.device, self.dtype), None
        if self.weights is not None:
            weights = upload(self.weights[slab], self.device, np.float64)
        if not self.has_missing:
            return [_Group(DeviceRows(values, weights), 0, first)]
        n_missing, order = values.isnan().sum(1).sort(stable=True)
        sizes = n_missing.bincount().tolist()
        return [
            _Group(
                DeviceRows(values[at], None if weights is None else weights[at]),
                count,
                at + first,
            )
            for count, at in enumerate(order.split(sizes))
            if len(at)
        ]

    def _groups(self) -> Iterator[_Group]:
        for first in range(0, self.shape[0], self._slab_rows):
            yield from self._kept.get(first, self._read)

    def _like(self, X: Array, weights: NDArray | None) -> Self:
        return type(self)(X, weights, self.has_missing, self.dtype, self.device)

    def _pass(self, components: Components, group: _Group, expand: bool) -> Any:
        """Return the pass that serves one mixture on a group."""
        if group.n_missing:
            return IncompletePass(components, group.n_missing)
        return kernels.mixture_pass(components, torch_dtype(self.dtype), expand)

    def _sums(
        self, batch: Gaussians, components: Components, group: _Group, hard: bool
    ) -> tuple[Tensor, ...]:
        n_runs, rows = len(batch.means), group.rows
        # On few rows launches are the cost, so all runs share them. On many, each run fills
        # the device, and gets its quickest pass.
        is_small = len(rows.values) <= tile_rows(self.device, batch.means.size)
        if n_runs > 1 and is_small and not group.n_missing:
            return add_up(PlainPass(components).sums(rows, hard))
        # Starts come from hard passes, and rely on exact ties and variances of exactly 0.
        passes = (
            self._pass(components.at(run), group, not hard and may_expand(batch.at(run)))
            for run in range(n_runs)
        )
        sums = zip(*(add_up(work.sums(rows, hard)) for work in passes), strict=True)
        return tuple(torch.stack(parts) if n_runs > 1 else parts[0][None] for parts in sums)

    def statistics(self, batch: Gaussians, hard: bool = False) -> MixtureStatistics:
        components = components_on(self.device, batch)
        *sums, scatters = add_up(self._sums(batch, components, g, hard) for g in self._groups())
        if batch.storage == "tied":
            scatters = scatters.sum(1, keepdim=True)
        if batch.storage != "diagonal":
            scatters = scatters.triu() + scatters.triu(1).mT
        return MixtureStatistics(*download_all((*sums, scatters)))

    def _tiles(self, gaussians: Gaussians) -> Iterator[_Tile]:
        components, expand = components_on(self.device, gaussians), may_expand(gaussians)
        for group in self._groups():
            rows, _, at = group
            end = 0
            for posterior in self._pass(components, group, expand).posteriors(rows):
                begin, end = end, end + len(posterior.log_density)
                positions = (
                    slice(at + begin, at + end) if isinstance(at, int) else at[begin:end]
                )
                yield _Tile(rows.between(begin, end), positions, posterior)

    def rows(self, gaussians: Gaussians, output: RowOutput) -> Array:
        shape = {"proba": gaussians.weights.shape, "filled": self.shape[1:]}.get(output, ())
        dtype = np.int64 if output == "label" else self.dtype
        results = Results(self.X, (self.shape[0], *shape), dtype)
        for tile in self._tiles(gaussians):
            results.write(tile.positions, _result(tile, output))
        return results.array()

    def log_likelihood(self, gaussians: Gaussians) -> float:
        totals = (
            tile.rows.total(tile.posterior.log_density) for tile in self._tiles(gaussians)
        )
        return float(download_all(sum(totals)))


def _result(tile: _Tile, output: RowOutput) -> Tensor:
    shares, log_density, filled = tile.posterior
    if output == "filled":
        return tile.rows.values if filled is None else filled
    if output == "label":
        return shares.max(0).indices
    # A GPU divides approximately, so a share can come out just above 1.
    return shares.T.clamp(max=1) if output == "proba" else log_density
