"""Online EM: fitting a mixture to batches that are each seen once (Cappé & Moulines 2009)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skhmmgmm._backends.mixture import MixtureData, WeightedRows
from skhmmgmm._model.mixture import Mixture, MixtureModel
from skhmmgmm._search.mixture_rows import draw


def online_step(
    model: MixtureModel, mixture: Mixture, batch: MixtureData, weight_seen: float
) -> tuple[Mixture, float]:
    """Blend in a batch; return the result, and the batch's log-likelihood per row.

    Rows count in proportion to how late they came. A plain average would take long to
    forget responsibilities from early, poor parameters; this costs a quarter of the
    effective sample size.
    """
    stacked = mixture.at(None)
    statistics = batch.statistics(model.gaussians(stacked))
    share = batch.total_weight / (weight_seen + batch.total_weight)
    updated = model.absorb(stacked, statistics, share * (2 - share)).at(0)
    return updated, statistics.log_likelihood.item() / batch.total_weight


def gather_early_rows(
    kept: Any, batch: MixtureData, most: int, random: np.random.Generator
) -> WeightedRows:
    """Add a batch (a sample of it, if large) to the rows kept so far; merge repeats."""
    values, weights = draw(batch, 4 * most, random)
    if kept is not None:
        values, weights = np.concat([kept[0], values]), np.concat([kept[1], weights])
    as_bytes = np.ascontiguousarray(values).view(f"V{8 * values.shape[1]}")[:, 0]
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    return WeightedRows(values[firsts], np.bincount(groups, weights))


def matching_order(model: MixtureModel, mixture: Mixture, earlier_means: NDArray) -> NDArray:
    """Number a refitted mixture's components after the nearest earlier ones."""
    scales = np.sqrt(model.kind.variances(mixture.covariances).mean(axis=0))
    apart = np.abs((earlier_means[:, None] - mixture.means) / scales).sum(axis=2)
    return linear_sum_assignment(apart)[1]
