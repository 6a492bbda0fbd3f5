"""The base class of both HMM estimators: their public methods, which delegate."""

from abc import ABCMeta, abstractmethod
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._data import training
from skhmmgmm._data.reader import Needs, Reader
from skhmmgmm._data.schema import Schema
from skhmmgmm._data.source import Source, open_source
from skhmmgmm._data.targets import output_names, require_y
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.coef_table import coef_table
from skhmmgmm._estimator.hmm_fit import fit_hmm
from skhmmgmm._estimator.hmm_given import given_model
from skhmmgmm._estimator.hmm_inference import FittedHMM, require_transitions
from skhmmgmm._estimator.hmm_model import core_model, family_of, fitted_mask
from skhmmgmm._estimator.hmm_stored import upgraded
from skhmmgmm._runtime.arrays import Array, add_up


class BaseHMM(CallbackSupportMixin, BaseEstimator, metaclass=ABCMeta):
    """What `ConditionalHMMClassifier` and `ConditionalHMMRegressor` share.

    A fitted model reads no parameter but `device` and `random_state`. What it needs of the
    others is in `_schema` and `_settings`, which a fit replaces and nothing changes later.
    """

    # y is a method's own history, so a Pipeline passes it on with no request.
    __metadata_request__predict = {"y": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"y": True}  # noqa: RUF012
    __metadata_request__predict_log_proba = {"y": True}  # noqa: RUF012

    _schema: Schema
    # "family" (None for labels), "covariance_type", "alpha", and the kind of "start".
    _settings: dict[str, Any]

    @abstractmethod
    def _emission_settings(self) -> dict[str, Any]:
        """Check and return the "family" and "covariance_type"."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "start_intercept_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = True
        return tags

    @checks.fitting
    def fit(self, X: Any, y: Any, *, known_states: Any = None, **params: Any) -> Self:
        """Estimate the parameters.

        Parameters
        ----------
        X : table or stack
            A table (n_rows, n_columns), whose rows are in the order that `time_col`
            declares, or else independent; or a stack (n_sequences, n_steps, n_features).
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)
            With a further axis for several outputs. Missing values are summed out.
        known_states : array-like of shape (n_rows,) or (n_sequences, n_steps), \
                default=None
            The state of each row, or -1 where it is unknown.
        **params : dict
            Metadata that callbacks request, such as `X_val` (scikit-learn 1.10 on).

        Returns
        -------
        self
        """
        fit_hmm(self, X, y, known_states, params)
        return self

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
            Shaped like the fitted attributes; one that is left out is zero. With no
            inputs, the intercepts of states and labels are log-probabilities, and may be
            -inf. Labels follow the order of `classes`, which is 0..C-1 by default.
        emission_covariance : array-like, default=None
            Shaped like the fitted attribute; only for a regressor's Gaussian family,
            which needs it.
        **parameters
            Any of the constructor's. `n_components` follows from the arrays.

        Returns
        -------
        model : an estimator of this class
            With one output, it takes and gives a 1-D y.
        """
        return given_model(cls, X, dict(locals()), parameters)

    def _reader(self) -> Reader:
        return Reader(self._schema, family_of(self._settings))

    def _fitted(self) -> FittedHMM:
        return FittedHMM(self._reader(), core_model(self), self.device)

    def _open(self, X: Any, **beside: Any) -> Source:
        """Check that the model is fitted, and that X has its columns."""
        source = open_source(X, stacks=True, **beside)
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        source.header.check_columns(self, reset=False)
        return source

    def _per_row(
        self, X: Any, y: Any, method: Any, *arguments: Any, needs: Needs = "history"
    ) -> Array:
        """Return what a method of `FittedHMM` finds for each row of X."""
        source = self._open(X, y=y)
        if needs != "inputs":
            source = training.whole_sequences(source, self._schema)
        function = partial(self._fitted().apply, needs, method, arguments)
        return source.per_row(function, self.device)[0]

    def _tables(self, X: Any, output: str) -> Array:
        return self._per_row(X, None, FittedHMM.tables, output, needs="inputs")

    def _tallies(self, X: Any, y: Any, method: Any, sample_weight: Any = None) -> list[Any]:
        """Return `method(fitted, part)` for each part of the data."""
        require_y(self, y)
        source = self._open(X, y=y, sample_weight=sample_weight)
        tally = partial(method, self._fitted())
        return training.whole_sequences(source, self._schema).tallies(tally)

    def _evidence(self, X: Any, y: Any) -> tuple[float, int]:
        """Return the total log-likelihood, and the number of rows with a target."""
        return add_up(self._tallies(X, y, FittedHMM.evidence))

    def _require_transitions(self) -> None:
        check_is_fitted(self)
        require_transitions(self._schema, len(self.start_intercept_))

    def log_likelihood(self, X: Any, y: Any, *, per_row: bool = False) -> Any:
        """Return the log-likelihood of y given X.

        Parameters
        ----------
        X, y : as in `fit`
        per_row : bool, default=False
            Whether to return log P(y_t | the past) for each row instead of the total.

        Returns
        -------
        log_likelihood : float, or array of shape (n_rows,) or (n_sequences, n_steps)
            A row is 0 where y is missing, and -inf where y is impossible.
        """
        if not per_row:
            return self._evidence(X, y)[0]
        require_y(self, y)
        return self._per_row(X, y, FittedHMM.rows, "log_likelihood")

    def state_proba(self, X: Any, y: Any = None, *, kind: str) -> Array:
        """Return the probability of each state at each row.

        Parameters
        ----------
        X, y : as in `fit`, but y may be None
        kind : {"predicted", "filtered", "smoothed"}
            Given y before the row, through the row, or all of y. Only "predicted" is
            free of the row's own y, and so safe as a feature for predicting it.

        Returns
        -------
        proba : array of shape (n_rows, K) or (n_sequences, n_steps, K)
        """
        checks.check_choice("kind", kind, ("predicted", "filtered", "smoothed"))
        return self._per_row(X, y, FittedHMM.rows, kind)

    def decode(self, X: Any, y: Any = None) -> Array:
        """Return the likeliest path of states (Viterbi).

        Parameters
        ----------
        X, y : as in `fit`, but y may be None

        Returns
        -------
        states : array of shape (n_rows,) or (n_sequences, n_steps)
        """
        return self._per_row(X, y, FittedHMM.rows, "path")

    def start_proba(self, X: Any) -> Array:
        """Return P(first state), were each row to begin a sequence.

        Parameters
        ----------
        X : table or stack
            Its order is not used.

        Returns
        -------
        proba : array of shape (n_rows, K) or (n_sequences, n_steps, K)
        """
        return self._tables(X, "start")

    def transition_proba(self, X: Any) -> Array:
        """Return P(state j at the row | state i at the row before), at [..., i, j].

        Parameters
        ----------
        X : table or stack
            Its order is not used.

        Returns
        -------
        proba : array of shape (n_rows, K, K) or (n_sequences, n_steps, K, K)
        """
        self._require_transitions()
        return self._tables(X, "transition")

    def sample(self, X: Any, *, random_state: Any = None) -> tuple[Array, Array]:
        """Simulate y and the states for these inputs.

        Parameters
        ----------
        X : table or stack
            Inputs stay as given, also those that were built from an earlier y.
        random_state : int, RandomState or Generator, default=None
            None uses the estimator's `random_state`.

        Returns
        -------
        y, states : arrays of shape (n_rows,) or (n_sequences, n_steps)
        """
        random = checks.generator(self.random_state if random_state is None else random_state)
        source = training.whole_sequences(self._open(X), self._schema)
        y, states = source.per_row(self._fitted().draw, self.device, random)
        return y, states

    def aic(self, X: Any, y: Any) -> float:
        """Return Akaike's information criterion; lower is better.

        Parameters
        ----------
        X, y : as in `fit`

        Returns
        -------
        aic : float
        """
        return -2 * self._evidence(X, y)[0] + 2 * self._n_parameters

    def bic(self, X: Any, y: Any) -> float:
        """Return the Bayesian information criterion; lower is better.

        Parameters
        ----------
        X, y : as in `fit`
            The sample size is the number of rows in which y is not missing.

        Returns
        -------
        bic : float
        """
        total, n_labelled = self._evidence(X, y)
        return -2 * total + self._n_parameters * float(np.log(max(1, n_labelled)))

    def coef_table(self, X: Any, y: Any, *, known_states: Any = None) -> dict[str, NDArray]:
        """Return the coefficients with standard errors, ready for a DataFrame.

        Each row is a contrast in the units of X and y: a first state against state 0, a
        move against staying (if that is forbidden, against the first allowed move), a
        label against the first class. Errors come from the observed information of the
        marginal likelihood, and include the bias that the prior causes. They cost four
        passes per parameter; there may be at most 5,000.

        Parameters
        ----------
        X, y, known_states : as in `fit`
            The training data.

        Returns
        -------
        table : dict of ndarrays of shape (n_contrasts,)
            `part` ("start", "transition" or "emission"); `state`; `target` (the state
            entered, the label or the output); `feature` (or "intercept"); `estimate`,
            `std_error`, `z`, `p_value`, and the 95% interval `lower`, `upper`. All but
            the estimate are NaN where the data do not identify the coefficient, or the
            prior sets it.
        """
        require_y(self, y)
        source = self._open(X, y=y, known_states=known_states)
        parts = training.sorted_parts(source, self._schema)
        kept = training.keep_sequences(parts, self._reader(), fitted_mask(self))
        data = hold_sequences(kept, self.device, double=True)  # for differences of gradients
        outputs = output_names(y, self.n_outputs_)
        return coef_table(self, outputs, data, known_states is not None)
