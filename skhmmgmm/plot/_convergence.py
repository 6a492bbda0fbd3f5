"""The objective at each iteration."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skhmmgmm.mixture import GaussianMixtureEM
from skhmmgmm.plot._source import HMMS, fitted_model
from skhmmgmm.plot._style import INK, Display, whole_ticks


class ConvergenceDisplay(Display):
    """The objective at each iteration of the winning start.

    Parameters
    ----------
    objective : ndarray of shape (n_iterations,)
    converged : bool
    name : str, default="objective"

    Attributes
    ----------
    line_ : matplotlib Line2D
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, objective: NDArray, *, converged: bool, name: str = "objective") -> None:
        self.objective, self.converged, self.name = objective, converged, name

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the history of a fit.

        Parameters
        ----------
        estimator : fitted HMM or mixture, or a Pipeline or search that ends in one
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : ConvergenceDisplay
        """
        model, _ = fitted_model(estimator, *HMMS, GaussianMixtureEM)
        if isinstance(model, GaussianMixtureEM):
            history, name = model.lower_bounds_, "log-likelihood per row"
        else:
            history = getattr(model, "objective_history_", [])
            name = (
                "log-likelihood + log-prior" if model._settings["alpha"] else "log-likelihood"
            )
        if not len(history):
            raise ValueError(
                "The model has taken no iterations, since its parameters were given. Call "
                "fit, with max_iter above 0."
            )
        return cls(np.array(history), converged=model.converged_, name=name).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None

        Returns
        -------
        self
        """
        ax, count = self._use_axes(ax), len(self.objective)
        (self.line_,) = ax.plot(np.arange(count) + 1, self.objective, ".-", color=INK)
        ending = "converged" if self.converged else "not converged"
        ax.set(xlabel="iteration", ylabel=self.name, title=f"{ending} at iteration {count}")
        ax.ticklabel_format(axis="y", useOffset=False)
        whole_ticks(ax.xaxis)
        return self
