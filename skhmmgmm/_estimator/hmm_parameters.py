"""Setting an HMM estimator's parameters: from a fit, or as the user gives them."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from skhmmgmm._data.layout import DECLARE_ORDER, learn_layout
from skhmmgmm._data.table import Table
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.hmm_methods import HMMMethods
from skhmmgmm._model.families.base import Arrays, Family
from skhmmgmm._model.hmm import Coefficients, count_parameters, forbid, stationary_logits
from skhmmgmm._model.regression import join
from skhmmgmm._runtime.arrays import Array, to_numpy

_RANKS = {
    "start_intercept": 1,
    "start_coef": 2,
    "transition_intercept": 2,
    "transition_coef": 3,
    "emission_intercept": 2,
    "emission_coef": 3,
}


class HMMParameters(HMMMethods):
    """Turns `Coefficients` into fitted attributes, and checks given ones."""

    n_components: int
    start: Any
    transition_mask: Any

    @abstractmethod
    def _emission_attributes(self, emissions: tuple[Arrays, ...]) -> dict[str, Any]:
        """Undo `_emissions`."""

    def _mask(self) -> Array:
        n_states = checks.check_integer(
            "n_components", self.n_components, 1, checks.MOST_STATES
        )
        if self.transition_mask is None:
            return np.ones((n_states, n_states), bool)
        mask = checks.check_shape("transition_mask", self.transition_mask, (n_states,) * 2)
        if not (np.isin(mask, (0, 1)).all() and mask.any(axis=1).all()):
            raise ValueError(
                "transition_mask must hold True and False, and allow a move out of every "
                "state. For a state that is never left, allow the move to itself."
            )
        return mask.astype(bool)

    def _read_start(self, mask: Array) -> Any:
        """Check `start`, and note its kind; return its name or its probabilities."""
        start, is_bare = self.start, self._layout["form"] == "bare"
        if isinstance(start, str):
            checks.check_choice("start", start, ("auto", "free", "stationary"))
            self._start_kind = "stationary" if start == "stationary" else "learned"
        else:
            start, self._start_kind = (
                checks.check_shape("start", start, mask.shape[:1]),
                "fixed",
            )
            if start.min() < 0 or abs(start.sum() - 1) > 1e-5:
                raise ValueError(
                    f"start must hold probabilities that sum to 1; got {start.tolist()}. "
                    "Normalise them."
                )
            start /= start.sum()
        if self._start_kind == "learned":
            return "free" if is_bare else start
        if len(self._layout["parts"][0]):
            raise ValueError(
                f"A {self._start_kind} start has no weights for start_features. Use "
                "start_features=None, or start='auto'."
            )
        if self._start_kind == "stationary" and is_bare:
            raise ValueError(f"start='stationary' needs transitions. {DECLARE_ORDER}")
        if (
            self._start_kind == "stationary"
            and connected_components(mask, connection="strong")[0] > 1
        ):
            raise ValueError(
                "start='stationary' needs every state to be reachable from every other, but "
                "transition_mask forbids that. Use start='auto', or give the probabilities."
            )
        return start

    def _count(self, families: list[Family], sizes: list[int], mask: Array) -> int:
        if self._layout["form"] == "bare":
            mask = np.eye(len(mask), dtype=bool)
        n_start = sizes[0] if self._start_kind == "learned" else 0
        return count_parameters(families, [n_start, *sizes[1:]], mask)

    def _parameter_attributes(self, user: Coefficients) -> dict[str, Any]:
        return self._emission_attributes(user.emissions) | {
            "start_intercept_": user.start[0, :, 0].copy(),
            "start_coef_": user.start[0, :, 1:].copy(),
            "transition_intercept_": user.transition[..., 0].copy(),
            "transition_coef_": user.transition[..., 1:].copy(),
        }

    def _adopt(self, X: Any, given: dict[str, Any]) -> Self:
        """Take the start and transition arrays of `from_parameters`."""
        mask = self._mask()
        table = Table(X, stacks=True)
        table.check_columns(self, reset=True)
        self._layout = layout = learn_layout(self, table, "any")
        start = self._given(given, "start", (len(mask),), 0)
        transition = forbid(self._given(given, "transition", mask.shape, 1), mask)
        emissions = self._given_emissions(given)
        for name, coef in ("start", start), ("transition", transition):
            require_possible(f"{name}_intercept", coef)
        chosen = self._read_start(transition[..., 0] > -np.inf)
        if self._start_kind != "learned" and given["start_intercept"] is not None:
            raise ValueError(f"A {self._start_kind} start sets start_intercept. Leave one out.")
        if self._start_kind == "stationary":
            start = stationary_logits(transition[..., 0])[0]
        elif self._start_kind == "fixed":
            with np.errstate(divide="ignore"):
                start = np.log(chosen)[:, None]
        vars(self).update(
            self._parameter_attributes(Coefficients(start[None], transition, emissions))
        )
        if len(layout["previous"]) not in (0, self.n_outputs_):
            raise ValueError("previous_label_col must name one column for each output.")
        self._history_maps = [self._same_history(j) for j in range(len(layout["previous"]))]
        families: Any = self._fitted().structure.emissions
        sizes = [1 + len(part) for part in layout["parts"]]
        self._n_parameters = self._count(families, sizes, transition[..., 0] > -np.inf)
        return self

    @abstractmethod
    def _given_emissions(self, given: dict[str, Any]) -> tuple[Arrays, ...]:
        """Check the emission arrays of `from_parameters`, and learn what y is."""

    @abstractmethod
    def _same_history(self, output: int) -> dict[str, Any]:
        """Return the map of a `previous_label_col` that holds y's own values."""

    def _given(
        self, given: dict[str, Any], name: str, shape: tuple[int, ...], part: int
    ) -> Array:
        """Join a given intercept and coefficients; either is 0 if left out."""
        shapes = shape, (*shape, len(self._layout["parts"][part]))
        intercept, coef = (
            np.zeros(own)
            if given[key] is None
            else checks.check_shape(key, given[key], own, logs=True)
            for key, own in zip((f"{name}_intercept", f"{name}_coef"), shapes, strict=True)
        )
        if not np.isfinite(coef).all():
            raise ValueError(f"{name}_coef must be finite; only intercepts may be -inf.")
        return join(intercept, coef)

    @classmethod
    def _from_arrays(cls, X: Any, given: dict[str, Any], parameters: dict[str, Any]) -> Self:
        for name, rank in _RANKS.items():
            array = given[name]
            if isinstance(array, list) and array and np.ndim(to_numpy(array[0])) == rank:
                array = array[0]  # one for each output
            if hasattr(array, "__len__") and getattr(array, "ndim", None) != 0:
                parameters.setdefault("n_components", len(array))
        return cls(**parameters)._adopt(X, given)


def require_possible(name: str, coef: Array) -> None:
    """Check that each softmax has a class whose intercept is not -inf."""
    if np.isneginf(coef[..., 0]).all(axis=-1).any():
        raise ValueError(
            f"{name} is -inf for every choice of some row, whose probabilities then "
            "cannot sum to 1. Make one of them finite."
        )
