"""One block of an HMM, from its tables to statistics or to results per row."""

from typing import Any

import numpy as np

from skhmmgmm._core import tables
from skhmmgmm._core.hmm import HMMStatistics, Parameters, RowOutput, Structure
from skhmmgmm._core.jit import kernel
from skhmmgmm._core.numpy_core import hmm_recursions as recursions
from skhmmgmm._core.numpy_core.backend import NUMPY, softmax
from skhmmgmm._core.numpy_core.hmm_blocks import Batch, Block
from skhmmgmm._core.numpy_core.hmm_pieces import Outcome
from skhmmgmm._core.types import Array


def lane_count(n_states: int) -> int:
    """Round up to a power of two, so that few kernels serve every K."""
    return max(4, 1 << (n_states - 1).bit_length())


@kernel
def _add_shifts(evidence: Array, shifts: Array, index: Array) -> None:
    for t in range(evidence.size):
        evidence[t] += shifts[index[t]]


@kernel
def _copy_states(proba: Array, out: Array) -> None:
    for t in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[t, k] = proba[t, k]


@kernel
def _mix(proba: Array, means: Array, index: Array, out: Array) -> None:
    for t in range(out.shape[0]):
        u = index[t] if means.shape[2] > 1 else np.uint32(0)
        for q in range(out.shape[1]):
            mean = 0.0
            for k in range(means.shape[0]):
                mean += proba[t, k] * means[k, q, u]
            out[t, q] = mean


class BlockPass:
    """A block under given parameters and messages; see `hmm_recursions` for those."""

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        block: Block,
        batch: Batch,
        messages: tuple[Array, Array],
    ) -> None:
        self.structure, self.parameters, self.batch = structure, parameters, batch
        self.lo, self.hi = block.lo, block.hi
        self.n_rows = block.last - block.first
        self.entry, self.exit = messages
        self.lanes = (0,) * lane_count(structure.n_states)
        self.tables = tables.evaluate(structure, parameters, batch.designs, NUMPY)

    def _chain(self, three: tuple[Array, ...], spare: float) -> recursions.Chain:
        start, moves, emission = (
            recursions.pack(table, len(self.lanes), spare) for table in three
        )
        at = self.batch.indices
        return recursions.Chain(self.batch.offsets, start, at[0], moves, at[1], emission, at[2])

    def _log_chain(self) -> recursions.Chain:
        start, moves, likelihood, _ = self.tables
        emission = np.ascontiguousarray(likelihood[None])
        return self._chain((start.log_proba, moves.log_proba, emission), -np.inf)

    def _borders(self, values: Array) -> Array | None:
        if self.hi - self.lo == self.n_rows:
            return None
        return values[[self.lo, min(self.hi, self.n_rows - 1)]]

    def _forward(self) -> Array | None:
        """Filter, in logs if scaling is not exact; return the forward messages."""
        start, moves, likelihood, _ = self.tables
        scaled, self.shifts = softmax(likelihood[None])
        self.predicted, self.filtered = np.empty((2, self.n_rows, len(self.lanes)))
        self.row_evidence = np.empty(self.n_rows)
        rest = self.lo, self.entry, self.predicted, self.filtered, self.row_evidence
        self.chain = self._chain((start.proba, moves.proba, scaled), 0.0)
        self.in_logs = not recursions.forward(self.lanes, self.chain, *rest)
        if self.in_logs:
            self.chain = self._log_chain()
            recursions.forward_in_logs(self.lanes, self.chain, *rest)
        borders = self._borders(self.predicted)
        return borders if self.in_logs or borders is None else np.log(borders)

    def _log_evidence(self) -> Array:
        evidence = self.row_evidence[self.lo : self.hi]
        if not self.in_logs:
            np.log(evidence, out=evidence)
            _add_shifts(evidence, self.shifts[0, 0], self.batch.indices[2][self.lo :])
        return evidence

    def _backward(self, counts: tuple[Array, ...] | None) -> Array | None:
        """Overwrite `predicted` with the posteriors; return the backward messages."""
        recursions.backward(
            self.lanes, self.chain, self.lo, self.hi, self.exit,
            self.predicted, self.filtered, self.in_logs or None, counts,
        )  # fmt: skip
        return self._borders(self.predicted)

    def statistics(self) -> Outcome:
        """Return the `HMMStatistics` of the rows that the block owns."""
        forward = self._forward()
        packed = tuple(np.zeros(table.shape) for table in self.chain[1::2])
        backward = self._backward(packed)
        starts, moves, posterior = (
            recursions.unpack(counts, self.structure.n_states) for counts in packed
        )
        counts = starts, moves, posterior[0]
        parts = tables.part_statistics(
            self.structure, self.tables, self.batch.designs, counts, NUMPY
        )
        likelihood = float(self._log_evidence().sum())
        result = HMMStatistics(likelihood, posterior[0].sum(axis=1), parts)
        return Outcome(result, forward, backward)

    def evidence(self) -> Outcome:
        """Return the log-likelihood of the rows that the block owns."""
        forward = self._forward()
        return Outcome(float(self._log_evidence().sum()), forward)

    def write(self, output: RowOutput, out: Array) -> Outcome:
        """Write the results of the rows that the block owns."""
        if output == "path":
            return self._write_path(out)
        forward = self._forward()
        if output == "log_likelihood":
            out[...] = self._log_evidence()
            return Outcome(None, forward)
        backward = self._backward(None) if output == "smoothed" else None
        proba = (self.filtered if output == "filtered" else self.predicted)[self.lo :]
        if self.in_logs and output != "smoothed":
            proba = np.exp(proba)
        if output == "mean":
            design = self.batch.designs.emission
            means = tables.public_table(
                self.structure, self.parameters, "emission", design, NUMPY
            )
            index = self.batch.indices[2][self.lo :]
            _mix(proba, np.ascontiguousarray(means), index, out)
        else:
            _copy_states(proba, out)
        return Outcome(None, forward, backward)

    def _write_path(self, out: Array) -> Outcome:
        path: Any = np.empty(self.n_rows, np.intp)
        forward = np.zeros((2, len(self.lanes)))
        recursions.viterbi(
            self.lanes, self._log_chain(), self.lo, self.hi, self.entry, self.exit,
            np.empty((self.n_rows, len(self.lanes))), path, forward,
        )  # fmt: skip
        out[...] = path[self.lo : self.hi]
        ends = self._borders(path)
        return Outcome(None, forward, None if ends is None else ends[:, None] * 1.0)
