"""Checks of parameters and sizes, and the guard around every fit."""

import mmap
import sys
import warnings
from collections.abc import Callable, Collection
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.callback import with_callbacks
from sklearn.utils import check_random_state

from skhmmgmm._data.columns import as_number_array
from skhmmgmm._runtime.threads import single_threaded_blas

MOST_STATES = 512
MOST_COMPONENTS = 100_000
MOST_PARAMETERS = 50_000_000
# A fit holds about this many copies of its parameters: statistics, steps and a second run.
_COPIES = 40
# Smaller models run more starts at once, which adds at most this many bytes.
_BATCH_BYTES = 300_000_000

Method = TypeVar("Method", bound=Callable[..., Any])


def fitting(method: Method) -> Method:
    """Run a fit with callbacks; if it fails or is interrupted, undo what it set."""
    managed = with_callbacks(method)

    @wraps(method)
    def guarded(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(estimator))
        try:
            # Trial steps may overflow; their objective then rejects them.
            with single_threaded_blas(), np.errstate(all="ignore"):
                return managed(estimator, *args, **kwargs)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, guarded)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called this package."""
    frame, level = sys._getframe(), 1
    inner = "skhmmgmm.", "sklearn.callback."
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inner):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_integer(
    name: str, value: Any, least: int, most: float = np.inf, *, auto: bool = False
) -> Any:
    """Return the value as an int, or None for a permitted "auto"."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, Integral) and least <= int(value) <= most:
        return int(value)
    span = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
    either = "'auto' or " if auto else ""
    raise ValueError(f"{name} must be {either}an integer {span}; got {value!r}.")


def check_real(name: str, value: Any, *, auto: bool = False) -> Any:
    """Return the value as a float >= 0, or None for a permitted "auto"."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, Real) and 0 <= float(value) < np.inf:
        return float(value)
    either = "'auto' or " if auto else ""
    raise ValueError(f"{name} must be {either}a finite number >= 0; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return the value if it is one of the choices."""
    if isinstance(value, str | bool | np.bool_) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_shape(
    name: str, value: Any, shape: tuple[int, ...], logs: bool = False
) -> NDArray[np.float64]:
    """Return a parameter as a new float64 array: finite, but for -inf among `logs`."""
    array = np.array(as_number_array(name, value), order="C")
    if array.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}."
        )
    if not (np.isfinite(array) | (logs & np.isneginf(array))).all():
        raise ValueError(f"{name} contains NaN or infinity, but must be finite. Correct it.")
    return array


def check_counts(total: float) -> None:
    """Refuse weights that cannot be counts, where their sum is the sample size."""
    if total < 2:
        raise ValueError(
            f"sample_weight sums to {total:g}, which an information criterion takes as the "
            "number of rows. Pass counts, or use weight_type='sampling'."
        )


def check_size(n_parameters: int, remedy: str) -> None:
    """Refuse a model that is too large, before anything large is allocated."""
    if n_parameters > MOST_PARAMETERS:
        raise ValueError(
            f"The model would have {n_parameters:,} parameters, over the limit of "
            f"{MOST_PARAMETERS:,}. {remedy}"
        )
    needed = 8 * _COPIES * n_parameters
    needed += min(8 * needed, _BATCH_BYTES)
    if needed > 2**26:
        try:  # reserving addresses asks the system, and touches no memory
            mmap.mmap(-1, needed, access=mmap.ACCESS_COPY).close()
        except (OSError, MemoryError):
            raise ValueError(
                f"Fitting {n_parameters:,} parameters needs about {needed / 1e9:.1f} GB, "
                f"more memory than is available. {remedy}"
            ) from None


def generator(random_state: Any) -> np.random.Generator:
    """Turn scikit-learn's `random_state`, or a Generator, into a Generator."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))
    return np.random.default_rng(check_integer("random_state", random_state, 0))
