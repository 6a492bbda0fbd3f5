"""Compile the kernels for an H100 as the core would launch them, and print their needs.

It needs no GPU. Arguments are cases: hmm,<states>,<dtype> or
<full|tied|diag>,<features>,<components>,<dtype>. Each kernel gives one line of JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from skhmmgmm._backends.torch.hmm.scan import Links
from skhmmgmm._backends.torch.mixture.passes import Components, DeviceRows
from skhmmgmm._backends.torch.triton import mixture, scan

H100 = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)


def needs(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name
        usage = subprocess.check_output(command, text=True)
    return {
        "kernel": compiled.name,
        "shared_bytes": compiled.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "products": len(re.findall(r"(?:warp_group_dot|tt\.dot) ", compiled.asm["ttgir"])),
    }


def compile_case(case):
    """Return the compiled kernels of one pass."""
    kind, *sizes, dtype = case.split(",")
    sizes, dtype, found = list(map(int, sizes)), getattr(torch, dtype), []

    def compile_only(kernel, grid):
        return lambda *given, **named: found.append(kernel.warmup(*given, grid=grid, **named))

    triton.JITFunction.__getitem__ = compile_only
    if kind == "hmm":
        chunks = scan.Chunks(Links(torch.zeros(*sizes * 2, 99, dtype=dtype), None), False)
        links = chunks.combined()
        scan.Chunks(links, False).backward(links.gains[:, :1])
        scan.Chunks(links, True).forward(links.gains[:, :1])
        return found
    d, count = sizes
    shape = {"full": (count, d, d), "tied": (1, d, d), "diag": (count, d)}[kind]
    components = Components(
        torch.zeros(count), torch.zeros(count, d), torch.ones(shape), kind == "diag"
    )
    weights = torch.ones(99, dtype=torch.float64) if kind == "tied" else None
    rows = DeviceRows(torch.zeros(99, d, dtype=dtype), weights)
    next(mixture.KernelPass(components, dtype).sums(rows, hard=kind == "tied"))
    return found


if __name__ == "__main__":
    triton.runtime.driver.set_active(H100)
    for case in sys.argv[1:]:
        for compiled in compile_case(case):
            print(json.dumps({"case": case} | needs(compiled)), flush=True)
