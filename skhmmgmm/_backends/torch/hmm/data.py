"""Sequences held for the torch core."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends import tables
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
from skhmmgmm._backends.torch.hmm import blocks
from skhmmgmm._backends.torch.hmm.blocks import Block, BlockInputs
from skhmmgmm._backends.torch.hmm.chain import Chain, chained
from skhmmgmm._backends.torch.memory import (
    Kept,
    Results,
    download_all,
    spare_bytes,
    torch_dtype,
    upload,
    upload_all,
)
from skhmmgmm._backends.torch.operations import TORCH
from skhmmgmm._runtime.arrays import Array, add_up, concatenate


class _Filtered(NamedTuple):
    block: Block
    inputs: BlockInputs
    heads: Tensor
    tables: tables.Tables
    chain: Chain


def _end_to_end(table: Tensor, n_rows: int) -> Tensor:
    """Turn a table (B, ..., U) into (..., B * n_rows), or leave one run's single row."""
    if len(table) > 1:
        table = table.expand(*table.shape[:-1], n_rows)
    return table.movedim(0, -2).flatten(-2)


class _Pass:
    """The blocks of a data set under a batch of parameters, with messages between pieces.

    The runs' rows lie end to end. Only whole sequences take more than one run at a time.
    """

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        precision: torch.dtype,
        groups: list[list[Block]],
        read: Callable[[Block], BlockInputs],
    ) -> None:
        self.structure, self.groups, self.read = structure, groups, read
        self.parameters, self.precision = parameters, precision
        self.n_runs = len(parameters.start)

    def _filter(self, block: Block, entry: Any, exit: Any, best: bool) -> _Filtered:
        inputs, n_rows = self.read(block), block[1] - block[0]
        three = tables.evaluate(self.structure, self.parameters, inputs.designs, TORCH)
        heads = inputs.heads
        start = _end_to_end(three.start.log_proba, len(heads))
        if self.n_runs > 1:
            firsts = torch.arange(0, self.n_runs * n_rows, n_rows, device=heads.device)
            heads = (firsts[:, None] + heads).flatten()
        moves = _end_to_end(three.transition.log_proba, n_rows)
        moves = chained(start, moves, heads, self.n_runs * n_rows)
        emitted = _end_to_end(three.log_likelihood, n_rows)
        chain = Chain(moves, emitted, inputs.longest, self.precision, entry, exit, best)
        return _Filtered(block, inputs, heads, three, chain)

    def _forward(self, pieces: list[Block], best: bool) -> Iterator[tuple[_Filtered, Tensor]]:
        entry = None
        for block in pieces:
            done = self._filter(block, entry, None, best)
            entry = done.chain.filtered[:, -1].clone()
            yield done, entry

    def forward(self) -> Iterator[_Filtered]:
        """Filter each block."""
        for pieces in self.groups:
            yield from (done for done, _ in self._forward(pieces, False))

    def backward(self, best: bool = False) -> Iterator[tuple[_Filtered, Tensor]]:
        """Yield each block with its posteriors or, if `best`, its path.

        Only a message per piece is kept of the way forward, so pieces are filtered twice.
        """
        for pieces in self.groups:
            entries = [None, *(entry for _, entry in self._forward(pieces[:-1], best))]
            later = None
            for block, entry in zip(pieces[::-1], entries[::-1], strict=True):
                done = self._filter(block, entry, None if best else later, best)
                result, later = done.chain.path(later) if best else done.chain.smooth()
                yield done, result

    def _by_run(self, values: Tensor, is_constant: bool = False) -> Tensor:
        """Undo `_end_to_end`; the counts of a constant table are summed over the rows."""
        values = values.unflatten(-1, (self.n_runs, values.shape[-1] // self.n_runs)).movedim(
            -2, 0
        )
        return values.sum(-1, keepdim=True) if is_constant else values

    def statistics(self, done: _Filtered, smoothed: Tensor) -> HMMStatistics:
        """Return a block's statistics, still on the device."""
        designs, heads = done.inputs.designs, done.heads
        moves = done.chain.pairs(smoothed).index_fill_(2, heads, 0)
        counts = (
            self._by_run(smoothed.index_select(1, heads)[None], len(designs.start) == 1),
            self._by_run(moves, len(designs.transition) == 1),
            self._by_run(smoothed),
        )
        totals = self._by_run(done.chain.evidence).sum(1)
        return tables.block_statistics(
            self.structure, done.tables, designs, totals, counts, TORCH
        )

    def result(self, done: _Filtered, output: RowOutput) -> Tensor:
        """Return a result that needs no later rows, with the rows last."""
        if output == "log_likelihood":
            return done.chain.evidence
        if output != "mean":
            return getattr(done.chain, output).exp()
        design = done.inputs.designs.emission
        means = tables.public_table(self.structure, self.parameters, "emission", design, TORCH)
        return (done.chain.predicted.exp()[:, None] * means).sum(0)


class TorchHMMData(HeldSequences):
    """Sequences on a torch device.

    If X is float32 or narrower, the scans run in float32. Tables and sums, a small part
    of the work, are float64 always. What does not fit on the device is read again in
    each pass, a block at a time.
    """

    def __init__(self, sequences: Sequences, device: torch.device) -> None:
        X, self._given, self.device = sequences.X, sequences.X, device
        self.n_rows = int(sequences.offsets[-1])
        is_narrow = "float" in str(X.dtype) and X.dtype.itemsize <= 4
        self.dtype = np.dtype("f4" if is_narrow and len(sequences.columns) else "f8")
        is_movable = isinstance(X, np.ndarray) and device.type != "cpu"
        if is_movable and X.size * self.dtype.itemsize <= spare_bytes(device) // 4:
            sequences = sequences._replace(X=upload(X, device, self.dtype))
        self.sequences = sequences
        self._kept: tuple[Any, ...] = (None,)

    def _block_rows(self, structure: Structure, with_means: bool = False) -> int:
        numbers = blocks.numbers_per_row(structure, self.sequences.targets.shape[1], with_means)
        return blocks.block_rows(self.device, numbers)

    def _reader(self, structure: Structure) -> Callable[[Block], BlockInputs]:
        return partial(blocks.read_block, self.sequences, structure, device=self.device)

    def _pass(self, structure: Structure, parameters: Parameters, with_means: bool) -> _Pass:
        groups = blocks.plan_blocks(
            self.sequences.offsets, self._block_rows(structure, with_means)
        )
        parameters = upload_all(parameters, self.device, np.float64)
        return _Pass(
            structure, parameters, torch_dtype(self.dtype), groups, self._reader(structure)
        )

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        if self._kept[0] != structure.token:
            self._kept = (None,)  # free the memory before measuring it
            size = self._block_rows(structure)
            read = partial(Kept[BlockInputs](self.device).get, read=self._reader(structure))
            groups = blocks.plan_blocks(self.sequences.offsets, size)
            self._kept = structure.token, max(1, size // self.n_rows), groups, read
        _, n_runs, groups, read = self._kept
        sums = []
        for batch in upload_all(tuple(parameters.split(n_runs)), self.device, np.float64):
            work = _Pass(structure, batch, torch_dtype(self.dtype), groups, read)
            sums.append(add_up(work.statistics(*done) for done in work.backward()))
        return concatenate(download_all(tuple(sums)))

    def _results(self, shape: tuple[int, ...], is_real: bool = True) -> Results:
        dtype = self.dtype if isinstance(self._given, Tensor) else np.float64
        return Results(self._given, (self.n_rows, *shape), dtype if is_real else np.int64)

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> Array:
        work = self._pass(structure, parameters, with_means=output == "mean")
        results = self._results(tables.row_shape(structure, output), output != "path")
        if output in ("smoothed", "path"):
            outcomes = work.backward(best=output == "path")
        else:
            outcomes = ((done, work.result(done, output)) for done in work.forward())
        for done, values in outcomes:
            results.write(self.sequences.rows_at(*done.block), values.movedim(-1, 0))
        return results.array()

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        work = self._pass(structure, parameters, with_means=False)
        return float(download_all(sum(done.chain.evidence.sum() for done in work.forward())))

    def _slices(self, numbers_per_row: int) -> list[slice]:
        size = blocks.block_rows(self.device, numbers_per_row)
        return [slice(first, first + size) for first in range(0, self.n_rows, size)]

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> Array:
        inputs, shape = getattr(structure, output), tables.row_shape(structure, output)
        parameters = upload_all(parameters, self.device, np.float64)
        results = self._results(shape)
        for rows in self._slices(4 * (math.prod(shape) + inputs.features.size)):
            design = blocks.read_design(self.sequences, rows, inputs, self.device)
            table = tables.public_table(structure, parameters, output, design, TORCH)
            results.write(rows, table.movedim(-1, 0))
        return results.array()

    def map_columns(self, function: Callable[[Array, Any], Result]) -> Iterable[Result]:
        sequences, results = self.sequences, []
        for rows in self._slices(6 * (len(sequences.columns) + sequences.targets.shape[1])):
            features = blocks.read_features(sequences, rows, slice(None), self.device)
            targets = upload(sequences.targets[rows].T, self.device, np.float64)
            results.append(download_all(function(torch.cat((features, targets)), TORCH.xp)))
        return results

    def holding(self, sequences: Sequences) -> "TorchHMMData":
        return TorchHMMData(sequences, self.device)
