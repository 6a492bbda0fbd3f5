"""What a fitted mixture can tell about rows, for every estimator that holds one."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.mixture import Gaussians, HeldRows, RowOutput
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import per_row, total
from skhmmgmm._estimator.mixture_state import (
    fitted_dtype,
    fitted_gaussians,
    fitted_kind,
    stored_parameters,
)
from skhmmgmm._model.gaussian_draws import draw_mixture
from skhmmgmm._model.mixture import n_parameters
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._search.mixture_rows import WeightSums, weight_sums


def _evidence(gaussians: Gaussians, held: HeldRows) -> tuple[float, float]:
    return held.log_likelihood(gaussians), held.total_weight


def _evidence_and_sums(gaussians: Gaussians, held: HeldRows) -> tuple[float, WeightSums]:
    return held.log_likelihood(gaussians), weight_sums(held)


class MixtureMethods(DensityMixin, BaseEstimator):
    """The prediction methods. `_mixture` is the fitted `GaussianMixtureEM`."""

    device: str
    random_state: Any
    _weight_type = "auto"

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
        compute = methodcaller("rows", fitted_gaussians(mixture), output)
        return per_row(self, X, self.device, fitted_dtype(mixture), compute)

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

    def _total(self, tally: Callable[..., Any], X: Any, sample_weight: Any) -> Any:
        mixture = self._fitted_mixture()
        tally = partial(tally, fitted_gaussians(mixture))
        return total(self, X, sample_weight, fitted_dtype(mixture), tally)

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
        evidence, n_rows = self._total(_evidence, X, sample_weight)
        return evidence / n_rows

    def _n_parameters(self) -> int:
        mixture = self._mixture()
        return n_parameters(fitted_kind(mixture), *np.shape(mixture.means_))

    def _deviance(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """Return -2 log L for as many rows as the weights count as, and that number."""
        evidence, sums = self._total(_evidence_and_sums, X, sample_weight)
        if self._weight_type == "frequency":
            checks.check_counts(sums.total)
        n_rows = sums.sample_size(self._weight_type)
        return -2 * evidence * (n_rows / sums.total), n_rows

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion; lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            As in `bic`.

        Returns
        -------
        aic : float
        """
        deviance, _ = self._deviance(X, sample_weight)
        return deviance + 2 * self._n_parameters()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion; lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            Whole numbers are counts. Any others are sampling weights, whose scale changes
            nothing: the sample size is sum(w)^2 / sum(w^2). `GaussianMixtureIC` follows
            its `weight_type`.

        Returns
        -------
        bic : float
        """
        deviance, n_rows = self._deviance(X, sample_weight)
        return deviance + self._n_parameters() * float(np.log(n_rows))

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
        return draw_mixture(fitted_kind(mixture), *stored_parameters(mixture), count, random)
