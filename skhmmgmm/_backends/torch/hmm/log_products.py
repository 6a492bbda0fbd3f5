"""Sums and matrix products of weights that are held as logs, exact under underflow."""

from functools import reduce

import torch
from torch import Tensor

from skhmmgmm._backends.torch.operations import highest
from skhmmgmm._runtime.arrays import has_float64

# Up to this many states a product lists all of its K^3 terms at once.
MOST_LISTED = 8
# What underflows in float64 cannot show in a sum above this.
_SAFE = 1e-280


def total(logs: Tensor, axis: int, best: bool) -> Tensor:
    """Return the log of the weights' sum, or of their maximum if `best`."""
    if best:
        return logs.amax(axis)
    if logs.shape[axis] <= 4:
        return reduce(torch.logaddexp, logs.unbind(axis))
    return logs.logsumexp(axis)


def log_product(left: Tensor, right: Tensor, best: bool) -> Tensor:
    """Multiply n pairs of matrices (K, K, n). Each row of `left` has the maximum 0."""
    if len(left) <= MOST_LISTED:
        return total(left[:, :, None] + right, 1, best)
    if not best and has_float64(left.device):
        return _scaled_product(left.permute(2, 0, 1), right.permute(2, 0, 1)).permute(1, 2, 0)
    left, right = left.contiguous(), right.contiguous()
    result, term = left[:, 0, None] + right[0], torch.empty_like(left)
    add = torch.maximum if best else torch.logaddexp
    for k in range(1, len(right)):
        add(result, torch.add(left[:, k, None], right[k], out=term), out=result)
    return result


def _scaled_product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (n, K, K) out of logs, and redo in logs the entries that underflowed."""
    top = highest(right, 1)
    sums = left.double().exp() @ (right - top).double().exp()
    result = sums.log().to(left.dtype) + top
    is_small = sums < _SAFE
    if is_small.any():
        n_terms = left.isfinite().double() @ right.isfinite().double()
        for entries in (is_small & (n_terms > 0)).nonzero().split(left[:, 0].numel()):
            link, i, j = entries.unbind(1)
            result[link, i, j] = (left[link, i] + right[link, :, j]).logsumexp(1)
    return result
