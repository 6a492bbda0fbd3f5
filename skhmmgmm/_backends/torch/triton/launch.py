"""Starting a kernel."""

from typing import Any

import torch


def launch(kernel: Any, n_programs: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(n_programs,)](*arguments, enable_fp_fusion=True, **constants)
