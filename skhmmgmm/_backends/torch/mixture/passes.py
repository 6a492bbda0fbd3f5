"""A mixture's pass over complete rows, in plain torch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends.mixture import Gaussians, log_peaks
from skhmmgmm._backends.torch.memory import upload_all
from skhmmgmm._backends.torch.products import row_products

# Responsibilities below these count as 0, as they do in the NumPy core.
NEGLIGIBLE = {torch.float32: 1e-10, torch.float64: 1e-20}
# An overflowed log-density is held here, so that posteriors are never NaN.
LOWEST = {torch.float32: -3e38, torch.float64: -1e308}
# Numbers in a tile's deviations: enough to fill a GPU, or few enough for a CPU's cache.
_GPU_NUMBERS = 2**25
_CPU_NUMBERS = 2**18
# Within this squared distance from their centre, expanded squares err by about 1e-11.
_MOST_REACH = 1e5
_LEAST_EXPANDED = 8


class Components(NamedTuple):
    """`Gaussians` on a device, with `log_peaks` (K,) in place of the weights."""

    log_peaks: Tensor
    means: Tensor
    factors: Tensor
    is_diagonal: bool

    def at(self, run: int) -> "Components":
        """Return one mixture of a batch."""
        peaks, means, factors, is_diagonal = self
        return Components(peaks[run], means[run], factors[run], is_diagonal)


def components_on(device: torch.device, gaussians: Gaussians) -> Components:
    """Move a mixture, or a batch, to a device in float64."""
    arrays = log_peaks(gaussians), gaussians.means, gaussians.factors
    peaks, means, factors = upload_all(arrays, device, np.float64)
    return Components(peaks, means, factors, gaussians.storage == "diagonal")


class DeviceRows(NamedTuple):
    """Values (n, d) and, unless all are 1, their weights (n,) in float64."""

    values: Tensor
    weights: Tensor | None

    def between(self, begin: int, end: int) -> "DeviceRows":
        """Return a view of some rows."""
        weights = None if self.weights is None else self.weights[begin:end]
        return DeviceRows(self.values[begin:end], weights)

    def tiles(self, size: int) -> Iterator["DeviceRows"]:
        """Yield up to `size` rows at a time."""
        return (self.between(first, first + size) for first in range(0, len(self.values), size))

    def total(self, values: Tensor) -> Tensor:
        """Sum values (..., n) over the rows, weighted, in float64."""
        weighted = values if self.weights is None else values * self.weights
        return weighted.sum(-1, dtype=torch.float64)


class Posterior(NamedTuple):
    """Responsibilities (K, n), log-densities (n,) and, if values are missing, filled rows."""

    shares: Tensor
    log_density: Tensor
    filled: Tensor | None = None


def tile_rows(device: torch.device, numbers_per_row: int) -> int:
    """Return how many rows to work on at once."""
    numbers = _CPU_NUMBERS if device.type == "cpu" else _GPU_NUMBERS
    return max(16, numbers // numbers_per_row)


def normalise(distances: Tensor, peaks: Tensor, hard: bool) -> Posterior:
    """Turn squared distances (..., K, n) into a posterior."""
    lowest = LOWEST[distances.dtype]
    joint = torch.sub(peaks, distances, alpha=0.5).nan_to_num_(lowest, neginf=lowest)
    top = joint.amax(-2, keepdim=True)
    shares = (joint == top).to(joint.dtype) if hard else joint.sub_(top).exp_()
    mass = shares.sum(-2, keepdim=True)
    return Posterior(shares.div_(mass), (top + mass.log()).squeeze(-2))


def weighted_shares(shares: Tensor, weights: Tensor | None) -> Tensor:
    """Return responsibilities times the rows' weights, in float64."""
    shares = torch.threshold(shares, NEGLIGIBLE[shares.dtype], 0.0).double()
    return shares if weights is None else shares * weights


