"""What every core shares: the array type, and how statistics add up."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np
from array_api_compat import is_torch_array

# An array of either core: NumPy's or a tensor. Host arrays are typed as `NDArray`.
Array: TypeAlias = Any
Statistics = TypeVar("Statistics")


def add_up(parts: Iterable[Statistics]) -> Statistics:
    """Sum statistics (numbers, arrays or nested tuples of them) in the given order."""
    return reduce(partial(map_arrays, add), parts)


def map_arrays(function: Callable[..., Any], *trees: Any) -> Any:
    """Call a function on the matching leaves of nested tuples, and nest the results alike."""
    if not isinstance(trees[0], tuple):
        return function(*trees)
    return getattr(trees[0], "_make", tuple)(map(partial(map_arrays, function), *trees))


def concatenate(batches: Sequence[Statistics]) -> Statistics:
    """Join nested tuples of NumPy arrays along their first axis."""
    if len(batches) == 1:
        return batches[0]
    return map_arrays(lambda *arrays: np.concat(arrays), *batches)


def to_numpy(array: Array) -> Array:
    """Bring a tensor to the host; return anything else as it is."""
    if not is_torch_array(array):
        return array
    is_half = array.is_floating_point() and array.element_size() < 4
    return (array.float() if is_half else array).numpy(force=True)


def has_float64(device: Any) -> bool:
    """Tell if a torch device can hold float64, as all but Apple's can."""
    return device.type != "mps"


def is_dask(value: Any) -> bool:
    """Tell if a value is a lazy Dask collection, without importing Dask."""
    kind = type(value)
    # xarray's classes have the method even when they hold NumPy arrays.
    return hasattr(kind, "__dask_graph__") and (
        kind.__module__.startswith("dask") or value.__dask_graph__() is not None
    )
