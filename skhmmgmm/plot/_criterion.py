"""A mixture search's criterion against the number of components."""

from itertools import cycle
from typing import Any, Self

import numpy as np

from skhmmgmm._model.covariance import COVARIANCE_TYPES
from skhmmgmm.plot._source import fitted_model
from skhmmgmm.plot._style import Display, state_colors, whole_ticks
from skhmmgmm.selection import GaussianMixtureIC


class CriterionDisplay(Display):
    """An information criterion against the number of components, per covariance type.

    The chosen model is ringed, and a fit with a collapsed component has a cross at the top.
    Its plain criterion means nothing, and leaves a gap in the line; an adjusted one is drawn.

    Parameters
    ----------
    results : dict
        The `results_` of a `GaussianMixtureIC`.
    criterion : str, default="bic"
        The column to draw, such as "bic" or "adjusted_bic".

    Attributes
    ----------
    lines_ : dict of matplotlib Line2D
        By covariance type.
    best_ : matplotlib Line2D
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, results: dict[str, Any], *, criterion: str = "bic") -> None:
        self.results, self.criterion = results, criterion

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the adjusted criterion by which a search chose.

        Parameters
        ----------
        estimator : fitted GaussianMixtureIC, or a Pipeline that ends in one
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : CriterionDisplay
        """
        search, _ = fitted_model(estimator, GaussianMixtureIC)
        ranked = f"adjusted_{search._criterion}"  # 0.1.0 did not store it
        criterion = ranked if ranked in search.results_ else search._criterion
        return cls(search.results_, criterion=criterion).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None

        Returns
        -------
        self
        """
        ax, results = self._use_axes(ax), self.results
        sizes, types = results["param_n_components"], results["param_covariance_type"]
        best, collapsed = np.argmin(results["rank"]), results["degenerate"]
        adjusted, _, plain = self.criterion.rpartition("_")
        is_shown = ~collapsed | (results["rank"] == 1) | bool(adjusted)
        values = np.where(is_shown, results[self.criterion], np.nan)
        top = ax.get_xaxis_transform()
        self.lines_ = {}
        styles = zip(COVARIANCE_TYPES, state_colors(4), cycle("os^D"))
        for level, (name, color, marker) in enumerate(styles):
            if (is_of_type := types == name).any():
                (self.lines_[name],) = ax.plot(
                    sizes[is_of_type],
                    values[is_of_type],
                    color=color,
                    marker=marker,
                    ms=5,
                    label=name,
                )
                crossed = sizes[is_of_type & collapsed]
                heights = np.full(len(crossed), 0.98 - 0.025 * level)
                ax.plot(crossed, heights, "x", color=color, ms=5, transform=top)
        if collapsed.any():
            ax.plot([], [], "kx", ms=5, label="collapsed")
            ax.margins(y=0.15)
        (self.best_,) = ax.plot(
            sizes[best], values[best], "ko", ms=13, mfc="none", label="chosen"
        )
        label = f"{adjusted} {plain.upper()} (lower is better)".lstrip()
        ax.set(xlabel="number of components", ylabel=label)
        whole_ticks(ax.xaxis)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return self
