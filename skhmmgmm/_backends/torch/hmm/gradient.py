"""The log-likelihood of sequences as a function that autograd can differentiate."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skhmmgmm._backends.torch.hmm.chain import Chain


class LogLikelihood(torch.autograd.Function):
    """From a `Chain`'s two tables, and its sequences' common length, to their totals.

    The slope with respect to a log-probability is the posterior of its event, so the
    graph holds one node, however long the sequences are.
    """

    @staticmethod
    def forward(ctx: Any, moves: Tensor, log_likelihood: Tensor, length: int) -> Tensor:
        chain = Chain(moves, log_likelihood, length, moves.dtype)
        if any(ctx.needs_input_grad):
            smoothed, _ = chain.smooth()
            ctx.save_for_backward(chain.pairs(smoothed), smoothed)
        return chain.evidence.reshape(-1, length).sum(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, Tensor, None]:
        pairs, smoothed = ctx.saved_tensors
        per_row = slopes[:, None].expand(-1, smoothed.shape[1] // len(slopes)).flatten()
        return pairs * per_row, smoothed * per_row, None
