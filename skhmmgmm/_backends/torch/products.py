"""Sums over many rows, in forms that keep a GPU busy and give the same in every run."""

import torch
from torch import Tensor

from skhmmgmm._backends import tables

_STRETCH = 2048
_MOST_ONE_HOT = 32


@tables.row_products.register
def row_products(left: Tensor, right: Tensor) -> Tensor:
    """Multiply stretches of rows as a batch: one thin product would leave a GPU idle."""
    n_rows = left.shape[-1]
    if n_rows < 8 * _STRETCH or min(left.shape[-2], right.shape[-2]) > _STRETCH // 16:
        return left @ right.mT
    whole = n_rows - n_rows % _STRETCH
    lefts, rights = (
        side[..., :whole].unflatten(-1, (-1, _STRETCH)).transpose(-2, -3)
        for side in (left, right)
    )
    return (lefts @ rights.mT).sum(-3) + left[..., whole:] @ right[..., whole:].mT


def sum_by(values: Tensor, codes: Tensor, n_codes: int) -> Tensor:
    """See `Backend`. Unlike `index_add`, both ways give the same sums in every run."""
    if n_codes <= _MOST_ONE_HOT:
        one_hot = codes == torch.arange(n_codes, device=codes.device)[:, None]
        return row_products(values, one_hot.to(values.dtype))
    sums = values.new_zeros(n_codes, len(values))
    return sums.index_put_((codes,), values.T, accumulate=True).T
