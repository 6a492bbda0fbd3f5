"""One block of an HMM, from its tables to statistics or to results per row."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends import tables
from skhmmgmm._backends.cpu.hmm import recursions
from skhmmgmm._backends.cpu.hmm.blocks import Block, BlockInputs
from skhmmgmm._backends.cpu.hmm.chain import Chain, lane_count, pack, unpack
from skhmmgmm._backends.cpu.hmm.pieces import NO_MESSAGES, BlockResult
from skhmmgmm._backends.cpu.operations import NUMPY, softmax
from skhmmgmm._backends.cpu.simd.functions import log
from skhmmgmm._backends.cpu.simd.lanes import load, register_zeros, store, width
from skhmmgmm._backends.hmm import Parameters, RowOutput, Structure
from skhmmgmm._runtime.jit import kernel


@kernel
def _bound_evidence(evidence: NDArray, log_likelihood: NDArray, index: NDArray) -> None:
    """Keep one run's log-evidence near 0 between the states' own, so a missing row's is 0."""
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
    offsets: NDArray,
    start: NDArray,
    moves: NDArray,
    log_likelihood: NDArray,
    indices: tuple[NDArray, NDArray, NDArray],
    lo: int,
    entry: NDArray,
    predicted: NDArray,
    filtered: NDArray,
    evidence: NDArray,
) -> tuple[Chain, bool]:
    """Do as `recursions.forward`, from log-likelihoods to log-evidence."""
    n_runs, n_states, n_distinct = log_likelihood.shape
    emission, shifts = softmax(log_likelihood.reshape(n_runs, 1, n_states, n_distinct))
    chain = Chain(
        offsets,
        pack(start, len(lanes), 0.0), indices[0],
        pack(moves, len(lanes), 0.0), indices[1],
        pack(emission, len(lanes), 0.0), indices[2],
    )  # fmt: skip
    if not recursions.forward(lanes, chain, lo, entry, predicted, filtered, evidence):
        return chain, False
    zero = register_zeros(evidence)
    whole = evidence.size - evidence.size % width(zero)
    for t in range(0, whole, width(zero)):
        store(evidence, (t,), log(load(evidence, (t,), zero)))
    for t in range(whole, evidence.size):
        evidence[t] = np.log(evidence[t])
    shift = shifts.reshape(shifts.size)
    for t in range(evidence.size):
        evidence[t] += shift[chain.emission_index[t]]
    return chain, True


