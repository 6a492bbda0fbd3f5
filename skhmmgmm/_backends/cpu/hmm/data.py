"""Sequences held for the CPU core."""

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.hmm.blocks import Block, BlockInputs, plan_blocks, read_block
from skhmmgmm._backends.cpu.hmm.chain import lane_count
from skhmmgmm._backends.cpu.hmm.passes import BlockPass
from skhmmgmm._backends.cpu.hmm.pieces import GUESS, BlockResult, run_blocks
from skhmmgmm._backends.cpu.operations import NUMPY
from skhmmgmm._backends.hmm import (
    HeldSequences,
    HMMStatistics,
    Parameters,
    Result,
    RowOutput,
    Sequences,
    Structure,
    TableOutput,
)
from skhmmgmm._backends.reading import read_design, read_features
from skhmmgmm._runtime.arrays import add_up, concatenate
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
        count += 2 * n_states * tables.count_means(structure) + n_features
    return count


class NumpyHMMData(HeldSequences):
    """Sequences on the CPU, in float64. X is read in place, a block at a time."""

    dtype = np.dtype(np.float64)

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = sequences
        self.n_rows = int(sequences.offsets[-1])
        self._kept: tuple[Any, list[Block], int, dict[Block, BlockInputs]] = None, [], 1, {}

    def _blocks(self, structure: Structure) -> list[Block]:
        return plan_blocks(self.sequences.offsets, _block_rows(_numbers_per_row(structure)))

    def _runs_at_a_time(self, structure: Structure) -> int:
        """Return how many runs fill a block; under 2 if the rows need several."""
        emitted = 2 * structure.n_states * self.sequences.targets.shape[1]
        return _block_rows(_numbers_per_row(structure) + emitted) // self.n_rows

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        if self._kept[0] != structure.token:
            plan = self._blocks(structure), self._runs_at_a_time(structure)
            self._kept = structure.token, *plan, {}
        _, blocks, n_runs, kept = self._kept

        def run(batch: Parameters, block: Block, *messages: NDArray) -> BlockResult:
            with np.errstate(all="ignore"):
                inputs = kept.get(block)
                if inputs is None:
                    inputs = read_block(self.sequences, structure, block)
                    if inputs.size * block.last <= _KEPT_NUMBERS * (block.last - block.first):
                        kept[block] = inputs
                return BlockPass(structure, batch, block, inputs, *messages).statistics()

        batches = parameters.split(max(1, n_runs))
        if len(batches) == len(blocks) == 1:  # small data, where every call counts
            return run(parameters, blocks[0], GUESS, GUESS).value
        sums = run_blocks(run, batches, blocks)
        totals = [add_up(islice(sums, len(blocks))) for _ in batches]
        next(sums, None)  # lets the threads go
        return concatenate(totals)

    def _run_once(
        self, structure: Structure, parameters: Parameters, work: Callable[..., BlockResult]
    ) -> list[Any]:
        def run(batch: Parameters, block: Block, *messages: NDArray) -> BlockResult:
            with np.errstate(all="ignore"):
                inputs = read_block(self.sequences, structure, block)
                return work(BlockPass(structure, batch, block, inputs, *messages), block)

        if len(blocks := self._blocks(structure)) == 1:
            return [run(parameters, blocks[0], GUESS, GUESS).value]
        return list(run_blocks(run, [parameters], blocks))

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        return sum(self._run_once(structure, parameters, lambda work, _: work.evidence()))

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> NDArray:
        shape = tables.row_shape(structure, output)
        result = np.empty((self.n_rows, *shape), np.intp if output == "path" else np.float64)

        def write(work: BlockPass, block: Block) -> BlockResult:
            rows = self.sequences.rows_at(block.first + block.lo, block.first + block.hi)
            if isinstance(rows, slice):
                return work.write(output, result[rows])
            messages = work.write(output, out := np.empty((len(rows), *shape), result.dtype))
            result[rows] = out
            return messages

        def write_independent(rows: slice) -> None:
            start = self._table(structure, parameters, "start", rows)
            means = self._table(structure, parameters, "emission", rows)
            result[rows] = (start[:, None] * means).sum(axis=0).T

        if output == "mean" and len(self.sequences.offsets) > self.n_rows:
            # Rows that each begin a sequence need no recursion.
            list(self._map_rows(write_independent, 3 * structure.n_states * shape[0]))
        else:
            self._run_once(structure, parameters, write)
        return result

    def _map_rows(self, function: Callable[[slice], Result], numbers: int) -> Iterable[Result]:
        size = _block_rows(numbers + len(self.sequences.columns))
        return ordered_map(function, [slice(t, t + size) for t in range(0, self.n_rows, size)])

    @np.errstate(all="ignore")
    def _table(
        self, structure: Structure, parameters: Parameters, output: TableOutput, rows: slice
    ) -> NDArray:
        design = read_design(self.sequences, rows, getattr(structure, output))
        return tables.public_table(structure, parameters, output, design, NUMPY)

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> NDArray:
        shape = tables.row_shape(structure, output)
        result = np.empty((self.n_rows, *shape))

        def write(rows: slice) -> None:
            result[rows] = np.moveaxis(self._table(structure, parameters, output, rows), -1, 0)

        list(self._map_rows(write, 3 * math.prod(shape)))
        return result

    def map_columns(self, function: Callable[[NDArray, Any], Result]) -> Iterable[Result]:
        def run(rows: slice) -> Result:
            features = read_features(self.sequences, rows, slice(None))
            with np.errstate(all="ignore"):
                return function(np.concat([features, self.sequences.targets[rows].T]), np)

        return self._map_rows(run, 8)

    def holding(self, sequences: Sequences) -> "NumpyHMMData":
        return NumpyHMMData(sequences)
