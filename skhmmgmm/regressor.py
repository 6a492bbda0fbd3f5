"""The conditional hidden Markov model for continuous outcomes and counts."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from skhmmgmm._data.schema import like_y
from skhmmgmm._estimator import scores
from skhmmgmm._estimator.hmm_base import BaseHMM
from skhmmgmm._estimator.hmm_inference import FittedHMM
from skhmmgmm._estimator.hmm_model import check_family
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families import Family
from skhmmgmm.stream import RegressorStream


class ConditionalHMMRegressor(RegressorMixin, BaseHMM):
    """Hidden Markov model with a linear or Poisson regression in each state.

    With no inputs it is a plain Gaussian or Poisson HMM. Below, K is `n_components`,
    M the number of outputs (1 for a 1-D y), and D the number of features of each part.

    Parameters
    ----------
    n_components : int, default=2
        The number of hidden states.
    family : {"gaussian", "poisson"} or Family, default="gaussian"
        Linear regressions with Gaussian noise, or counts with a log link. For any other
        outcome, subclass `skhmmgmm.families.Family`.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        Of the Gaussian noise, as in `GaussianMixtureEM`. "tied" is one covariance for
        all states.
    sequence_col, time_col, gaps : see `ConditionalHMMClassifier`
    previous_label_col : column or list of columns, default=None
        Holds the previous row's outcome (a column for each output). Predictions then
        use the outcomes' history even where no y is passed.
    start, start_features, transition_features, emission_features : \
            see `ConditionalHMMClassifier`
    alpha : float, default=1.0
        The precision of the prior on the coefficients of standardised inputs,
        and for the Gaussian family of standardised y. 0 is maximum likelihood.
    transition_mask, n_init, max_iter, tol, warm_start, device, random_state, verbose \
            : see `ConditionalHMMClassifier`

    Attributes
    ----------
    emission_coef_ : ndarray of shape (K, M, D)
    emission_intercept_ : ndarray of shape (K, M)
        Of the mean, or for counts of its logarithm, in the units of X and y.
    emission_covariance_ : ndarray
        For the Gaussian family: of shape (K, M, M) if "full", (M, M) if "tied",
        (K, M) if "diag" and (K,) if "spherical".
    start_coef_, start_intercept_, transition_coef_, transition_intercept_, \
            log_likelihood_, objective_history_, converged_, n_iter_, n_outputs_, \
            n_features_in_, feature_names_in_ : see `ConditionalHMMClassifier`

    Examples
    --------
    >>> import numpy as np
    >>> from skhmmgmm import ConditionalHMMRegressor
    >>> y = np.repeat([0.0, 5.0], [300, 200]) + np.random.RandomState(0).randn(500)
    >>> no_inputs = np.empty((1, 500, 0))
    >>> model = ConditionalHMMRegressor(2, random_state=0).fit(no_inputs, y[None])
    >>> abs(model.emission_intercept_.ravel().round())
    array([0., 5.])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        family: str | Family = "gaussian",
        covariance_type: str = "full",
        sequence_col: Any = None,
        time_col: Any = None,
        gaps: str = "raise",
        previous_label_col: Any = None,
        start: Any = "auto",
        start_features: Any = None,
        transition_features: Any = "all",
        emission_features: Any = "all",
        alpha: float = 1.0,
        transition_mask: Any = None,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        warm_start: bool = False,
        device: str = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.covariance_type = covariance_type
        self.sequence_col = sequence_col
        self.time_col = time_col
        self.gaps = gaps
        self.previous_label_col = previous_label_col
        self.start = start
        self.start_features = start_features
        self.transition_features = transition_features
        self.emission_features = emission_features
        self.alpha = alpha
        self.transition_mask = transition_mask
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _emission_settings(self) -> dict[str, Any]:
        return {"family": check_family(self.family), "covariance_type": self.covariance_type}

    def predict(self, X: Any, y: Any = None) -> Array:
        """Return each row's expected outcome, given only the outcomes before it.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps), default=None
            The outcomes that are known; a tail of NaN gives a multi-step forecast.
            Without y none is, except through `previous_label_col`.

        Returns
        -------
        mean : array of shape (n_rows,) or (n_sequences, n_steps)
            With a further axis if y had one in `fit`.
        """
        return like_y(self._per_row(X, y, FittedHMM.rows, "mean"), self._schema)

    def predict_interval(self, X: Any, y: Any = None, *, coverage: float = 0.95) -> Array:
        """Return central intervals for each row's outcome, given those before it.

        They are quantiles of the mixture over states, and take the parameters as
        known. For counts they are whole numbers, and cover at least `coverage`.

        Parameters
        ----------
        X, y : as in `predict`
        coverage : float, default=0.95
            Between 0 and 1.

        Returns
        -------
        interval : array shaped like `predict`'s result, with a last axis of size 2
            The lower and the upper limit.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(
                f"coverage must lie between 0 and 1, such as 0.95; got {coverage!r}."
            )
        levels = (1 - coverage) / 2, (1 + coverage) / 2
        return self._per_row(X, y, FittedHMM.quantiles, levels)

    def emission_mean(self, X: Any) -> Array:
        """Return each state's expected outcome at each row.

        Parameters
        ----------
        X : table or stack
            Its order is not used.

        Returns
        -------
        mean : array of shape (n_rows, K) or (n_sequences, n_steps, K)
            With a further axis if y had one in `fit`.
        """
        return like_y(self._tables(X, "emission"), self._schema)

    def stream(self) -> RegressorStream:
        """Return a filter that follows one sequence live, in constant memory.

        Returns
        -------
        stream : RegressorStream
            Call its `predict(x)` for the next row, and then `update(x, y)`.
        """
        return RegressorStream(self)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R^2 of `predict(X, y)` where y is known, averaged over outputs.

        Each row is predicted from the outcomes before it. One that the family rules out
        counts in the errors, and tells later rows nothing.

        Parameters
        ----------
        X, y : as in `fit`
        sample_weight : array-like shaped like one output of y, default=None

        Returns
        -------
        score : float
        """
        outputs = zip(*self._tallies(X, y, scores.sum_errors, sample_weight), strict=True)
        return float(np.mean(list(map(scores.r_squared, outputs))))