@kernel
def _count(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    hi: int,
    exit: NDArray,
    predicted: NDArray,
    filtered: NDArray,
    in_logs: bool | None,
    n_runs: int,
) -> tuple[NDArray, NDArray, NDArray]:
    """Do as `recursions.backward`, and return the counts, shaped like the tables."""
    starts, moves = np.zeros(chain.start.shape), np.zeros(chain.transition.shape)
    states, n_states = np.zeros(chain.emission.shape), chain.transition.shape[1]
    counts = starts, moves, states
    recursions.backward(lanes, chain, lo, hi, exit, predicted, filtered, in_logs, counts)
    return (
        unpack(starts, n_runs, n_states),
        unpack(moves, n_runs, n_states),
        unpack(states, n_runs, n_states).reshape(n_runs, n_states, len(states) // n_runs),
    )


@kernel
def _copy_states(proba: NDArray, out: NDArray) -> None:
    for t in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[t, k] = min(proba[t, k], 1.0)


@kernel
def _mix(proba: NDArray, means: NDArray, index: NDArray, out: NDArray) -> None:
    for t in range(out.shape[0]):
        u = index[t] if means.shape[2] > 1 else np.uint32(0)
        for q in range(out.shape[1]):
            mean = 0.0
            for k in range(means.shape[0]):
                mean += proba[t, k] * means[k, q, u]
            out[t, q] = mean


class BlockPass:
    """A block under a batch of parameters; see `recursions` for `entry` and `exit`.

    The runs' rows lie end to end. Only whole sequences take more than one run at a time.
    """

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        block: Block,
        inputs: BlockInputs,
        entry: NDArray,
        exit: NDArray,
    ) -> None:
        self.structure, self.parameters, self.inputs = structure, parameters, inputs
        self.n_runs = len(parameters.start)
        self.lo, self.hi = block.lo, self.n_runs * block.hi
        self.n_rows = self.n_runs * (block.last - block.first)
        self.entry, self.exit = entry, exit
        self.lanes = (0,) * lane_count(structure.n_states)
        self.tables = tables.evaluate(structure, parameters, inputs.designs, NUMPY)
        self.log_likelihood = np.ascontiguousarray(self.tables.log_likelihood)
        start, moves, *_ = inputs.designs
        sizes = [start.shape[1], moves.shape[1], self.log_likelihood.shape[2]]
        self.offsets, self.indices = inputs.repeated(self.n_runs, sizes)

    def _log_chain(self) -> Chain:
        start, moves, *_ = self.tables
        logs = start.log_proba, moves.log_proba, self.log_likelihood[:, None]
        packed = (pack(table, len(self.lanes), -np.inf) for table in logs)
        return Chain(
            self.offsets, *itertools.chain.from_iterable(zip(packed, self.indices, strict=True))
        )

    def _borders(self, values: NDArray) -> NDArray:
        if self.hi - self.lo == self.n_rows:
            return NO_MESSAGES
        return values[[self.lo, min(self.hi, self.n_rows - 1)]]

    def _forward(self) -> NDArray:
        """Filter, in logs if scaling is not exact; return the forward messages."""
        start, moves, *_ = self.tables
        self.predicted, self.filtered = np.empty((2, self.n_rows, len(self.lanes)))
        evidence = np.empty(self.n_rows)
        three = start.proba, moves.proba, self.log_likelihood
        rest = self.lo, self.entry, self.predicted, self.filtered, evidence
        self.chain, is_exact = _filter(self.lanes, self.offsets, *three, self.indices, *rest)
        self.in_logs, self.log_evidence = not is_exact, evidence[self.lo : self.hi]
        if self.in_logs:
            self.chain = self._log_chain()
            recursions.forward_in_logs(self.lanes, self.chain, *rest)
        borders = self._borders(self.predicted)
        return np.log(borders) if is_exact and borders.size else borders

    def _backward(self, sweep: Callable[..., Any], last: Any) -> tuple[Any, NDArray]:
        """Overwrite `predicted` with the posteriors; also return the backward messages."""
        result = sweep(
            self.lanes, self.chain, self.lo, self.hi, self.exit,
            self.predicted, self.filtered, self.in_logs or None, last,
        )  # fmt: skip
        return result, self._borders(self.predicted)

    def statistics(self) -> BlockResult:
        """Return the `HMMStatistics` of the rows that the block owns."""
        forward = self._forward()
        counts, backward = self._backward(_count, self.n_runs)
        totals, designs = self.log_evidence.reshape(self.n_runs, -1).sum(1), self.inputs.designs
        sums = tables.block_statistics(
            self.structure, self.tables, designs, totals, counts, NUMPY
        )
        return BlockResult(sums, forward, backward)

    def _bounded_evidence(self) -> NDArray:
        _bound_evidence(self.log_evidence, self.log_likelihood, self.indices[2][self.lo :])
        return self.log_evidence

    def evidence(self) -> BlockResult:
        """Return the log-likelihood of the rows that the block owns."""
        forward = self._forward()
        return BlockResult(float(self._bounded_evidence().sum()), forward)

    def write(self, output: RowOutput, out: NDArray) -> BlockResult:
        """Write the results of the rows that the block owns."""
        if output == "path":
            return self._write_path(out)
        forward = self._forward()
        if output == "log_likelihood":
            out[...] = self._bounded_evidence()
            return BlockResult(None, forward)
        backward = (
            self._backward(recursions.backward, None)[1]
            if output == "smoothed"
            else NO_MESSAGES
        )
        proba = (self.filtered if output == "filtered" else self.predicted)[self.lo :]
        if self.in_logs and output != "smoothed":
            proba = np.exp(proba)
        if output == "mean":
            design = self.inputs.designs.emission
            means = tables.public_table(
                self.structure, self.parameters, "emission", design, NUMPY
            )
            index = self.inputs.indices[2][self.lo :]
            _mix(proba, np.ascontiguousarray(means), index, out)
        else:
            _copy_states(proba, out)
        return BlockResult(None, forward, backward)

    def _write_path(self, out: NDArray) -> BlockResult:
        path: Any = np.empty(self.n_rows, np.intp)
        forward = np.zeros((2, len(self.lanes)))
        recursions.viterbi(
            self.lanes, self._log_chain(), self.lo, self.hi, self.entry, self.exit,
            np.empty((self.n_rows, len(self.lanes))), path, forward,
        )  # fmt: skip
        out[...] = path[self.lo : self.hi]
        return BlockResult(None, forward, self._borders(path[:, None]) * 1.0)
