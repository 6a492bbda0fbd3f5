"""A Dask X, with what goes beside its rows, as parts that the in-memory readers take."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from narwhals.dependencies import get_dask_dataframe, is_polars_dataframe, is_polars_series
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._backends.devices import Partitions, partitions_of
from skhmmgmm._data import dask_parts
from skhmmgmm._data.columns import as_array
from skhmmgmm._data.dask_parts import Piece, take
from skhmmgmm._data.part import NO_WEIGHT, Part
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array, is_dask, to_numpy

# Rows of partitions whose lengths are unknown are numbered as if each had this many.
_LONGEST_PARTITION = 2**40


class DaskSource:
    """A `Source` of partitions. What goes beside X is matched by position, as in memory."""

    def __init__(self, X: Any, stacks: bool, beside: dict[str, Any]) -> None:
        X = _by_rows("X", X)
        self.header = Table(_stand_in(X), stacks)
        self._is_weighted, self._is_shuffled = beside.get("sample_weight") is not None, False
        self._pieces, self._lengths, self._firsts = _aligned(X, beside)
        self._parts = self._pieces.map(_as_part)

    def grouped(self, ids: list[int], keep: bool = False) -> Self:
        if len(self._firsts) == 1:
            return self
        source, split = copy(self), partial(dask_parts.by_sequence, ids, len(self._firsts))
        pieces = self._pieces.exchanged(split, dask_parts.joined)
        source._pieces, source._is_shuffled = pieces.kept() if keep else pieces, True
        source._parts = source._pieces.map(_as_part)
        return source

    def map(self, function: Callable[[Any], Any]) -> Self:
        source = copy(self)
        source._parts = self._parts.map(function)
        return source

    def tallies(self, function: Callable[[Any], Any]) -> list[Any]:
        return self._require_rows(self._parts.map(function).present())

    def keep(self, function: Callable[[Any], Any], compact: Callable[[Any], Any]) -> Partitions:
        kept = self._parts.map(function).map(compact).kept()
        self._require_rows(kept.map(type).present())
        return kept

    def per_row(self, function: Any, device: str, random: Any = None) -> list[Array]:
        count, steps = len(self._firsts), self.header.leading[1:]
        seeds = [None] * count if random is None else random.integers(2**63, size=count)
        results = self._parts.map(partial(_results, function, device), seeds)
        if self._is_shuffled:
            results = results.exchanged(partial(_by_origin, self._firsts), _in_order)
        # Lazy results must declare their dtypes and shapes, which one row of zeros shows.
        row = self.header.values[:1]
        first = Part(Table(row[None] if steps else row, stacks=True))
        example = function(first, "cpu", random and np.random.default_rng(0))
        likes = (np.empty((0, *steps, *array.shape[1:]), array.dtype) for array in example)
        return [results.array(place, like, self._lengths) for place, like in enumerate(likes)]

    def _require_rows(self, results: list[Any]) -> list[Any]:
        """Return the parts' results; if there are none, raise what data in memory would."""
        if not results and self._is_weighted:
            raise ValueError(NO_WEIGHT)
        if not results:
            Table(np.empty((0, self.header.n_columns)))
        return results


def _aligned(X: Any, beside: dict[str, Any]) -> tuple[Partitions, Any, NDArray[np.int64]]:
    """Cut everything where X is cut; also return the lengths, if known, and first rows."""
    lazy = {name: _by_rows(name, values) for name, values in beside.items() if is_dask(values)}
    given = {name: _sliceable(values) for name, values in beside.items() if name not in lazy}
    in_memory = {name: [len(values)] for name, values in given.items() if np.ndim(values)}
    sources = dict(zip(["X", *lazy], partitions_of(X, *lazy.values()), strict=True))
    lengths = {name: _known_lengths(values) for name, values in {"X": X, **lazy}.items()}
    if lazy or in_memory:
        lengths |= _count_rows({n: p for n, p in sources.items() if lengths[n] is None})
        _check_lengths(lengths | in_memory)
    borders = np.cumsum([0, *(lengths["X"] or [_LONGEST_PARTITION] * len(sources["X"].keys))])

    ends = {name: np.cumsum(lengths[name]) for name in lazy}
    tasks = []
    for key, first, last in zip(sources["X"].keys, borders, borders[1:], strict=False):
        cuts = [
            (name, sources[name].keys[number], cut)
            for name in lazy
            for number, cut in _overlaps(ends[name], first, last)
        ]
        ready = dask_parts.rows_of(given, slice(first, last)) | {"rows": first}
        assemble = partial(_piece, getattr(X, "columns", None), ready, cuts)
        tasks.append((assemble, [key, *(key for _, key, _ in cuts)]))
    return sources["X"].regrouped(tasks), lengths["X"], borders[:-1]


