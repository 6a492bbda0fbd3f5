"""Fitting an HMM estimator, and the uncertainty of the fit."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import HMMData, Sequences
from skhmmgmm._data.layout import DECLARE_ORDER, learn_layout, order_rows
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.table import Table
from skhmmgmm._data.targets import (
    column_names,
    output_names,
    stack_columns,
    target_columns,
    with_known_states,
)
from skhmmgmm._estimator import checks, dask_hmm
from skhmmgmm._estimator.coef_table import tabulate
from skhmmgmm._estimator.hmm_methods import require_y
from skhmmgmm._estimator.hmm_parameters import HMMParameters
from skhmmgmm._estimator.progress import callback_data, run_fit
from skhmmgmm._model.hmm import HMMModel, HMMPoint, count_parameters
from skhmmgmm._model.information import contrasts
from skhmmgmm._model.regression import Scaling
from skhmmgmm._runtime.arrays import Array, is_dask
from skhmmgmm._runtime.threads import single_threaded_blas
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.driver import Limits
from skhmmgmm._search.hmm import HMMSearch
from skhmmgmm.exceptions import DegenerateWarning, NoTransitionsWarning


class BaseHMM(HMMParameters, CallbackSupportMixin, BaseEstimator):
    """What `ConditionalHMMClassifier` and `ConditionalHMMRegressor` share."""

    # y is a method's own history, so a Pipeline passes it on with no request.
    __metadata_request__predict = {"y": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"y": True}  # noqa: RUF012
    __metadata_request__predict_log_proba = {"y": True}  # noqa: RUF012

    alpha: float
    n_init: int | str
    max_iter: int
    tol: float
    warm_start: bool
    verbose: int

    @abstractmethod
    def _learn_targets(
        self, columns: list[Any], has_output_axis: bool, n_rows: int
    ) -> list[Array]:
        """Learn what y's columns, which stand for `n_rows`, are; return target columns."""

    def _check_targets(self, columns: list[Array], order: Order) -> None:
        """Refuse target columns that cannot be what the user meant."""

    @abstractmethod
    def _learn_history(self, column: Any, targets: Array, output: int, order: Order) -> Any:
        """Return how one column of `previous_label_col` maps to an output."""

    @abstractmethod
    def _target_names(self, outputs: list[Any]) -> list[list[Any]]:
        """Name each family's regressions, given the names of y's columns."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 had no `start`, and always learned it.
        added = {"start": "auto"} | ({"_start_kind": "learned"} if "_layout" in state else {})
        super().__setstate__(added | state)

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
        mask = self._mask()
        alpha = checks.check_real("alpha", self.alpha)
        n_init = checks.check_integer("n_init", self.n_init, 1, auto=True)
        max_iter = checks.check_integer("max_iter", self.max_iter, 1)
        limits = Limits(max_iter, checks.check_real("tol", self.tol))
        checks.check_integer("verbose", self.verbose, 0)
        is_warm = checks.check_choice("warm_start", self.warm_start, (True, False))
        earlier = self._identity() if is_warm and self.__sklearn_is_fitted__() else None
        start = None if earlier is None else self._coefficients()

        outputs = column_names(y, [] if start is None else self._layout["outputs"])
        data = self._training_data(X, y, known_states, mask, reset=start is None)
        self._layout["outputs"] = outputs
        if earlier not in (None, self._identity()) or (
            start and len(start.transition) != len(mask)
        ):
            raise ValueError(
                "The states, features, classes or outputs changed since the last fit, so "
                "it cannot be continued. Restore them, or use warm_start=False."
            )
        first = self._read_start(mask)
        model = self._model(data, alpha, mask, known_states is not None, first)
        if len(mask) > data.n_rows:
            raise ValueError(
                f"Expected n_samples >= n_components, but got n_components = {len(mask)}, "
                f"n_samples = {data.n_rows}. Use fewer components or more rows."
            )
        is_free = start is None and known_states is None and bool(mask.all())
        is_free = is_free and (isinstance(first, str) or not np.ptp(first))

        def search() -> Ascent[HMMPoint]:
            found = HMMSearch(model, data, limits, checks.generator(self.random_state))
            return (
                found.best_run(n_init)
                if start is None
                else found.resumed(model.from_user(start))
            )

        run = run_fit(
            self,
            callback_data(self, X, y, params),
            search,
            limits,
            lambda run, converged: self._fitted_attributes(run, converged, is_free),
        )
        self._warn_of(run.point)
        return self

    def _identity(self) -> list[Any]:
        """Return what must stay the same for a fit to be continued."""
        layout = self._layout
        return [
            self.n_outputs_,
            *(layout["features"][p].tolist() for p in layout["parts"]),
        ]

    def _training_data(
        self, X: Any, y: Any, known_states: Any, mask: Array, reset: bool
    ) -> HMMData:
        """Learn what X's columns and y are, and hand them to a core."""
        if is_dask(X):
            return dask_hmm.training_data(self, X, y, known_states, mask, reset)
        table = Table(X, stacks=True)
        table.check_columns(self, reset)
        self._layout = layout = learn_layout(self, table)
        order, layout["time_kind"] = order_rows(table, layout, self.gaps)
        layout["step"] = order.step
        self._require_two_rows(len(order.offsets) - 1, table.n_rows)
        matrix, features, _ = table.numbers(layout["features"], allow_gaps=False)
        targets = self._learn_outputs(*target_columns(y, table.leading), table.n_rows)
        self._check_targets(targets, order)
        self._history_maps = [
            self._learn_history(table.column(position), targets[output], output, order)
            for output, position in enumerate(layout["previous"])
        ]
        sequences = Sequences(matrix, features, stack_columns(targets), *order[:2])
        return hold_sequences(
            with_known_states(sequences, known_states, table.leading, mask), self.device
        )

    def _require_two_rows(self, n_sequences: int, n_rows: int) -> None:
        if self._layout["form"] != "bare" and n_sequences == n_rows:
            raise ValueError(
                "No sequence has two rows, so there are no transitions to learn. Check "
                "that sequence_col names the sequence and not the row, and time_col its "
                "steps; pass independent rows as a table with neither."
            )

    def _learn_outputs(
        self, columns: list[Any], has_output_axis: bool, n_rows: int
    ) -> list[Array]:
        self.n_outputs_, n_previous = len(columns), len(self._layout["previous"])
        if n_previous not in (0, len(columns)):
            raise ValueError(
                f"previous_label_col names {n_previous} columns, but y has "
                f"{len(columns)} outputs. Name one column for each."
            )
        return self._learn_targets(columns, has_output_axis, n_rows)

    def _model(
        self, data: HMMData, alpha: float, mask: Array, has_known: bool, start: Any
    ) -> HMMModel:
        """Check the model's size, and scale its coordinates to the data."""
        parts, n_features = self._layout["parts"], len(self._layout["features"])
        neutral = np.ones(self.n_outputs_)
        # Forbidden moves, and the outputs' products, take memory like parameters.
        sizes, every_move = [1 + len(part) for part in parts], np.ones_like(mask)
        count = count_parameters(self._families(neutral, neutral), sizes, every_move)
        checks.check_size(
            count + len(mask) * self.n_outputs_**2,
            "Use fewer states, features or classes, or transition_features=None.",
        )
        scaling = Scaling(data, n_features)
        outputs = slice(n_features, n_features + self.n_outputs_)
        if not scaling.counts[outputs].all():
            raise ValueError(
                "Every value of y, or of one of its outputs, is missing (NaN), so there "
                "is nothing to learn from. Check y."
            )
        families = self._families(scaling.means[outputs], scaling.deviations[outputs])
        bases = [scaling.basis(part, alpha) for part in parts[:2]]
        if len(parts[2]) and scaling.counts[outputs].max() < data.n_rows:
            scaling = Scaling(data, n_features, self.n_outputs_)
        bases.append(scaling.basis(parts[2], alpha))
        start = "free" if isinstance(start, str) and start == "auto" and not alpha else start
        return HMMModel(bases, families, mask, self.n_outputs_ if has_known else None, start)

    def _fitted_attributes(
        self, run: Ascent[HMMPoint], converged: bool, is_free: bool
    ) -> dict[str, Any]:
        point, model = run.point, run.point.model
        coordinates = point.coordinates
        if is_free:
            coordinates = model.reordered(coordinates, point.usual_order())
        sizes = [len(basis.prior) for basis in model.bases]
        return self._parameter_attributes(model.to_user(coordinates)) | {
            "log_likelihood_": float(point.statistics.log_likelihood),
            "objective_history_": np.array(run.history[1:]) * point.data.n_rows,
            "converged_": converged,
            "n_iter_": run.n_steps,
            "_n_parameters": self._count(list(model.families), sizes, model.mask),
        }

    def _warn_of(self, point: HMMPoint) -> None:
        if self._layout["form"] == "bare" and point.model.n_states > 1:
            checks.warn(
                "X is a bare table, so its rows count as independent and no transitions "
                f"were learned: the model is a mixture of regressions. {DECLARE_ORDER}",
                NoTransitionsWarning,
            )
        if point.n_collapsed:
            checks.warn(
                "A state fits its outcomes exactly, and its covariance is held at the "
                "floor. Unless that is real, use fewer states or covariance_type='tied'.",
                DegenerateWarning,
            )

    def coef_table(self, X: Any, y: Any, *, known_states: Any = None) -> dict[str, Array]:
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
        check_is_fitted(self)
        user, mask = self._coefficients(), self.transition_intercept_ > -np.inf
        data = self._known_data(X, y, known_states, mask)
        with single_threaded_blas(), np.errstate(all="ignore"):
            kinds = {"learned": "free", "fixed": np.exp(self.start_intercept_)}
            start = kinds.get(self._start_kind, "stationary")
            model = self._model(data, self.alpha, mask, known_states is not None, start)
            point: Any = model.at(model.from_user(user), data)
            parts = [*user[:2], *(arrays[0] for arrays in user.emissions)]
            found = contrasts(point, parts, has_transitions=self._layout["form"] != "bare")
            return tabulate(
                found,
                self._feature_names(),
                self._target_names(output_names(y, self.n_outputs_)),
            )

    def _known_data(self, X: Any, y: Any, known_states: Any, mask: Array) -> HMMData:
        """Hold the training data again, in float64, as differences of gradients need."""
        if is_dask(X):
            return dask_hmm.known_data(self, X, y, known_states, mask)
        table = self._table(X)
        sequences = self._sequences(table, y)
        sequences = with_known_states(sequences, known_states, table.leading, mask)
        return hold_sequences(sequences, self.device, double=True)

    def _feature_names(self) -> list[list[str]]:
        """Name the features of the start, the transitions and the emissions."""
        numbered = [f"x{j}" for j in range(self.n_features_in_)]
        names = np.array(getattr(self, "feature_names_in_", numbered), object)
        return [
            names[self._layout["features"][part]].tolist() for part in self._layout["parts"]
        ]
