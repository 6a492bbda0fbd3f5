"""Lazy values, one for each partition, as a graph that any Dask scheduler can run."""

import pickle
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.arrays import add_up

# The most results that one task, or the caller, receives when they are added up.
_FAN_IN = 32


class Partitions(NamedTuple):
    """A task `graph` and the `keys` of its values. None stands for an empty partition.

    `folder` keeps alive the temporary files that the graph reads.
    """

    graph: dict[Any, Any]
    keys: list[Any]
    folder: Any = None

    def regrouped(self, tasks: Iterable[tuple[Callable[..., Any], list[Any]]]) -> "Partitions":
        """Make a partition of each function, applied to the values of some keys."""
        from dask.task_spec import Task, TaskRef

        name, layer = _new_name(), {}
        for number, (function, keys) in enumerate(tasks):
            layer[name, number] = Task((name, number), function, *map(TaskRef, keys))
        return Partitions(self.graph | layer, list(layer), self.folder)

    def map(self, function: Callable[..., Any], *each: Iterable[Any]) -> "Partitions":
        """Call a function on every value but None, and on its entries of `each`."""
        return self.regrouped(
            (partial(_apply, function, arguments), [key])
            for key, *arguments in zip(self.keys, *each, strict=True)
        )

    def compute(self) -> list[Any]:
        """Bring the values, which must be small, to this process."""
        return list(_scheduler()(self.graph, self.keys))

    def present(self) -> list[Any]:
        """Do as `compute`, without the empty partitions."""
        return [value for value in self.compute() if value is not None]

    def total(self, merge: Callable[[list[Any]], Any] = add_up) -> Any:
        """Merge the values in a tree of fixed shape, so that timing changes no result."""
        parts, combine = self, partial(_merge_present, merge)
        while len(keys := parts.keys) > _FAN_IN:
            firsts = range(0, len(keys), _FAN_IN)
            parts = parts.regrouped((combine, keys[i : i + _FAN_IN]) for i in firsts)
        return combine(*parts.compute())

    def kept(self) -> "Partitions":
        """Compute the values once, and keep them for many passes.

        A cluster's workers hold them, and spill what does not fit. Dask's local
        schedulers cannot spill, so there they go to files, which each pass maps.
        """
        import dask

        if client := _client():
            futures = client.get(self.graph, self.keys, sync=False)
            return Partitions(dict(zip(self.keys, futures, strict=True)), self.keys)
        folder = _Folder(dask.config.get("temporary-directory", None))
        paths = [folder.path / str(number) for number in range(len(self.keys))]
        pairs = zip(self.keys, paths, strict=True)
        self.regrouped(
            (partial(joblib.dump, filename=path), [key]) for key, path in pairs
        ).compute()
        loads: Any = ((partial(joblib.load, path, mmap_mode="r"), []) for path in paths)
        return Partitions({}, [], folder).regrouped(loads)

    def exchanged(
        self, split: Callable[[Any], dict[int, Any]], join: Callable[[list[Any]], Any]
    ) -> "Partitions":
        """Move pieces of the values between partitions, by Dask's shuffle.

        `split` cuts a value into pieces, each under the number of its destination, and
        `join` gets those that reach a partition, in their senders' order.
        """
        import dask.dataframe as dd

        count = len(self.keys)
        packed = self.regrouped(
            (partial(_pack, split, number, count), [key])
            for number, key in enumerate(self.keys)
        )
        frame = dd.from_graph(
            packed.graph,
            _pack(split, 0, 0, None),
            (None,) * (count + 1),
            packed.keys,
            "skhmmgmm",
        )
        # Dask would choose a cluster's method whenever a client exists, used or not.
        method, divisions = None if _client() else "disk", [*range(count), count - 1]
        (arrived,) = partitions_of(
            frame.set_index("to", divisions=divisions, shuffle_method=method)
        )
        return arrived._replace(folder=self.folder).map(partial(_unpack, join, count))

    def array(self, place: int, like: NDArray[Any], lengths: Sequence[int] | None) -> Any:
        """Return entry `place` of the values as a Dask array; `like` has no rows."""
        import dask.array as da
        from dask.task_spec import Alias

        blocks = self.regrouped((partial(_block, place, like), [key]) for key in self.keys)
        name, zeros = _new_name(), (0,) * (like.ndim - 1)
        layer: Any = {(name, number, *zeros): key for number, key in enumerate(blocks.keys)}
        graph = blocks.graph | {new: Alias(new, old) for new, old in layer.items()}
        rows = (np.nan,) * len(layer) if lengths is None else tuple(lengths)
        return da.Array(graph, name, (rows, *((size,) for size in like.shape[1:])), meta=like)


def partitions_of(*collections: Any) -> list[Partitions]:
    """Return the partitions of frames, and of arrays that are chunked by rows alone."""
    from dask.base import collections_to_expr

    # Frames are simplified together. Apart, X and y would each get a shuffle, and with it
    # another order of rows. Nothing public does this: after `dask.optimize` unused columns
    # are still read, and a frame's `optimize` merges partitions.
    frames = [value for value in collections if hasattr(type(value), "simplify")]
    simplified = iter(collections_to_expr(frames).simplify().operands if frames else ())
    graph, keys = {}, []
    for value in collections:
        if hasattr(type(value), "simplify"):
            value = next(simplified).lower_completely()
            keys.append(value.__dask_keys__())
        else:
            keys.append([(value.name, *block) for block in np.ndindex(value.numblocks)])
        graph.update(value.__dask_graph__())
    return [Partitions(graph, of_one) for of_one in keys]


def _scheduler() -> Callable[..., Any]:
    from dask import base, threaded

    return base.get_scheduler() or threaded.get


def _client() -> Any:
    """Return the `distributed.Client` that runs graphs, or None."""
    return getattr(_scheduler(), "__self__", None)


def _new_name() -> str:
    return f"skhmmgmm-{uuid.uuid4().hex}"


def _apply(function: Callable[..., Any], arguments: list[Any], value: Any) -> Any:
    with np.errstate(all="ignore"):  # as in `fit`, whose setting stays in its thread
        return None if value is None else function(value, *arguments)


def _merge_present(merge: Callable[[list[Any]], Any], *values: Any) -> Any:
    present = [value for value in values if value is not None]
    return merge(present) if present else None


def _block(place: int, like: NDArray[Any], arrays: Sequence[Any] | None) -> NDArray[Any]:
    return like if arrays is None else arrays[place].astype(like.dtype, copy=False)


class _Folder:
    """A temporary folder that lasts as long as this object."""

    def __init__(self, parent: str | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="skhmmgmm-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _pack(split: Any, sender: int, count: int, value: Any) -> Any:
    """Make a row of bytes for each destination, so that the shuffle meets no user's type."""
    import pandas as pd

    pieces = {} if value is None else split(value)
    contents = [pickle.dumps(pieces.pop(to, None), 5) for to in range(count)]
    columns = {"to": np.arange(count), "from": np.full(count, sender)}
    return pd.DataFrame(columns | {"contents": pd.Series(contents, dtype=object)})


def _unpack(join: Callable[[list[Any]], Any], count: int, received: Any) -> Any:
    if len(received) != count:
        raise RuntimeError(
            "Dask's shuffle lost or repeated rows, as its disk method does across machines "
            "or when a worker dies. Create the Client before calling this method, and leave "
            "dataframe.shuffle.method unset."
        )
    return _merge_present(join, *map(pickle.loads, received.sort_values("from")["contents"]))
