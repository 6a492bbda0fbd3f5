"""Filtering, smoothing and decoding on a block of rows, from an HMM's three tables."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skhmmgmm._backends.torch import triton as kernels
from skhmmgmm._backends.torch.hmm.log_products import total
from skhmmgmm._backends.torch.hmm.scan import Links, Scan, trace
from skhmmgmm._runtime.jit import kernel


def chained(start: Tensor, moves: Tensor, heads: Tensor, n_rows: int) -> Tensor:
    """Return log moves (K, K, n_rows), with the log start in their place at `heads`."""
    chain = moves.expand(-1, -1, n_rows).clone(memory_format=torch.contiguous_format)
    return chain.index_copy_(2, heads, start.expand(len(moves), -1, len(heads)))


@kernel
def _find_impossible(
    can_be: NDArray[np.bool_],
    can_move: NDArray[np.bool_],
    can_emit: NDArray[np.bool_],
    found: NDArray[np.bool_],
) -> None:
    """Mark the rows that no state explains, given the earlier rows that are not marked."""
    n_states = can_be.size
    reached = np.empty_like(can_be)
    for t in range(found.size):
        found[t] = True
        for j in range(n_states):
            reached[j] = False
            for i in range(n_states):
                reached[j] |= can_be[i] & can_move[i, j, t]
            found[t] &= not (reached[j] and can_emit[j, t])
        for j in range(n_states):
            can_be[j] = reached[j] and (found[t] or can_emit[j, t])


def all_finite(values: Tensor) -> bool:
    """Wait for the device, and tell if there is no NaN or infinity."""
    return bool(values.isfinite().all())


class Chain:
    """The forward pass over some rows, from which smoothing and decoding follow.

    Parameters
    ----------
    moves : tensor of shape (K, K, n)
        From `chained`.
    log_likelihood : tensor of shape (K, n)
    longest : int
        No sequence has more rows.
    precision : torch.dtype
        That of the scan. All else keeps the tables' dtype.
    entry : tensor of shape (K,), default=None
        If the rows go on from earlier ones, the last column of those rows' `filtered`.
    exit : tensor of shape (K,), default=None
        If later rows go on from these, what their `smooth` handed back.
    best : bool, default=False
        Whether to follow the best path instead of summing over all.

    Attributes
    ----------
    predicted, filtered : tensors of shape (K, n)
        Log-probabilities, given the rows before t, and through t.
    evidence : tensor of shape (n,)
        Each row's log-probability given the rows before it.
    """

    def __init__(
        self,
        moves: Tensor,
        log_likelihood: Tensor,
        longest: int,
        precision: torch.dtype,
        entry: Tensor | None = None,
        exit: Tensor | None = None,
        best: bool = False,
    ) -> None:
        self._moves, self._longest, self._best = moves, longest, best
        self._entry, self._exit = entry, exit
        self._filter(log_likelihood, precision)
        if not all_finite(self.evidence):
            impossible = self._impossible_rows(log_likelihood)
            self._filter(log_likelihood.masked_fill(impossible, 0), moves.dtype)
            self.evidence.masked_fill_(impossible, -torch.inf)

    def _filter(self, log_likelihood: Tensor, precision: torch.dtype) -> None:
        moves, best = self._moves, self._best
        top = log_likelihood.amax(0)
        emitted = log_likelihood - top
        steps = (moves + emitted).to(precision)
        if self._entry is not None:
            steps[:, :, 0] += self._entry[:, None]
        if self._exit is not None:
            steps[:, :, -1] += self._exit
        level = kernels.scan_level(moves.device, len(moves))
        self._scan = Scan(Links(steps, None), self._longest, best, level)
        before = self._scan.forward().to(moves.dtype).contiguous()
        if self._entry is not None:
            before = torch.cat((self._entry[:, None], before[:, 1:]), 1)
        self._arrivals = before.log_softmax(0)[:, None] + moves
        self.predicted = total(self._arrivals, 0, best).clamp_(max=0)
        joint = self.predicted + emitted
        self.filtered = joint.log_softmax(0)
        # The second total is 0 but for rounding, which would add up over the rows.
        evidence = total(joint, 0, best) - total(self.predicted, 0, best)
        self.evidence = evidence.clamp_(max=0) + top
        self._emitted = emitted

    def _impossible_rows(self, log_likelihood: Tensor) -> Tensor:
        # Whether a row is impossible depends on the earlier ones, so this pass is serial.
        entry = torch.zeros(len(self._moves)) if self._entry is None else self._entry
        found = np.empty(log_likelihood.shape[1], bool)
        tables = entry, self._moves, log_likelihood
        _find_impossible(*((t > -torch.inf).contiguous().cpu().numpy() for t in tables), found)
        return torch.from_numpy(found).to(log_likelihood.device)

    def smooth(self) -> tuple[Tensor, Tensor]:
        """Return P(state | all rows) (K, n), and the `exit` of the rows before these."""
        after = self._scan.backward().to(self._moves.dtype).contiguous()
        if self._exit is not None:
            after = torch.cat((after[:, :-1], self._exit[:, None]), 1)
        earlier = (self._moves[:, :, 0] + (self._emitted[:, 0] + after[:, 0])).logsumexp(1)
        return (self.filtered + after).softmax(0), earlier.log_softmax(0)

    def pairs(self, smoothed: Tensor) -> Tensor:
        """Return P(state i before row t, state j at it | all rows) (K, K, n)."""
        # A state that cannot be reached has no share to divide among its origins.
        return self._arrivals.softmax(0).nan_to_num_(0).mul_(smoothed)

    def path(self, last: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the best path (n,) that ends in `last` (1,), and the state before it."""
        pointers = self._arrivals.max(0).indices
        states = trace(pointers, self.filtered[:, -1:].argmax(0) if last is None else last)
        return states, pointers[:, 0].gather(0, states[:1])
