"""Each state's weights, with their intervals."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skhmmgmm._data.schema import PARTS
from skhmmgmm._data.targets import output_names
from skhmmgmm._estimator.checks import check_choice
from skhmmgmm._estimator.coef_table import estimate_table
from skhmmgmm._estimator.unwrap import transformed
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.classifier import ConditionalHMMClassifier
from skhmmgmm.plot._source import HMMS, fitted_model, input_names, model_names
from skhmmgmm.plot._style import Display, state_colors


class CoefficientDisplay(Display):
    """An HMM's weights in each state, with 95% intervals.

    There is a panel for each label, output or state entered, and within a feature the
    states stand in order. A weight that the data do not identify is hollow, has no
    interval and may lie outside the view. If the features' weights differ in size by
    orders of magnitude, as in raw units, the axis is logarithmic away from 0.

    Parameters
    ----------
    table : dict or DataFrame
        The result of `coef_table`. Without `lower` and `upper`, only estimates are drawn.
    part : {"emission", "transition", "start"}, default="emission"
    features : list of str, default=None
        Those to draw, in this order. None is all, with "intercept".
    ylabel : str, default="weight"

    Attributes
    ----------
    points_ : dict of matplotlib PathCollection
    intervals_ : dict of matplotlib LineCollection
        By the table's `target`; under None for the start.
    axes_ : ndarray of matplotlib Axes
        The panels.
    ax_ : matplotlib Axes
        The space that they share.
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        table: Any,
        *,
        part: str = "emission",
        features: Sequence[str] | None = None,
        ylabel: str = "weight",
    ) -> None:
        self.table, self.part, self.features, self.ylabel = table, part, features, ylabel

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        part: str = "emission",
        features: Sequence[str] | None = None,
        known_states: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw the contrasts of `coef_table`, in the units that the model sees.

        The intervals cost passes over the data for each parameter. For a large model,
        leave out X and y, or keep `table` and draw other parts with the constructor.

        Parameters
        ----------
        estimator : fitted HMM, or a Pipeline or search that ends in one
        X, y, known_states : as in `fit`
            The training data. Without them, the weights have no intervals.
        part : {"emission", "transition", "start"}, default="emission"
        features : list of str, default=None
            Those to draw, in this order. None is all, with "intercept".
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : CoefficientDisplay
        """
        check_choice("part", part, PARTS)
        model, steps = fitted_model(estimator, *HMMS)
        if X is None:
            table = estimate_table(model, output_names(None, model.n_outputs_))
        else:
            table = model.coef_table(transformed(X, steps), y, known_states=known_states)
        names = dict(zip(input_names(model), model_names(model, steps), strict=True))
        table["feature"] = np.array([names.get(name, name) for name in table["feature"]])
        ylabel = {"start": "log-odds against state 0", "transition": "log-odds against staying"}
        if isinstance(model, ConditionalHMMClassifier):
            first = model.classes_[0] if model.n_outputs_ == 1 else "the first class"
            ylabel["emission"] = f"log-odds against {first}"
        return cls(table, part=part, features=features, ylabel=ylabel.get(part, "weight")).plot(
            ax
        )

    def _selection(self) -> tuple[Array, list[str]]:
        """Tell which of the table's rows to draw, and list their features."""
        is_own = np.asarray(self.table["part"]) == self.part
        if not is_own.any():
            raise ValueError(
                f"The model has no {self.part} weights to compare, as with one state or one "
                "class. Choose another part."
            )
        column = np.asarray(self.table["feature"])
        present = list(dict.fromkeys(column[is_own].tolist()))
        names = present if self.features is None else np.ravel(self.features).tolist()
        if not names or not set(names) <= set(present):
            raise ValueError(f"features must list some of {present}; got {self.features!r}.")
        return is_own & np.isin(column, names), names

    def plot(self, ax: Any = None) -> Self:
        """Draw the figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None

        Returns
        -------
        self
        """
        is_shown, names = self._selection()
        # A table without limits gets intervals of no length, which are invisible.
        states, targets, features, *numbers = (
            np.asarray(self.table[name if name in self.table else "estimate"])[is_shown]
            for name in ("state", "target", "feature", "estimate", "lower", "upper")
        )
        if self.part == "start":
            targets = np.full(len(states), None)
        count = states.max() + 1
        places = np.array([names.index(name) for name in features], float)
        places += (states - (count - 1) / 2) * min(0.12, 0.8 / count)
        colors = state_colors(count)[states]
        shown = list(dict.fromkeys(targets.tolist()))
        shown = sorted(shown) if self.part == "transition" else shown
        width = np.clip(len(names) * max(0.7, count / 16), 3.0, 12 / np.sqrt(len(shown)))
        self.axes_ = self._panels(ax, len(shown), (width, 2.8), self.ylabel)
        self.points_, self.intervals_ = {}, {}
        for panel, target in zip(self.axes_, shown, strict=True):
            is_target = targets == target
            estimates, lower, upper = (values[is_target] for values in numbers)
            self.intervals_[target] = panel.vlines(
                places[is_target], lower, upper, colors[is_target]
            )
            self.points_[target] = panel.scatter(
                places[is_target],
                estimates,
                s=24 if count <= 8 else 9,
                facecolors=np.where(np.isnan(lower)[:, None], 1.0, colors[is_target]),
                edgecolors=colors[is_target],
                zorder=3,
            )
            panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
            titles = {"start": "first state", "transition": f"into state {target}"}
            name = target if isinstance(target, str) else f"target {target}"
            panel.set_title(titles.get(self.part, name), size="medium")
            is_crowded = len(names) * max(map(len, names)) > 10 * width
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
            panel.set_xticks(range(len(names)), names, **(slant if is_crowded else {}))
        panel.set_xlim(-0.5, len(names) - 0.5)
        _view_intervals(panel, features, *numbers[1:])
        if np.isnan(numbers[1]).any():
            panel.set_xlabel("hollow: not identified", size="small", color="0.4")
        self._legend(
            sorted(set(states)), "from state" if self.part == "transition" else "state"
        )
        return self


def _view_intervals(ax: Any, features: Array, lower: Array, upper: Array) -> None:
    """Keep small units, and weights that ran off to infinity, from setting the scale."""
    sizes = np.maximum(np.abs(lower), np.abs(upper))
    reaches = [sizes[(features == name) & (sizes > 0)].max() for name in {*features[sizes > 0]}]
    if not reaches:
        return
    if max(reaches) > 100 * min(reaches):
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(min(reaches))))
    low, high = min(0, np.nanmin(lower)), max(0, np.nanmax(upper))
    bottom, top = ax.get_ylim()
    ax.set_ylim(max(bottom, 2 * low - high), min(top, 2 * high - low))
