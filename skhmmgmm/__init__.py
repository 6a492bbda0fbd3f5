"""Fast input-output hidden Markov models and Gaussian mixtures for scikit-learn."""

from skhmmgmm import datasets, exceptions, families, metrics
from skhmmgmm.classifier import ConditionalHMMClassifier
from skhmmgmm.impute import GaussianMixtureImputer
from skhmmgmm.mixture import GaussianMixtureEM
from skhmmgmm.regressor import ConditionalHMMRegressor
from skhmmgmm.selection import GaussianMixtureIC

__version__ = "0.2.0"
__all__ = [
    "ConditionalHMMClassifier",
    "ConditionalHMMRegressor",
    "GaussianMixtureEM",
    "GaussianMixtureIC",
    "GaussianMixtureImputer",
    "datasets",
    "exceptions",
    "families",
    "metrics",
]
