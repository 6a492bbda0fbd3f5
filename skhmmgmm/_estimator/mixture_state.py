"""Between a `GaussianMixtureEM`'s fitted attributes and the model layer.

Besides the public attributes it stores `_covariance_type`; `_recent_bounds`, by which a warm
start judges convergence; and `_stream`, a dict of what `partial_fit` needs: the floor and
the fields of a `Past`. A fit stores only `weight` and `n_rows`: its components are its summary.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Gaussians, Rows
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import covariance_type, factor_parameter
from skhmmgmm._model.covariance import COVARIANCE_TYPES, CovarianceType
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import Mixture, MixtureModel
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.mixture import MixtureSettings
from skhmmgmm._search.online import Past, Refit, Stream, after_fit, count_rows
from skhmmgmm._search.summary import Clusters


def fitted_kind(mixture: Any) -> CovarianceType:
    """Return the last fit's covariance type; the parameter's, for attributes set by hand."""
    means = np.asarray(mixture.means_)
    roots = getattr(mixture, "precisions_cholesky_", None)
    shape = np.asarray(mixture.covariances_ if roots is None else roots).shape
    if means.ndim == 2 and len(mixture.weights_) == len(means):
        kind = COVARIANCE_TYPES.get(getattr(mixture, "_covariance_type", ""))
        if kind and kind.public_shape(*means.shape) == shape:
            return kind
        kind = covariance_type(mixture.covariance_type)
        if kind.public_shape(*means.shape) == shape:
            return kind
    raise ValueError(
        f"The shapes of weights_ {np.shape(mixture.weights_)}, means_ {means.shape} and the "
        f"covariances or precisions_cholesky_ {shape} do not agree under covariance_type="
        f"{mixture.covariance_type!r}. Give them the shapes that fit does."
    )


def fitted_dtype(mixture: Any) -> Any:
    """Return the precision in which a fitted mixture computes."""
    return np.float32 if np.asarray(mixture.means_).dtype == np.float32 else np.float64


def fitted_covariances(mixture: Any) -> NDArray:
    """Return a fitted mixture's covariances, in the inner shape."""
    kind, (count, d) = fitted_kind(mixture), np.shape(mixture.means_)
    covariances = np.asarray(mixture.covariances_, np.float64)
    if covariances.shape != kind.public_shape(count, d):
        checks.check_shape("covariances_", covariances, kind.public_shape(count, d))
    return kind.from_public(covariances, d)


def fitted_gaussians(mixture: Any) -> Gaussians:
    """Return a fitted mixture as a core sees it."""
    kind, means = fitted_kind(mixture), np.asarray(mixture.means_, np.float64)
    if hasattr(mixture, "precisions_cholesky_"):
        roots = np.asarray(mixture.precisions_cholesky_, np.float64)
        factors = kind.upper_factors(kind.from_public(roots, means.shape[1]))
    else:
        factors = factor_parameter(
            "covariances_", mixture.covariances_, kind, *means.shape
        ).factors
    return Gaussians(np.asarray(mixture.weights_, np.float64), means, factors, kind.storage)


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
        "degenerate_": np.zeros(len(mixture.weights), bool) | (mixture.n_collapsed > 0),
    }


def fitted_attributes(
    run: Ascent[MixtureObjective], converged: bool, sort: bool, max_iter: int
) -> dict[str, Any]:
    """Return all that a fit sets; if `sort`, the heaviest component comes first."""
    model, history = run.objective.model, run.history if max_iter else []
    mixture = run.objective.result(run.points) if max_iter else run.points.details.current.at(0)
    if sort:
        order = np.lexsort((mixture.means[:, 0], -mixture.weights.round(5)))
        mixture = model.reordered(mixture, order)
    data = run.objective.data
    return parameter_attributes(model, mixture) | {
        "converged_": converged,
        "n_iter_": len(history),
        "lower_bound_": history[-1] if history else -np.inf,
        "lower_bounds_": history,
        "_recent_bounds": run.recent_values() if max_iter else [],
        "_stream": _plain(model, weight=data.total_weight, n_rows=count_rows(data)),
    }


def stream_attributes(stream: Stream) -> dict[str, Any]:
    """Return the parameters, and what the next batch needs."""
    model, mixture, past = stream
    return parameter_attributes(model, mixture) | {"_stream": _plain(model, **past._asdict())}


def _plain(model: MixtureModel, **fields: Any) -> dict[str, Any]:
    """Return a `_stream`, with lists for named tuples: a pickle holds no private class."""
    fields["floor"] = model.floor
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields.items()
    }


def check_continuable(estimator: Any, settings: MixtureSettings) -> None:
    """Check that the fitted parameters suit the settings."""
    fitted = len(estimator.means_), fitted_kind(estimator)
    if fitted != (settings.n_components, settings.kind):
        raise ValueError(
            "n_components or covariance_type changed since the last fit, so it cannot "
            "be continued. Restore them, or call fit with warm_start=False."
        )


def stored_parameters(estimator: Any) -> tuple[NDArray, NDArray, NDArray]:
    """Return the fitted weights, means and covariances, in float64 and the inner shape."""
    weights, means = (np.asarray(a, np.float64) for a in (estimator.weights_, estimator.means_))
    return weights, means, fitted_covariances(estimator)


def stored_model(estimator: Any, ridge: float | None) -> tuple[MixtureModel, Mixture]:
    """Return the model and parameters from which a stream goes on."""
    floor = None
    if ridge is None:
        if estimator._stream["floor"] is None:
            raise ValueError(
                "reg_covar changed to 'auto' since the last fit, so the stream cannot "
                "be continued. Restore it, or call fit."
            )
        floor = Floor(*estimator._stream["floor"])
    model = MixtureModel(fitted_kind(estimator), floor, ridge or 0.0, fitted_dtype(estimator))
    weights, means, factors, _ = fitted_gaussians(estimator)
    return model, Mixture(
        weights, means, fitted_covariances(estimator), factors, estimator.degenerate_
    )


def stored_stream(estimator: Any, ridge: float | None) -> Stream:
    """Return the mixture, with what is remembered of its rows."""
    (model, mixture), stored = stored_model(estimator, ridge), estimator._stream
    if "clusters" not in stored:
        return Stream(
            model, mixture, after_fit(model, mixture, stored["weight"], stored["n_rows"])
        )
    values = (stored[name] for name in Past._fields)
    fields: list[Any] = [Clusters(*v) if isinstance(v, list) else v for v in values]
    return Stream(model, mixture, Past(*fields))


def upgraded_stream(estimator: Any) -> dict[str, Any]:
    """Return the `_stream` for one that 0.1.0 stored, with a summary for any rows it kept."""
    floor, weight, rows = (estimator._stream[key] for key in ("floor", "weight", "early_rows"))
    if rows is None:
        return {"floor": floor, "weight": weight, "n_rows": weight}
    values, weights = rows
    held = hold_rows(Rows(values, weights, bool(np.isnan(values).any()), np.float64))
    model, mixture = stored_model(estimator, 0.0 if floor is None else None)
    stream = Refit(None, held, np.random.default_rng(0)).conclude(model, mixture)
    return _plain(model, **stream.past._asdict())
