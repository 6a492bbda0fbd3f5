"""Cutting sequences into blocks that a device can hold, and reading a block's inputs."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends import reading, tables
from skhmmgmm._backends.hmm import Inputs, Sequences, Structure
from skhmmgmm._backends.torch.hmm.log_products import MOST_LISTED
from skhmmgmm._backends.torch.memory import spare_bytes, upload, upload_all
from skhmmgmm._backends.torch.operations import TORCH
from skhmmgmm._runtime.arrays import Array

Block = tuple[int, int]

# Numbers in a block's arrays: enough to fill a GPU, or few enough for a CPU's cache.
_GPU_NUMBERS = 2**30
_CPU_NUMBERS = 2**25


def block_rows(device: torch.device, numbers_per_row: int) -> int:
    """Return how many rows to work on at once."""
    numbers = _CPU_NUMBERS
    if device.type != "cpu":  # a power of two, so that sums seldom depend on free memory
        numbers = min(_GPU_NUMBERS, 1 << (spare_bytes(device) // 32).bit_length())
    return max(2, numbers // numbers_per_row)


def numbers_per_row(structure: Structure, n_targets: int, with_means: bool) -> int:
    """Bound how many numbers a pass holds for each row."""
    n_states, n_means = structure.n_states, tables.count_means(structure)
    if not (with_means or structure.emission.features.size):
        n_means = n_targets  # all rows share one table of classes
    n_inputs = sum(
        part.features.size
        for part in (structure.start, structure.transition, structure.emission)
    )
    per_state = n_states * (14 + min(n_states, MOST_LISTED)) + 6 * n_means + n_inputs
    return n_states * per_state + 3 * n_inputs + 64


def plan_blocks(offsets: Array, size: int) -> list[list[Block]]:
    """Cover the rows with groups: one block of whole sequences, or one sequence's pieces."""
    groups, first = [], 0
    while first < offsets[-1]:
        fitting = int(offsets.searchsorted(first + size, "right")) - 1
        last = int(offsets[fitting + (offsets[fitting] == first)])
        groups.append(list(pairwise([*range(first, last, size), last])))
        first = last
    return groups


def read_features(
    sequences: Sequences, rows: Any, features: Array | slice, device: torch.device
) -> Tensor:
    """Return features of some rows of X, in float64 (n_features, n_rows)."""
    X = sequences.X
    if not isinstance(X, Tensor):
        return upload(reading.read_features(sequences, rows, features), device, np.float64)
    chosen = X[rows if isinstance(rows, slice) else upload(rows, X.device, np.int64)]
    columns = upload(sequences.columns[features], X.device, np.int64)
    return upload(chosen.T.index_select(0, columns), device, np.float64)


def with_intercept(values: Tensor) -> Tensor:
    """Turn features (D, n) into a design."""
    if not len(values):
        return values.new_ones(1, 1)
    return torch.cat((values.new_ones(1, values.shape[1]), values))


def read_design(
    sequences: Sequences, rows: Any, inputs: Inputs, device: torch.device
) -> Tensor:
    """Return a regression's design at some rows of X."""
    if not inputs.features.size:
        return torch.ones(1, 1, dtype=torch.float64, device=device)
    values = read_features(sequences, rows, inputs.features, device)
    centre, inverse_scale = upload_all(
        (inputs.centre, inputs.inverse_scale), device, np.float64
    )
    return with_intercept((values - centre[:, None]).mul_(inverse_scale[:, None]))


class BlockInputs(NamedTuple):
    """A block, read: its designs, the rows that begin sequences, and their longest."""

    designs: tables.Designs
    heads: Tensor
    longest: int


def read_block(
    sequences: Sequences, structure: Structure, block: Block, device: torch.device
) -> BlockInputs:
    """Gather and standardise what a block's tables are computed from."""
    first, last = block
    heads = sequences.offsets[slice(*sequences.offsets.searchsorted(block))]
    rows = sequences.rows_at(first, last)
    head_rows = heads if sequences.order is None else sequences.order[heads]
    start = read_design(sequences, head_rows, structure.start, device)
    transition = emission = read_design(sequences, rows, structure.transition, device)
    if not all(map(np.array_equal, structure.transition, structure.emission)):
        emission = read_design(sequences, rows, structure.emission, device)
    targets = upload(sequences.targets[rows].T, device, np.float64)
    outcomes = tables.read_targets(structure, targets, emission, TORCH)
    return BlockInputs(
        tables.Designs(start, transition, emission, *outcomes),
        upload(heads - first, device, np.int64),
        int(np.diff(heads, prepend=first, append=last).max()),
    )
