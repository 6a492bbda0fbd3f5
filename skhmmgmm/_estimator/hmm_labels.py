"""What y and the emissions are, for an HMM of class labels."""

from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._data import targets
from skhmmgmm._data.columns import factorize
from skhmmgmm._data.history import learn_label_map
from skhmmgmm._data.ordering import Order
from skhmmgmm._data.part import check_weights
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.hmm_base import BaseHMM
from skhmmgmm._estimator.hmm_parameters import require_possible
from skhmmgmm._estimator.scores import sum_misses
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.families.categorical import Categorical
from skhmmgmm._model.regression import join
from skhmmgmm._runtime.arrays import Array, add_up, to_numpy


class LabelHMM(BaseHMM):
    """The private half of `ConditionalHMMClassifier`."""

    classes: Any
    classes_: Any
    emission_coef_: Any
    emission_intercept_: Any

    def _each(self, value: Any) -> list[Any]:
        """List something that is kept per output."""
        return value if self._has_output_axis else [value]

    def _kept(self, values: list[Any]) -> Any:
        """Undo `_each`."""
        return values if self._has_output_axis else values[0]

    def _declared(self) -> list[Any]:
        if not (self._has_output_axis and isinstance(self.classes, list | tuple | np.ndarray)):
            return [self.classes] * self.n_outputs_
        classes = list(self.classes)
        if not (classes and all(np.ndim(c) for c in classes)):
            return [self.classes] * self.n_outputs_
        if len(classes) != self.n_outputs_:
            raise ValueError(
                f"classes has {len(classes)} lists, but y has {self.n_outputs_} outputs. "
                "Give one list for each."
            )
        return classes

    def _learn_targets(
        self, columns: list[Any], has_output_axis: bool, n_rows: int
    ) -> list[Array]:
        self._has_output_axis = len(columns) > 1
        learned = list(
            map(partial(targets.learn_classes, n_rows=n_rows), columns, self._declared())
        )
        self.classes_ = self._kept([classes for classes, _ in learned])
        return [codes for _, codes in learned]

    def _check_targets(self, columns: list[Array], order: Order) -> None:
        if self.classes is None:
            for codes, classes in zip(columns, self._each(self.classes_), strict=True):
                targets.check_not_ids(codes, len(classes), order)

    def _identity(self) -> list[Any]:
        return super()._identity() + [c.tolist() for c in self._each(self.classes_)]

    def _learn_history(self, column: Any, targets: Array, output: int, order: Order) -> Any:
        return learn_label_map(column, targets, self._each(self.classes_)[output], order)

    def _same_history(self, output: int) -> dict[str, Any]:
        classes = self._each(self.classes_)[output]
        return {"values": classes, "codes": np.arange(len(classes), dtype=float)}

    def _encode(self, column: Any, output: int) -> Array:
        return targets.encode(column, self._each(self.classes_)[output])

    def _decode_targets(self, targets: Array) -> Array:
        pairs = zip(self._each(self.classes_), targets.astype(np.intp).T, strict=True)
        labels = [classes.take(codes) for classes, codes in pairs]
        if len({column.dtype.kind for column in labels}) > 1:
            labels = [column.astype(object) for column in labels]
        return np.stack(labels, axis=1)

    def _families(self, means: Array, deviations: Array) -> list[Family]:
        return [Categorical(j, len(c)) for j, c in enumerate(self._each(self.classes_))]

    def _emissions(self) -> tuple[Arrays, ...]:
        intercepts, coefs = (
            self._each(self.emission_intercept_),
            self._each(self.emission_coef_),
        )
        return tuple((coef,) for coef in map(join, intercepts, coefs))

    def _emission_attributes(self, emissions: tuple[Arrays, ...]) -> dict[str, Any]:
        return {
            "emission_intercept_": self._kept([coef[..., 0].copy() for (coef,) in emissions]),
            "emission_coef_": self._kept([coef[..., 1:].copy() for (coef,) in emissions]),
        }

    def _given_emissions(self, given: dict[str, Any]) -> tuple[Arrays, ...]:
        names = "emission_intercept", "emission_coef"
        rank, shown = next(
            ((2 + i, given[name]) for i, name in enumerate(names) if given[name] is not None),
            (0, None),
        )
        if shown is None:
            raise ValueError("from_parameters needs emission_intercept or emission_coef.")
        self._has_output_axis = isinstance(shown, list) and np.ndim(shown[0]) == rank
        self.n_outputs_ = len(self._each(shown))
        all_classes, emissions = [], []
        for output, declared in enumerate(self._declared()):
            own = {n: None if given[n] is None else self._each(given[n])[output] for n in names}
            if declared is None:
                declared = range((*np.shape(self._each(shown)[output]), 1, 1)[1])
            classes = targets.declared_classes(declared)
            coef = self._given(own, "emission", (self.n_components, len(classes)), 2)
            require_possible("emission_intercept", coef)
            all_classes.append(classes)
            emissions.append((coef[:, np.argsort(factorize(list(declared)).codes)],))
        self.classes_ = self._kept(all_classes)
        return tuple(emissions)

    def _split(self, proba: Array) -> list[Array]:
        """Cut the outputs' probabilities, side by side, apart."""
        parts, first = [], 0
        for classes in self._each(self.classes_):
            parts.append(proba[..., first : first + len(classes)])
            first += len(classes)
        return parts

    def _proba(self, sequences: Sequences, _: Any) -> list[Array]:
        proba = self._core_rows(sequences, "mean")
        proba[proba > 1] = 1  # by rounding
        return [proba]

    def _log_proba(self, sequences: Sequences, _: Any) -> list[Array]:
        (proba,) = self._proba(sequences, _)
        with np.errstate(divide="ignore"):
            return [array_namespace(proba).log(proba, out=proba)]

    def _likeliest(self, sequences: Sequences) -> list[Array]:
        parts = self._split(self._core_rows(sequences, "mean"))
        return [to_numpy(proba.argmax(-1)) for proba in parts]

    def _labels(self, sequences: Sequences, _: Any) -> list[Array]:
        codes = targets.stack_columns(self._likeliest(sequences))
        return [self._shaped(self._decode_targets(codes))]

    def _target_names(self, outputs: list[Any]) -> list[list[Any]]:
        if not self._has_output_axis:
            return [self.classes_.tolist()]
        pairs = zip(outputs, self.classes_, strict=True)
        return [[f"{name}={label}" for label in classes] for name, classes in pairs]

    def _accuracy(self, X: Any, y: Any, as_history: bool, sample_weight: Any = None) -> float:
        tally = partial(type(self)._misses, as_history=as_history)
        total, missed = add_up(self._tallies(tally, X, y=y, sample_weight=sample_weight))
        if not total:
            raise ValueError("No row has both a label and a weight, so there is no accuracy.")
        return float((total - missed) / total)

    def _misses(
        self, table: Table, y: Any, sample_weight: Any, as_history: bool
    ) -> tuple[float, ...]:
        """Return the weight of the labelled rows, and of those that are predicted wrong."""
        predicted = self._likeliest(self._sequences(table, y if as_history else None))
        columns = self._target_columns(y, table)
        weights = check_weights(sample_weight, table.leading)
        return sum_misses(columns, self._each(self.classes_), predicted, weights)
