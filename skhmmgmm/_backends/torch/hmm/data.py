"""Sequences held for the torch core."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends import tables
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
from skhmmgmm._backends.torch.hmm import blocks
from skhmmgmm._backends.torch.hmm.blocks import Batch, Block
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
from skhmmgmm._runtime.arrays import Array, add_up

_HOST = torch.device("cpu")


class _Filtered(NamedTuple):
    block: Block
    batch: Batch
    tables: tables.Tables
    chain: Chain


class _Pass:
    """The blocks of a data set under given parameters, with messages between pieces."""

    def __init__(
        self,
        data: "TorchHMMData",
        structure: Structure,
        parameters: Parameters,
        groups: list[list[Block]],
        read: Callable[[Block], Batch],
    ) -> None:
        self.structure, self.groups, self.read = structure, groups, read
        self.parameters = upload_all(parameters, data.device, np.float64)
        self.precision = torch_dtype(data.dtype)

    def _filter(self, block: Block, entry: Any, exit: Any, best: bool) -> _Filtered:
        batch = self.read(block)
        three = tables.evaluate(self.structure, self.parameters, batch.designs, TORCH)
        moves = chained(
            three.start.log_proba, three.transition.log_proba, batch.heads, block[1] - block[0]
        )
        chain = Chain(
            moves, three.log_likelihood, batch.longest, self.precision, entry, exit, best
        )
        return _Filtered(block, batch, three, chain)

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

    def statistics(self, done: _Filtered, smoothed: Tensor) -> tuple[Any, ...]:
        """Return a block's `HMMStatistics`, still on the device."""
        designs, heads, _ = done.batch
        starts = smoothed.index_select(1, heads)[None]
        moves = done.chain.pairs(smoothed).index_fill_(2, heads, 0)
        if len(designs.start) == 1:
            starts = starts.sum(2, keepdim=True)
        if len(designs.transition) == 1:
            moves = moves.sum(2, keepdim=True)
        counts = starts, moves, smoothed
        parts = tables.part_statistics(self.structure, done.tables, designs, counts, TORCH)
        return done.chain.evidence.sum(), smoothed.sum(1), parts

    def result(self, done: _Filtered, output: RowOutput) -> Tensor:
        """Return a result that needs no later rows, with the rows last."""
        if output == "log_likelihood":
            return done.chain.evidence
        if output != "mean":
            return getattr(done.chain, output).exp()
        design = done.batch.designs.emission
        means = tables.public_table(self.structure, self.parameters, "emission", design, TORCH)
        return (done.chain.predicted.exp()[:, None] * means).sum(0)


