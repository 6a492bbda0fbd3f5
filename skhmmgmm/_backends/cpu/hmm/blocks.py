"""Cutting sequences into blocks, and reading a block's inputs."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.operations import NUMPY
from skhmmgmm._backends.hmm import Inputs, Sequences, Structure
from skhmmgmm._backends.reading import ONLY_INTERCEPT, design_of, read_features, take_rows
from skhmmgmm._backends.tables import Designs, read_targets
from skhmmgmm._runtime.jit import kernel

# Most chains forget where they began within this many rows.
_MARGIN = 384
_MOST_DISTINCT = 2048
# If this many rows in a row all differ, the inputs are taken to be continuous.
_LONGEST_CYCLE = 400


class Block(NamedTuple):
    """Positions [first, last), of which it owns [first + lo, first + hi).

    It is either whole sequences, or one piece of a long sequence with its margins.
    """

    first: int
    last: int
    lo: int
    hi: int


def plan_blocks(offsets: NDArray, block_rows: int) -> list[Block]:
    """Cover the sequences with blocks of about `block_rows` rows.

    Where those are few, pieces of a long sequence get more, to be worth their margins.
    """
    n_rows = int(offsets[-1])
    if n_rows <= block_rows:
        return [Block(0, n_rows, 0, n_rows)]
    # An even number of equal blocks keeps two threads equally busy.
    size = math.ceil(n_rows / (2 * math.ceil(n_rows / block_rows / 2)))
    marks = np.arange(size, n_rows, size)
    after = np.searchsorted(offsets, marks)
    begins, ends = offsets[after - 1], offsets[after]
    is_long = ends - begins > size
    cuts = np.unique(np.concat([[0, n_rows], begins[is_long], ends]))
    long_begins = set(begins[is_long].tolist())
    size = max(size, min(6 * _MARGIN, 8 * size))
    margin = max(1, min(_MARGIN, size // 6))
    blocks = []
    for begin, end in pairwise(cuts.tolist()):
        count = math.ceil((end - begin) / size) if begin in long_begins else 1
        borders = [begin + (end - begin) * piece // count for piece in range(count + 1)]
        for lo, hi in pairwise(borders):
            first, last = max(begin, lo - margin), min(end, hi + margin)
            blocks.append(Block(first, last, lo - first, hi - first))
    return blocks


@kernel
def _find_distinct(bits: NDArray, index: NDArray, firsts: NDArray) -> int:
    """Number the distinct columns; give up, with 0, if `firsts` cannot hold them."""
    slots = np.zeros(2**13, np.uint32)
    count = 0
    for t in range(bits.shape[1]):
        code = np.uint64(0)
        for j in range(bits.shape[0]):
            code = (code ^ bits[j, t]) * np.uint64(0x9E3779B97F4A7C15)
            code ^= code >> np.uint64(32)
        slot = (code * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(51)
        while True:
            if not slots[slot]:
                if count == firsts.size or count == t == _LONGEST_CYCLE:
                    return 0
                firsts[count] = t
                count += 1
                slots[slot] = count
            index[t] = slots[slot] - 1
            same = True
            for j in range(bits.shape[0]):
                same &= bits[j, t] == bits[j, firsts[index[t]]]
            if same:
                break
            slot = (slot + np.uint64(1)) & np.uint64(slots.size - 1)
    return count


def distinct(values: NDArray) -> tuple[NDArray, NDArray]:
    """Return the distinct columns of (D, n), if they are few, and each one's index.

    Studies often have a handful of stimuli and labels; tables are then computed once
    for each combination instead of once for each row.
    """
    n_rows = values.shape[1]
    if n_rows >= 64:
        index = np.empty(n_rows, np.uint32)
        firsts = np.empty(min(n_rows // 2, _MOST_DISTINCT), np.uint32)
        if count := _find_distinct(values.view(np.uint64), index, firsts):
            return values.take(firsts[:count], axis=1), index
    return values, np.arange(n_rows, dtype=np.uint32)


class BlockInputs(NamedTuple):
    """A block, read: its sequences' offsets, designs, and an index into each design."""

    offsets: NDArray
    designs: Designs
    indices: tuple[NDArray, NDArray, NDArray]

    def repeated(self, n_runs: int, sizes: list[int]) -> tuple[NDArray, tuple[NDArray, ...]]:
        """Return the offsets and indices of runs laid end to end, given the tables' rows."""
        if n_runs == 1:
            return self.offsets, self.indices
        runs = np.arange(n_runs, dtype=np.uint32)[:, None]
        offsets = np.append(0, self.offsets[1:] + runs * self.offsets[-1])
        pairs = zip(self.indices, sizes, strict=True)
        return offsets, tuple((index + runs * size).ravel() for index, size in pairs)

    @property
    def size(self) -> int:
        """About how many numbers it holds, beside the indices."""
        start, transition, emission, *_ = self.designs
        return 2 * (start.size + transition.size + emission.size) + int(self.indices[2].max())


def read_block(sequences: Sequences, structure: Structure, block: Block) -> BlockInputs:
    """Gather and standardise what a block's tables are computed from."""
    first, last = block.first, block.last
    offsets, rows = sequences.offsets_within(first, last), sequences.rows_at(first, last)

    def regression(inputs: Inputs, rows: Any, n_rows: int) -> tuple[NDArray, NDArray]:
        if not inputs.features.size:
            return ONLY_INTERCEPT, np.zeros(n_rows, np.uint32)
        values, index = distinct(read_features(sequences, rows, inputs.features))
        return design_of(values, inputs), index

    heads = offsets[:-1] + first if sequences.order is None else rows[offsets[:-1]]
    start, start_index = regression(structure.start, heads, len(heads))
    transition, move_index = regression(structure.transition, rows, last - first)

    features = structure.emission.features
    values = take_rows(sequences.targets, rows).T
    if features.size:
        values = np.concat([read_features(sequences, rows, features), values])
    values, emission_index = distinct(np.array(values, np.float64, order="C"))
    emission = design_of(values[: features.size], structure.emission)
    outcomes = read_targets(structure, values[features.size :], emission, NUMPY)
    designs = Designs(start, transition, emission, *outcomes)
    return BlockInputs(offsets, designs, (start_index, move_index, emission_index))
