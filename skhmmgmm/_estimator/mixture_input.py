"""Reading a mixture's X, weights and parameters."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._backends.devices import hold_all_rows, hold_rows
from skhmmgmm._backends.mixture import HeldRows, MixtureData, Rows
from skhmmgmm._data.part import Part
from skhmmgmm._data.source import Source, open_source
from skhmmgmm._estimator import checks
from skhmmgmm._model.covariance import COVARIANCE_TYPES, CovarianceType
from skhmmgmm._model.factoring import Factored
from skhmmgmm._runtime.arrays import Array, add_up
from skhmmgmm._search.ascent import Limits
from skhmmgmm._search.mixture import INIT_METHODS, MixtureSettings
from skhmmgmm._search.mixture_rows import observed_weights


def _open(estimator: Any, X: Any, sample_weight: Any, reset: bool) -> Source:
    """Wrap X, and record its columns on the estimator or compare them with those."""
    if not (reset or hasattr(estimator, "n_features_in_")):  # parameters set by hand
        estimator = copy(estimator)
        estimator.n_features_in_ = np.shape(estimator.means_)[1]
    source = open_source(X, sample_weight=sample_weight)
    source.header.check_columns(estimator, reset)
    return source


def _checked(model_dtype: Any, part: Part) -> Rows:
    table = part.table
    if sparse.issparse(table.values):
        raise TypeError(
            "X is sparse, but a Gaussian mixture needs dense data. Pass X.toarray(), or "
            "reduce X first, as TruncatedSVD does."
        )
    matrix, _, has_missing = table.numbers(np.arange(table.n_columns), allow_missing=True)
    is_single = matrix.dtype.itemsize == 4 and str(matrix.dtype).endswith("float32")
    is_single = is_single and (model_dtype is None or model_dtype == np.float32)
    return Rows(matrix, part.weights(), has_missing, np.float32 if is_single else np.float64)


def _compact(rows: Rows) -> Rows:
    return rows._replace(X=np.ascontiguousarray(rows.X, rows.dtype))


def _tally(tally: Callable[[HeldRows], Any], dtype: Any, device: str, part: Part) -> Any:
    return tally(hold_rows(_checked(dtype, part), device))


def _compute(compute: Any, dtype: Any, part: Part, device: str, random: Any) -> list[Array]:
    held = hold_rows(_checked(dtype, part), device)
    return [compute(held) if random is None else compute(held, random)]


def read_rows(
    estimator: Any, X: Any, sample_weight: Any, device: str, model_dtype: Any = None
) -> MixtureData:
    """Check X and hand it to a core. With no `model_dtype`, X sets the columns."""
    source = _open(estimator, X, sample_weight, reset=model_dtype is None)
    return hold_all_rows(source.keep(partial(_checked, model_dtype), _compact), device)


def per_row(
    estimator: Any,
    X: Any,
    device: str,
    model_dtype: Any,
    compute: Callable[..., Array],
    random: np.random.Generator | None = None,
) -> Array:
    """Return `compute(held)`, or `compute(held, random)`, as X came: lazy, for Dask."""
    source = _open(estimator, X, None, reset=False)
    return source.per_row(partial(_compute, compute, model_dtype), device, random)[0]


def total(
    estimator: Any,
    X: Any,
    sample_weight: Any,
    model_dtype: Any,
    tally: Callable[[HeldRows], Any],
) -> Any:
    """Return the sums that `tally` takes over rows, for all of X."""
    source = _open(estimator, X, sample_weight, reset=False)
    return add_up(source.tallies(partial(_tally, tally, model_dtype, estimator.device)))


def check_trainable(estimator: Any, data: MixtureData, n_components: int) -> None:
    """Check that there are enough rows, and values in every column."""
    n_rows = max(data.n_weighted, int(data.total_weight))
    if n_rows < max(2, n_components):
        raise ValueError(
            "Expected n_samples >= n_components, and at least 2, but got n_components = "
            f"{n_components}, n_samples = {n_rows}. Use fewer components or more rows."
        )
    empty = np.flatnonzero(observed_weights(data) == 0)
    if len(empty):
        names = getattr(estimator, "feature_names_in_", np.arange(data.shape[1]))
        raise ValueError(
            f"Every value is missing in column {', '.join(map(repr, names[empty].tolist()))} "
            "of X, so nothing can be learned about it. Drop it."
        )


def covariance_type(name: Any) -> CovarianceType:
    """Look up a `covariance_type` parameter."""
    return COVARIANCE_TYPES[checks.check_choice("covariance_type", name, COVARIANCE_TYPES)]


def read_settings(estimator: Any, d: int) -> MixtureSettings:
    """Check a `GaussianMixtureEM`'s parameters, for data with d features."""
    count = checks.check_integer(
        "n_components", estimator.n_components, 1, checks.MOST_COMPONENTS
    )
    kind = covariance_type(estimator.covariance_type)
    checks.check_size(
        2 * kind.n_parameters(count, d) + count * d,
        "Use fewer components or features, or covariance_type='diag'.",
    )
    checks.check_choice("warm_start", estimator.warm_start, (True, False))
    checks.check_integer("verbose", estimator.verbose, 0)
    checks.check_integer("verbose_interval", estimator.verbose_interval, 1)
    # An iteration is a pass and an update; the last update needs no pass after it.
    max_steps = checks.check_integer("max_iter", estimator.max_iter, 0) - 1
    means = estimator.means_init
    if means is not None:
        means = checks.check_shape("means_init", means, (count, d))
    return MixtureSettings(
        count,
        kind,
        checks.check_real("reg_covar", estimator.reg_covar, auto=True),
        checks.check_integer("n_init", estimator.n_init, 1, auto=True),
        checks.check_choice("init_params", estimator.init_params, INIT_METHODS),
        checks.check_choice("accelerate", estimator.accelerate, (True, False)),
        Limits(max_steps, checks.check_real("tol", estimator.tol)),
        _initial_weights(estimator.weights_init, count),
        means,
        _initial_covariances(estimator.precisions_init, kind, count, d),
    )


def _initial_weights(given: Any, count: int) -> NDArray | None:
    if given is None:
        return None
    weights = checks.check_shape("weights_init", given, (count,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(
            "weights_init must be >= 0 and sum to 1, but its least value is "
            f"{weights.min():g} and its sum {weights.sum():g}. Normalise it."
        )
    return weights


def _initial_covariances(
    given: Any, kind: CovarianceType, count: int, d: int
) -> NDArray | None:
    if given is None:
        return None
    return kind.precisions(factor_parameter("precisions_init", given, kind, count, d).factors)


def check_covariances(
    name: str, given: Any, kind: CovarianceType, count: int, d: int
) -> NDArray:
    """Return a parameter that holds covariances, in the inner shape."""
    return factor_parameter(name, given, kind, count, d).covariances


def factor_parameter(
    name: str, given: Any, kind: CovarianceType, count: int, d: int
) -> Factored:
    """Check and factor a parameter that holds covariances or precisions."""
    array = kind.from_public(checks.check_shape(name, given, kind.public_shape(count, d)), d)
    is_symmetric = kind.is_diagonal or np.abs(array - array.mT).max() <= 1e-5 * array.max()
    factored = kind.factor(array, None)
    if not (is_symmetric and factored.is_valid):
        raise ValueError(
            f"{name} must be symmetric and positive-definite (positive, for 'diag' and "
            "'spherical'). Check it against covariance_type."
        )
    return factored
