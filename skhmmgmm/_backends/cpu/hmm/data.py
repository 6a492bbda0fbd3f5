"""Sequences held for the CPU core."""

from typing import Any

import numpy as np

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.hmm.blocks import (
    Batch,
    Block,
    design_of,
    gather,
    plan_blocks,
    read_block,
    table_at,
    take_rows,
)
from skhmmgmm._backends.cpu.hmm.chain import lane_count
from skhmmgmm._backends.cpu.hmm.passes import BlockPass
from skhmmgmm._backends.cpu.hmm.pieces import Outcome, run_blocks
from skhmmgmm._backends.excerpts import find_unusual
from skhmmgmm._backends.hmm import (
    HMMStatistics,
    Inputs,
    Parameters,
    RowOutput,
    Sequences,
    Structure,
    TableOutput,
    Unusual,
)
from skhmmgmm._backends.sampling import draw_stretches
from skhmmgmm._runtime.arrays import Array, add_up
from skhmmgmm._runtime.threads import ordered_map

# Numbers in a block's largest arrays: few enough for the cache, and so many that the
# Python around the kernels costs little.
_BLOCK_NUMBERS = 600_000
# Designs are kept between passes up to this many numbers, and read again beyond it.
_KEPT_NUMBERS = 4_000_000

# glibc hands freed memory back to the system until it has seen a larger piece freed.
# Without this one, which is never touched, page faults can triple a block's time.
np.empty(30 * 2**20, np.uint8)


def _block_rows(numbers_per_row: int) -> int:
    return max(4, _BLOCK_NUMBERS // numbers_per_row)


def _numbers_per_row(structure: Structure) -> int:
    n_states = structure.n_states
    count = 2 * lane_count(n_states) + structure.start.features.size
    if n_features := structure.transition.features.size:
        count += 3 * n_states * n_states + n_features
    if n_features := structure.emission.features.size:
        count += 2 * n_states * tables.table_shape(structure, "emission")[1] + n_features
    return count


class NumpyHMMData:
    """`HMMData` on the CPU, in float64. X is read in place, a block at a time."""

    dtype = np.dtype(np.float64)

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = sequences
        self.n_rows = int(sequences.offsets[-1])
        self._kept: tuple[Any, list[Block], dict[Block, Batch]] = None, [], {}

    def _blocks(self, structure: Structure) -> list[Block]:
        block_rows = _block_rows(_numbers_per_row(structure))
        return plan_blocks(self.sequences.offsets, block_rows)

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        if self._kept[0] != structure.token:
            self._kept = structure.token, self._blocks(structure), {}
        _, blocks, batches = self._kept

        def run(block: Block, *messages: Array) -> Outcome:
            with np.errstate(all="ignore"):
                batch = batches.get(block)
                if batch is None:
                    batch = read_block(self.sequences, structure, block)
                    if _size(batch) * block.last <= _KEPT_NUMBERS * len(batch.indices[1]):
                        batches[block] = batch
                return BlockPass(structure, parameters, block, batch, messages).statistics()

        return add_up(run_blocks(run, blocks))

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> Array:
        if output == "mean" and len(self.sequences.offsets) > self.n_rows:
            return self._independent_means(structure, parameters)
        dtype = np.intp if output == "path" else np.float64
        shape = tables.row_shape(structure, output)
        result = np.empty((self.n_rows, *shape), dtype)

        def run(block: Block, *messages: Array) -> Outcome:
            rows = self.sequences.rows_at(block.first + block.lo, block.first + block.hi)
            in_order = isinstance(rows, slice)
            out = result[rows] if in_order else np.empty((len(rows), *shape), dtype)
            with np.errstate(all="ignore"):
                batch = read_block(self.sequences, structure, block)
                work = BlockPass(structure, parameters, block, batch, messages)
                outcome = work.write(output, out)
            if not in_order:
                result[rows] = out
            return outcome

        list(run_blocks(run, self._blocks(structure)))
        return result

    def _independent_means(self, structure: Structure, parameters: Parameters) -> Array:
        """Predict rows that each begin a sequence, which needs no recursion."""
        n_states, n_means = tables.table_shape(structure, "emission")
        result = np.empty((self.n_rows, n_means))

        def run(rows: slice) -> None:
            start = table_at(self.sequences, structure, parameters, "start", rows)[0]
            means = table_at(self.sequences, structure, parameters, "emission", rows)
            result[rows] = (start[:, None] * means).sum(axis=0).T

        list(
            ordered_map(run, self._slices(3 * n_states * n_means + len(self.sequences.columns)))
        )
        return result

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        def run(block: Block, *messages: Array) -> Outcome:
            with np.errstate(all="ignore"):
                batch = read_block(self.sequences, structure, block)
                return BlockPass(structure, parameters, block, batch, messages).evidence()

        return sum(run_blocks(run, self._blocks(structure)))

    def n_labelled(self, n_outputs: int) -> int:
        return self.sequences.n_labelled(n_outputs)

    def _slices(self, numbers_per_row: int) -> list[slice]:
        size = _block_rows(numbers_per_row)
        return [slice(first, first + size) for first in range(0, self.n_rows, size)]

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> Array:
        inputs = getattr(structure, output)
        result = np.empty((self.n_rows, *tables.table_shape(structure, output)))

        def run(rows: slice) -> None:
            table = table_at(self.sequences, structure, parameters, output, rows)
            result[rows] = table.transpose(2, 0, 1)

        list(ordered_map(run, self._slices(3 * result[0].size + inputs.features.size)))
        return result

    def _columns(self, rows: slice, n_outputs: int) -> Array:
        features = gather(self.sequences, rows, slice(None))
        columns = np.concat([features, self.sequences.targets[rows].T])
        return tables.labelled_only(columns, len(features), n_outputs, np)

    def _column_slices(self) -> list[slice]:
        return self._slices(len(self.sequences.columns) + 8)

    def ranges(self, n_outputs: int = 0) -> tuple[Array, Array]:
        def run(rows: slice) -> tuple[Array, Array]:
            columns = self._columns(rows, n_outputs)
            return np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)

        lows, highs = zip(*ordered_map(run, self._column_slices()), strict=True)
        return np.fmin.reduce(lows), np.fmax.reduce(highs)

    def moments(
        self, inputs: Inputs, pairwise: bool, n_outputs: int = 0
    ) -> tuple[Array, Array, Array]:
        def run(rows: slice) -> tuple[Array, Array, Array]:
            values = design_of(self._columns(rows, n_outputs)[inputs.features], inputs)[1:]
            return tables.column_moments(values, pairwise, np)

        return add_up(ordered_map(run, self._column_slices()))

    def excerpt(self, size: int, random: np.random.Generator) -> Sequences:
        sequences = self.sequences
        rows, offsets = draw_stretches(sequences.offsets, size, random)
        if sequences.order is not None:
            rows = sequences.order[rows]
        X = gather(sequences, rows, slice(None)).T
        targets = take_rows(sequences.targets, rows)
        return Sequences(X, np.arange(X.shape[1]), targets, None, offsets)

    def unusual(self, structure: Structure, parameters: Parameters) -> list[Unusual]:
        return find_unusual(self, structure, parameters)

    def holding(self, sequences: Sequences) -> "NumpyHMMData":
        return NumpyHMMData(sequences)


def _size(batch: Batch) -> int:
    return 2 * sum(design.size for design in batch.designs[:3]) + int(batch.indices[2].max())
