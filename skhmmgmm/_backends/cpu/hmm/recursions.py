"""Forward, backward and Viterbi over the sequences of a block; states lie along lanes.

They see three tables only, through a `Chain`. A table holds distinct rows, and an index
names the one that each position uses, so nothing constant is expanded.

A block may be a piece of a long sequence. It then owns the positions [lo, hi) and the
moves out of them, and has margins around them. `entry`, unless empty, replaces the log
predicted distribution at lo; `exit` the posterior at hi.
"""

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.hmm.chain import Chain
from skhmmgmm._backends.cpu.simd.functions import exp, log, scratch
from skhmmgmm._backends.cpu.simd.lanes import (
    counted_zeros,
    fill,
    highest,
    larger,
    load,
    store,
    total,
    where_below,
    width,
)
from skhmmgmm._runtime.jit import kernel, subroutine

# While every predicted probability stays above this, whatever underflows (1e-308) is
# too small to reach a later step, and the scaled pass is exact.
_SAFE = 1e-130
_RESCALE_BELOW = 1e-30
_LOWEST = -1e308


@subroutine
def forward(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    entry: NDArray,
    predicted: NDArray,
    filtered: NDArray,
    evidence: NDArray,
) -> bool:
    """Write P(z_t | past), P(z_t | past, y_t) and P(y_t | past); say if exact."""
    offsets, start, start_index, moves, move_index, emission, emission_index = chain
    unsafe = joint = zero = counted_zeros(lanes)
    n_states = moves.shape[1]
    carried = scratch(np.int64(2), width(zero), start)
    for k in range(n_states):
        carried[1, k] = _SAFE
    safe = load(carried, (1, 0), zero)
    entry_at = lo if entry.size else -1
    for s in range(offsets.size - 1):
        prior, inverse = load(start, (start_index[s], 0, 0), zero), 1.0
        for t in range(offsets[s], offsets[s + 1]):
            if t > offsets[s]:
                store(carried, (0, 0), joint)
                u = move_index[np.uint64(t)]
                prior = carried[0, 0] * load(moves, (u, 0, 0), zero)
                for i in range(1, n_states):
                    prior = prior + carried[0, i] * load(moves, (u, i, 0), zero)
            if t == entry_at:
                prior, inverse = exp(load(entry, (0,), zero)), 1.0
            unsafe = where_below(prior, safe, 1.0, unsafe)
            joint = prior * load(emission, (emission_index[np.uint64(t)], 0, 0), zero)
            mass = total(joint)
            store(predicted, (t, 0), prior * inverse)
            evidence[np.uint64(t)] = mass * inverse
            inverse = 1.0 / mass
            store(filtered, (t, 0), joint * inverse)
            # Rescaling only now and then keeps the division off the critical path.
            if not mass > _RESCALE_BELOW:
                if not mass > 0:
                    return False
                joint, inverse = joint * inverse, 1.0
    return total(unsafe) == 0


@subroutine
def _best_move(previous: NDArray, t: int, moves: NDArray, u: int, zero: NDArray) -> NDArray:
    best = previous[np.uint64(t - 1), 0] + load(moves, (u, 0, 0), zero)
    for i in range(1, moves.shape[1]):
        best = larger(previous[np.uint64(t - 1), i] + load(moves, (u, i, 0), zero), best)
    return best


@kernel
def forward_in_logs(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    entry: NDArray,
    predicted: NDArray,
    filtered: NDArray,
    evidence: NDArray,
) -> None:
    """Do as `forward`, from logs to logs: slower, and exact whatever underflows."""
    offsets, start, start_index, moves, move_index, emission, emission_index = chain
    zero = counted_zeros(lanes)
    for s in range(offsets.size - 1):
        prior = load(start, (start_index[s], 0, 0), zero)
        for t in range(offsets[s], offsets[s + 1]):
            if t > offsets[s]:
                u = move_index[t]
                top = larger(_best_move(filtered, t, moves, u, zero), _LOWEST)
                mass = zero
                for i in range(moves.shape[1]):
                    move = filtered[t - 1, i] + load(moves, (u, i, 0), zero)
                    mass = mass + exp(move - top)
                prior = top + log(mass)
            if t == lo and entry.size:
                prior = load(entry, (0,), zero)
            store(predicted, (t, 0), prior)
            joint = prior + load(emission, (emission_index[t], 0, 0), zero)
            evidence[t] = highest(joint)
            if evidence[t] > -np.inf:
                joint = joint - evidence[t]
                log_mass = np.log(total(exp(joint)))
                evidence[t] += log_mass
                prior = joint - log_mass
            store(filtered, (t, 0), prior)


