"""Rows held for the torch core."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends.mixture import Gaussians, MixtureStatistics, RowOutput, WeightedRows
from skhmmgmm._backends.sampling import draw_positions
from skhmmgmm._backends.torch import triton as kernels
from skhmmgmm._backends.torch.memory import (
    Kept,
    Results,
    download_all,
    spare_bytes,
    torch_dtype,
    upload,
)
from skhmmgmm._backends.torch.mixture.missing import GapPass
from skhmmgmm._backends.torch.mixture.passes import (
    DeviceRows,
    Posterior,
    components_on,
    may_expand,
)
from skhmmgmm._runtime.arrays import Array, add_up, to_numpy

# The most of X that is moved, or sorted by its gaps, at once.
_SLAB_BYTES = 2**30


class _Group(NamedTuple):
    """Rows with equally many gaps, and where they are in X: from a row on, or listed."""

    rows: DeviceRows
    n_gaps: int
    positions: int | Tensor


class _Tile(NamedTuple):
    rows: DeviceRows
    positions: slice | Tensor
    posterior: Posterior


class TorchMixtureData:
    """`HeldRows` on a torch device.

    X moves there once. What does not fit is moved again in each pass, a slab at a time.

    Parameters
    ----------
    X : ndarray or tensor of shape (n_rows, n_features)
        Of any real dtype and memory order.
    weights : ndarray of shape (n_rows,) or None
    has_gaps : bool
        Whether X holds NaN.
    dtype : float32 or float64
    device : torch.device
    """

    def __init__(
        self, X: Array, weights: Array | None, has_gaps: bool, dtype: Any, device: torch.device
    ) -> None:
        self.shape, self.dtype, self.device = (len(X), X.shape[1]), np.dtype(dtype), device
        self._X, self._weights, self._has_gaps = X, weights, has_gaps
        self.total_weight = float(len(X) if weights is None else weights.sum())
        self.n_weighted = len(X) if weights is None else int(np.count_nonzero(weights))
        slab_bytes = min(_SLAB_BYTES, 1 << (spare_bytes(device) // 8).bit_length())
        self._slab_rows = max(1, slab_bytes // (X.shape[1] * self.dtype.itemsize + 16))
        self._kept: Kept[list[_Group]] = Kept(device)

    def _read(self, first: int) -> list[_Group]:
        slab = slice(first, first + self._slab_rows)
        values, weights = upload(self._X[slab], self.device, self.dtype), None
        if self._weights is not None:
            weights = upload(self._weights[slab], self.device, np.float64)
        if not self._has_gaps:
            return [_Group(DeviceRows(values, weights), 0, first)]
        n_gaps, order = values.isnan().sum(1).sort(stable=True)
        sizes = n_gaps.bincount().tolist()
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

    def _passes(self, gaussians: Gaussians, hard: bool = False) -> Iterator[tuple[_Group, Any]]:
        """Yield each group, with the pass that serves it."""
        components = components_on(self.device, gaussians)
        # Starts come from hard passes, and rely on exact ties and variances of exactly 0.
        expand = not hard and may_expand(gaussians)
        complete = kernels.mixture_pass(components, torch_dtype(self.dtype), expand)
        for group in self._groups():
            yield group, GapPass(components, group.n_gaps) if group.n_gaps else complete

    def statistics(self, gaussians: Gaussians, hard: bool = False) -> MixtureStatistics:
        likelihood, counts, shifts, scatters = add_up(
            sums
            for group, work in self._passes(gaussians, hard)
            for sums in work.sums(group.rows, hard)
        )
        if len(gaussians.factors) < len(counts):
            scatters = scatters.sum(0, keepdim=True)
        if scatters.ndim == 3:
            scatters = scatters.triu() + scatters.triu(1).mT
        likelihood, *sums = download_all((likelihood, counts, shifts, scatters))
        return MixtureStatistics(float(likelihood), *sums)

    def _tiles(self, gaussians: Gaussians) -> Iterator[_Tile]:
        for (rows, _, at), work in self._passes(gaussians):
            end = 0
            for posterior in work.posteriors(rows):
                begin, end = end, end + len(posterior.log_density)
                positions = (
                    slice(at + begin, at + end) if isinstance(at, int) else at[begin:end]
                )
                yield _Tile(rows.between(begin, end), positions, posterior)

    def rows(self, gaussians: Gaussians, output: RowOutput) -> Array:
        shape = {"proba": gaussians.weights.shape, "filled": self.shape[1:]}.get(output, ())
        dtype = np.int64 if output == "label" else self.dtype
        results = Results(self._X, (self.shape[0], *shape), dtype)
        for tile in self._tiles(gaussians):
            results.write(tile.positions, _result(tile, output))
        return results.array()

    def _total(self, gaussians: Gaussians, of: Callable[[Posterior], Tensor]) -> float:
        tiles = self._tiles(gaussians)
        return float(download_all(sum(tile.rows.total(of(tile.posterior)) for tile in tiles)))

    def log_likelihood(self, gaussians: Gaussians) -> float:
        return self._total(gaussians, lambda posterior: posterior.log_density)

    def entropy(self, gaussians: Gaussians) -> float:
        return self._total(gaussians, lambda found: torch.special.entr(found.shares).sum(0))

    def observed_weights(self) -> Array:
        if not self._has_gaps:
            return np.full(self.shape[1], self.total_weight)
        return download_all(
            sum(group.rows.total(~group.rows.values.isnan().T) for group in self._groups())
        )

    def _values(self, positions: Array) -> Array:
        if isinstance(self._X, Tensor):
            positions = upload(positions, self._X.device, np.int64)
        return to_numpy(self._X[positions]).astype(np.float64, copy=False)

    def draw(self, size: int, random: np.random.Generator) -> WeightedRows:
        positions, stands_for = draw_positions(self.shape[0], self._weights, size, random)
        return WeightedRows(self._values(positions), stands_for)

    def least_likely(self, gaussians: Gaussians, size: int) -> WeightedRows:
        lowest = torch.empty(0, dtype=torch.float64, device=self.device)
        places = lowest.long()
        for rows, at, (_, densities, _) in self._tiles(gaussians):
            if isinstance(at, slice):
                at = torch.arange(at.start, at.stop, device=self.device)
            if rows.weights is not None:
                densities = densities.masked_fill(rows.weights == 0, torch.inf)
            lowest, order = torch.cat((lowest, densities)).sort(stable=True)
            lowest, places = lowest[:size], torch.cat((places, at))[order[:size]]
        positions = download_all(places[: self.n_weighted]).astype(np.intp)
        weights = np.ones(len(positions)) if self._weights is None else self._weights[positions]
        return WeightedRows(self._values(positions), weights)

    def holding(self, rows: WeightedRows) -> "TorchMixtureData":
        return TorchMixtureData(*rows, self._has_gaps, self.dtype, self.device)


def _result(tile: _Tile, output: RowOutput) -> Tensor:
    shares, log_density, filled = tile.posterior
    if output == "filled":
        return tile.rows.values if filled is None else filled
    if output == "label":
        return shares.max(0).indices
    # A GPU divides approximately, so a share can come out just above 1.
    return shares.T.clamp(max=1) if output == "proba" else log_density
