"""A Dask X, with y and weights beside it, as parts that the in-memory readers take."""

import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from skhmmgmm._backends.dask.partitions import Partitions, partitions_of
from skhmmgmm._data.columns import as_array
from skhmmgmm._data.dask_parts import Piece as Part
from skhmmgmm._data.dask_parts import by_sequence, concat, joined, take
from skhmmgmm._data.part import check_weights
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array, is_dask

# Rows of partitions whose lengths are unknown are numbered as if each had this many.
_LONGEST_PARTITION = 2**40


def is_from(library: str, value: Any, name: str) -> bool:
    """Tell if a value is a library's class, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


class DaskTable:
    """X and what goes beside its rows, matched by position, as in memory.

    Parameters
    ----------
    X : Dask array or DataFrame
    stacks : bool
        Whether X may be a stack.
    **beside : Dask collection, data in memory, scalar or None

    Attributes
    ----------
    header : Table
        Has X's columns, and none of its values.
    parts : Partitions of Part
    """

    def __init__(self, X: Any, stacks: bool = False, **beside: Any) -> None:
        X = _by_rows("X", X)
        self.header = Table(stand_in(X), stacks)
        self._is_rejoined, self._is_weighted = False, beside.get("sample_weight") is not None
        lazy = {name: _by_rows(name, own) for name, own in beside.items() if is_dask(own)}
        given = {name: _sliceable(own) for name, own in beside.items() if name not in lazy}
        in_memory = {name: own for name, own in given.items() if np.ndim(own)}
        sources = dict(zip(["X", *lazy], partitions_of(X, *lazy.values()), strict=True))
        lengths = {name: _known_lengths(own) for name, own in {"X": X, **lazy}.items()}
        if lazy or in_memory:
            lengths |= _count_rows({n: p for n, p in sources.items() if lengths[n] is None})
            _check_lengths(lengths | {name: [len(own)] for name, own in in_memory.items()})
        self._lengths = lengths["X"]
        sizes = self._lengths or [_LONGEST_PARTITION] * len(sources["X"].keys)
        borders = np.cumsum([0, *sizes])
        self._firsts = borders[:-1]

        ends = {name: np.cumsum(lengths[name]) for name in lazy}
        tasks = []
        for key, first, last in zip(sources["X"].keys, borders, borders[1:], strict=False):
            rows = slice(first, last)
            ready = given | {name: take(own, rows) for name, own in in_memory.items()}
            cuts = [
                (name, sources[name].keys[number], cut)
                for name in lazy
                for number, cut in _overlaps(ends[name], first, last)
            ]
            assemble = partial(_part, getattr(X, "columns", None), ready, cuts)
            tasks.append((assemble, [key, *(key for _, key, _ in cuts)]))
        self.parts = sources["X"].regrouped(tasks)

    def number_rows(self) -> None:
        """Give the parts their "rows": true numbers, if anything goes beside X."""
        self.parts = self.parts.map(_numbered, self._firsts)

    def rejoin(self, ids: list[int], keep: bool = False) -> None:
        """Move the numbered rows that agree in these columns into the same part."""
        if len(self._firsts) > 1:
            split = partial(by_sequence, ids, len(self._firsts))
            self.parts, self._is_rejoined = self.parts.exchanged(split, joined), True
            self.parts = self.parts.kept() if keep else self.parts

    def each(self, function: Callable[[Part], Any]) -> list[Any]:
        """Compute a small result for every part that has rows of positive weight."""
        return self.require_rows(self.weighted().map(function).present())

    def weighted(self) -> Partitions:
        """Return the parts without those whose weights are all zero."""
        return self.parts.map(_unless_weightless) if self._is_weighted else self.parts

    def require_rows(self, results: list[Any]) -> list[Any]:
        """Return the parts' results; if there are none, raise what data in memory would."""
        if not results and self._is_weighted:
            check_weights(0, (1,))
        if not results:
            Table(np.empty((0, self.header.n_columns)))
        return results

    def per_row(
        self,
        function: Callable[[Part, Any], Sequence[Array]],
        examples: Sequence[Array],
        random: np.random.Generator | None,
    ) -> list[Array]:
        """Return lazy arrays in X's order and chunks.

        `function` takes a part and its own generator (None without `random`). Its
        arrays have the dtypes of `examples`, and per row their shapes.
        """
        count, steps = len(self._firsts), self.header.leading[1:]
        seeds = [None] * count if random is None else random.integers(2**63, size=count)
        results = self.parts.map(partial(_results, function, self._is_rejoined), seeds)
        if self._is_rejoined:
            results = results.exchanged(partial(_homeward, self._firsts), _in_order)
        likes = (np.empty((0, *steps, *own.shape[1:]), own.dtype) for own in examples)
        return [results.array(place, like, self._lengths) for place, like in enumerate(likes)]


def stand_in(X: Any) -> Any:
    """Return zeros in memory with the columns of a Dask X; any other X as it is."""
    if not is_dask(X):
        return X
    X = _by_rows("X", X)
    if is_from("dask.dataframe", X, "DataFrame"):
        import pandas as pd

        index = pd.RangeIndex(1, name=X.index.name)
        numeric = {name: dtype for name, dtype in X.dtypes.items() if dtype.kind in "biuf"}
        return pd.DataFrame(0.0, index, X.columns).astype(numeric)
    lengths = _known_lengths(X)
    shape = 1 if lengths is None else sum(lengths), *X.shape[1:]
    return np.broadcast_to(np.zeros((), X.dtype if X.dtype.kind in "biuf" else float), shape)


