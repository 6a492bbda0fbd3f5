"""Stationary distributions of Markov chains, and their gradient, on any core.

States are eliminated one at a time (Grassmann, Taksar & Heyman 1985). That subtracts
nothing, so a small probability stays accurate however sticky the chain is.
"""

from typing import Any

from skhmmgmm._runtime.arrays import Array

# Added to every move, so that a chain whose moves underflow still connects its states.
_LEAST_MOVE = 1e-150


class Stationary:
    """The stationary distributions of transition matrices (B, K, K, U).

    Attributes
    ----------
    moves : array of shape (B, K, K, U)
    proba : array of shape (B, 1, K, U)
    """

    def __init__(self, moves: Array, xp: Any) -> None:
        self.moves, self._xp = moves, xp
        self._reduced = reduced = moves + _LEAST_MOVE
        n_states = moves.shape[1]
        for n in range(n_states - 1, 0, -1):
            reduced[:, :n, n] /= reduced[:, n, :n].sum(1)[:, None]
            reduced[:, :n, :n] += reduced[:, :n, n, None] * reduced[:, None, n, :n]
        self._weights = weights = xp.ones_like(moves[:, 0])
        for n in range(1, n_states):
            weights[:, n] = (weights[:, :n] * reduced[:, :n, n]).sum(1)
        self.proba = (weights / weights.sum(1)[:, None])[:, None]

    @property
    def log_proba(self) -> Array:
        """The logarithm of `proba`."""
        return self._xp.log(self.proba)

    def move_gradient(self, counts: Array) -> Array:
        """Return the gradient of sum(counts * log_proba) with respect to the log moves.

        It runs the elimination backwards, as reverse-mode differentiation would.
        """
        reduced, weights, n_states = self._reduced, self._weights, counts.shape[2]
        by_weight = (counts - self.proba * counts.sum(2)[:, None])[:, 0] / weights
        by_move = self._xp.zeros_like(reduced)
        for n in range(n_states - 1, 0, -1):
            by_move[:, :n, n] = weights[:, :n] * by_weight[:, n, None]
            by_weight[:, :n] += reduced[:, :n, n] * by_weight[:, n, None]
        for n in range(1, n_states):
            arriving, leaving, rest = reduced[:, :n, n], reduced[:, n, :n], by_move[:, :n, :n]
            by_move[:, :n, n] += (rest * leaving[:, None]).sum(2)
            by_move[:, :n, n] /= leaving.sum(1)[:, None]
            by_total = (by_move[:, :n, n] * arriving).sum(1)[:, None]
            by_move[:, n, :n] = (rest * arriving[:, :, None]).sum(1) - by_total
        return by_move * self.moves
