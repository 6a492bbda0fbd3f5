"""Between a `GaussianMixtureEM`'s fitted attributes and the model layer.

Besides the public attributes it stores `_covariance_type`; `_recent_bounds`, by which a warm
start judges convergence; and `_stream`, a dict of what `partial_fit` needs: the floor, the
weight seen, the weight at the last full fit, and any early rows.
"""

from typing import Any

import numpy as np

from skhmmgmm._estimator.mixture_methods import (
    fitted_covariances,
    fitted_dtype,
    fitted_gaussians,
    fitted_kind,
)
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel, MixturePoint
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.mixture import MixtureSettings


def parameter_attributes(model: MixtureModel, mixture: Mixture) -> dict[str, Any]:
    """Return the parameters in scikit-learn's shapes and the data's dtype."""
    kind, dtype = model.kind, model.dtype
    return {
        "_covariance_type": kind.name,
        "_recent_bounds": [],
        "weights_": mixture.weights.astype(dtype),
        "means_": mixture.means.astype(dtype),
        "covariances_": kind.to_public(mixture.covariances).astype(dtype),
        "precisions_": kind.to_public(kind.precisions(mixture.factors)).astype(dtype),
        "precisions_cholesky_": kind.to_public(mixture.factors).astype(dtype),
        "degenerate_": np.zeros(len(mixture.weights), bool) | (mixture.n_held > 0),
    }


def fitted_attributes(
    run: Ascent[MixturePoint], converged: bool, sort: bool, max_iter: int
) -> dict[str, Any]:
    """Return all that a fit sets; if `sort`, the heaviest component comes first."""
    point, model = run.point, run.point.model
    mixture, history = (point.following, run.history) if max_iter else (point.mixture, [])
    if sort:
        order = np.lexsort((mixture.means[:, 0], -mixture.weights.round(5)))
        mixture = model.reordered(mixture, order)
    weight = point.data.total_weight
    floor = None if model.floor is None else list(model.floor)
    return parameter_attributes(model, mixture) | {
        "converged_": converged,
        "n_iter_": len(history),
        "lower_bound_": float(history[-1]) if history else -np.inf,
        "lower_bounds_": list(map(float, history)),
        "_recent_bounds": run.recent_history() if max_iter else [],
        "_stream": {
            "floor": floor,
            "weight": weight,
            "refitted": weight,
            "early_rows": None,
        },
    }


def stored_parameters(estimator: Any, settings: MixtureSettings) -> tuple[Array, Array, Array]:
    """Return fitted weights, means and covariances, if they suit the settings."""
    if (len(estimator.means_), fitted_kind(estimator)) != (
        settings.n_components,
        settings.kind,
    ):
        raise ValueError(
            "n_components or covariance_type changed since the last fit, so it cannot "
            "be continued. Restore them, or call fit with warm_start=False."
        )
    weights, means, _ = fitted_gaussians(estimator)
    return weights, means, fitted_covariances(estimator)


def stored_model(estimator: Any, settings: MixtureSettings) -> tuple[MixtureModel, Mixture]:
    """Return the model and parameters from which a stream goes on."""
    weights, means, covariances = stored_parameters(estimator, settings)
    floor = None
    if settings.ridge is None:
        if estimator._stream["floor"] is None:
            raise ValueError(
                "reg_covar changed to 'auto' since the last fit, so the stream cannot "
                "be continued. Restore it, or call fit."
            )
        floor = Floor(*estimator._stream["floor"])
    model = MixtureModel(settings.kind, floor, settings.ridge or 0.0, fitted_dtype(estimator))
    factors = fitted_gaussians(estimator).factors
    return model, Mixture(weights, means, covariances, factors, estimator.degenerate_)
