"""Cutting and joining the partitions of Dask input, each of which is in memory."""

import datetime
import zlib
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._data.columns import as_array, factorize
from skhmmgmm._data.table import Table

# Some rows of "X" and of what goes beside it, such as "y". None and scalars stand for all.
Piece: TypeAlias = dict[Any, Any]


def take(values: Any, rows: slice | NDArray[np.intp]) -> Any:
    """Return some rows of an array, a sparse matrix, or a pandas Series or frame."""
    if not hasattr(values, "iloc"):
        return (sparse.csr_array(values) if sparse.issparse(values) else values)[rows]
    taken = values.iloc[rows]
    if isinstance(rows, slice):
        return taken
    # A piece that travels should not carry every id's category with it.
    if taken.ndim == 1:
        return _pruned(taken)
    for position in np.flatnonzero(taken.dtypes == "category"):
        taken.isetitem(position, _pruned(taken.iloc[:, position]))
    return taken


def _pruned(column: Any) -> Any:
    return column.cat.remove_unused_categories() if column.dtype == "category" else column


def concat(slices: list[Any]) -> Any:
    if len(slices) == 1:
        return slices[0]
    if hasattr(slices[0], "iloc"):
        import pandas as pd

        return pd.concat(slices, ignore_index=True)
    if sparse.issparse(slices[0]):
        return sparse.vstack(slices, "csr")
    return np.concat(list(map(as_array, slices)))


def rows_of(piece: Piece, rows: slice | NDArray[np.intp]) -> Piece:
    return {name: take(each, rows) if np.ndim(each) else each for name, each in piece.items()}


def scattered(piece: Piece, destinations: NDArray) -> dict[int, Piece]:
    """Cut a piece by the partition that each of its rows is to reach."""
    order = destinations.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(destinations.take(order))) + 1)
    return {int(destinations[rows[0]]): rows_of(piece, rows) for rows in groups}


def joined(pieces: list[Piece]) -> Piece:
    return {
        name: concat([piece[name] for piece in pieces]) if np.ndim(values) else values
        for name, values in pieces[0].items()
    }


def by_sequence(ids: list[int], count: int, piece: Piece) -> dict[int, Piece]:
    """Cut a piece into up to `count` numbered ones, by a hash of the ids in these columns."""
    from pandas.util import hash_array

    table = Table(piece["X"])
    hashes = np.zeros(table.n_rows, np.uint64)
    for position in ids:
        codes, values = factorize(table.column(position))
        keys = np.append(_hash_keys(values), 0.0) + 0.0  # for missing ids, and -0.0
        hashes = hashes * np.uint64(31) + hash_array(keys).take(codes)
    return scattered(piece, (hashes % np.uint64(count)).astype(np.min_scalar_type(count)))


def _hash_keys(ids: NDArray) -> NDArray[np.float64]:
    """Return floats that are equal for equal ids, in any dtype and in any process."""
    import pandas as pd

    if ids.dtype.kind in "biuf":
        return ids.astype(np.float64)
    return np.fromiter(map(_hash_key, pd.Index(ids, tupleize_cols=False)), np.float64, len(ids))


def _hash_key(value: Any) -> float:
    import pandas as pd

    if isinstance(value, str | bytes | UUID | pd.Period):
        return zlib.crc32(str(value).encode(errors="replace"))
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.date):
        return pd.Timestamp(value).timestamp()
    if isinstance(value, tuple):
        return sum((place + 1) * _hash_key(item) for place, item in enumerate(value))
    return 0.0  # its text and its hash may differ between processes
