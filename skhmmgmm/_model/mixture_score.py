"""The one number that ranks a mixture's runs, and mixtures of different sizes.

The likelihood cannot: it has no bound where a component shrinks onto a rounded value, or
onto a few rows that happen to lie flat. The score is the log-likelihood of the data spread
evenly over their resolution, less what components of few rows gain by chance. Sitting on a
rounded value then gains nothing, while a real point mass keeps its large gain.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import Gaussians
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.factoring import Factored, Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._model.objective import Points
from skhmmgmm._model.partition import Sample

# A component on a few outlying rows may owe this much log-likelihood to their place.
_LUCK_OF_PLACE = 20.0
# Rare values that hold up to this share of the rows, such as imputed ones, hide no rounding.
_STRAY_SHARE = 0.05


def _common_values(sample: Sample) -> NDArray:
    """Return each column's distinct values (d, n) in order, but for strays; then NaN."""
    (values, weights), common = sample.rows, sample.levels.copy()
    n_levels = np.add.reduce(common == common, 1)
    # Among rows of equal weight, no value is rare unless most are repeated.
    may_stray = (n_levels < 0.6 * len(weights)) | (weights.min() < weights.max())
    for j in np.flatnonzero(may_stray & (n_levels > 1)):
        levels = sample.levels[j, : n_levels[j]]
        if len(levels) == len(weights):  # each row has a level of its own
            masses = weights[values[:, j].argsort()]
        else:
            masses = np.bincount(levels.searchsorted(values[:, j]), weights)[: len(levels)]
        rising = np.sort(masses)[:-1]  # a point mass makes no other value rare
        least = rising[rising.cumsum().searchsorted(_STRAY_SHARE * rising.sum())]
        levels = levels[masses >= least]
        common[j, : len(levels)], common[j, len(levels) :] = levels, np.nan
    return common


def rounding_variances(sample: Sample, dtype: Any) -> NDArray:
    """Return step^2 / 12 for each column (d,), from the median step between its values."""
    levels, scales = _common_values(sample), sample.scales
    steps = levels[:, 1:] - levels[:, :-1]
    # Arithmetic on rounded values leaves differences that are no steps.
    noise = np.maximum(4 * np.finfo(dtype).eps * np.abs(levels[:, 1:]), 1e-10 * scales[:, None])
    is_step = steps > noise
    counts = np.add.reduce(is_step, 1)
    # A constant column is as likely in every fit, so any small step serves.
    steps = np.concat([np.where(is_step, steps, np.inf), np.full((len(steps), 1), np.inf)], 1)
    steps.sort()
    medians = np.where(counts, steps[np.arange(len(steps)), (counts - 1) // 2], 1e-3 * scales)
    return np.minimum(np.maximum(medians, 1e-150), 1e150) ** 2 / 12


def score_per_row(
    objective: MixtureObjective,
    points: Points,
    rounding: NDArray,
    n_rows: float,
    squares: NDArray | None = None,
) -> NDArray:
    """Return each run's score (B,), for data that count as `n_rows`. Higher is better.

    Under sampling weights, `squares` (B, K) are the components' sums of the squared
    weights, as shares of the total: a component on a few heavy rows has few rows.
    """
    kind, (mixture, following) = objective.model.kind, points.details
    spread = _spread_covariances(objective.model, mixture, rounding)
    shares = kind.divisors(following.weights).reshape(len(points.value), -1)
    log_heights = _log_heights(kind, spread.factors)
    if objective.data.has_missing:
        value = _spread_likelihood(objective, mixture, spread.factors, rounding)
    else:
        # With the posteriors held, no pass is needed: each component's density is lowered,
        # and on a collapsed axis the rows' mean squared distance rises from 0 to 1.
        losses = _log_heights(kind, mixture.factors) - log_heights + following.n_collapsed / 2
        value = points.value - np.vecdot(shares, losses)

    row_weights, (n_components, d) = np.ones(1), mixture.means.shape[1:]
    if squares is not None:  # a heavy row's luck counts for more, also in a mean and a weight
        heaviness = np.maximum(squares / following.weights, 1)
        value = value - (d + 1) * np.add.reduce(heaviness - 1, 1) / n_rows
        row_weights = np.maximum(kind.divisors(squares).reshape(shares.shape) / shares, 1)
    usual = (shares[:, None] @ kind.variances(spread.covariances))[:, 0]
    narrowness = np.maximum(log_heights + np.add.reduce(np.log(usual), 1)[:, None] / 2, 0)
    counts = shares * n_rows / row_weights
    luck = _luck(kind, n_components, d, counts, narrowness) * row_weights
    return value - np.add.reduce(luck, 1) / n_rows


def _log_heights(kind: CovarianceType, factors: NDArray) -> NDArray:
    """Return minus half of each covariance's log-determinant."""
    return np.add.reduce(np.log(kind.variances(factors)), -1)


def _spread_covariances(model: MixtureModel, mixture: Mixture, rounding: NDArray) -> Factored:
    """Add the rounding's variance, in place of the floor, which differs between fits."""
    kind, (floor, relative) = model.kind, model.floor or (0.0, 0.0)
    variances = kind.variances(mixture.covariances)
    added = rounding - np.maximum(floor, variances * (0.0 if kind.is_diagonal else relative))
    covariances = kind.project(mixture.covariances + kind.from_variances(added, 1)[:, :, 0])
    return kind.factor(covariances, Floor(1e-3 * rounding, 1e-14))


def _spread_likelihood(
    objective: MixtureObjective, mixture: Mixture, factors: NDArray, rounding: NDArray
) -> NDArray:
    """Make a pass. Spreading lowers a log-density by trace(precision @ rounding) / 2."""
    kind, data = objective.model.kind, objective.data
    losses = kind.variances(kind.precisions(factors)) @ rounding / 2
    least = losses.min(axis=1)
    weights = mixture.weights * np.exp(least[:, None] - losses)
    statistics = data.statistics(Gaussians(weights, mixture.means, factors, kind.storage))
    return statistics.log_likelihood / data.total_weight - least


def _luck(
    kind: CovarianceType, n_components: int, d: int, counts: NDArray, narrowness: NDArray
) -> NDArray:
    """Return the log-likelihood that covariances of `counts` rows gain beyond AIC's charge.

    That is AICc's correction (Hurvich & Tsai 1989). It has no bound where the rows are very
    few, but chance explains no more than was gained: `narrowness` for each row, over a
    diagonal covariance of the usual variances.
    """
    size = kind.n_parameters(1, d)
    n_parameters, n_means = d + size, n_components / counts.shape[1]
    fewest = n_means + 2 * size / d  # d + 2 for a matrix, 3 for a diagonal
    correction = n_parameters * fewest / np.maximum(counts - fewest, 1e-100)
    charged = n_parameters * np.minimum(np.maximum(counts - 1, 0) / (fewest - 1), 1)
    return np.minimum(correction, np.maximum(counts * narrowness - charged, 0) + _LUCK_OF_PLACE)
