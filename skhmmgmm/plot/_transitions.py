"""The probability of each move against one input."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import NDArray
from scipy import sparse

from skhmmgmm._data.columns import factorize
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.unwrap import transformed
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm.plot._source import HMMS, fitted_model, some_rows, take
from skhmmgmm.plot._style import Display, label_x, state_colors

_MOST_VALUES = 100
_MOST_ROWS = 200
_MOST_NUMBERS = 2**24


class TransitionDisplay(Display):
    """The probability of each move against one input, with a panel for each state left.

    Parameters
    ----------
    values : ndarray of shape (n_values,)
        Of the input.
    proba : ndarray of shape (n_values, K, K)
        From state i to state j at [:, i, j].
    feature_name : str
    states : list of int, default=None
        The states that get a panel; None is all.
    staying : bool, default=True
        False leaves out the probability of staying, and zooms in on the rest.

    Attributes
    ----------
    lines_ : dict of matplotlib Line2D
        By (from, to). A forbidden move has none.
    axes_ : ndarray of matplotlib Axes
        The panels.
    ax_ : matplotlib Axes
        The space that they share.
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        values: NDArray,
        proba: NDArray,
        feature_name: str,
        states: Sequence[int] | None = None,
        staying: bool = True,
    ) -> None:
        self.values, self.proba = values, proba
        self.feature_name, self.states, self.staying = feature_name, states, staying

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        feature: str | int,
        states: Sequence[int] | None = None,
        staying: bool = True,
        ax: Any = None,
    ) -> Self:
        """Draw the transitions' partial dependence on a column of X.

        The column takes up to 100 of its values, and the probabilities are averaged
        over the other columns of up to 200 random rows. That happens before a Pipeline's
        transformers, so the axis is in X's units and derived features follow along.

        Parameters
        ----------
        estimator : fitted HMM, or a Pipeline or search that ends in one
            Its transformers must treat each row separately.
        X : table or stack
        feature : str or int
            The name or position of a column of X.
        states : list of int, default=None
            The states that get a panel; None is all.
        staying : bool, default=True
            False leaves out the probability of staying, and zooms in on the rest.
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : TransitionDisplay
        """
        model, steps = fitted_model(estimator, *HMMS)
        table = Table(X, stacks=True)
        positions = table.positions("feature", feature)
        if len(positions) != 1:
            raise ValueError(f"feature must name one column of X; got {feature!r}.")
        (position,) = positions
        values, example_rows = _grid(table.column(position))
        affordable = _MOST_NUMBERS // (len(values) * model.transition_intercept_.size)
        others = some_rows(table.n_rows, np.clip(affordable, 1, _MOST_ROWS))
        rows = _with_column(
            take(table.values, np.tile(others, len(values))),
            take(table.values, np.repeat(example_rows, len(others))),
            position,
        )
        rows = rows[:, None] if len(table.leading) == 2 else rows
        proba = to_numpy(model.transition_proba(transformed(rows, steps)))
        return cls(
            values=values,
            proba=proba.reshape(len(values), len(others), *proba.shape[-2:]).mean(axis=1),
            feature_name=str(X.columns[position]) if table.is_frame else f"x{position}",
            states=states,
            staying=staying,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None

        Returns
        -------
        self
        """
        count = self.proba.shape[1]
        states = list(range(count) if self.states is None else self.states)
        if not states or not set(states) <= set(range(count)):
            raise ValueError(f"states must list some of 0 to {count - 1}; got {states}.")
        size = (3.0, 2.6) if len(states) <= 6 else (2.0, 1.7)
        self.axes_ = self._panels(ax, len(states), size, "probability")
        self.lines_, colors = {}, state_colors(count)
        marker = "o" if len(self.values) <= 12 else None
        line = "-" if self.values.dtype.kind in "iufM" else "none"
        for panel, source in zip(self.axes_, states, strict=True):
            is_drawn = self.proba[:, source].max(axis=0) > 0
            is_drawn[source] &= self.staying
            for target in np.flatnonzero(is_drawn).tolist():
                (self.lines_[source, target],) = panel.plot(
                    self.values,
                    self.proba[:, source, target],
                    color=colors[target],
                    marker="o" if line == "none" else marker,
                    linestyle=line,
                )
            panel.set_title(f"from state {source}", size="medium")
        top = 1.0 if self.staying else panel.get_ylim()[1]
        panel.set_ylim(-0.03 * top, 1.03 * top)
        for panel in self._bottom_panels:
            label_x(panel, self.feature_name, self.values)
        self._legend(range(count), "to state")
        return self


def _grid(column: Any) -> tuple[NDArray, NDArray]:
    """Return some of a column's values, in order, and a row that holds each."""
    codes, values = factorize(column)
    example_rows = np.empty(len(values) + 1, np.intp)
    example_rows[codes] = np.arange(len(codes))
    chosen = np.arange(len(values))
    if len(values) > _MOST_VALUES:
        chosen = np.linspace(0, len(values) - 1, _MOST_VALUES // 2).astype(np.intp)
        if values.dtype.kind in "iuf":  # even ranks alone would skip over the tails
            even = np.linspace(values[0], values[-1], _MOST_VALUES // 2)
            chosen = np.union1d(chosen, values.searchsorted(even).clip(max=len(values) - 1))
    values = values[chosen]
    return values if values.dtype.kind in "iufM" else values.astype(str), example_rows[chosen]


def _with_column(rows: Any, sources: Any, position: int) -> Any:
    """Give rows one column of as many others."""
    if is_polars_dataframe(rows):
        return rows.with_columns(sources.to_series(position))
    if is_pandas_dataframe(rows):
        rows = rows.reset_index(drop=True)
        rows.isetitem(position, sources.iloc[:, position].array)
        return rows
    if sparse.issparse(rows):
        parts = rows[:, :position], sources[:, [position]], rows[:, position + 1 :]
        return sparse.hstack(parts, "csr")
    rows[:, position] = sources[:, position]
    return rows
