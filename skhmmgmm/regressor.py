"""The conditional hidden Markov model for continuous outcomes and counts."""

from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data import targets
from skhmmgmm._data.dask_table import stand_in
from skhmmgmm._data.history import learn_outcome_map
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.part import check_weights
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.checks import check_choice
from skhmmgmm._estimator.hmm_base import BaseHMM
from skhmmgmm._estimator.mixture_input import check_covariances, covariance_type
from skhmmgmm._estimator.scores import Errors, r_squared, sum_errors
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.families.gaussian import Gaussian
from skhmmgmm._model.families.poisson import Poisson
from skhmmgmm._model.quantiles import predictive_quantiles
from skhmmgmm._model.regression import join
from skhmmgmm._runtime.arrays import Array, to_numpy
from skhmmgmm.stream import RegressorStream


class ConditionalHMMRegressor(RegressorMixin, BaseHMM):
    """Hidden Markov model with a linear or Poisson regression in each state.

    With no inputs it is a plain Gaussian or Poisson HMM. Below, K is `n_components`,
    M the number of outputs (1 for a 1-D y), and D the number of features of each part.

    Parameters
    ----------
    n_components : int, default=2
        The number of hidden states.
    family : {"gaussian", "poisson"}, default="gaussian"
        Linear regressions with Gaussian noise, or counts with a log link.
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

    emission_coef_: Array
    emission_intercept_: Array
    emission_covariance_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        family: str = "gaussian",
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

    @classmethod
    def from_parameters(
        cls,
        X: Any,
        *,
        start_intercept: Any = None,
        start_coef: Any = None,
        transition_intercept: Any = None,
        transition_coef: Any = None,
        emission_intercept: Any = None,
        emission_coef: Any = None,
        emission_covariance: Any = None,
        **parameters: Any,
    ) -> Self:
        """Make a fitted model from its coefficients.

        Parameters
        ----------
        X : table or stack
            Only fixes the columns.
        start_intercept, start_coef, transition_intercept, transition_coef, \
                emission_intercept, emission_coef : array-like, default=None
            Shaped like the fitted attributes; one that is left out is zero.
        emission_covariance : array-like, default=None
            Shaped like the fitted attribute; the Gaussian family needs it.
        **parameters
            Any of the constructor's. `n_components` follows from the arrays.

        Returns
        -------
        model : ConditionalHMMRegressor
            With one output, it takes and gives a 1-D y.
        """
        given = dict(locals())
        return cls._from_arrays(stand_in(X), given, parameters)

    def _is_poisson(self) -> bool:
        return bool(check_choice("family", self.family, ("gaussian", "poisson")) == "poisson")

    def _learn_targets(
        self, columns: list[Any], has_output_axis: bool, n_rows: int
    ) -> list[Array]:
        self._has_output_axis = has_output_axis
        self._emission_kind = [self.family, self.covariance_type]
        if self._is_poisson():
            self.__dict__.pop("emission_covariance_", None)
        return [self._encode(column, output) for output, column in enumerate(columns)]

    def _identity(self) -> list[Any]:
        return super()._identity() + self._emission_kind

    def _learn_history(self, column: Any, targets: Array, output: int, order: Order) -> Any:
        return learn_outcome_map(column, targets, order) | {"is_count": self._is_poisson()}

    def _same_history(self, output: int) -> dict[str, Any]:
        return {"scale": 1.0, "shift": 0.0, "is_count": self._is_poisson()}

    def _encode(self, column: Any, output: int) -> Array:
        return targets.outcomes(column, self._emission_kind[0] == "poisson")

    def _decode_targets(self, targets: Array) -> Array:
        return targets.astype(np.int64) if self._emission_kind[0] == "poisson" else targets

    def _families(self, means: Array, deviations: Array) -> list[Family]:
        family, kind = self._emission_kind
        if family == "poisson":
            return [Poisson(means)]
        return [Gaussian(covariance_type(kind), means, deviations)]

    def _emissions(self) -> tuple[Arrays, ...]:
        coef, (family, kind) = (
            join(self.emission_intercept_, self.emission_coef_),
            self._emission_kind,
        )
        if family == "poisson":
            return ((coef,),)
        return (
            (
                coef,
                covariance_type(kind).from_public(self.emission_covariance_, self.n_outputs_),
            ),
        )

    def _emission_attributes(self, emissions: tuple[Arrays, ...]) -> dict[str, Any]:
        ((coef, *covariances),) = emissions
        attributes = {
            "emission_intercept_": coef[..., 0].copy(),
            "emission_coef_": coef[..., 1:].copy(),
        }
        if covariances:
            kind = covariance_type(self.covariance_type)
            attributes["emission_covariance_"] = kind.to_public(*covariances).copy()
        return attributes

    def _given_emissions(self, given: dict[str, Any]) -> tuple[Arrays, ...]:
        shown = given[
            "emission_coef" if given["emission_intercept"] is None else "emission_intercept"
        ]
        self.n_outputs_ = (*np.shape(shown), 1, 1)[1]
        self._has_output_axis = self.n_outputs_ > 1
        self._emission_kind = [self.family, self.covariance_type]
        shape = self.n_components, self.n_outputs_
        coef, covariances = (
            self._given(given, "emission", shape, 2),
            given["emission_covariance"],
        )
        if self._is_poisson() != (covariances is None):
            raise ValueError("Give emission_covariance if, and only if, family is 'gaussian'.")
        if self._is_poisson():
            return ((coef,),)
        kind = covariance_type(self.covariance_type)
        return ((coef, check_covariances("emission_covariance", covariances, kind, *shape)),)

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
        return self._shaped(self._rows(X, y, "mean"))

    def predict_interval(self, X: Any, y: Any = None, *, coverage: float = 0.95) -> Array:
        """Return central intervals for each row's outcome, given those before it.

        They are quantiles of the mixture over states, and take the parameters as
        known. For counts they are whole numbers, and cover at least `coverage`.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps), default=None
            As in `predict`.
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
        return self._per_row(partial(type(self)._quantiles, levels=levels), X, y)[0]

    def _quantiles(self, sequences: Sequences, _: Any, levels: Any) -> list[Array]:
        shares = to_numpy(self._core_rows(sequences, "predicted"))
        on_host, arrays = sequences._replace(X=to_numpy(sequences.X)), self._emissions()[0]
        limits = predictive_quantiles(*self._fitted(), arrays, on_host, shares, levels)
        return [limits if self._has_output_axis else limits[:, 0]]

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
        return self._shaped(self._tables(X, "emission"))

    def stream(self) -> RegressorStream:
        """Return a filter that follows one sequence live, in constant memory.

        Returns
        -------
        stream : RegressorStream
            Call its `predict(x)` for the next row, and then `update(x, y)`.
        """
        return RegressorStream(self._snapshot())

    def _target_names(self, outputs: list[Any]) -> list[list[Any]]:
        return [outputs]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R^2 of `predict(X)` where y is known, averaged over outputs.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)
            It is not used as history.
        sample_weight : array-like shaped like one output of y, default=None

        Returns
        -------
        score : float
        """
        parts = self._tallies(type(self)._errors, X, y=y, sample_weight=sample_weight)
        return float(np.mean([r_squared(output) for output in zip(*parts, strict=True)]))

    def _errors(self, table: Table, y: Any, sample_weight: Any) -> list[Errors]:
        means = to_numpy(self._core_rows(self._sequences(table, None), "mean"))
        columns = self._target_columns(y, table)
        weights = check_weights(sample_weight, table.leading)
        return [
            sum_errors(targets.outcomes(column, is_count=False), mean, weights)
            for column, mean in zip(columns, means.T, strict=True)
        ]
