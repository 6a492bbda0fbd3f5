"""The tables of a block, turned so that the states lie along lanes, and back."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.simd.functions import aligned, transposed
from skhmmgmm._backends.cpu.simd.lanes import fill, four_zeros, load, store
from skhmmgmm._runtime.jit import kernel

# Rows turned at a time: whole cache lines on one side, and few pages on the other.
_STRETCH = 16


class Chain(NamedTuple):
    """Tables of probabilities, or of their logs, with the K states padded to W lanes.

    `start` and `emission` are (U, 1, W), and `transition` (U, K, W). The start index
    has an entry per sequence, the others one per position.
    """

    offsets: NDArray
    start: NDArray
    start_index: NDArray
    transition: NDArray
    transition_index: NDArray
    emission: NDArray
    emission_index: NDArray


def lane_count(n_states: int) -> int:
    """Round up to a power of two, so that few kernels serve every K."""
    return max(4, 1 << (n_states - 1).bit_length())


@kernel
def pack(table: NDArray, n_lanes: int, spare: float) -> NDArray:
    """Turn (B, G, K, U) into (B * U, G, W), with `spare` in the extra lanes."""
    n_runs, n_groups, n_states, n_rows = table.shape
    packed = aligned(n_runs * n_rows * n_groups * n_lanes, table)
    packed = packed.reshape(n_runs * n_rows, n_groups, n_lanes)
    extra, whole = fill(four_zeros(table), spare), n_rows - n_rows % 4
    for b in range(n_runs):
        for first in range(0, whole, _STRETCH):
            for g in range(n_groups):
                for k in range(0, n_lanes, 4):
                    for u in range(first, min(first + _STRETCH, whole), 4):
                        rows = transposed(
                            load(table, (b, g, k, u), extra) if k < n_states else extra,
                            load(table, (b, g, k + 1, u), extra) if k + 1 < n_states else extra,
                            load(table, (b, g, k + 2, u), extra) if k + 2 < n_states else extra,
                            load(table, (b, g, k + 3, u), extra) if k + 3 < n_states else extra,
                        )
                        for place in range(4):
                            store(packed, (b * n_rows + u + place, g, k), rows[place])
        for u in range(whole, n_rows):
            for g in range(n_groups):
                for k in range(n_lanes):
                    packed[b * n_rows + u, g, k] = table[b, g, k, u] if k < n_states else spare
    return packed


@kernel
def unpack(packed: NDArray, n_runs: int, n_states: int) -> NDArray:
    """Undo `pack`."""
    n_rows, n_groups = len(packed) // n_runs, packed.shape[1]
    table = np.empty((n_runs, n_groups, n_states, n_rows))
    four, whole = four_zeros(table), n_rows - n_rows % 4
    for b in range(n_runs):
        for first in range(0, whole, _STRETCH):
            for g in range(n_groups):
                for k in range(0, n_states, 4):
                    for u in range(first, min(first + _STRETCH, whole), 4):
                        row = b * n_rows + u
                        states = transposed(
                            load(packed, (row, g, k), four),
                            load(packed, (row + 1, g, k), four),
                            load(packed, (row + 2, g, k), four),
                            load(packed, (row + 3, g, k), four),
                        )
                        for place in range(4):
                            if k + place < n_states:
                                store(table, (b, g, k + place, u), states[place])
        for u in range(whole, n_rows):
            for g in range(n_groups):
                for k in range(n_states):
                    table[b, g, k, u] = packed[b * n_rows + u, g, k]
    return table
