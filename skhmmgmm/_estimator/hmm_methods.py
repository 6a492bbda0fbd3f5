"""What both HMM estimators can tell about sequences, once they have parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skhmmgmm._backends.devices import hold_sequences, like_input
from skhmmgmm._backends.hmm import Parameters, RowOutput, Sequences, Structure, TableOutput
from skhmmgmm._data.history import past_targets
from skhmmgmm._data.layout import DECLARE_ORDER, Layout, order_rows
from skhmmgmm._data.table import Table
from skhmmgmm._data.targets import column_names, stack_columns, target_columns
from skhmmgmm._estimator import checks, dask_hmm
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.hmm import Coefficients
from skhmmgmm._model.regression import join, plain_inputs
from skhmmgmm._model.simulation import simulate
from skhmmgmm._runtime.arrays import Array, add_up, is_dask, to_numpy

# How much of X and y a result needs: the features, also their order, or also past targets.
Reads = Literal["inputs", "order", "history"]
# From a model, its `Sequences` and a generator to arrays with an entry for each row.
Compute = Callable[[Any, Sequences, Any], list[Array]]


class Fitted(NamedTuple):
    """A model's public attributes, as a core takes them."""

    structure: Structure
    parameters: Parameters


class HMMMethods(ABC):
    """The methods of a fitted HMM. Subclasses say what y and the emissions are."""

    device: str
    gaps: str
    random_state: Any
    start_coef_: Array
    start_intercept_: Array
    transition_coef_: Array
    transition_intercept_: Array
    _layout: Layout
    _history_maps: list[dict[str, Any]]
    _n_parameters: int
    _start_kind: str
    _has_output_axis: bool
    n_outputs_: int

    @abstractmethod
    def _encode(self, column: Any, output: int) -> Array:
        """Turn one column of y into a target column."""

    @abstractmethod
    def _decode_targets(self, targets: Array) -> Array:
        """Turn target columns (n, n_outputs) into y's values."""

    @abstractmethod
    def _emissions(self) -> tuple[Arrays, ...]:
        """Return each family's arrays, in the user's units."""

    @abstractmethod
    def _families(self, means: Array, deviations: Array) -> list[Family]:
        """Return the families, for targets with these moments."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "start_intercept_")

    def _coefficients(self) -> Coefficients:
        return Coefficients(
            join(self.start_intercept_, self.start_coef_)[None],
            join(self.transition_intercept_, self.transition_coef_),
            self._emissions(),
        )

    def _fitted(self) -> Fitted:
        start, transition, emissions = self._coefficients()
        neutral = np.ones(self.n_outputs_)
        families = self._families(neutral, neutral)
        parameters = tuple(
            f.adopt(arrays) for f, arrays in zip(families, emissions, strict=True)
        )
        u, v, w = map(plain_inputs, self._layout["parts"])
        is_stationary = self._start_kind == "stationary"
        u = v if is_stationary else u
        structure = Structure(len(transition), u, v, w, tuple(families), is_stationary)
        return Fitted(structure, Parameters(start, transition, parameters))

    def _check_columns(self, table: Table) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table.check_columns(self, reset=False)

    def _table(self, X: Any) -> Table:
        table = Table(X, stacks=True)
        self._check_columns(table)
        return table

    def _require_transitions(self) -> None:
        if self._layout["form"] == "bare" and len(self.start_intercept_) > 1:
            raise ValueError(
                "This needs transitions, but none were learned, since the model was "
                f"fitted on a bare table of independent rows. {DECLARE_ORDER}"
            )

    def _snapshot(self) -> Any:
        """Return a copy for a stream to keep."""
        check_is_fitted(self)
        self._require_transitions()
        return deepcopy(self).set_callbacks()  # type: ignore[attr-defined]

    def _target_columns(self, y: Any, table: Table) -> list[Any]:
        column_names(y, self._layout["outputs"])
        return target_columns(y, table.leading, n_outputs=self.n_outputs_)[0]

    def _targets(self, y: Any, table: Table) -> Array:
        columns = self._target_columns(y, table)
        return stack_columns([self._encode(c, j) for j, c in enumerate(columns)])

    def _sequences(self, table: Table, y: Any, reads: Reads = "history") -> Sequences:
        """Read X and y. Without y, `previous_label_col` tells what it can."""
        layout = self._layout
        matrix, columns, _ = table.numbers(layout["features"], allow_gaps=False)
        targets = _no_targets(table.n_rows, self.n_outputs_)
        if reads == "inputs":
            return Sequences(matrix, columns, targets, None, np.array([0, table.n_rows]))
        order, _ = order_rows(table, layout, self.gaps)
        if len(order.offsets) <= table.n_rows:
            self._require_transitions()
        if y is not None:
            targets = self._targets(y, table)
        elif layout["previous"] and reads == "history":
            maps = zip(layout["previous"], self._history_maps, strict=True)
            targets = stack_columns([past_targets(table.column(j), m, order) for j, m in maps])
        return Sequences(matrix, columns, targets, order.order, order.offsets)

    def _per_row(
        self, compute: Compute, X: Any, y: Any, reads: Reads = "history", random: Any = None
    ) -> list[Array]:
        """Return what `compute` finds, shaped as X's rows and held as X is: lazy for Dask."""
        if is_dask(X):
            return dask_hmm.per_row(self, compute, X, y, reads, random)
        return self._beside_rows(compute, self._table(X), y, reads, random, X)

    def _beside_rows(
        self, compute: Compute, table: Table, y: Any, reads: Reads, random: Any, X: Any = None
    ) -> list[Array]:
        arrays = compute(self, self._sequences(table, y, reads), random)
        return [like_input(own.reshape(*table.leading, *own.shape[1:]), X) for own in arrays]

    def _tallies(self, tally: Callable[..., Any], X: Any, **beside: Any) -> list[Any]:
        """Return `tally(self, table, **beside)` for X, or for each part of a Dask X."""
        require_y(self, beside["y"])
        if is_dask(X):
            return dask_hmm.tallies(self, tally, X, **beside)
        return [tally(self, self._table(X), **beside)]

    def _core_rows(self, sequences: Sequences, output: RowOutput) -> Array:
        return hold_sequences(sequences, self.device).rows(*self._fitted(), output)

    def _rows(self, X: Any, y: Any, output: RowOutput) -> Array:
        return self._per_row(partial(_rows, output), X, y)[0]

    def _tables(self, X: Any, output: TableOutput) -> Array:
        return self._per_row(partial(_tables, output), X, None, "inputs")[0]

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
        require_y(self, y)
        return self._rows(X, y, "log_likelihood") if per_row else self._evidence(X, y)[0]

    def _evidence(self, X: Any, y: Any) -> tuple[float, int]:
        """Return the total log-likelihood, and the number of rows with a target."""
        return add_up(self._tallies(_evidence, X, y=y))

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
        kinds = "predicted", "filtered", "smoothed"
        return self._rows(X, y, checks.check_choice("kind", kind, kinds))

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
        return self._rows(X, y, "path")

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
        return self._tables(X, "start")[..., 0, :]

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
        check_is_fitted(self)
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
        y, states = self._per_row(_simulated, X, None, "order", random)
        return y, states

    def _shaped(self, outputs: Array) -> Array:
        """Drop the last axis, of outputs, if y had none."""
        return outputs if self._has_output_axis else outputs[..., 0]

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


def _rows(output: RowOutput, model: HMMMethods, sequences: Sequences, _: Any) -> list[Array]:
    return [model._core_rows(sequences, output)]


def _tables(
    output: TableOutput, model: HMMMethods, sequences: Sequences, _: Any
) -> list[Array]:
    return [hold_sequences(sequences, model.device).tables(*model._fitted(), output)]


def _simulated(model: HMMMethods, sequences: Sequences, random: Any) -> list[Array]:
    on_host = sequences._replace(X=to_numpy(sequences.X))
    targets, states = simulate(*model._fitted(), model._emissions(), on_host, random)
    return [model._shaped(model._decode_targets(targets)), states]


def _evidence(model: HMMMethods, table: Table, y: Any) -> tuple[float, int]:
    data = hold_sequences(model._sequences(table, y), model.device)
    return data.log_likelihood(*model._fitted()), data.n_labelled(model.n_outputs_)


def _no_targets(n_rows: int, n_outputs: int) -> Array:
    return np.ndarray((n_rows, n_outputs), np.float64, _NAN, strides=(0, 0))


_NAN = np.array([np.nan]).tobytes()


def require_y(estimator: Any, y: Any) -> None:
    """Refuse y=None, in the words that scikit-learn uses."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
