"""Starting a kernel."""

from typing import Any

import torch
import triton
import triton.language as tl


def launch(kernel: Any, n_programs: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(n_programs,)](*arguments, enable_fp_fusion=True, **constants)


@triton.jit
def _write_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def launch_trivial_kernel(device: torch.device) -> None:
    """Make Triton build and run something, which raises if it cannot."""
    launch(_write_one, 1, torch.empty(1, device=device))
