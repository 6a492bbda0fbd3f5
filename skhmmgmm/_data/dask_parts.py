"""Cutting and joining the parts of Dask input, which are data in memory."""

import datetime
import zlib
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
from scipy import sparse

from skhmmgmm._data.columns import as_array, factorize
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array

# Some rows of "X" and of what goes beside it, such as "y". None and scalars stand for all.
Piece: TypeAlias = dict[str, Any]
Part: TypeAlias = Piece


def take(values: Any, rows: slice | Array) -> Any:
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


def concat(pieces: list[Any]) -> Any:
    """Put pieces of one kind end to end."""
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        # Labels that were categories in one part may be plain values in another.
        labelled = (own if hasattr(own, "iloc") else pd.Series(own) for own in pieces)
        return pd.concat(labelled, ignore_index=True)
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, "csr")
    return np.concat(list(map(as_array, pieces)))


def joined(parts: list[Part]) -> Part:
    """Put parts end to end."""
    return {
        name: concat([part[name] for part in parts]) if np.ndim(own) else own
        for name, own in parts[0].items()
    }


def by_sequence(ids: list[int], count: int, part: Part) -> dict[int, Part]:
    """Deal a part's rows out among `count` others, by their ids in these columns alone."""
    from pandas.util import hash_array

    table = Table(part["X"])
    mixed = np.zeros(table.n_rows, np.uint64)
    for position in ids:
        codes, values = factorize(table.column(position))
        marks = np.append(_marks(values), 0.0) + 0.0  # for missing ids, and -0.0
        mixed = mixed * np.uint64(31) + hash_array(marks).take(codes)
    homes = (mixed % np.uint64(count)).astype(np.min_scalar_type(count))
    order = homes.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(homes.take(order))) + 1)
    return {
        int(homes[rows[0]]): {
            name: take(own, rows) if np.ndim(own) else own for name, own in part.items()
        }
        for rows in groups
    }


def _marks(ids: Array) -> Array:
    """Return floats that are equal for equal ids, in any dtype and in any process."""
    import pandas as pd

    if ids.dtype.kind in "biuf":
        return ids.astype(np.float64)
    return np.fromiter(map(_mark, pd.Index(ids, tupleize_cols=False)), np.float64, len(ids))


def _mark(value: Any) -> float:
    import pandas as pd

    if isinstance(value, str | bytes | UUID | pd.Period):
        return zlib.crc32(str(value).encode(errors="replace"))
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.date):
        return pd.Timestamp(value).timestamp()
    if isinstance(value, tuple):
        return sum((place + 1) * _mark(item) for place, item in enumerate(value))
    return 0.0  # its text and its hash may differ between processes
