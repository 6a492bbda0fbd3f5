"""The choice between Triton kernels and plain torch."""

from typing import Any

import torch

from skhmmgmm._core.torch_core.mixture_passes import Components, PlainPass
from skhmmgmm._core.torch_core.scan import Pairs


def scan_level(device: torch.device, n_states: int) -> Any:
    """Return the `Level` class for a chain."""
    return Pairs


def mixture_pass(components: Components, dtype: Any) -> Any:
    """Return the pass over complete rows."""
    return PlainPass(components)
