"""Forward and backward messages of a chain, by a parallel scan in logs.

Sequences lie end to end and form one chain: the step into a sequence's first row
ignores the state before it. So long, short and ragged sequences all split into equal
chunks. Each chunk is combined into one link, the shorter chain of those links is
scanned in the same way, and its messages are spread back through the chunks.

References: Blelloch (1990), "Prefix sums and their applications"; Hassan, Särkkä and
García-Fernández (2021), "Temporal parallelization of inference in hidden Markov models".
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from skhmmgmm._backends.torch.hmm.log_products import log_product, total
from skhmmgmm._backends.torch.operations import highest


class Links(NamedTuple):
    """Link t leads from state i to j with the log-weight gains[i, t] + moves[i, j, t].

    Weights matter up to a factor per link. The gains are held apart so that a very
    unlikely state's moves keep their precision. None stands for zeros.
    """

    moves: Tensor
    gains: Tensor | None


class Level(Protocol):
    """Links in chunks of `size`. Messages are logs, (K, links) or (K, chunks)."""

    size: int

    def combined(self) -> Links:
        """Return one link for each chunk."""

    def forward(self, before: Tensor) -> Tensor:
        """From the message that enters each chunk, get the one that enters each link."""

    def backward(self, after: Tensor) -> Tensor:
        """From the message that follows each chunk, get the one after each link."""


def _forward(before: Tensor, links: Links, best: bool) -> Tensor:
    if links.gains is not None:
        before = before + links.gains
    return total((before - highest(before, 0))[:, None] + links.moves, 0, best)


def _backward(after: Tensor, links: Links, best: bool) -> Tensor:
    after = total(links.moves + after, 1, best)
    after = after - highest(after, 0)
    return after if links.gains is None else after + links.gains


def _halves(values: Tensor | None) -> tuple[Tensor, ...] | tuple[None, None]:
    if values is None:
        return None, None
    if values.shape[-1] % 2:  # a link of zeros begins a sequence, and so changes nothing
        values = torch.constant_pad_nd(values, (0, 1))
    return values.unflatten(-1, (-1, 2)).movedim(-1, 0).contiguous().unbind()


class Pairs:
    """The `Level` in plain torch. Chunks of two need the fewest operations."""

    size = 2

    def __init__(self, links: Links, best: bool) -> None:
        self._count, self._best = links.moves.shape[2], best
        self._first, self._second = map(Links, *map(_halves, links))

    def combined(self) -> Links:
        first, second = self._first, self._second
        midway = first.moves if second.gains is None else first.moves + second.gains
        top = midway.amax(1)
        midway = midway - top.clamp(min=torch.finfo(top.dtype).min)[:, None]
        gains = top - highest(top, 0)
        moves = log_product(midway, second.moves, self._best)
        return Links(moves, gains if first.gains is None else gains + first.gains)

    def _interleaved(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.stack((first, second), 2).flatten(1)[:, : self._count]

    def forward(self, before: Tensor) -> Tensor:
        return self._interleaved(before, _forward(before, self._first, self._best))

    def backward(self, after: Tensor) -> Tensor:
        return self._interleaved(_backward(after, self._second, self._best), after)


class Scan:
    """The messages of a chain, up to a constant for each.

    Parameters
    ----------
    links : Links
    longest : int
        No sequence has more links.
    best : bool
        Whether messages follow the best path (Viterbi) instead of summing over all.
    level : callable
        Makes a `Level` from links and `best`.
    """

    def __init__(
        self, links: Links, longest: int, best: bool, level: Callable[[Links, bool], Level]
    ) -> None:
        self._levels: list[Level] = []
        self._best = best
        self._blank = links.moves.new_zeros(len(links.moves), 1)
        self._top: Links | None = None
        span = 1
        while (count := links.moves.shape[2]) > 1:
            if span >= longest:  # every link holds a first row, and forgets what enters it
                self._top = links
                break
            self._levels.append(chunks := level(links, best))
            if count <= chunks.size:
                break
            links, span = chunks.combined(), span * chunks.size

    def forward(self) -> Tensor:
        """Return the weight (K, n) of each state before a link, given the earlier links."""
        before = self._blank
        if self._top is not None:
            before = torch.cat((before, _forward(before, self._top, self._best)[:, :-1]), 1)
        for level in reversed(self._levels):
            before = level.forward(before)
        return before

    def backward(self) -> Tensor:
        """Return the weight (K, n) of the later links, given each state after a link."""
        after = self._blank
        if self._top is not None:
            after = torch.cat((_backward(after, self._top, self._best)[:, 1:], after), 1)
        for level in reversed(self._levels):
            after = level.backward(after)
        return after


def trace(pointers: Tensor, last: Tensor) -> Tensor:
    """Follow pointers (K, n) back from the state `last` (1,); return the states (n,).

    In state j at row t, the state at row t - 1 is pointers[j, t].
    """
    n_states, count = pointers.shape
    if count == 1:
        return last
    if count % 2:
        staying = torch.arange(n_states, device=pointers.device)[:, None]
        pointers = torch.cat((pointers, staying), 1)
    first, second = pointers[:, ::2], pointers[:, 1::2]
    ends = trace(first.gather(0, second), last)
    return torch.stack((second.gather(0, ends[None])[0], ends), 1).flatten()[:count]
