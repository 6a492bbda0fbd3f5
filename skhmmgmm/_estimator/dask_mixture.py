"""A mixture on Dask input: its own reader, applied to each part.

`check` turns a `Table` and its weights into `Rows`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skhmmgmm._backends.dask.mixture import DaskMixtureData
from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Rows
from skhmmgmm._data.dask_parts import Piece as Part
from skhmmgmm._data.dask_table import DaskTable
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array, to_numpy

Check = Callable[[Table, Any], Rows]


def training_data(table: DaskTable, check: Check, device: str) -> DaskMixtureData:
    """Check the rows once, and keep them in the form in which passes read them."""
    parts = table.weighted().map(partial(_training_rows, check)).kept()
    return DaskMixtureData(parts, partial(hold_rows, device=device), table.require_rows)


def _training_rows(check: Check, part: Part) -> Rows:
    rows = check(Table(part["X"]), part["sample_weight"])
    return rows._replace(X=np.ascontiguousarray(rows.X, rows.dtype))


def tallies(table: DaskTable, check: Check, tally: Callable[[Rows], Any]) -> list[Any]:
    """Return a small result for each part."""
    return table.each(partial(_tally, check, tally))


def _tally(check: Check, tally: Any, part: Part) -> Any:
    return tally(check(Table(part["X"]), part["sample_weight"]))


def per_row(table: DaskTable, check: Check, compute: Any, device: str, random: Any) -> Array:
    """Do as `mixture_input.per_row`, lazily."""
    row = check(Table(table.header.values[:1]), None)
    example = compute(row, "cpu", np.random.default_rng(0))
    return table.per_row(partial(_per_row, check, compute, device), [example], random)[0]


def _per_row(check: Check, compute: Any, device: str, part: Part, random: Any) -> list[Array]:
    return [to_numpy(compute(check(Table(part["X"]), None), device, random))]
