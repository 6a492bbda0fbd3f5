"""Checks of an HMM's `transition_mask` and `start`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skhmmgmm._data.schema import DECLARE_ORDER, Schema
from skhmmgmm._estimator import checks


def check_mask(n_components: Any, transition_mask: Any) -> NDArray[np.bool_]:
    """Return the allowed moves, of shape (K, K)."""
    n_states = checks.check_integer("n_components", n_components, 1, checks.MOST_STATES)
    if transition_mask is None:
        return np.ones((n_states, n_states), bool)
    mask = checks.check_shape("transition_mask", transition_mask, (n_states, n_states))
    if not (np.isin(mask, (0, 1)).all() and mask.any(axis=1).all()):
        raise ValueError(
            "transition_mask must hold True and False, and allow a move out of every "
            "state. For a state that is never left, allow the move to itself."
        )
    return mask.astype(bool)


def check_start(start: Any, mask: NDArray[np.bool_], schema: Schema) -> tuple[str, Any]:
    """Return "learned", "stationary" or "fixed", and the start's name or probabilities."""
    is_bare = schema["form"] == "bare"
    if isinstance(start, str):
        kind = checks.check_choice("start", start, ("auto", "free", "stationary"))
        if kind != "stationary":
            return "learned", "free" if is_bare else start
    else:
        kind, start = "fixed", checks.check_shape("start", start, mask.shape[:1])
        if start.min() < 0 or abs(start.sum() - 1) > 1e-5:
            raise ValueError(
                f"start must hold probabilities that sum to 1; got {start.tolist()}. "
                "Normalise them."
            )
        start /= start.sum()
    if len(schema["parts"][0]):
        raise ValueError(
            f"A {kind} start has no weights for start_features. Use start_features=None, or "
            "start='auto'."
        )
    if kind == "stationary" and is_bare:
        raise ValueError(f"start='stationary' needs transitions. {DECLARE_ORDER}")
    if kind == "stationary" and connected_components(mask, connection="strong")[0] > 1:
        raise ValueError(
            "start='stationary' needs every state to be reachable from every other, but "
            "transition_mask forbids that. Use start='auto', or give the probabilities."
        )
    return kind, start