def _stand_in(X: Any) -> Any:
    """Return zeros in memory with the columns of a Dask X."""
    if _is_dask_frame(X) and X.ndim == 2:
        import pandas as pd

        index = pd.RangeIndex(1, name=X.index.name)
        numeric = {name: dtype for name, dtype in X.dtypes.items() if dtype.kind in "biuf"}
        return pd.DataFrame(0.0, index, X.columns).astype(numeric)
    lengths = _known_lengths(X)
    shape = 1 if lengths is None else sum(lengths), *X.shape[1:]
    return np.broadcast_to(np.zeros((), X.dtype if X.dtype.kind in "biuf" else float), shape)


def _is_dask_frame(values: Any) -> bool:
    dd = get_dask_dataframe()
    return dd is not None and isinstance(values, dd.DataFrame | dd.Series)


def _by_rows(name: str, values: Any) -> Any:
    """Return a collection in which every partition holds whole rows or sequences."""
    import dask.array as da

    if _is_dask_frame(values):
        return values
    if not (isinstance(values, da.Array) and values.ndim):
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
    if is_polars_series(values) or is_polars_dataframe(values):
        return values.to_pandas()
    if sparse.issparse(values):
        raise ValueError("y and weights cannot be sparse. Pass the result of .toarray().")
    return values if values is None or hasattr(values, "iloc") else as_array(values)


def _known_lengths(values: Any) -> Any:
    is_known = not (_is_dask_frame(values) or np.isnan(values.shape[0]))
    return list(values.chunks[0]) if is_known else None


def _count_rows(sources: dict[str, Partitions]) -> dict[str, list[int]]:
    """Measure the partitions in one pass, since they often share their files."""
    if not sources:
        return {}
    keys = [key for source in sources.values() for key in source.keys]
    shapes = iter(next(iter(sources.values()))._replace(keys=keys).map(np.shape).compute())
    return {name: [next(shapes)[0] for _ in source.keys] for name, source in sources.items()}


def _check_lengths(lengths: dict[str, Any]) -> None:
    totals = {name: sum(sizes) for name, sizes in lengths.items()}
    for name, total in totals.items():
        if total != totals["X"]:
            raise ValueError(
                f"X and {name} have inconsistent numbers of samples: {name} has "
                f"{total:,}, but X needs {totals['X']:,}, one entry for each row."
            )


def _overlaps(ends: NDArray[np.int64], first: int, last: int) -> list[tuple[int, slice]]:
    """Return which rows of which partitions, that end at `ends`, lie in [first, last)."""
    cuts = []
    while first < last:
        number = int(ends.searchsorted(first, "right"))
        begin, end = ends[number - 1] if number else 0, min(last, ends[number])
        cuts.append((number, slice(first - begin, end - begin)))
        first = end
    return cuts


def _piece(columns: Any, ready: Piece, cuts: list[Any], X: Any, *lazy: Any) -> Piece | None:
    if not X.shape[0]:
        return None
    if columns is not None and not X.columns.equals(columns):
        X = X[columns]  # files may list their columns in different orders
    slices: dict[str, list[Any]] = {"X": [X]}
    for (name, _, cut), values in zip(cuts, lazy, strict=True):
        slices.setdefault(name, []).append(take(values, cut))
    numbers = {"rows": ready["rows"] + np.arange(X.shape[0])}
    return (
        ready | numbers | {name: dask_parts.concat(values) for name, values in slices.items()}
    )


def _as_part(piece: Piece) -> Part | None:
    """Return None, as for an empty partition, if every weight is zero."""
    weights = as_array(piece.get("sample_weight"))
    if weights.dtype.kind in "biuf" and not weights.any():
        return None
    beside = {name: values for name, values in piece.items() if name != "X"}
    return Part(Table(piece["X"], stacks=True), **beside)


def _results(function: Any, device: str, part: Part, seed: int | None) -> Piece:
    """Return a function's arrays under their places, beside the numbers of their "rows"."""
    arrays = function(part, device, None if seed is None else np.random.default_rng(seed))
    results = (part.table.unflattened(to_numpy(array)) for array in arrays)
    return {"rows": part.rows} | dict(enumerate(results))


def _by_origin(firsts: NDArray[np.int64], results: Piece) -> dict[int, Piece]:
    rows: NDArray[np.int64] = results["rows"]
    return dask_parts.scattered(results, firsts.searchsorted(rows, "right") - 1)


def _in_order(pieces: list[Piece]) -> Piece:
    results = dask_parts.joined(pieces)
    return dask_parts.rows_of(results, results["rows"].argsort(kind="stable"))
