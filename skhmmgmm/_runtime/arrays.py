"""What every core shares: the array type, and how statistics add up."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from array_api_compat import is_torch_array

# An array of either core: NumPy's or a tensor. Host arrays are typed as `NDArray`.
Array: TypeAlias = Any
Statistics = TypeVar("Statistics")


def add_up(parts: Iterable[Statistics]) -> Statistics:
    """Sum statistics (numbers, arrays or nested tuples of them) in the given order."""
    return reduce(_add, parts)


def _add(first: Any, second: Any) -> Any:
    if not isinstance(first, tuple):
        return first + second
    return getattr(first, "_make", tuple)(map(_add, first, second))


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
