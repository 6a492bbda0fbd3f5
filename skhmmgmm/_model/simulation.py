"""Drawing states and outcomes from a conditional HMM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST
from skhmmgmm._backends.hmm import Parameters, Sequences, Structure, TableOutput
from skhmmgmm._backends.reading import read_design
from skhmmgmm._backends.tables import count_means, public_table
from skhmmgmm._runtime.jit import kernel

_BLOCK_NUMBERS = 1_000_000


@kernel
def _walk(
    start: NDArray, moves: NDArray, is_first: NDArray, marks: NDArray, state: int
) -> NDArray:
    """Follow uniform `marks` through the tables, from the state before the first row."""
    path = np.empty(marks.size, np.intp)
    for t in range(marks.size):
        table, group = (start, 0) if is_first[t] else (moves, state)
        u, mark = min(t, table.shape[2] - 1), marks[t]
        for k in range(table.shape[1]):
            if mark >= 0 and table[group, k, u] > 0:
                state = k
            mark -= table[group, k, u]
        path[t] = state
    return path


@np.errstate(all="ignore")
def simulate(
    structure: Structure,
    parameters: Parameters,
    sequences: Sequences,
    random: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Return targets (n, M) and states (n,), beside the rows of X."""
    n_rows, n_states, state = len(sequences.targets), structure.n_states, 0
    targets, states = np.empty(sequences.targets.shape), np.empty(n_rows, np.intp)
    is_first = np.zeros(n_rows, bool)
    is_first[sequences.offsets[:-1]] = True
    emissions: Any = list(zip(structure.emissions, parameters.emissions, strict=True))

    def table(output: TableOutput, rows: Any) -> NDArray:
        design = read_design(sequences, rows, getattr(structure, output))
        return public_table(structure, parameters, output, design, HOST)

    size = 1 + _BLOCK_NUMBERS // (
        n_states * (n_states + count_means(structure)) + len(sequences.columns)
    )
    for first in range(0, n_rows, size):
        rows, heads = sequences.rows_at(first, first + size), is_first[first : first + size]
        marks = random.random(len(heads))
        path = _walk(table("start", rows)[None], table("transition", rows), heads, marks, state)
        design = read_design(sequences, rows, structure.emission)
        states[rows], state = path, int(path[-1])
        targets[rows] = np.hstack(
            [e.sample(arrays, design, path, random) for e, arrays in emissions]
        )
    return targets, states
