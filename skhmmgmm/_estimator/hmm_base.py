"""The base class of both HMM estimators: it checks parameters, and delegates."""

import fnmatch
from abc import ABCMeta, abstractmethod
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import HMMData, TableOutput
from skhmmgmm._data import training
from skhmmgmm._data.reader import Reader
from skhmmgmm._data.schema import DECLARE_ORDER, Schema, declare_schema
from skhmmgmm._data.source import Source, header_of, open_source
from skhmmgmm._data.targets import column_names, output_names, require_y
from skhmmgmm._data.times import GAP_POLICIES
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.coef_table import coef_table
from skhmmgmm._estimator.hmm_checks import check_mask, check_start
from skhmmgmm._estimator.hmm_fit import check_search, fit_parameters
from skhmmgmm._estimator.hmm_given import count_given_states, given_attributes
from skhmmgmm._estimator.hmm_inference import FittedHMM, RowMethod, require_transitions
from skhmmgmm._estimator.hmm_model import core_model, family_of, fitted_mask
from skhmmgmm._estimator.hmm_stored import upgraded
from skhmmgmm._estimator.progress import callback_data
from skhmmgmm._runtime.arrays import Array, add_up
from skhmmgmm.exceptions import NoTransitionsWarning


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
        require_y(self, y)
        mask = check_mask(self.n_components, self.transition_mask)
        check_search(self)
        checks.check_integer("verbose", self.verbose, 0)
        is_warm = checks.check_choice("warm_start", self.warm_start, (True, False))
        is_warm = is_warm and self.__sklearn_is_fitted__()
        earlier = dict(vars(self)) if is_warm else None
        identity = self._identity(len(self.start_intercept_)) if is_warm else None

        data = self._learn_data(X, y, known_states, mask, reset=not is_warm)
        if is_warm and identity != self._identity(len(mask)):
            raise ValueError(
                "The states, features, classes or outputs changed since the last fit, so "
                "it cannot be continued. Restore them, or use warm_start=False."
            )
        self._settings["start"], start = check_start(self.start, mask, self._schema)
        for name in fnmatch.filter(vars(self), "emission_*_"):  # families have different ones
            delattr(self, name)
        callbacks, has_known = callback_data(self, X, y, params), known_states is not None
        fit_parameters(self, data, mask, start, has_known, earlier, callbacks)
        if self._schema["form"] == "bare" and len(mask) > 1:
            checks.warn(
                "X is a bare table, so its rows count as independent and no transitions "
                f"were learned: the model is a mixture of regressions. {DECLARE_ORDER}",
                NoTransitionsWarning,
            )
        return self

    def _learn_data(self, X: Any, y: Any, known: Any, mask: NDArray, reset: bool) -> HMMData:
        """Learn what X's columns and y are, and hand them to a core."""
        self._take_settings()
        names = column_names(y, [] if reset else self._schema["output_names"])
        source = open_source(X, stacks=True, y=y, known_states=known)
        source.header.check_columns(self, reset)
        declared = declare_schema(self.get_params(deep=False), source.header)
        declared["output_names"] = names
        parts = training.sorted_parts(source, declared)
        family, classes = (
            family_of(self._settings),
            getattr(self, "classes", None),
        )
        self._schema = training.learn_schema(parts, declared, family, classes)
        self._describe_outputs()
        return hold_sequences(training.keep_sequences(parts, self._reader(), mask), self.device)

    def _take_settings(self) -> None:
        checks.check_choice("gaps", self.gaps, GAP_POLICIES)
        alpha = checks.check_real("alpha", self.alpha)
        self._settings = self._emission_settings() | {"alpha": alpha}

    def _describe_outputs(self) -> None:
        self.n_outputs_ = self._schema["n_outputs"]
        if classes := self._schema["classes"]:
            self.classes_ = list(classes) if self._schema["has_output_axis"] else classes[0]

    def _identity(self, n_states: int) -> list[Any]:
        """Return what must stay the same for a fit to be continued."""
        schema, settings = self._schema, self._settings
        arrays = [schema["features"][part] for part in schema["parts"]] + schema["classes"]
        sizes = [n_states, schema["n_outputs"], settings["family"], settings["covariance_type"]]
        return sizes + [array.tolist() for array in arrays]

    @classmethod
    def _from_arrays(cls, X: Any, given: dict[str, Any], parameters: dict[str, Any]) -> Self:
        for name in fnmatch.filter(parameters, "emission_*"):
            if name != "emission_features":  # a family's further array
                given[name] = parameters.pop(name)
        model = cls(**count_given_states(given) | parameters)
        mask = check_mask(model.n_components, model.transition_mask)
        header = header_of(X, stacks=True)
        header.check_columns(model, reset=True)
        model._take_settings()
        model._schema = declare_schema(model.get_params(deep=False), header, "any")
        for name, value in given_attributes(model, given, mask).items():
            setattr(model, name, value)
        model._describe_outputs()
        if model._schema["previous"]:
            model._schema["history"] = [c.identity_history() for c in model._reader().codecs]
        return model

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

    def _per_row(self, X: Any, y: Any, method: RowMethod, *arguments: Any) -> Array:
        source = training.whole_sequences(self._open(X, y=y), self._schema)
        return self._fitted().per_row(source, "history", method, *arguments)

    def _tables(self, X: Any, output: TableOutput) -> Array:
        source = self._open(X)
        return self._fitted().per_row(source, "inputs", FittedHMM.tables, output)

    def _tallies(self, X: Any, y: Any, method: Any, sample_weight: Any = None) -> list[Any]:
        """Return what a method of `FittedHMM` finds for each part of the data."""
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

    def _copy_for_stream(self) -> Self:
        self._require_transitions()
        return deepcopy(self).set_callbacks()

    def log_likelihood(self, X: Any, y: Any, *, per_row: bool = False) -> Any:
        """Return the log-likelihood of y given X.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)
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
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps), default=None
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
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps), default=None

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
        y, states = self._fitted().sample(source, random)
        return y, states

    def aic(self, X: Any, y: Any) -> float:
        """Return Akaike's information criterion; lower is better.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)

        Returns
        -------
        aic : float
        """
        return -2 * self._evidence(X, y)[0] + 2 * self._n_parameters

    def bic(self, X: Any, y: Any) -> float:
        """Return the Bayesian information criterion; lower is better.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)
            The sample size is the number of rows in which it is not missing.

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
        parts = training.sorted_parts(
            self._open(X, y=y, known_states=known_states), self._schema
        )
        kept = training.keep_sequences(parts, self._reader(), fitted_mask(self))
        data = hold_sequences(kept, self.device, double=True)  # for differences of gradients
        outputs = output_names(y, self.n_outputs_)
        return coef_table(self, outputs, data, known_states is not None)
