"""Conditioning Gaussians on the values that a row has, in plain torch.

With precision P, the missing values M have covariance inv(P[M, M]) and mean -inv(P[M, M])
P[M, :] (x - mean). Rows that miss equally many are solved together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from skhmmgmm._backends.hmm import Conditioned
from skhmmgmm._backends.mixture import LOG_ROOT_TWO_PI
from skhmmgmm._backends.torch.products import sum_by

_TILE_NUMBERS = 2**22


class Completed(NamedTuple):
    """What G Gaussians say of n rows that each miss m of their d values."""

    deviations: Tensor  # (G, d, n), with conditional means for the missing values
    log_volumes: Tensor  # (G, n): what integrating those out adds to the log-density
    spreads: Tensor  # (G, n, cells): their conditional covariances
    cells: Tensor  # (n, cells): the places of those in a flattened covariance


def complete(deviations: Tensor, precisions: Tensor, is_diagonal: bool, m: int) -> Completed:
    """Condition on deviations (G, d, n) from the means, m of which are NaN in each row."""
    missing, d = deviations[0].isnan(), deviations.shape[1]
    columns = missing.T.byte().argsort(dim=1, descending=True, stable=True)[:, :m]
    deviations = deviations.masked_fill(missing, 0)
    if is_diagonal:
        cells, among = columns, precisions[:, columns]
        spreads, log_determinants = 1 / among, among.log().sum(2)
    else:
        cells = columns[:, :, None] * d + columns[:, None]
        among = precisions.flatten(1)[:, cells]
        spreads = torch.linalg.inv_ex(among).inverse
        spreads = (spreads + spreads.mT) / 2  # either triangle alone blurs a thin axis
        log_determinants = torch.linalg.slogdet(among).logabsdet
        places = columns.T.expand(len(deviations), -1, -1)
        pulls = (precisions @ deviations).gather(1, places)
        # Multiplying by the inverse would lose a thin axis.
        solved = torch.linalg.solve_ex(among, pulls.mT[..., None]).result
        deviations.scatter_(1, places, -solved[..., 0].mT)
    log_volumes = m * LOG_ROOT_TWO_PI - log_determinants / 2
    return Completed(deviations, log_volumes, spreads.flatten(2), cells.flatten(1))


def sum_spreads(completed: Completed, shares: Tensor, like: Tensor) -> Tensor:
    """Sum the conditional covariances with shares (G, n), shaped like one covariance each."""
    spreads = (completed.spreads * shares[..., None]).flatten(1)
    sums = sum_by(spreads, completed.cells.flatten(), like[0].numel())
    return sums.reshape(-1, *like.shape[1:])


def condition(deviations: Tensor, factors: Tensor, is_diagonal: bool) -> Conditioned:
    """See `Backend`."""
    precisions = factors.square() if is_diagonal else factors @ factors.mT
    counts, order = deviations[0].isnan().sum(0).sort(stable=True)
    groups = order.split(counts.bincount().tolist())

    def tiles() -> Iterator[tuple[Tensor, Completed]]:
        for m, group in enumerate(groups):
            size = 1 + _TILE_NUMBERS // (len(factors) * (1 + m * m))
            for rows in group.split(size) if len(group) else ():
                yield rows, complete(deviations[..., rows], precisions, is_diagonal, m)

    def spreads(shares: Tensor) -> Tensor:
        sums = (sum_spreads(completed, shares[:, rows], factors) for rows, completed in tiles())
        return sum(sums, torch.zeros_like(factors))

    filled, log_volumes = torch.empty_like(deviations), torch.empty_like(deviations[:, 0])
    for rows, completed in tiles():
        filled[..., rows], log_volumes[:, rows] = completed.deviations, completed.log_volumes
    return Conditioned(filled, log_volumes, spreads)
