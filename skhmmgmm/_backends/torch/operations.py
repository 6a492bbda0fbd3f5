"""The torch `Backend`."""

import array_api_compat.torch as xp
import torch
from torch import Tensor

from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.torch.conditioning import condition
from skhmmgmm._backends.torch.products import sum_by


def highest(logs: Tensor, axis: int) -> Tensor:
    """Return the maximum, with its axis; finite, so that subtracting it gives no NaN."""
    return logs.amax(axis, keepdim=True).clamp_(min=torch.finfo(logs.dtype).min)


def softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """See `Backend`."""
    top = highest(logits.detach(), -2)
    shares = (logits - top).exp_()
    mass = shares.sum(-2, keepdim=True)
    return shares / mass.clamp(min=1), top + mass.log()


TORCH = Backend(xp, softmax, sum_by, condition)
# For autograd, which needs only log-probabilities, and keeps every table that is made.
IN_LOGS = TORCH._replace(softmax=lambda logits: (None, logits.logsumexp(-2, keepdim=True)))
