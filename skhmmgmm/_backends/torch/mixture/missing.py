"""A mixture's pass over rows with missing values, in plain torch and float64.

With precision P, the missing values M have covariance inv(P[M, M]) and mean -inv(P[M, M])
P[M, :] (x - mean). Rows that miss equally many are solved together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI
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
from skhmmgmm._backends.torch.operations import sum_by


class _Completed(NamedTuple):
    posterior: Posterior
    deviations: Tensor  # (K, d, n), with conditional means for missing values
    spreads: Tensor  # (K, n, cells): the missing values' conditional covariances
    cells: Tensor  # (n, cells): their places in a flattened scatter


class IncompletePass:
    """Does as `PlainPass`, for rows that each have `n_missing` missing values."""

    def __init__(self, components: Components, n_missing: int) -> None:
        self._components, self._n_missing = components, n_missing
        _, means, factors, self._is_diagonal = components
        self._precisions = factors.square() if self._is_diagonal else factors @ factors.mT
        n_cells = n_missing if self._is_diagonal else n_missing**2
        self._size = tile_rows(means.device, len(means) * (means.shape[1] + n_cells))

    def _complete(self, values: Tensor, hard: bool) -> _Completed:
        peaks, means, *_ = self._components
        missing = values.isnan()
        columns = missing.byte().argsort(dim=1, descending=True, stable=True)[
            :, : self._n_missing
        ]
        deviations = (values.T.contiguous() - means[..., None]).masked_fill_(missing.T, 0)
        if self._is_diagonal:
            cells, precisions = columns, self._precisions[:, columns]
            spreads, log_volumes = 1 / precisions, precisions.log().sum(2) / 2
        else:
            cells = columns[:, :, None] * means.shape[1] + columns[:, None]
            precisions = self._precisions.flatten(1)[:, cells]
            spreads = torch.linalg.inv_ex(precisions).inverse
            spreads = (spreads + spreads.mT) / 2  # either triangle alone blurs a thin axis
            log_volumes = torch.linalg.slogdet(precisions).logabsdet / 2
            places = columns.T.expand(len(means), -1, -1)
            pulls = (self._precisions @ deviations).gather(1, places)
            # Multiplying by the inverse would lose a thin axis.
            solved = torch.linalg.solve_ex(precisions, pulls.mT[..., None]).result
            deviations.scatter_(1, places, -solved[..., 0].mT)
        peaks = peaks[:, None] - log_volumes + self._n_missing * LOG_ROOT_TWO_PI
        posterior = normalise(squared_distances(deviations, self._components), peaks, hard)
        if self._n_missing == means.shape[1]:  # nothing was observed, and only rounding is left
            posterior.log_density.zero_()
        return _Completed(posterior, deviations, spreads.flatten(2), cells.flatten(1))

    def posteriors(self, rows: DeviceRows) -> Iterator[Posterior]:
        """Yield the posteriors of successive tiles, with their rows filled."""
        means = self._components.means[..., None]
        for values, _ in rows.tiles(self._size):
            posterior, deviations, *_ = self._complete(values, False)
            expected = ((deviations + means) * posterior.shares[:, None]).sum(0).T
            yield posterior._replace(filled=expected.where(values.isnan(), values))

    def sums(self, rows: DeviceRows, hard: bool) -> Iterator[tuple[Tensor, ...]]:
        """Yield parts of the statistics."""
        for tile in rows.tiles(self._size):
            posterior, deviations, spreads, cells = self._complete(tile.values, hard)
            shares = weighted_shares(posterior.shares, tile.weights)
            counts, shifts, scatters = moments(shares, deviations, self._is_diagonal)
            spreads = (spreads * shares[..., None]).flatten(1)
            within = sum_by(spreads, cells.flatten(), scatters[0].numel())
            scatters = scatters + within.reshape(scatters.shape)
            yield tile.total(posterior.log_density), counts, shifts, scatters
