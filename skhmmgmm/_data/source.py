"""X with what goes beside its rows, in memory or in partitions, behind one interface.

Code above is written for one `Part`. Data in memory are a single part, handled at once.
For Dask, functions run later and elsewhere: they must pickle, and may not refer to an
estimator or to anything else that a later fit changes.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from skhmmgmm._backends.devices import like_input
from skhmmgmm._data.dask_source import DaskSource, stand_in
from skhmmgmm._data.part import Part
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array, is_dask


class Source(Protocol):
    """One or more parts, each with some rows of positive weight.

    Attributes
    ----------
    header : Table
        Has X's columns, and perhaps none of its values.
    """

    header: Table

    def grouped(self, ids: list[int], keep: bool = False) -> "Source":
        """Bring rows that agree in these columns into one part; `keep` it for many passes."""

    def map(self, function: Callable[[Any], Any]) -> "Source":
        """Replace each part by a function of it, for `tallies` and `keep` to read."""

    def tallies(self, function: Callable[[Any], Any]) -> list[Any]:
        """Compute a small result for each part."""

    def keep(self, function: Callable[[Any], Any], compact: Callable[[Any], Any]) -> Any:
        """Compute a large result for each part once, for a core to hold.

        Returns the result itself for data in memory. Otherwise returns `Partitions`,
        which store what `compact` makes of each: a copy that is quick to read again.
        """

    def per_row(
        self,
        function: Callable[[Part, Any], Sequence[Array]],
        example: Callable[[], Sequence[Array]],
        random: np.random.Generator | None = None,
    ) -> list[Array]:
        """Return arrays in the order and shape of X's rows, held as X is: lazy for Dask.

        `function` takes a part and a generator (None without `random`), and returns
        arrays with an entry for each row of its table. `example` returns such arrays for
        any rows, since lazy results must declare their dtypes and shapes beforehand.
        """


def open_source(X: Any, stacks: bool = False, **beside: Any) -> Source:
    """Wrap X and `Part`'s y, sample_weight or known_states; `stacks` allows a 3-D X."""
    return DaskSource(X, stacks, beside) if is_dask(X) else _in_memory(X, stacks, beside)


def header_of(X: Any, stacks: bool = False) -> Table:
    """Return a table with X's columns, without computing a Dask X."""
    return Table(stand_in(X) if is_dask(X) else X, stacks)


def _in_memory(X: Any, stacks: bool, beside: dict[str, Any]) -> Source:
    table = Table(X, stacks)
    return _MemorySource(X, table, Part(table, **beside))


class _MemorySource:
    def __init__(self, X: Any, header: Table, part: Any) -> None:
        self._X, self.header, self._part = X, header, part

    def grouped(self, ids: list[int], keep: bool = False) -> Source:
        return self

    def map(self, function: Callable[[Any], Any]) -> Source:
        return _MemorySource(self._X, self.header, function(self._part))

    def tallies(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(self._part)]

    def keep(self, function: Callable[[Any], Any], compact: Callable[[Any], Any]) -> Any:
        return function(self._part)

    def per_row(self, function: Any, example: Any, random: Any = None) -> list[Array]:
        arrays = function(self._part, random)
        return [like_input(self.header.unflattened(array), self._X) for array in arrays]
