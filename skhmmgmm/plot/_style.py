"""What the figures share: the states' colours, axes, panels and legends."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._runtime.extras import import_extra

# Six colours of Okabe and Ito (2008). Each later one is the farthest from those before it, for
# whichever of normal, protan, deutan and tritan vision tells them apart least.
_COLORS = bytes.fromhex(
    "0072B2 E69F00 009E73 CC79A7 56B4E9 D55E00 662200 BBDD88 553355 222299"
    "9977FF DD0044 EEBBBB AADDFF 990088 446633 DDDD55 AAAA55 995577 994400"
)
INK = "0.25"


def state_colors(n_components: int) -> NDArray:
    """Return the colours that states and components have in every figure.

    Colour-blind readers can tell them apart. They repeat after 20.

    Parameters
    ----------
    n_components : int

    Returns
    -------
    colors : ndarray of shape (n_components, 3)
        Red, green and blue, from 0 to 1.
    """
    return np.resize(np.frombuffer(_COLORS, np.uint8) / 255, (n_components, 3))


def matplotlib(module: str) -> Any:
    """Import one of matplotlib's modules."""
    return import_extra(f"matplotlib.{module}", "skhmmgmm.plot")


class Display:
    """The axes, panels and legend of a figure."""

    def _use_axes(self, ax: Any, size: tuple[float, float] | None = None) -> Any:
        """Draw on these axes, or on a new figure's."""
        if ax is None:
            _, ax = matplotlib("pyplot").subplots(figsize=size, layout="constrained")
        self.ax_, self.figure_, self._legend_ax = ax, ax.figure, ax
        return ax

    def _divide(self, shape: tuple[int, int], sharey: bool, **grid: Any) -> NDArray:
        """Cut the axes' space into panels with one x axis, and return them flat."""
        if shape == (1, 1):
            return np.array([self.ax_])
        space = self.ax_.get_subplotspec()
        if space is None:
            raise ValueError(
                "This figure has several panels, so ax must be a cell of a grid that they "
                "can share. Make it with plt.subplots or Figure.add_subplot."
            )
        self.ax_.set_axis_off()
        return space.subgridspec(*shape, **grid).subplots(sharex=True, sharey=sharey).ravel()

    def _panels(self, ax: Any, count: int, size: tuple[float, float], ylabel: str) -> NDArray:
        """Return panels of about this size in inches, with both axes in common."""
        n_columns = count if count <= 3 else math.ceil(math.sqrt(count))
        n_rows = math.ceil(count / n_columns)
        self._use_axes(ax, (size[0] * n_columns + 1.6, size[1] * n_rows + 1.0))
        panels = self._divide((n_rows, n_columns), sharey=True)
        for place in range(count, len(panels)):
            panels[place].remove()
            panels[place - n_columns].tick_params(labelbottom=True)
        for panel in panels[::n_columns]:
            panel.set_ylabel(ylabel)
        if count > 1:  # a layout makes room for a legend only within the panels' grid
            last_column = panels[0].get_gridspec()[:, -1]
            self._legend_ax = self.figure_.add_subplot(last_column, zorder=-1, navigate=False)
            self._legend_ax.set_axis_off()
        self._bottom_panels = panels[count - n_columns : count]
        return panels[:count]

    def _legend(self, states: Sequence[int], title: str) -> None:
        """Name the states' colours, to the right of the axes."""
        colors, patch = state_colors(max(states) + 1), matplotlib("patches").Patch
        self.legend_ = self._legend_ax.legend(
            handles=[patch(color=colors[state], label=str(state)) for state in states],
            title=title,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=math.ceil(len(states) / 10),
            frameon=False,
            handlelength=1,
            columnspacing=1,
        )


def whole_ticks(axis: Any) -> None:
    """Keep the ticks of an axis that counts on whole numbers."""
    axis.set_major_locator(matplotlib("ticker").MaxNLocator(integer=True, min_n_ticks=1))


def label_x(ax: Any, label: str, values: NDArray) -> None:
    """Name the x axis; dates get short ticks."""
    ax.set_xlabel(label)
    if values.dtype.kind == "M":
        formatter = matplotlib("dates").ConciseDateFormatter(ax.xaxis.get_major_locator())
        ax.xaxis.set_major_formatter(formatter)