def snapshot(estimator: Any) -> Any:
    """Return a copy for tasks, which no later fit changes, without its callbacks."""
    twin = object.__new__(type(estimator))
    state = {name: own for name, own in vars(estimator).items() if "callback" not in name}
    twin.__dict__ = deepcopy(state)
    return twin


def _by_rows(name: str, values: Any) -> Any:
    """Return a collection in which every partition holds whole rows or sequences."""
    if any(is_from("dask.dataframe", values, kind) for kind in ("DataFrame", "Series")):
        return values
    if not (is_from("dask.array", values, "Array") and values.ndim):
        raise TypeError(
            f"{name} is a lazy {type(values).__name__}, but must be a Dask array or "
            "DataFrame with an entry for each row. Convert it, as .data does for xarray, "
            ".to_dataframe() for a Bag and dask.array.from_delayed for a Delayed."
        )
    if np.isnan(values.shape[1:]).any():
        values = values.copy().compute_chunk_sizes()
    if max(values.numblocks[1:], default=1) == 1:
        return values
    chunks: dict[int, Any] = dict.fromkeys(range(1, values.ndim), -1)
    if not (np.isnan(values.shape[0]) or values.dtype.hasobject):
        chunks[0] = "auto"  # or an array that is chunked by columns would become one piece
    return values.rechunk(chunks)


def _sliceable(values: Any) -> Any:
    if is_from("polars", values, "Series") or is_from("polars", values, "DataFrame"):
        return values.to_pandas()
    if sparse.issparse(values):
        raise ValueError("y and weights cannot be sparse. Pass the result of .toarray().")
    return values if values is None or hasattr(values, "iloc") else as_array(values)


def _known_lengths(values: Any) -> Any:
    is_known = is_from("dask.array", values, "Array") and not np.isnan(values.shape[0])
    return list(values.chunks[0]) if is_known else None


def _count_rows(sources: dict[str, Partitions]) -> dict[str, list[int]]:
    """Measure the partitions in one pass, since they often share their files."""
    if not sources:
        return {}
    keys = [key for own in sources.values() for key in own.keys]
    counts = iter(next(iter(sources.values()))._replace(keys=keys).map(_n_rows).compute())
    return {name: [next(counts) for _ in own.keys] for name, own in sources.items()}


def _n_rows(values: Any) -> int:
    return int(values.shape[0])


def _check_lengths(lengths: dict[str, Any]) -> None:
    n_rows = sum(lengths["X"])
    for name, own in lengths.items():
        if sum(own) != n_rows:
            raise ValueError(
                f"X and {name} have inconsistent numbers of samples: {name} has "
                f"{sum(own):,}, but X needs {n_rows:,}, one entry for each row."
            )


def _overlaps(ends: Array, first: int, last: int) -> list[tuple[int, slice]]:
    """Return which rows of which partitions, that end at `ends`, lie in [first, last)."""
    cuts = []
    while first < last:
        number = int(ends.searchsorted(first, "right"))
        begin, end = ends[number - 1] if number else 0, min(last, ends[number])
        cuts.append((number, slice(first - begin, end - begin)))
        first = end
    return cuts


def _part(columns: Any, ready: Part, cuts: list[Any], X: Any, *values: Any) -> Part | None:
    if not X.shape[0]:
        return None
    if columns is not None and not X.columns.equals(columns):
        X = X[columns]  # files may list their columns in different orders
    pieces: dict[str, list[Any]] = {"X": [X]}
    for (name, _, cut), own in zip(cuts, values, strict=True):
        pieces.setdefault(name, []).append(take(own, cut))
    return ready | {name: concat(own) for name, own in pieces.items()}


def _numbered(part: Part, first: int) -> Part:
    return part | {"rows": first + np.arange(part["X"].shape[0])}


def _unless_weightless(part: Part) -> Part | None:
    weights = as_array(part["sample_weight"])
    return None if weights.dtype.kind in "biuf" and not weights.any() else part


def _results(function: Any, is_numbered: bool, part: Part, seed: int | None) -> Any:
    arrays = function(part, None if seed is None else np.random.default_rng(seed))
    return [part["rows"], *arrays] if is_numbered else arrays


def _homeward(firsts: Array, arrays: list[Array]) -> dict[int, list[Array]]:
    """Cut results by the partition that their rows came from."""
    rows = arrays[0]  # ascending, since pieces are joined in their senders' order
    borders = np.append(rows.searchsorted(firsts), len(rows))
    return {
        int(home): [own[borders[home] : borders[home + 1]] for own in arrays]
        for home in np.flatnonzero(np.diff(borders))
    }


def _in_order(pieces: list[list[Array]]) -> list[Array]:
    rows, *arrays = map(np.concatenate, zip(*pieces, strict=True))
    order = rows.argsort(kind="stable")
    return [own[order] for own in arrays]
