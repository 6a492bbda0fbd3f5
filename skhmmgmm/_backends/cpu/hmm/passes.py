"""One block of an HMM, from its tables to statistics or to results per row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.hmm import recursions
from skhmmgmm._backends.cpu.hmm.blocks import Batch, Block
from skhmmgmm._backends.cpu.hmm.chain import Chain, lane_count, pack, unpack
from skhmmgmm._backends.cpu.hmm.pieces import Outcome
from skhmmgmm._backends.cpu.operations import NUMPY, softmax
from skhmmgmm._backends.cpu.simd.functions import log
from skhmmgmm._backends.cpu.simd.lanes import load, register_zeros, store, width
from skhmmgmm._backends.hmm import HMMStatistics, Parameters, RowOutput, Structure
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.jit import kernel


@kernel
def _bound_evidence(evidence: Array, log_likelihood: Array, index: Array) -> None:
    """Keep log-evidence near 0 between the states' own, so that a missing row's is 0."""
    for t in range(evidence.size):
        if abs(evidence[t]) < 1e-12:
            low, high = np.inf, -np.inf
            for k in range(log_likelihood.shape[1]):
                value = log_likelihood[0, k, index[t]]
                low, high = min(low, value), max(high, value)
            evidence[t] = min(max(evidence[t], low), high)


# The next two kernels each make several steps one call. Threads pass the GIL at every call,
# and one that has to wait for it loses as much time as a block's recursion takes.
@kernel
def _filter(
    lanes: tuple[int, ...],
    offsets: Array,
    three: tuple[Array, Array, Array],
    indices: tuple[Array, Array, Array],
    lo: int,
    entry: Array,
    predicted: Array,
    filtered: Array,
    evidence: Array,
) -> tuple[Chain, bool]:
    """Do as `recursions.forward`, from log-likelihoods to log-evidence."""
    scaled, shifts = softmax(three[2])
    start, moves = pack(three[0], len(lanes), 0.0), pack(three[1], len(lanes), 0.0)
    emission = pack(scaled, len(lanes), 0.0)
    chain = Chain(offsets, start, indices[0], moves, indices[1], emission, indices[2])
    if not recursions.forward(lanes, chain, lo, entry, predicted, filtered, evidence):
        return chain, False
    zero = register_zeros(evidence)
    whole = evidence.size - evidence.size % width(zero)
    for t in range(0, whole, width(zero)):
        store(evidence, (t,), log(load(evidence, (t,), zero)))
    for t in range(whole, evidence.size):
        evidence[t] = np.log(evidence[t])
    for t in range(evidence.size):
        evidence[t] += shifts[0, 0, indices[2][t]]
    _bound_evidence(evidence, three[2], indices[2])
    return chain, True


@kernel
def _count(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    hi: int,
    exit: Array,
    predicted: Array,
    filtered: Array,
    in_logs: bool | None,
) -> tuple[Array, Array, Array]:
    """Do as `recursions.backward`, and return the counts, shaped like the tables."""
    starts, moves = np.zeros(chain.start.shape), np.zeros(chain.transition.shape)
    states, n_states = np.zeros(chain.emission.shape), moves.shape[1]
    counts = starts, moves, states
    recursions.backward(lanes, chain, lo, hi, exit, predicted, filtered, in_logs, counts)
    return unpack(starts, n_states), unpack(moves, n_states), unpack(states, n_states)[0]


@kernel
def _copy_states(proba: Array, out: Array) -> None:
    for t in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[t, k] = min(proba[t, k], 1.0)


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

    def _emission(self) -> Array:
        return np.ascontiguousarray(self.tables.log_likelihood[None])

    def _log_chain(self) -> Chain:
        offsets, _, indices = self.batch
        three = self.tables.start.log_proba, self.tables.transition.log_proba, self._emission()
        start, moves, emission = (pack(own, len(self.lanes), -np.inf) for own in three)
        return Chain(offsets, start, indices[0], moves, indices[1], emission, indices[2])

    def _borders(self, values: Array) -> Array | None:
        if self.hi - self.lo == self.n_rows:
            return None
        return values[[self.lo, min(self.hi, self.n_rows - 1)]]

    def _forward(self) -> Array | None:
        """Filter, in logs if scaling is not exact; return the forward messages."""
        offsets, _, indices = self.batch
        three = self.tables.start.proba, self.tables.transition.proba, self._emission()
        self.predicted, self.filtered = np.empty((2, self.n_rows, len(self.lanes)))
        evidence = np.empty(self.n_rows)
        rest = self.lo, self.entry, self.predicted, self.filtered, evidence
        self.chain, is_exact = _filter(self.lanes, offsets, three, indices, *rest)
        self.in_logs, self.log_evidence = not is_exact, evidence[self.lo : self.hi]
        if self.in_logs:
            self.chain = self._log_chain()
            recursions.forward_in_logs(self.lanes, self.chain, *rest)
            _bound_evidence(evidence, three[2], indices[2])
        borders = self._borders(self.predicted)
        return borders if self.in_logs or borders is None else np.log(borders)

    def _backward(self, sweep: Callable[..., Any], *rest: Any) -> tuple[Any, Array | None]:
        """Overwrite `predicted` with the posteriors; also return the backward messages."""
        result = sweep(
            self.lanes, self.chain, self.lo, self.hi, self.exit,
            self.predicted, self.filtered, self.in_logs or None, *rest,
        )  # fmt: skip
        return result, self._borders(self.predicted)

    def statistics(self) -> Outcome:
        """Return the `HMMStatistics` of the rows that the block owns."""
        forward = self._forward()
        counts, backward = self._backward(_count)
        parts = tables.part_statistics(
            self.structure, self.tables, self.batch.designs, counts, NUMPY
        )
        result = HMMStatistics(float(self.log_evidence.sum()), counts[2].sum(axis=1), parts)
        return Outcome(result, forward, backward)

    def evidence(self) -> Outcome:
        """Return the log-likelihood of the rows that the block owns."""
        forward = self._forward()
        return Outcome(float(self.log_evidence.sum()), forward)

    def write(self, output: RowOutput, out: Array) -> Outcome:
        """Write the results of the rows that the block owns."""
        if output == "path":
            return self._write_path(out)
        forward = self._forward()
        if output == "log_likelihood":
            out[...] = self.log_evidence
            return Outcome(None, forward)
        backward = (
            self._backward(recursions.backward, None)[1] if output == "smoothed" else None
        )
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
