"""Drawing states and outcomes from a conditional HMM."""

from functools import partial
from typing import Any

import numpy as np

from skhmmgmm._backends.cpu.hmm.blocks import table_at
from skhmmgmm._backends.hmm import Parameters, Sequences, Structure
from skhmmgmm._backends.tables import table_shape
from skhmmgmm._model.families.base import Arrays
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel

_BLOCK_NUMBERS = 1_000_000


@kernel
def _walk(
    start: Array, moves: Array, is_first: Array, marks: Array, state: int, out: Array
) -> None:
    for t in range(out.size):
        table, group = (start, 0) if is_first[t] else (moves, state)
        u, mark = min(t, table.shape[2] - 1), marks[t]
        for k in range(table.shape[1]):
            if mark >= 0 and table[group, k, u] > 0:
                state = k
            mark -= table[group, k, u]
        out[t] = state


def simulate(
    structure: Structure,
    parameters: Parameters,
    emissions: tuple[Arrays, ...],
    sequences: Sequences,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Return targets (n, M) and states (n,), beside the rows of X."""
    n_rows, (n_states, n_means) = (
        len(sequences.targets),
        table_shape(structure, "emission"),
    )
    targets, states = np.empty(sequences.targets.shape), np.empty(n_rows, np.intp)
    is_first = np.zeros(n_rows, bool)
    is_first[sequences.offsets[:-1]] = True
    size = 1 + _BLOCK_NUMBERS // (n_states * (n_states + n_means) + len(sequences.columns))
    families: Any = structure.emissions
    borders = np.cumsum([family.n_means for family in families])[:-1]

    table = partial(table_at, sequences, structure, parameters)

    path = np.zeros(1, np.intp)
    for first in range(0, n_rows, size):
        rows, heads = (
            sequences.rows_at(first, first + size),
            is_first[first : first + size],
        )
        state, path = int(path[-1]), np.empty(len(heads), np.intp)
        marks = random.random(len(path))
        _walk(table("start", rows), table("transition", rows), heads, marks, state, path)
        means = table("emission", rows)
        means = means[path, :, np.arange(len(path)) % means.shape[2]]
        parts = zip(families, emissions, np.split(means, borders, axis=1), strict=True)
        states[rows] = path
        targets[rows] = np.hstack([f.sample(a, own, path, random) for f, a, own in parts])
    return targets, states