def moments(shares: Tensor, deviations: Tensor, is_diagonal: bool) -> tuple[Tensor, ...]:
    """Return counts, shifts and scatters, from shares and deviations (..., K, d, n)."""
    weighted = deviations * shares[..., None, :]
    if is_diagonal:
        return shares.sum(-1), weighted.sum(-1), (weighted * deviations).sum(-1)
    return shares.sum(-1), weighted.sum(-1), row_products(weighted, deviations)


def squared_distances(deviations: Tensor, components: Components) -> Tensor:
    """Return the squared lengths (..., K, n) of whitened deviations (..., K, d, n)."""
    *_, factors, is_diagonal = components
    white = deviations * factors[..., None] if is_diagonal else factors.mT @ deviations
    return white.square_().sum(-2)


class PlainPass:
    """The pass for any device and shape, and for a batch of mixtures at once.

    It computes in float64 whatever the rows' dtype, so torch's global switches for
    reduced-precision products never reach it.
    """

    def __init__(self, components: Components) -> None:
        self._components = components
        self._size = tile_rows(components.means.device, components.means.numel())

    def _posterior(self, values: Tensor, hard: bool) -> tuple[Posterior, Tensor]:
        peaks, means, *_ = self._components
        deviations = values.T.contiguous() - means[..., None]
        distances = squared_distances(deviations, self._components)
        return normalise(distances, peaks[..., None], hard), deviations

    def _moments(self, shares: Tensor, deviations: Tensor) -> tuple[Tensor, ...]:
        return moments(shares, deviations, self._components.is_diagonal)

    def posteriors(self, rows: DeviceRows) -> Iterator[Posterior]:
        """Yield the posteriors of successive tiles."""
        return (self._posterior(tile.values, False)[0] for tile in rows.tiles(self._size))

    def sums(self, rows: DeviceRows, hard: bool) -> Iterator[tuple[Tensor, ...]]:
        """Yield parts of `MixtureStatistics` in float64, with a scatter per component."""
        for tile in rows.tiles(self._size):
            posterior, deviations = self._posterior(tile.values, hard)
            shares = weighted_shares(posterior.shares, tile.weights)
            yield tile.total(posterior.log_density), *self._moments(shares, deviations)


def may_expand(gaussians: Gaussians) -> bool:
    """Tell if `ExpandedPass` is both accurate and quicker."""
    _, means, factors, storage = gaussians
    if storage != "diagonal" or means.shape[1] < _LEAST_EXPANDED:
        return False
    reach = np.abs((means - means.mean(axis=0)) * factors).max()
    return bool(reach < (_MOST_REACH / means.shape[1]) ** 0.5)


class ExpandedPass(PlainPass):
    """The pass for diagonal covariances as two matrix products, with x and its square."""

    def __init__(self, components: Components) -> None:
        self._components = components
        _, means, factors, _ = components
        self._size = tile_rows(means.device, len(means) + 2 * means.shape[1])
        self._centre = means.mean(0)
        self._offsets, precisions = means - self._centre, factors.square()
        self._slopes = torch.cat((-2 * self._offsets * precisions, precisions), 1)
        self._levels = (self._offsets.square() * precisions).sum(1, keepdim=True)

    def _posterior(self, values: Tensor, hard: bool) -> tuple[Posterior, Tensor]:
        centred = values - self._centre
        # A square that overflows must still vanish under a weight of 0.
        powers = torch.cat((centred, centred.square().nan_to_num_()), 1).T
        distances = self._levels.addmm(self._slopes, powers)
        return normalise(distances, self._components.log_peaks[:, None], hard), powers

    def _moments(self, shares: Tensor, powers: Tensor) -> tuple[Tensor, ...]:
        counts, (firsts, seconds) = shares.sum(1), row_products(shares, powers).chunk(2, 1)
        shifts = firsts - counts[:, None] * self._offsets
        return counts, shifts, seconds - self._offsets * (firsts + shifts)
