import os
from importlib.util import find_spec

import numpy as np
import pytest

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]

if find_spec("torch"):
    import torch

    if not torch.cuda.is_available():  # Triton reads this when it is imported
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_generate_tests(metafunc):
    """Run a test that takes `where` on every torch device that this machine has."""
    if "where" in metafunc.fixturenames:
        from torch_cases import DEVICES

        metafunc.parametrize("where", DEVICES, ids=lambda device: device.type)


@pytest.fixture
def tiny_device(monkeypatch):
    """Leave room for about one block, so that data goes through in many."""
    from skhmmgmm._backends.torch import memory
    from skhmmgmm._backends.torch.hmm import blocks as hmm_blocks
    from skhmmgmm._backends.torch.hmm import data as hmm
    from skhmmgmm._backends.torch.mixture import data as mixture

    for module in hmm, hmm_blocks, memory, mixture:
        monkeypatch.setattr(module, "spare_bytes", lambda device: 8000)
    monkeypatch.setattr(hmm_blocks, "block_rows", lambda device, numbers_per_row: 37)


@pytest.fixture
def with_kernels(monkeypatch):
    """Give a device on which the kernels run: a GPU, or else Triton's interpreter."""
    pytest.importorskip("triton")
    from torch_cases import DEVICES

    from skhmmgmm._backends.torch import triton as kernels

    if DEVICES[-1].type == "cpu":
        monkeypatch.setattr(kernels, "serve", lambda device: True)
    assert kernels.serve(DEVICES[-1])
    with np.errstate(all="ignore"):  # the interpreter computes log(0) in NumPy
        yield DEVICES[-1]
