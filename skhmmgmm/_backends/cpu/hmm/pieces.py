"""Running the pieces of a long sequence at the same time, with an exact result.

Each piece guesses the messages at its borders from its margins. A guess is then checked
against what the neighbour computed, and a piece that guessed wrong runs again. The
first piece's entry and the last one's exit are known, so by induction all are right.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.cpu.hmm.blocks import Block
from skhmmgmm._backends.hmm import Parameters
from skhmmgmm._runtime.threads import ordered_map

GUESS = np.empty(0)
NO_MESSAGES = np.empty((2, 0))
_AGREEMENT = 1e-12


class BlockResult(NamedTuple):
    """A block's value, and the messages at its positions lo and hi, in that order."""

    value: Any
    forward: NDArray
    backward: NDArray = NO_MESSAGES


# From a run's parameters, a block, and its entry and exit, each of which may be GUESS.
Runner = Callable[[Parameters, Block, NDArray, NDArray], BlockResult]


def run_blocks(
    run: Runner, batches: Sequence[Parameters], blocks: Sequence[Block]
) -> Iterator[Any]:
    """Yield each block's value in order, for one batch after another."""
    pieces: list[Block] = []
    results: list[BlockResult] = []
    tasks = list(product(batches, blocks))
    guessed = ordered_map(lambda task: run(task[0], task[1], GUESS, GUESS), tasks)
    for (parameters, block), result in zip(tasks, guessed, strict=True):
        pieces.append(block)
        results.append(result)
        if block.first + block.hi == block.last:
            if len(pieces) > 1:
                _reconcile(partial(run, parameters), pieces, results)
            yield from (result.value for result in results)
            pieces, results = [], []


def _reconcile(
    run: Callable[..., BlockResult], pieces: list[Block], results: list[BlockResult]
) -> None:
    last = len(pieces) - 1

    def entry_from_left(p: int) -> NDArray:
        return results[p - 1].forward[1] if p > 0 else GUESS

    def exit_from_right(p: int) -> NDArray:
        return results[p + 1].backward[0] if p < last else GUESS

    def wrong_entry(p: int) -> bool:
        return p > 0 and _differ(results[p].forward[0], entry_from_left(p))

    def wrong_exit(p: int) -> bool:
        return p < last and _differ(results[p].backward[1], exit_from_right(p))

    def again(p: int) -> BlockResult:
        return run(pieces[p], entry_from_left(p), exit_from_right(p))

    # One more round together settles chains that forget within a whole piece.
    wrong = [p for p in range(last + 1) if wrong_entry(p) or wrong_exit(p)]
    if not wrong:
        return
    for p, result in zip(wrong, list(ordered_map(again, wrong)), strict=True):
        results[p] = result
    for p in filter(wrong_entry, range(last + 1)):
        results[p] = again(p)
    for p in filter(wrong_exit, range(last, -1, -1)):
        results[p] = again(p)


def _differ(first: NDArray, second: NDArray) -> bool:
    return not all(
        a == b or abs(a - b) <= _AGREEMENT
        for a, b in zip(first.tolist(), second.tolist(), strict=True)
    )
