"""Fast input-output hidden Markov models and Gaussian mixtures for scikit-learn."""

from skhmmgmm.classifier import ConditionalHMMClassifier
from skhmmgmm.mixture import GaussianMixtureEM
from skhmmgmm.regressor import ConditionalHMMRegressor

__version__ = "0.1.0"
__all__ = ["ConditionalHMMClassifier", "ConditionalHMMRegressor", "GaussianMixtureEM"]
