"""Moving arrays between the host and a device, and deciding what stays there."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._runtime.arrays import Array

Value = TypeVar("Value")

_KEPT_ON_HOST = 2**26


def torch_dtype(dtype: Any) -> torch.dtype:
    """Translate a NumPy dtype."""
    return getattr(torch, np.dtype(dtype).name)


def upload(array: Array, device: torch.device, dtype: Any) -> Tensor:
    """Return a contiguous tensor. It may share memory, so it is never written to."""
    if not isinstance(array, Tensor):
        array = np.require(array, dtype, ["C", "A", "W"])
        # NumPy lets an axis of length 1 keep a negative stride, and torch does not.
        array = torch.from_numpy(array.ravel().reshape(array.shape))
    return array.to(device, torch_dtype(dtype)).contiguous()


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list):
        for branch in tree:
            yield from _leaves(branch)
    elif isinstance(tree, Tensor | np.ndarray):
        yield tree


def _refilled(tree: Any, flat: Any) -> Any:
    """Return a tree of the same shapes, whose arrays are views of one flat array."""
    end = 0

    def refill(node: Any) -> Any:
        nonlocal end
        if isinstance(node, tuple):
            return getattr(node, "_make", tuple)(map(refill, node))
        begin, end = end, end + math.prod(node.shape)
        return flat[begin:end].reshape(node.shape)

    return refill(tree)


def upload_all(tree: Any, device: torch.device, dtype: Any) -> Any:
    """Move nested tuples of small arrays to the device, in one transfer."""
    return _refilled(tree, upload(np.concat(list(_leaves(tree)), axis=None), device, dtype))


def download_all(tree: Any) -> Any:
    """Bring nested tuples of small tensors to NumPy in float64, in one transfer."""
    flat = torch.cat([leaf.reshape(-1).double() for leaf in _leaves(tree)])
    return _refilled(tree, flat.numpy(force=True))


def spare_bytes(device: torch.device) -> int:
    """Return how much may stay on a device; the rest is left for working memory."""
    if device.type == "cpu":
        return _KEPT_ON_HOST
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + unused) // 2


class Kept(Generic[Value]):
    """Blocks that stay on a device while there is room; the others are read again."""

    def __init__(self, device: torch.device) -> None:
        self._room = spare_bytes(device)
        self._blocks: dict[Hashable, Value] = {}

    def get(self, key: Any, read: Callable[[Any], Value]) -> Value:
        """Return `read(key)`."""
        if key in self._blocks:
            return self._blocks[key]
        block = read(key)
        size = sum(leaf.nbytes for leaf in _leaves(block))
        if size <= self._room:
            self._blocks[key], self._room = block, self._room - size
        return block


class Results:
    """One result per row, gathered where X lies: X may be too large for the device."""

    def __init__(self, X: Array, shape: tuple[int, ...], dtype: Any) -> None:
        self._is_tensor = isinstance(X, Tensor)
        device = X.device if self._is_tensor else "cpu"
        self._values = torch.empty(shape, dtype=torch_dtype(dtype), device=device)

    def write(self, rows: Any, values: Tensor) -> None:
        """Set some rows, given by a slice or by their positions."""
        gathered = self._values
        if not isinstance(rows, slice):
            rows = upload(rows, gathered.device, np.int64)
        gathered[rows] = values.to(gathered.device, gathered.dtype)

    def array(self) -> Array:
        """Return a tensor if X is one, else a NumPy array."""
        return self._values if self._is_tensor else self._values.numpy()
