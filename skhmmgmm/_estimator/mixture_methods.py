"""What a fitted mixture can tell about rows, for every estimator that holds one."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Gaussians, RowOutput, Rows
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import covariance_type, per_row, total
from skhmmgmm._model.gaussian_draws import draw_mixture
from skhmmgmm._model.mixture import n_parameters
from skhmmgmm._runtime.arrays import Array


def fitted_matrices(mixture: Any, name: str) -> Array:
    """Return a fitted mixture's covariances or factors, in the inner shape."""
    kind, d = covariance_type(mixture.covariance_type), mixture.means_.shape[1]
    return kind.from_public(np.asarray(getattr(mixture, name), np.float64), d)


def fitted_gaussians(mixture: Any) -> Gaussians:
    """Return a fitted mixture as a core sees it."""
    return Gaussians(
        np.asarray(mixture.weights_, np.float64),
        np.asarray(mixture.means_, np.float64),
        fitted_matrices(mixture, "precisions_cholesky_"),
    )


def core_rows(
    gaussians: Gaussians, output: RowOutput, rows: Rows, device: str, random: Any = None
) -> Array:
    """Return a core's result for each row; with its first two arguments, for `per_row`."""
    return hold_rows(*rows, device).rows(gaussians, output)


def _evidence(gaussians: Gaussians, device: str, rows: Rows) -> tuple[float, float]:
    data = hold_rows(*rows, device)
    return data.log_likelihood(gaussians), data.total_weight


class MixtureMethods(DensityMixin, BaseEstimator):
    """The prediction methods. `_mixture` is the fitted `GaussianMixtureEM`."""

    device: str
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _mixture(self) -> Any:
        return self

    def _fitted_mixture(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._mixture()

    def _rows(self, X: Any, output: RowOutput) -> Array:
        mixture = self._fitted_mixture()
        compute = partial(core_rows, fitted_gaussians(mixture), output)
        return per_row(self, X, self.device, mixture.means_.dtype, compute)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        labels : array of shape (n_samples,)
        """
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing value, which is integrated out.

        Returns
        -------
        labels : array of shape (n_samples,)
        """
        return self._rows(X, "label")

    def predict_proba(self, X: Any) -> Array:
        """Return each component's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A row whose values are all missing gets `weights_`.

        Returns
        -------
        proba : array of shape (n_samples, n_components)
        """
        return self._rows(X, "proba")

    def score_samples(self, X: Any) -> Array:
        """Return the log-density of each row's observed values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        log_density : array of shape (n_samples,)
        """
        return self._rows(X, "log_density")

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        mixture = self._fitted_mixture()
        tally = partial(_evidence, fitted_gaussians(mixture), self.device)
        return total(self, X, sample_weight, mixture.means_.dtype, tally)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-density per row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        log_likelihood : float
        """
        evidence, n_rows = self._log_likelihood(X, sample_weight)
        return evidence / n_rows

    def _n_parameters(self) -> int:
        mixture = self._mixture()
        return n_parameters(covariance_type(mixture.covariance_type), *mixture.means_.shape)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion; lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        aic : float
        """
        evidence, n_rows = self._log_likelihood(X, sample_weight)
        checks.check_counts(sample_weight, n_rows)
        return -2 * evidence + 2 * self._n_parameters()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion; lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts; their sum is the sample size.

        Returns
        -------
        bic : float
        """
        evidence, n_rows = self._log_likelihood(X, sample_weight)
        checks.check_counts(sample_weight, n_rows)
        return -2 * evidence + self._n_parameters() * float(np.log(n_rows))

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows from the mixture, in random order.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, default=None
            None uses the estimator's `random_state`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
            The component that each row came from.
        """
        check_is_fitted(self)
        count = checks.check_integer("n_samples", n_samples, 1)
        random = checks.generator(self.random_state if random_state is None else random_state)
        mixture = self._mixture()
        weights, means, _ = fitted_gaussians(mixture)
        covariances = fitted_matrices(mixture, "covariances_")
        return draw_mixture(weights, means, covariances, count, random)
