"""The Gaussian mixture."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.callback import CallbackSupportMixin

from skhmmgmm._backends.mixture import MixtureData
from skhmmgmm._estimator.checks import fitting, generator, warn
from skhmmgmm._estimator.mixture_input import check_trainable, read_rows, read_settings
from skhmmgmm._estimator.mixture_methods import MixtureMethods
from skhmmgmm._estimator.mixture_state import (
    check_continuable,
    fitted_attributes,
    fitted_dtype,
    stored_model,
    stored_parameters,
    stored_stream,
    stream_attributes,
    upgraded_stream,
)
from skhmmgmm._estimator.progress import CallbackData, callback_data, run_fit
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.halving import settle
from skhmmgmm._search.mixture import MixtureSearch, MixtureSettings
from skhmmgmm._search.mixture_starts import StartingRows
from skhmmgmm._search.online import Refit, Stream, online_step
from skhmmgmm.exceptions import DegenerateWarning


class GaussianMixtureEM(CallbackSupportMixin, MixtureMethods):
    """Gaussian mixture, fitted by EM: a drop-in for scikit-learn's `GaussianMixture`.

    It also takes weights, missing values (NaN) and streams, and its defaults look for
    the best optimum and are free of units.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix per component, one shared matrix, a variance per component and
        feature, or a variance per component.
    tol : float, default=1e-7
        Stop when the estimated remaining gain in log-likelihood per row is below this.
    reg_covar : "auto" or float, default="auto"
        "auto" holds covariances above a floor, far below the spread within the
        tightest cluster. A float is added to the diagonals, as in scikit-learn.
    max_iter : int, default=1000
        The most iterations of any one start.
    n_init : "auto" or int, default="auto"
        How many starts are compared. "auto" is 6 to 48, on raw and standardised columns.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}, \
            default="kmeans"
        How starts are made. With `n_init="auto"`, "kmeans" mixes in the next two.
    weights_init : array-like of shape (n_components,), default=None
    means_init : array-like of shape (n_components, n_features), default=None
        If given, there is one start; the rows nearest each mean supply the weights and
        covariances that are not given.
    precisions_init : array-like, default=None
        Shaped like `precisions_`.
    random_state : int, RandomState or Generator, default=None
    warm_start : bool, default=False
        Whether `fit` continues from the fitted parameters.
    verbose : int, default=0
        1 prints every `verbose_interval` iterations, 2 every one.
    verbose_interval : int, default=10
    device : str, default="auto"
        "cpu", "cuda", "cuda:1" or "torch:cpu". "auto" runs a CUDA tensor where it lies
        and anything else on the CPU.
    accelerate : bool, default=True
        Extrapolate EM's steps where that raises the likelihood. False is plain EM.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        In decreasing order, unless given parameters or a stream fix the order.
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components, n_features, n_features) if "full", (n_features,
        n_features) if "tied", (n_components, n_features) if "diag" and
        (n_components,) if "spherical".
    degenerate_ : ndarray of shape (n_components,)
        True for a component that collapsed and is held at the floor.
    converged_ : bool
        Whether EM converged on all the rows. False once `partial_fit` has added to earlier
        ones, which cannot be revisited.
    n_iter_ : int
        Iterations of the winning start.
    lower_bound_ : float
        The mean log-likelihood per row before the last update.
    lower_bounds_ : list of float
        That value at each iteration.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Notes
    -----
    A model whose `weights_`, `means_`, `covariances_` and, if you like,
    `precisions_cholesky_` are set by hand predicts, samples and can be a warm start.

    References
    ----------
    Dempster, Laird and Rubin (1977). Maximum likelihood from incomplete data via the EM
    algorithm. Journal of the Royal Statistical Society B, 39(1), 1-38.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhmmgmm import GaussianMixtureEM
    >>> X = load_iris().data
    >>> round(GaussianMixtureEM(3, random_state=0).fit(X).score(X) * len(X), 2)
    -180.19
    """

    means_: NDArray
    degenerate_: NDArray
    _stream: dict[str, Any]

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-7,
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        device: str = "auto",
        accelerate: bool = True,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.device = device
        self.accelerate = accelerate

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_stream" in state:  # 0.1.0 did not store the fitted type
            state = {"_covariance_type": state["covariance_type"]} | state
        super().__setstate__(state)
        if "early_rows" in state.get("_stream", ()):
            self._stream = upgraded_stream(self)

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Estimate the parameters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing value, which is integrated out.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            Metadata that callbacks request, such as `X_val` (scikit-learn 1.10 on).

        Returns
        -------
        self
        """
        shown = callback_data(self, X, y, params, sample_weight)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        self._fit(shown, *self._read(X, sample_weight, is_warm), is_warm)
        self._warn_if_degenerate()
        return self

    def _read(
        self, X: Any, sample_weight: Any, continues: bool
    ) -> tuple[MixtureData, MixtureSettings]:
        dtype = fitted_dtype(self) if continues else None
        data = read_rows(self, X, sample_weight, self.device, dtype)
        settings = read_settings(self, data.shape[1])
        if continues:
            check_continuable(self, settings)
        return data, settings

    def _fit(
        self,
        shown: CallbackData,
        data: MixtureData,
        settings: MixtureSettings,
        is_warm: bool,
        rival: Any = None,
    ) -> Ascent:
        """Fit; `rival` holds parameters that compete with the starts."""
        check_trainable(self, data, settings.n_components)
        rows = StartingRows(data, settings.n_components, generator(self.random_state))
        search = MixtureSearch(rows, settings)
        start = stored_parameters(self) if is_warm else None
        sort = all(value is None for value in (start, *settings.given))
        previous = getattr(self, "_recent_bounds", [])

        def best_run() -> Ascent:
            if start is not None:
                return search.resumed(start, previous)
            if rival is None:
                return search.best_run()
            runs = search.resumed(rival), search.best_run()
            return min((settle(run, settings.limits) for run in runs), key=Ascent.rank_key)

        return run_fit(
            self,
            shown,
            best_run,
            settings.limits,
            lambda run, converged: fitted_attributes(run, converged, sort, self.max_iter),
        )

    def _warn_if_degenerate(self) -> None:
        if self.degenerate_.any():
            warn(
                f"Components {np.flatnonzero(self.degenerate_).tolist()} collapsed onto "
                "a few points or a flat subspace and are held at the covariance floor; "
                "see degenerate_. Unless such point masses are real, use fewer "
                "components, or drop constant and collinear columns.",
                DegenerateWarning,
            )

    @fitting
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Learn from one more batch. Batches may come in any order, and follow `fit`.

        The model keeps a summary of bounded size. A batch that resembles the earlier ones
        is a step of online EM. When the stream drifts, the mixture is fitted afresh to the
        summary and the batch, so a late cluster gets a component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The first batch needs at least `n_components` rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
        **params : dict
            As in `fit`.

        Returns
        -------
        self
        """
        shown = callback_data(self, X, y, params, sample_weight)
        is_first = not self.__sklearn_is_fitted__()
        batch, settings = self._read(X, sample_weight, not is_first)
        if is_first:
            self._refit(shown, batch, settings, None)
        elif not hasattr(self, "_stream"):  # parameters set by hand
            self._fit(shown, batch, settings, is_warm=True)
        else:
            stream = stored_stream(self, settings.ridge)
            if step := online_step(stream, batch, generator(self.random_state)):
                stream, self.lower_bound_ = step
                self.__dict__.update(stream_attributes(stream))
                self.lower_bounds_ = [self.lower_bound_]
                self.n_iter_: int = self.n_iter_ + 1
            else:
                # A summary is less exact than this.
                limits = settings.limits._replace(tol=max(settings.limits.tol, 1e-5))
                self._refit(shown, batch, replace(settings, limits=limits), stream)
            self.converged_ = False  # the earlier rows are gone, so no one can tell
        self._warn_if_degenerate()
        return self

    def _refit(
        self,
        shown: CallbackData,
        batch: MixtureData,
        settings: MixtureSettings,
        stream: Stream | None,
    ) -> None:
        refit = Refit(stream, batch, generator(self.random_state))
        rival = None if stream is None else stored_parameters(self)
        self._fit(shown, refit.data, settings, is_warm=False, rival=rival)
        stream = refit.conclude(*stored_model(self, settings.ridge))
        self.__dict__.update(stream_attributes(stream))