@kernel
def backward(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    hi: int,
    exit: NDArray,
    predicted: NDArray,
    filtered: NDArray,
    in_logs: bool | None,
    counts: tuple[NDArray, NDArray, NDArray] | None,
) -> None:
    """Replace `predicted` by P(z_t | all), and add to counts shaped like the tables.

    It needs no emissions: P(z_t = i, z_t+1 = j | all) is filtered_t(i) move(i, j)
    smoothed_t+1(j) / predicted_t+1(j). `in_logs` is True or None.
    """
    offsets, _, start_index, moves, move_index, _, emission_index = chain
    zero = counted_zeros(lanes)
    numbers = scratch(np.int64(1), width(zero), moves)
    for k in range(width(zero)):
        numbers[0, k] = k
    state = load(numbers, (0, 0), zero)
    exit_at = hi if exit.size else -1
    for s in range(offsets.size - 1):
        first, last = max(offsets[s], lo), offsets[s + 1] - 1
        smoothed = load(filtered, (last, 0), zero)
        if in_logs is not None:
            smoothed = exp(smoothed)
        for t in range(last, first - 1, -1):
            if t == exit_at:
                smoothed = load(exit, (0,), zero)
            prior = load(predicted, (t, 0), zero)
            store(predicted, (t, 0), smoothed)
            if counts is not None and t < hi:
                _add(counts[2], emission_index[np.uint64(t)], 0, smoothed)
            if t == first:
                break
            u = move_index[np.uint64(t)]
            later = smoothed
            if in_logs is None:
                later = smoothed * (1.0 / larger(prior, _SAFE))
            for i in range(moves.shape[1]):
                before = filtered[np.uint64(t - 1), i]
                move = load(moves, (u, i, 0), zero)
                if in_logs is None:
                    pair = before * move * later
                else:
                    pair = exp(before + move - larger(prior, _LOWEST)) * later
                if counts is not None and t <= hi:
                    _add(counts[1], u, i, pair)
                smoothed = where_below(state, i, smoothed, fill(zero, total(pair)))
            smoothed = where_below(state, moves.shape[1], smoothed, zero)
        if counts is not None and lo == 0:
            _add(counts[0], start_index[s], 0, smoothed)


@subroutine
def _add(counts: NDArray, u: int, i: int, value: NDArray) -> None:
    store(counts, (u, i, 0), load(counts, (u, i, 0), value) + value)


@kernel
def viterbi(
    lanes: tuple[int, ...],
    chain: Chain,
    lo: int,
    hi: int,
    entry: NDArray,
    exit: NDArray,
    scores: NDArray,
    path: NDArray,
    borders: NDArray,
) -> None:
    """Write the likeliest path, and to `borders` the scores before rows lo and hi.

    The chain holds logs. `exit`, unless empty, holds the state at hi.
    """
    offsets, start, start_index, moves, move_index, emission, emission_index = chain
    zero = counted_zeros(lanes)
    for s in range(offsets.size - 1):
        prior = load(start, (start_index[s], 0, 0), zero)
        for t in range(offsets[s], offsets[s + 1]):
            if t > offsets[s]:
                prior = _best_move(scores, t, moves, move_index[np.uint64(t)], zero)
            if t in (lo, hi):
                if t == lo and entry.size:
                    prior = load(entry, (0,), zero)
                store(borders, (int(t == hi), 0), prior - highest(prior))
            joint = prior + load(emission, (emission_index[np.uint64(t)], 0, 0), zero)
            store(scores, (t, 0), joint)
            top = highest(joint)
            if abs(top) > 500:
                store(scores, (t, 0), joint - top if top > -np.inf else prior)
        last, state = offsets[s + 1] - 1, np.uint64(0)
        for t in range(last, offsets[s] - 1, -1):
            u, later, best = move_index[np.uint64(min(t + 1, last))], state, -np.inf
            for i in range(moves.shape[1]):
                move = moves[u, i, later] if t < last else 0.0
                score = scores[np.uint64(t), i] + move
                state = np.uint64(i) if score > best else state
                best = score if score > best else best
            if t == hi and exit.size:
                state = np.uint64(exit[0])
            path[np.uint64(t)] = state
