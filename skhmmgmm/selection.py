"""Choosing a Gaussian mixture by an information criterion."""

from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skhmmgmm._backends.mixture import MixtureData
from skhmmgmm._data.table import copy_columns
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.mixture_input import check_trainable, read_rows, read_settings
from skhmmgmm._estimator.mixture_methods import MixtureMethods
from skhmmgmm._estimator.mixture_state import fitted_attributes
from skhmmgmm._estimator.progress import warn_unconverged
from skhmmgmm._model.covariance import COVARIANCE_TYPES
from skhmmgmm._runtime.threads import run_jobs
from skhmmgmm._search.mixture_rows import WEIGHT_TYPES
from skhmmgmm._search.mixture_starts import StartingRows
from skhmmgmm._search.selection import CRITERIA, Selection
from skhmmgmm.mixture import GaussianMixtureEM


class GaussianMixtureIC(MixtureMethods):
    """Gaussian mixture whose size and covariance type are chosen by BIC, AIC or ICL.

    Every candidate gets a quick fit, and those that could still win a thorough one. The
    criterion that ranks them is adjusted for the data's resolution and for components of
    few rows. So no fit wins by sitting on rounded values, or on a few rows that happen to
    lie flat, while a real point mass gets its component. The fits are maximum likelihood.

    Parameters
    ----------
    n_components : int or list of int, default=9
        The sizes to try; an int means 1 up to it. Sizes above the number of rows are
        left out. If the largest wins, `fit` gives a `ConvergenceWarning`.
    covariance_type : "all", str or list of str, default="all"
        Of "full", "tied", "diag" and "spherical".
    criterion : {"bic", "aic", "icl"}, default="bic"
        ICL is BIC plus twice the entropy of the posteriors, and so favours clusters
        that are well apart.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        What `sample_weight` means in a criterion. Frequencies count rows. The scale of
        sampling weights changes nothing: the sample size is sum(w)^2 / sum(w^2). "auto"
        takes them as frequencies if all are whole numbers.
    n_jobs : int, default=None
        How many candidates are fitted at a time, in threads; -1 is one for each core.
        It does not change the result.
    random_state : int, RandomState or Generator, default=None
    device : str, default="auto"
        As in `GaussianMixtureEM`.

    Attributes
    ----------
    best_estimator_ : GaussianMixtureEM
    best_params_ : dict
        Its `n_components` and `covariance_type`.
    best_index_ : int
        Its place in `results_`.
    results_ : dict of columns of shape (n_candidates,)
        `params`, `param_n_components`, `param_covariance_type`, `log_likelihood`,
        `n_parameters`, `aic`, `bic`, `icl` (if that is the criterion), `adjusted_bic` (or
        `adjusted_aic` or `adjusted_icl`: the number that is ranked), `degenerate` (whether
        a component collapsed) and `rank` (1 is the best). Lower criteria are better; those
        of candidates far from the best come from the quick fit, and may be high.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhmmgmm import GaussianMixtureIC
    >>> GaussianMixtureIC(random_state=0).fit(load_iris().data).best_params_
    {'n_components': 2, 'covariance_type': 'full'}
    """

    def __init__(
        self,
        n_components: Any = 9,
        *,
        covariance_type: Any = "all",
        criterion: str = "bic",
        weight_type: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.criterion = criterion
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device = device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "best_estimator_" in state:  # 0.1.0 did not store the fitted criterion
            state = {"_criterion": state["criterion"]} | state
        super().__setstate__({"weight_type": "auto"} | state)

    def _mixture(self) -> GaussianMixtureEM:
        return self.best_estimator_

    def _grid(self, data: MixtureData) -> list[dict[str, Any]]:
        sizes, types = self.n_components, self.covariance_type
        if isinstance(sizes, Integral | str) or not np.iterable(sizes):
            sizes = range(1, _size(sizes) + 1)
        sizes = sorted(set(map(_size, sizes)))
        if isinstance(types, str) or not np.iterable(types):
            types = COVARIANCE_TYPES if types == "all" else [types]
        if not (sizes and len(types)):
            raise ValueError("n_components or covariance_type is empty. List what to try.")
        check_trainable(self, data, sizes[0])
        sizes = [size for size in sizes if size <= max(sizes[0], data.n_weighted)]
        return [
            {"n_components": size, "covariance_type": name}
            for name, size in product(types, sizes)
        ]

    @checks.fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the candidates and keep the best.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing value, which is integrated out.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts; see `weight_type`.

        Returns
        -------
        self
        """
        criterion = checks.check_choice("criterion", self.criterion, CRITERIA)
        weight_type = checks.check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        data = read_rows(self, X, sample_weight, self.device)
        grid = self._grid(data)
        if weight_type == "frequency":
            checks.check_counts(data.total_weight)
        settings = [
            read_settings(GaussianMixtureEM(**params), data.shape[1]) for params in grid
        ]
        sizes = [params["n_components"] for params in grid]
        rows = StartingRows(data, max(sizes), checks.generator(self.random_state), weight_type)
        selection = Selection(rows, settings, criterion, partial(run_jobs, self.n_jobs))
        candidates, ranking = selection.candidates, selection.ranking()

        self.best_index_, self.best_params_ = ranking[0], grid[ranking[0]]
        self.results_ = {
            "params": grid,
            **{f"param_{key}": np.array([params[key] for params in grid]) for key in grid[0]},
            **{
                key: np.array([fit.results[key] for fit in candidates])
                for key in candidates[0].results
            },
            "rank": np.argsort(ranking) + 1,
        }
        best = GaussianMixtureEM(
            **self.best_params_, random_state=self.random_state, device=self.device
        )
        run, converged, *_ = candidates[self.best_index_]
        best.__dict__.update(fitted_attributes(run, converged, True, best.max_iter))
        copy_columns(self, best)
        self.best_estimator_, self._criterion, self._weight_type = best, criterion, weight_type
        if not converged:
            warn_unconverged(best)
        best._warn_if_degenerate()
        if min(sizes) < best.n_components == max(sizes):
            checks.warn(
                f"The largest size tried, {max(sizes)} components, is the best, so a larger "
                "one may be better still. Increase n_components.",
                ConvergenceWarning,
            )
        return self


def _size(value: Any) -> int:
    return checks.check_integer("n_components", value, 1, checks.MOST_COMPONENTS)
