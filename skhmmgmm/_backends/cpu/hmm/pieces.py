"""Running the pieces of a long sequence at the same time, with an exact result.

Each piece guesses the messages at its borders from its margins. A guess is then checked
against what the neighbour computed, and a piece that guessed wrong runs again. The
first piece's entry and the last one's exit are known, so by induction all are right.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._backends.cpu.hmm.blocks import Block
from skhmmgmm._runtime.arrays import Array
from skhmmgmm._runtime.threads import ordered_map

GUESS = np.empty(0)
_AGREEMENT = 1e-12


class Outcome(NamedTuple):
    """A block's result, and the messages at its positions lo and hi, in that order."""

    result: Any
    forward: Array | None = None
    backward: Array | None = None


# From a block, its entry and its exit, each of which may be GUESS.
Runner = Callable[[Block, Array, Array], Outcome]


def run_blocks(run: Runner, blocks: Sequence[Block]) -> Iterator[Any]:
    """Yield each block's result, in order."""
    pieces: list[Block] = []
    outcomes: list[Outcome] = []
    guessed = ordered_map(lambda block: run(block, GUESS, GUESS), blocks)
    for block, outcome in zip(blocks, guessed, strict=True):
        pieces.append(block)
        outcomes.append(outcome)
        if block.first + block.hi == block.last:
            if len(pieces) > 1:
                _reconcile(run, pieces, outcomes)
            yield from (outcome.result for outcome in outcomes)
            pieces, outcomes = [], []


def _reconcile(run: Runner, pieces: list[Block], outcomes: list[Outcome]) -> None:
    last = len(pieces) - 1

    def message(p: int, direction: int, border: int) -> Array:
        messages = outcomes[p][direction] if 0 <= p <= last else None
        return GUESS if messages is None else messages[border]

    def wrong_entry(p: int) -> bool:
        return p > 0 and _differ(message(p, 1, 0), message(p - 1, 1, 1))

    def wrong_exit(p: int) -> bool:
        return p < last and _differ(message(p, 2, 1), message(p + 1, 2, 0))

    def again(p: int) -> Outcome:
        return run(pieces[p], message(p - 1, 1, 1), message(p + 1, 2, 0))

    # One more round together settles chains that forget within a whole piece.
    wrong = [p for p in range(last + 1) if wrong_entry(p) or wrong_exit(p)]
    if not wrong:
        return
    for p, outcome in zip(wrong, list(ordered_map(again, wrong)), strict=True):
        outcomes[p] = outcome
    for p in filter(wrong_entry, range(last + 1)):
        outcomes[p] = again(p)
    for p in filter(wrong_exit, range(last, -1, -1)):
        outcomes[p] = again(p)


def _differ(first: Array, second: Array) -> bool:
    return not all(
        a == b or abs(a - b) <= _AGREEMENT
        for a, b in zip(first.tolist(), second.tolist(), strict=True)
    )
