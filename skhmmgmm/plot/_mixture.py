"""A mixture over its data, in one or two dimensions."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2, norm

from skhmmgmm._data.columns import as_numbers
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.mixture_state import fitted_covariances, fitted_kind
from skhmmgmm._estimator.unwrap import transformed
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm.mixture import GaussianMixtureEM
from skhmmgmm.plot._source import fitted_model, model_names, some_rows, take
from skhmmgmm.plot._style import INK, Display, matplotlib, state_colors

_MOST_POINTS = 20_000
_ELLIPSE_RADIUS = np.sqrt(chi2.ppf(0.95, df=2))


class MixtureDisplay(Display):
    """A Gaussian mixture over its data.

    For two features, each point blends the components' colours by its posterior, and a
    numbered ellipse holds 95% of each component. For one, the components' weighted
    densities and their sum lie over a histogram. Below, d is 1 or 2.

    Parameters
    ----------
    points : ndarray of shape (n_points, d)
    proba : ndarray of shape (n_points, n_components), or None if d is 1
    weights : ndarray of shape (n_components,)
    means : ndarray of shape (n_components, d)
    covariances : ndarray of shape (n_components, d, d)
    feature_names : list of d str

    Attributes
    ----------
    scatter_ : matplotlib PathCollection
    ellipses_ : list of matplotlib Ellipse
        For two features.
    histogram_ : matplotlib StepPatch
    lines_ : list of matplotlib Line2D
        For one feature: each component's, and last their sum.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        points: NDArray,
        proba: NDArray | None,
        weights: NDArray,
        means: NDArray,
        covariances: NDArray,
        feature_names: Sequence[str],
    ) -> None:
        self.points, self.proba, self.feature_names = points, proba, feature_names
        self.weights, self.means, self.covariances = weights, means, covariances

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, features: Any = None, ax: Any = None
    ) -> Self:
        """Draw a fitted mixture, in the space in which it was fitted.

        Posteriors use all features, whichever are drawn. Rows that lack a drawn value are
        left out, and a scatter shows a random 20,000 at most.

        Parameters
        ----------
        estimator : fitted mixture, or a Pipeline or search that ends in one
        X : array-like of shape (n_samples, n_features)
        features : one or two names or positions, default=None
            Of the columns that the mixture sees. None is the first two.
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : MixtureDisplay
        """
        model, steps = fitted_model(estimator, GaussianMixtureEM)
        table, names = Table(transformed(X, steps)), model_names(model, steps)
        table.check_columns(model, reset=False)
        shown = _positions(features, names, table)
        points = np.column_stack([as_numbers(table.column(j)) for j in shown])
        rows, proba = np.flatnonzero(~np.isnan(points).any(axis=1)), None
        if not len(rows):
            raise ValueError("No row of X has the values to be drawn. Choose other features.")
        if len(shown) == 2:
            rows = rows[some_rows(len(rows), _MOST_POINTS)]
            proba = to_numpy(model.predict_proba(take(table.values, rows)))
        kind, covariances = fitted_kind(model), fitted_covariances(model)[:, shown]
        covariances = kind.as_matrices(
            covariances if kind.is_diagonal else covariances[..., shown]
        )
        return cls(
            points=points[rows],
            proba=proba,
            weights=np.asarray(model.weights_),
            means=np.asarray(model.means_)[:, shown],
            covariances=np.broadcast_to(
                covariances, (len(model.means_), *covariances.shape[1:])
            ),
            feature_names=[names[j] for j in shown],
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
        ax, colors = self._use_axes(ax), state_colors(len(self.weights))
        (self._draw_densities if self.points.shape[1] == 1 else self._draw_plane)(ax, colors)
        xlabel, ylabel, *_ = *self.feature_names, "density"
        ax.set(xlabel=xlabel, ylabel=ylabel)
        return self

    def _draw_plane(self, ax: Any, colors: NDArray) -> None:
        self.scatter_ = ax.scatter(
            *self.points.T,
            c=(self.proba @ colors).clip(0, 1),
            s=np.clip(12_000 / len(self.points), 2, 18),
            linewidths=0,
            rasterized=len(self.points) > 2000,
        )
        self.ellipses_ = []
        for k, (mean, color) in enumerate(zip(self.means, colors, strict=True)):
            variances, axes = np.linalg.eigh(self.covariances[k])
            ellipse = matplotlib("patches").Ellipse(
                mean,
                *2 * _ELLIPSE_RADIUS * np.sqrt(variances.clip(0)),
                angle=np.degrees(np.arctan2(axes[1, 0], axes[0, 0])),
                fill=False,
                edgecolor=color,
                linewidth=1.5,
            )
            self.ellipses_.append(ax.add_patch(ellipse))
            badge = {"boxstyle": "circle,pad=0.2", "fc": (1, 1, 1, 0.85), "ec": color}
            ax.annotate(str(k), mean, ha="center", va="center", size="small", bbox=badge)
        ax.autoscale_view()

    def _draw_densities(self, ax: Any, colors: NDArray) -> None:
        n_bins = int(np.clip(2 * np.sqrt(len(self.points)), 10, 150))
        heights, edges = np.histogram(self.points, n_bins, density=True)
        self.histogram_ = ax.stairs(heights, edges, fill=True, color="0.85")
        means, deviations = self.means, np.sqrt(self.covariances[:, 0])
        # Points around each mean keep a narrow component from slipping through the grid.
        around = means + deviations * np.linspace(-4, 4, 41)
        grid = np.union1d(np.linspace(edges[0], edges[-1], 400), around.clip(*edges[[0, -1]]))
        densities = self.weights[:, None] * norm.pdf(grid, means, deviations)
        self.lines_ = [
            ax.plot(grid, density, color=color)[0]
            for density, color in zip(densities, colors, strict=True)
        ]
        self.lines_ += ax.plot(grid, densities.sum(axis=0), "--", color=INK, linewidth=1)
        # A collapsed component's spike would flatten all else.
        ax.set_ylim(0, min(ax.get_ylim()[1], 4 * heights.max()))
        self._legend(range(len(colors)), "component")


def _positions(features: Any, names: list[str], table: Table) -> list[int]:
    if features is None:
        return list(range(len(names))[:2])
    keys = [features] if isinstance(features, str) or not np.iterable(features) else features
    shown = table.positions("features", [names.index(k) if k in names else k for k in keys])
    if len(shown) not in (1, 2):
        raise ValueError(f"features must name one or two columns; got {features!r}.")
    return shown
