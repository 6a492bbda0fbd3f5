"""Which paths of states a transition mask allows."""

import numpy as np

from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel


@kernel
def _first_forbidden(states: Array, offsets: Array, mask: Array) -> int:
    n_states = mask.shape[0]
    possible, before = np.zeros(n_states, np.bool_), np.zeros(n_states, np.bool_)
    for s in range(offsets.size - 1):
        for t in range(offsets[s], offsets[s + 1]):
            possible, before, is_alive = before, possible, False
            for j in range(n_states):
                possible[j] = t == offsets[s]
                for i in range(n_states):
                    possible[j] |= before[i] and mask[i, j]
                possible[j] &= states[t] == j or states[t] != states[t]
                is_alive |= possible[j]
            if not is_alive:
                return t
    return -1


def first_forbidden(
    states: Array, order: Array | None, offsets: Array, mask: Array
) -> int | None:
    """Return a row whose known state (NaN if unknown) no allowed path reaches."""
    if mask.all():
        return None
    position = _first_forbidden(states if order is None else states[order], offsets, mask)
    if position < 0:
        return None
    return position if order is None else int(order[position])
