"""The standard figures, as matplotlib Displays in scikit-learn's manner.

Each `from_estimator` takes a fitted model, or a Pipeline or search that ends in one.
matplotlib is imported when something is drawn.
"""

from skhmmgmm.plot._coefficients import CoefficientDisplay
from skhmmgmm.plot._convergence import ConvergenceDisplay
from skhmmgmm.plot._criterion import CriterionDisplay
from skhmmgmm.plot._mixture import MixtureDisplay
from skhmmgmm.plot._states import StateDisplay
from skhmmgmm.plot._style import state_colors
from skhmmgmm.plot._transitions import TransitionDisplay

__all__ = [
    "CoefficientDisplay",
    "ConvergenceDisplay",
    "CriterionDisplay",
    "MixtureDisplay",
    "StateDisplay",
    "TransitionDisplay",
    "state_colors",
]
