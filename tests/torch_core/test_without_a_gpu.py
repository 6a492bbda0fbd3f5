"""What can be known of the CUDA path on any machine: placement, and compilation."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_cases import KINDS, ROW_OUTPUTS, hmm_case, mixture_case, with_another

from skhmmgmm import nn
from skhmmgmm._backends.torch import memory
from skhmmgmm._backends.torch import triton as kernels
from skhmmgmm._backends.torch.hmm import blocks as hmm_blocks
from skhmmgmm._backends.torch.hmm import chain, padded
from skhmmgmm._backends.torch.hmm import data as hmm
from skhmmgmm._backends.torch.mixture import data as mixture
from skhmmgmm._backends.torch.mixture.missing import IncompletePass
from skhmmgmm._backends.torch.mixture.passes import DeviceRows, components_on

# A build of torch without CUDA cannot index even fake "cuda" tensors.
GPU = torch.device("meta")


class Watch(TorchDispatchMode):
    """Counts the operations that would start work on a GPU, and the waits for it."""

    def __init__(self):
        super().__init__()
        self.n_operations = self.n_waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.n_operations += not function.is_view and function.namespace == "aten"
        return result

    def download_all(self, tree):
        self.n_waits += 1
        leaves = list(memory._leaves(tree))
        assert all(leaf.device == GPU for leaf in leaves)
        return memory._refilled(tree, np.zeros(sum(leaf.numel() for leaf in leaves)))

    def all_finite(self, values):
        self.n_waits += 1
        return True

    def launch(self, kernel, n_programs, *arguments, **constants):
        self.n_operations += 1
        for tensor in arguments:
            if isinstance(tensor, torch.Tensor):
                assert tensor.device == GPU and tensor.is_contiguous()


@pytest.fixture(params=["kernels", "plain"])
def fake_gpu(request, monkeypatch):
    """Make fake tensors, which have no values, and refuse to mix with the host's.

    Anything else that reads a value fails, so the waits that are counted are all.
    """
    watch = Watch()
    if request.param == "kernels":
        pytest.importorskip("triton")
        for name in "scan", "mixture":
            monkeypatch.setattr(f"{kernels.__name__}.{name}.launch", watch.launch)
    monkeypatch.setattr(kernels, "serve", lambda device: request.param == "kernels")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**36, 2**36))
    for name in "memory_reserved", "memory_allocated":
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    monkeypatch.setattr(chain, "all_finite", watch.all_finite)
    monkeypatch.setattr(padded, "refuse", watch.all_finite)
    for module in hmm, mixture:
        monkeypatch.setattr(module, "download_all", watch.download_all)
    with FakeTensorMode(allow_non_fake_inputs=True), watch:
        yield watch


@pytest.mark.parametrize("family", ["categorical", "poisson"])
def test_an_hmm_stays_on_its_device(family, fake_gpu):
    sequences, *model = hmm_case([3, 4], 2, family, masked=True, dtype=np.float32)
    X = torch.empty(sequences.X.shape, device=GPU)
    data = hmm.TorchHMMData(sequences._replace(X=X), GPU)
    data.statistics(*model)
    assert fake_gpu.n_waits == 2
    data.map_columns(lambda values, xp: xp.sum(values, axis=1))
    results = [data.rows(*model, output) for output in ROW_OUTPUTS[2:]]
    assert {result.device for result in [*results, data.tables(*model, "emission")]} == {GPU}


def test_operations_grow_with_the_log_of_the_length(fake_gpu):
    counts = []
    for length in 300, 90_000:
        sequences, *model = hmm_case([length], 4, dtype=np.float32)
        data = hmm.TorchHMMData(sequences, GPU)
        assert data.sequences.X.device == GPU
        before = fake_gpu.n_operations
        data.statistics(*model)
        counts.append(fake_gpu.n_operations - before)
    assert counts[1] < 2 * counts[0] < 1500


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_stays_on_its_device(kind, fake_gpu):
    X, weights, gaussians = mixture_case(kind, 30, 9, 3, np.float32)
    X = torch.empty(X.shape, device=GPU)
    data = mixture.TorchMixtureData(X, weights, False, np.float32, GPU)
    data.statistics(gaussians.at(None))
    assert fake_gpu.n_waits == 1
    data.statistics(with_another(gaussians))
    assert fake_gpu.n_waits == 2
    data.log_likelihood(gaussians)
    gaps, rows = (
        IncompletePass(components_on(GPU, gaussians), 2),
        DeviceRows(X, X[:, 0].double()),
    )
    results = (
        *(data.rows(gaussians, output) for output in ("label", "proba", "log_density")),
        *next(gaps.sums(rows, False)),
        *next(gaps.posteriors(rows)),
    )
    assert {result.device for result in results} == {GPU}


def test_the_module_stays_on_its_device(fake_gpu, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    module = nn.ConditionalHMM(n_classes=3, n_features=2, emission_features=[1], device=GPU)
    batch = torch.empty(2, 3, 2, device=GPU), np.zeros((2, 3)), [3, 1]
    results = [method(*batch) for method in (module, module.predict, module.decode)]
    results.append(module.state_proba(*batch, kind="smoothed"))
    results += torch.autograd.grad(results[0].sum(), module.parameters())
    assert {result.device for result in results} == {GPU}


def test_blocks_shrink_with_the_free_memory(monkeypatch):
    for spare in 2**25, 3 * 2**28, 2**33:
        monkeypatch.setattr(hmm_blocks, "spare_bytes", lambda device, spare=spare: spare)
        assert spare / 8 <= 8 * 100 * hmm_blocks.block_rows(GPU, 100) <= spare / 2


def test_the_kernels_compile_for_an_h100_within_its_resources():
    pytest.importorskip("triton")
    cases = "hmm,4,float32", "full,64,64,float32", "diag,128,1024,float32", "tied,2,3,float64"
    script = Path(__file__).with_name("compile_kernels.py")
    output = subprocess.check_output(
        [sys.executable, "-W", "error", script, *cases],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    found = [json.loads(line) for line in output.splitlines()]
    assert len({needs["kernel"] for needs in found}) == 6
    for needs in found:
        # An H100 gives a program 227 KiB, and the smallest GPU that is served 99.
        assert needs["shared_bytes"] <= 99 * 1024, needs
        assert needs["spilled_bytes"] == 0, needs
        assert needs["products"] in (0, 3), needs  # one alone would round to 10 bits
