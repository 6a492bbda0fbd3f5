"""The log-likelihood of sequences as a function that autograd can differentiate."""

from typing import Any

import torch
from torch import Tensor

from skhmmgmm._backends.torch.hmm.chain import Chain


def sequence_totals(moves: Tensor, log_likelihood: Tensor, length: int) -> Tensor:
    """Return each sequence's log-likelihood, from a `Chain`'s tables and their one length."""
    needs_gradient = moves.requires_grad or log_likelihood.requires_grad
    totals, *_ = _LogLikelihood.apply(moves, log_likelihood, length, needs_gradient)
    return totals


class _LogLikelihood(torch.autograd.Function):
    """The derivative with respect to a log-probability is the posterior of its event.

    That is Fisher's identity, and with it the graph holds one node, however long the
    sequences are. The posteriors are outputs, since `torch.func` can save only those.
    """

    @staticmethod
    def forward(
        moves: Tensor, log_likelihood: Tensor, length: int, needs_gradient: bool
    ) -> tuple[Tensor, ...]:
        chain = Chain(moves, log_likelihood, length, moves.dtype)
        totals = chain.evidence.reshape(-1, length).sum(1)
        if not needs_gradient:
            return (totals,)
        smoothed, _ = chain.smooth()
        return totals, chain.pairs(smoothed), smoothed

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*output[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, of_totals: Tensor | None, *of_posteriors: Tensor | None) -> Any:
        if any(gradient is not None for gradient in of_posteriors):
            raise RuntimeError(
                "ConditionalHMM has no second derivative. Take differences of its gradient, "
                "or use the estimator's coef_table for standard errors."
            )
        if of_totals is None:
            return None, None, None, None
        pairs, smoothed = ctx.saved_tensors
        per_row = of_totals[:, None].expand(-1, smoothed.shape[1] // len(of_totals)).flatten()
        return pairs * per_row, smoothed * per_row, None, None
