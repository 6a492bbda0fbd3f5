"""The choice between Triton kernels and plain torch. Triton is imported only if used."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from skhmmgmm._backends.torch.hmm.scan import Pairs
from skhmmgmm._backends.torch.mixture.passes import Components, ExpandedPass, PlainPass

# Beyond this, a link's matrix does not fit in a program's registers.
MOST_STATES = 64


def _has_triton_and_ampere(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.version.cuda is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
    )


@cache
def serve(device: torch.device) -> bool:
    """Tell if the kernels run on a device: an NVIDIA GPU from Ampere on, with Triton."""
    if not _has_triton_and_ampere(device):
        return False
    try:
        from skhmmgmm._backends.torch.triton.launch import launch_trivial_kernel

        launch_trivial_kernel(device)
    except Exception as error:  # a failed build has no one type
        warnings.warn(
            f"Triton cannot build its kernels, so plain torch runs instead, which is slower: "
            f"{error!r}. Triton needs a C compiler, Python's headers, and a writable home "
            "folder or TRITON_CACHE_DIR.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def scan_level(device: torch.device, n_states: int) -> Any:
    """Return the `Level` class for a chain."""
    if n_states > MOST_STATES or not serve(device):
        return Pairs
    from skhmmgmm._backends.torch.triton.scan import Chunks

    return Chunks


def mixture_pass(components: Components, dtype: torch.dtype, may_expand: bool) -> Any:
    """Return the pass over complete rows of this dtype."""
    if not serve(components.means.device):
        return (ExpandedPass if may_expand else PlainPass)(components)
    from skhmmgmm._backends.torch.triton.mixture import KernelPass

    return KernelPass(components, dtype)