class TorchHMMData:
    """`HeldSequences` on a torch device.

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
        self._kept: tuple[Any, Any, Any] = None, None, None

    def _plan(
        self, structure: Structure, with_means: bool = False
    ) -> tuple[list[list[Block]], Callable[[Block], Batch]]:
        numbers = blocks.numbers_per_row(structure, self.sequences.targets.shape[1], with_means)
        size = blocks.block_rows(self.device, numbers)
        read = partial(blocks.read_block, self.sequences, structure, device=self.device)
        return blocks.plan_blocks(self.sequences.offsets, size), read

    def statistics(self, structure: Structure, parameters: Parameters) -> HMMStatistics:
        if self._kept[0] != structure.token:
            self._kept = None, None, None  # free the memory before measuring it
            groups, read = self._plan(structure)
            kept: Kept[Batch] = Kept(self.device)
            self._kept = structure.token, groups, partial(kept.get, read=read)
        work = _Pass(self, structure, parameters, *self._kept[1:])
        sums = add_up(work.statistics(*done) for done in work.backward())
        likelihood, occupancy, parts = download_all(sums)
        return HMMStatistics(float(likelihood), occupancy, parts)

    def _results(self, shape: tuple[int, ...], is_real: bool = True) -> Results:
        dtype = self.dtype if isinstance(self._given, Tensor) else np.float64
        return Results(self._given, (self.n_rows, *shape), dtype if is_real else np.int64)

    def rows(self, structure: Structure, parameters: Parameters, output: RowOutput) -> Array:
        work = _Pass(self, structure, parameters, *self._plan(structure, output == "mean"))
        results = self._results(tables.row_shape(structure, output), output != "path")
        if output in ("smoothed", "path"):
            outcomes = work.backward(best=output == "path")
        else:
            outcomes = ((done, work.result(done, output)) for done in work.forward())
        for done, values in outcomes:
            results.write(self.sequences.rows_at(*done.block), values.movedim(-1, 0))
        return results.array()

    def log_likelihood(self, structure: Structure, parameters: Parameters) -> float:
        work = _Pass(self, structure, parameters, *self._plan(structure))
        return float(download_all(sum(done.chain.evidence.sum() for done in work.forward())))

    def n_labelled(self, n_outputs: int) -> int:
        return self.sequences.n_labelled(n_outputs)

    def _slices(self, numbers_per_row: int) -> list[slice]:
        size = blocks.block_rows(self.device, numbers_per_row)
        return [slice(first, first + size) for first in range(0, self.n_rows, size)]

    def tables(
        self, structure: Structure, parameters: Parameters, output: TableOutput
    ) -> Array:
        inputs, shape = getattr(structure, output), tables.table_shape(structure, output)
        parameters = upload_all(parameters, self.device, np.float64)
        results = self._results(shape)
        for rows in self._slices(4 * (shape[0] * shape[1] + inputs.features.size)):
            design = blocks.read_design(self.sequences, rows, inputs, self.device)
            table = tables.public_table(structure, parameters, output, design, TORCH)
            results.write(rows, table.permute(2, 0, 1))
        return results.array()

    def _columns(self, n_outputs: int) -> Iterator[Tensor]:
        """Yield blocks of the features and then the targets, with the rows last."""
        sequences = self.sequences
        for rows in self._slices(6 * (len(sequences.columns) + sequences.targets.shape[1])):
            features = blocks.read_features(sequences, rows, slice(None), self.device)
            targets = upload(sequences.targets[rows].T, self.device, np.float64)
            yield tables.labelled_only(
                torch.cat((features, targets)), len(features), n_outputs, torch
            )

    def ranges(self, n_outputs: int = 0) -> tuple[Array, Array]:
        def bounds(values: Tensor) -> tuple[Tensor, Tensor]:
            gaps = values.isnan()
            low = values.masked_fill(gaps, torch.inf).amin(1)
            return low, values.masked_fill(gaps, -torch.inf).amax(1)

        found = np.array(download_all(tuple(map(bounds, self._columns(n_outputs)))))
        low, high = found[:, 0].min(axis=0), found[:, 1].max(axis=0)
        return np.where(low <= high, low, np.nan), np.where(low <= high, high, np.nan)

    def moments(
        self, inputs: Inputs, pairwise: bool, n_outputs: int = 0
    ) -> tuple[Array, Array, Array]:
        features = upload(inputs.features, self.device, np.int64)
        values = (
            blocks.standardised(block[features], inputs) for block in self._columns(n_outputs)
        )
        return download_all(
            add_up(tables.column_moments(block, pairwise, TORCH.xp) for block in values)
        )

    def excerpt(self, size: int, random: np.random.Generator) -> Sequences:
        sequences = self.sequences
        rows, offsets = draw_stretches(sequences.offsets, size, random)
        if sequences.order is not None:
            rows = sequences.order[rows]
        X = blocks.read_features(sequences, rows, slice(None), _HOST).numpy().T
        return Sequences(X, np.arange(X.shape[1]), sequences.targets[rows], None, offsets)

    def unusual(self, structure: Structure, parameters: Parameters) -> list[Unusual]:
        return find_unusual(self, structure, parameters)

    def holding(self, sequences: Sequences) -> "TorchHMMData":
        return TorchHMMData(sequences, self.device)
