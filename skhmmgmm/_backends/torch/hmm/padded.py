"""Checking padded sequences, and laying them out for the recursions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from skhmmgmm._runtime.arrays import has_float64


class PaddedSequences(NamedTuple):
    """N sequences of T rows, end to end. Padding has inputs of 0 and no labels.

    Attributes
    ----------
    inputs : tensor of shape (n_features, N * T)
    codes : tensor of shape (N * T,)
        Class codes as floats; NaN where the label is not known.
    is_padding : tensor of shape (N, T)
    """

    inputs: Tensor
    codes: Tensor
    is_padding: Tensor

    def shaped(self, values: Tensor, padding: float) -> Tensor:
        """Turn results (..., N * T) into (N, T, ...), with `padding` after each end."""
        values = values.masked_fill(self.is_padding.flatten(), padding)
        return values.movedim(-1, 0).unflatten(0, self.is_padding.shape).contiguous()


def _on_device_of(X: Tensor, name: str, given: Any, shape: tuple[int, ...]) -> Tensor:
    values = given if isinstance(given, Tensor) else torch.tensor(given, device="cpu")
    if values.shape != shape:
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but X has {tuple(X.shape)}, so it "
            f"must have {shape}."
        )
    if not values.is_floating_point():
        return values.to(X.device).long()
    return (values if has_float64(X.device) else values.float()).to(X.device)


def refuse(faults: dict[str, Tensor]) -> None:
    """Raise the first message whose flags hold anywhere, waiting for the device once."""
    found = torch.stack([flags.any() for flags in faults.values()])
    if found.any():
        raise ValueError(list(faults)[int(found.nonzero()[0])])


def read_padded(
    X: Tensor, y: Any, lengths: Any, n_classes: int, n_features: int
) -> PaddedSequences:
    """Check a module's arguments; y and `lengths` may be None."""
    if X.ndim != 3 or X.shape[2] != n_features or not X.shape[0] * X.shape[1]:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but must be (n_sequences, n_steps, {n_features}), "
            "with at least one row. One sequence is X[None]."
        )
    n_sequences, n_steps, _ = X.shape
    faults = {}
    is_padding = X.new_zeros((n_sequences, n_steps), dtype=torch.bool)
    if lengths is not None:
        ends = _on_device_of(X, "lengths", lengths, (n_sequences,))
        message = f"lengths must be whole numbers from 0 to X's {n_steps} steps."
        faults[message] = ends != ends.long().clamp(0, n_steps)
        is_padding = torch.arange(n_steps, device=X.device) >= ends[:, None]
        X = X.masked_fill(is_padding[..., None], 0)
    faults[
        "X contains NaN or infinity. Impute it, or check the network that made it."
    ] = ~X.isfinite()
    codes = X.new_full(is_padding.shape, torch.nan)
    if y is not None:
        labels = _on_device_of(X, "y", y, (n_sequences, n_steps))
        is_known = (labels >= 0) & ~is_padding
        codes = labels.to(X.dtype).where(is_known, codes)
        message = (
            f"y must hold class codes from 0 to {n_classes - 1}, and a negative number or NaN "
            "where the label is missing. Encode it, or raise n_classes."
        )
        faults[message] = is_known & (labels != labels.long().clamp(0, n_classes - 1))
    refuse(faults)
    return PaddedSequences(X.flatten(0, 1).T, codes.flatten(), is_padding)
