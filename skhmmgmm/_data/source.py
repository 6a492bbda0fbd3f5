"""X with what goes beside its rows, in memory or in partitions, behind one interface.

Code above is written for one `Part`. Data in memory are a single part, handled at once.
For Dask, functions run later and elsewhere: they must pickle, and may not refer to an
estimator or to anything else that a later fit changes.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

from skhmmgmm._backends.devices import like_input
from skhmmgmm._data.dask_source import DaskSource
from skhmmgmm._data.part import Part
from skhmmgmm._data.table import Table
from skhmmgmm._runtime.arrays import Array, is_dask


class Source:
    """Data in memory, as one part. `DaskSource` has the same methods for many.

    The `header` is a table with X's columns; for Dask, with none of its values.
    """

    def __init__(self, X: Any, stacks: bool, beside: dict[str, Any]) -> None:
        self._X, self.header = X, Table(X, stacks)
        self._part = Part(self.header, **beside)

    def grouped(self, ids: list[int], keep: bool = False) -> Self:
        """Bring rows that agree in these columns into one part; `keep` it for many passes."""
        return self

    def map(self, function: Callable[[Any], Any]) -> Self:
        """Replace each part by a function of it, for `tallies` and `keep` to read."""
        source = copy(self)
        source._part = function(self._part)
        return source

    def tallies(self, function: Callable[[Any], Any]) -> list[Any]:
        """Compute a small result for each part that has rows of positive weight."""
        return [function(self._part)]

    def keep(self, function: Callable[[Any], Any], compact: Callable[[Any], Any]) -> Any:
        """Compute a large result for each part once, for a core to hold.

        Dask returns `Partitions`, which store what `compact` makes of each result: a
        copy that is quick to read again.
        """
        return function(self._part)

    def per_row(self, function: Any, device: str, random: Any = None) -> list[Array]:
        """Return arrays in the order and shape of X's rows, held as X is: lazy for Dask.

        `function(part, device, random)` returns arrays with an entry for each of its rows.
        """
        arrays = function(self._part, device, random)
        return [like_input(self.header.unflattened(array), self._X) for array in arrays]


def open_source(X: Any, stacks: bool = False, **beside: Any) -> Source:
    """Wrap X and `Part`'s y, sample_weight or known_states; `stacks` allows a 3-D X."""
    kind: Any = DaskSource if is_dask(X) else Source
    return kind(X, stacks, beside)
