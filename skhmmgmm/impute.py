"""Filling missing values from a Gaussian mixture."""

from functools import partial
from operator import methodcaller
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._data.source import open_source
from skhmmgmm._data.table import copy_columns
from skhmmgmm._estimator.checks import check_choice, fitting, generator
from skhmmgmm._estimator.mixture_input import per_row
from skhmmgmm._estimator.mixture_state import (
    fitted_covariances,
    fitted_dtype,
    fitted_gaussians,
    fitted_kind,
)
from skhmmgmm._model.gaussian_draws import draw_missing
from skhmmgmm._runtime.arrays import Array, is_dask
from skhmmgmm.mixture import GaussianMixtureEM


class GaussianMixtureImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill missing values (NaN) given the rest of their row, under a Gaussian mixture.

    Parameters
    ----------
    mixture : GaussianMixtureEM or GaussianMixtureIC, default=None
        A clone of it is fitted to the incomplete data; wrap a fitted one in
        `FrozenEstimator` to use it as it is. None is a single Gaussian.
    sample_posterior : bool, default=False
        Draw them from their conditional distribution instead of using its mean.
        For multiple imputation, transform several times.
    random_state : int, RandomState or Generator, default=None
        Seeds the draws, and the mixture's starts if that has no seed. With
        an int every call draws the same; use different ones, or a generator.

    Attributes
    ----------
    mixture_ : estimator
        The fitted mixture.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> import numpy as np
    >>> from skhmmgmm import GaussianMixtureImputer
    >>> X = np.array([[0, 0.1], [1, 1.9], [2, 3.9], [3, 6.1], [4, np.nan]])
    >>> GaussianMixtureImputer().fit_transform(X)[-1].round(2)
    array([4., 8.])
    """

    def __init__(
        self,
        mixture: Any = None,
        *,
        sample_posterior: bool = False,
        random_state: Any = None,
    ) -> None:
        self.mixture = mixture
        self.sample_posterior = sample_posterior
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "mixture_" in state:  # 0.1.0 did not store the fitted choice
            state = {"_draws": state["sample_posterior"]} | state
        super().__setstate__(state)

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        self._draws = check_choice("sample_posterior", self.sample_posterior, (True, False))
        mixture = GaussianMixtureEM() if self.mixture is None else self.mixture
        if not hasattr(mixture, "_mixture"):
            raise TypeError(
                f"mixture must be a GaussianMixtureEM or GaussianMixtureIC; got {mixture!r}."
            )
        mixture = clone(mixture)
        if mixture.get_params().get("random_state", 0) is None:
            mixture.set_params(random_state=self.random_state)
        self.mixture_ = mixture.fit(X, None, sample_weight=sample_weight)
        copy_columns(mixture, self)
        if isinstance(mixture, FrozenEstimator):  # it has not looked at X
            self.n_features_in_ = np.shape(mixture._mixture().means_)[1]
            open_source(X).header.check_columns(self, reset=False)
        return self

    def transform(self, X: Any) -> Array:
        """Return a copy of X with its missing values filled; the others stay exactly.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        filled : array of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        mixture = self.mixture_._mixture()
        gaussians, random = fitted_gaussians(mixture), None
        compute: Any = methodcaller("rows", gaussians, "filled")
        if self._draws:
            compute = partial(
                draw_missing, fitted_kind(mixture), gaussians, fitted_covariances(mixture)
            )
            random = generator(self.random_state)
        if is_dask(X):
            self._require_default_output()
        return per_row(self, X, self.mixture_.device, fitted_dtype(mixture), compute, random)

    def _require_default_output(self) -> None:
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (chosen or get_config()["transform_output"]) != "default":
            raise ValueError(
                "X is a Dask collection, which a pandas or Polars output would gather. Use "
                "set_output(transform='default'), and dask.dataframe.from_dask_array on "
                "the result."
            )
