"""The scan's `Level` as one Triton kernel, which walks many chunks side by side."""

import triton
import triton.language as tl
from torch import Tensor

from skhmmgmm._backends.torch.hmm.scan import Links
from skhmmgmm._backends.torch.triton.launch import launch

# Entries of the link matrices that a program holds at once.
_TILE = 1024


@triton.jit
def _highest(logs: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    top = tl.max(logs, AXIS)
    return tl.where(top > float("-inf"), top, 0.0)


@triton.jit
def _total(logs: tl.tensor, AXIS: tl.constexpr, BEST: tl.constexpr) -> tl.tensor:
    if BEST:
        result = tl.max(logs, AXIS)
    else:
        top = _highest(logs, AXIS)
        result = top + tl.log(tl.sum(tl.exp(logs - tl.expand_dims(top, AXIS)), AXIS))
    return result


@triton.jit(do_not_specialize=["n_links"])
def walk(
    moves: tl.tensor,
    gains: tl.tensor,
    entering: tl.tensor,
    out: tl.tensor,
    n_links: tl.int32,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    SIZE: tl.constexpr,
    BACKWARD: tl.constexpr,
    BEST: tl.constexpr,
) -> None:
    """Carry a message through SIZE links in each lane; links lie on the first axis.

    With `entering` messages, it writes the message that meets each link. With None it
    writes only the last one: forward from each state in turn, which gives a chunk's
    moves, and backward from all states, which gives its gains.
    """
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[:, None]
    state = tl.arange(0, WIDTH)[None, :]
    is_state = state < K
    cell = state[:, :, None] * K + state[:, None, :]
    is_cell = is_state[:, :, None] & is_state[:, None, :]
    chunk, is_start = lane, is_state
    if entering is None and not BACKWARD:
        chunk, is_start = lane // K, state == lane % K
    is_kept = is_state & (chunk * SIZE < n_links)
    if entering is None:
        message = tl.zeros((LANES, WIDTH), moves.dtype.element_ty)
        message = tl.where(is_start, message, float("-inf"))
    else:
        message = tl.load(entering + lane * K + state, is_kept, float("-inf"))

    for step in range(SIZE):
        link = chunk * SIZE + (SIZE - 1 - step if BACKWARD else step)
        is_link = link < n_links
        if entering is not None:
            tl.store(out + link * K + state, message, is_link & is_state)
        places = link[:, :, None] * (K * K) + cell
        move = tl.load(moves + places, is_link[:, :, None] & is_cell, float("-inf"))
        moved = message
        if BACKWARD:
            moved = _total(move + moved[:, None, :], 2, BEST)
            moved -= _highest(moved, 1)[:, None]
        if gains is not None:
            moved += tl.load(gains + link * K + state, is_link & is_state, 0.0)
        if not BACKWARD:
            moved -= _highest(moved, 1)[:, None]
            moved = _total(move + moved[:, :, None], 1, BEST)
        message = tl.where(is_link, moved, message)

    if entering is None:
        if not BACKWARD:  # the gains carry each row's total
            message -= _highest(message, 1)[:, None]
            message -= tl.maximum(_total(message, 1, BEST), 0.0)[:, None]
        tl.store(out + lane * K + state, message, is_kept)


class Chunks:
    """The `Level` for CUDA. A million links need four of them."""

    size = 32

    def __init__(self, links: Links, best: bool) -> None:
        self._moves = links.moves.permute(2, 0, 1).contiguous()
        self._gains = None if links.gains is None else links.gains.T.contiguous()
        self._best = best

    def _walk(self, entering: Tensor | None, backward: bool) -> Tensor:
        n_links, n_states, _ = self._moves.shape
        n_lanes = triton.cdiv(n_links, self.size)
        if entering is None and not backward:
            n_lanes *= n_states
        out = self._moves.new_empty(n_lanes if entering is None else n_links, n_states)
        width = max(2, triton.next_power_of_2(n_states))
        lanes = max(1, _TILE // width**2)
        launch(
            walk, triton.cdiv(n_lanes, lanes), self._moves, self._gains, entering, out, n_links,
            K=n_states, WIDTH=width, LANES=lanes, SIZE=self.size, BACKWARD=backward,
            BEST=self._best, num_warps=4 if width**2 <= _TILE else 8,
        )  # fmt: skip
        return out

    def combined(self) -> Links:
        moves, gains = self._walk(None, False), self._walk(None, True)
        return Links(moves.unflatten(0, gains.shape).permute(1, 2, 0), gains.T)

    def forward(self, before: Tensor) -> Tensor:
        return self._walk(before.T.contiguous(), False).T

    def backward(self, after: Tensor) -> Tensor:
        return self._walk(after.T.contiguous(), True).T
