"""A mixture's pass over rows with missing values, in plain torch and float64."""

from collections.abc import Iterator

from torch import Tensor

from skhmmgmm._backends.torch.conditioning import Completed, complete, sum_spreads
from skhmmgmm._backends.torch.mixture.passes import (
    Components,
    DeviceRows,
    Posterior,
    moments,
    normalise,
    squared_distances,
    tile_rows,
    weighted_shares,
)


class IncompletePass:
    """Does as `PlainPass`, for rows that each have `n_missing` missing values."""

    def __init__(self, components: Components, n_missing: int) -> None:
        self._components, self._n_missing = components, n_missing
        _, means, factors, self._is_diagonal = components
        self._precisions = factors.square() if self._is_diagonal else factors @ factors.mT
        n_cells = n_missing if self._is_diagonal else n_missing**2
        self._size = tile_rows(means.device, len(means) * (means.shape[1] + n_cells))

    def _complete(self, values: Tensor, hard: bool) -> tuple[Posterior, Completed]:
        peaks, means, *_ = self._components
        deviations = values.T.contiguous() - means[..., None]
        completed = complete(deviations, self._precisions, self._is_diagonal, self._n_missing)
        distances = squared_distances(completed.deviations, self._components)
        posterior = normalise(distances, peaks[:, None] + completed.log_volumes, hard)
        if self._n_missing == means.shape[1]:  # nothing was observed, and only rounding is left
            posterior.log_density.zero_()
        return posterior, completed

    def posteriors(self, rows: DeviceRows) -> Iterator[Posterior]:
        """Yield the posteriors of successive tiles, with their rows filled."""
        means = self._components.means[..., None]
        for values, _ in rows.tiles(self._size):
            posterior, (deviations, *_) = self._complete(values, False)
            expected = ((deviations + means) * posterior.shares[:, None]).sum(0).T
            yield posterior._replace(filled=expected.where(values.isnan(), values))

    def sums(self, rows: DeviceRows, hard: bool) -> Iterator[tuple[Tensor, ...]]:
        """Yield parts of the statistics."""
        for tile in rows.tiles(self._size):
            posterior, completed = self._complete(tile.values, hard)
            shares = weighted_shares(posterior.shares, tile.weights)
            counts, shifts, scatters = moments(shares, completed.deviations, self._is_diagonal)
            scatters = scatters + sum_spreads(completed, shares, scatters)
            yield tile.total(posterior.log_density), counts, shifts, scatters
