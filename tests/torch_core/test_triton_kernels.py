"""The Triton kernels against the NumPy core: on a GPU, or else interpreted."""

from functools import cache

import numpy as np
import pytest
from torch_cases import (
    DEVICES,
    assert_outliers_stay_local,
    assert_same,
    hmm_case,
    hmm_results,
    mixture_case,
    mixture_results,
    with_twins,
)

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData
from skhmmgmm._backends.torch import triton as kernels
from skhmmgmm._backends.torch.hmm.data import TorchHMMData
from skhmmgmm._backends.torch.mixture.data import TorchMixtureData

pytest.importorskip("triton")
from skhmmgmm._backends.torch.triton import launch, mixture, scan

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-10}


@pytest.mark.parametrize(
    ("kind", "n_rows", "d", "n_components", "dtype"),
    [
        ("full", 70, 3, 3, np.float32),
        ("full", 41, 37, 2, np.float64),
        ("tied", 1, 17, 9, np.float64),
        ("tied", 150, 8, 2, np.float64),
        ("tied", 30, 70, 2, np.float32),
        ("diag", 1100, 1, 1, np.float32),
        ("diag", 20, 2, 35, np.float32),
        ("diag", 9, 66, 2, np.float64),
    ],
)
def test_mixture_kernels_equal_the_numpy_core(
    kind, n_rows, d, n_components, dtype, with_kernels
):
    X, weights, gaussians = mixture_case(kind, n_rows, d, n_components, dtype, offset=1e3)
    given = X, weights if d != 3 and n_rows > 1 else None, False
    assert_same(
        mixture_results(TorchMixtureData(*given, dtype, with_kernels), gaussians),
        mixture_results(NumpyMixtureData(*given, np.float64), gaussians),
        TOLERANCE[dtype],
    )


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_mixture_kernels_add_up_over_blocks_and_programs(kind, with_kernels, monkeypatch):
    monkeypatch.setattr(mixture, "_SEGMENT", 64)
    monkeypatch.setattr(mixture, "_TABLE_NUMBERS", 400)
    monkeypatch.setattr(mixture, "_N_PROGRAMS", 4)
    X, weights, gaussians = mixture_case(kind, 300, 9, 2, gaps=0.002)
    X[50:150] += 30 * (gaussians.means[0] - gaussians.means[1])  # an empty list
    assert_same(
        TorchMixtureData(X, weights, True, float, with_kernels).statistics(gaussians.at(None)),
        NumpyMixtureData(X, weights, True, float).statistics(gaussians.at(None)),
    )


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e30), (np.float64, 1e200)])
def test_mixture_kernels_share_ties_and_survive_overflow(dtype, far, with_kernels):
    X, _, gaussians = mixture_case("full", 20, 2, 3, dtype)
    twins = with_twins(gaussians)
    X[3] = far, -far
    data = TorchMixtureData(X, None, False, dtype, with_kernels)
    (counts,) = data.statistics(twins.at(None), hard=True).counts
    assert counts[0] == counts[1] > 1
    assert_same(counts.sum(), 20.0, 1e-6)
    assert_same(data.rows(twins, "proba")[3], np.full(3, 1 / 3), 1e-6)


@pytest.mark.parametrize(
    ("lengths", "n_states", "masked", "dtype", "size"),
    [
        ([1, 36, 2], 4, False, np.float32, 32),
        ([1, 43, 2, 1, 20], 3, True, np.float64, 4),
        ([3, 4, 1, 4, 2], 1, False, np.float64, 4),
        ([2, 4, 1, 3, 3], 5, False, np.float64, 4),
        ([5], 9, True, np.float64, 4),
    ],
)
def test_the_scan_kernel_equals_the_numpy_core(
    lengths, n_states, masked, dtype, size, with_kernels, monkeypatch
):
    monkeypatch.setattr(scan.Chunks, "size", size)  # short chunks give several levels
    sequences, *model = hmm_case(lengths, n_states, masked=masked, dtype=dtype)
    assert_same(
        hmm_results(TorchHMMData(sequences, with_kernels), *model, outputs=["path"]),
        hmm_results(NumpyHMMData(sequences), *model, outputs=["path"]),
        TOLERANCE[dtype],
    )


def test_the_scan_kernel_keeps_outliers_local(with_kernels, monkeypatch):
    monkeypatch.setattr(scan.Chunks, "size", 4)
    assert_outliers_stay_local(np.float32, with_kernels, ["smoothed"])


@pytest.mark.parametrize("can_build", [True, False])
def test_plain_torch_serves_where_triton_cannot_build(can_build, monkeypatch, recwarn):
    def fail(*args, **kwargs):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(kernels, "_has_triton_and_ampere", lambda device: True)
    monkeypatch.setattr(kernels, "serve", cache(kernels.serve.__wrapped__))
    if not can_build:
        for module in launch, scan:
            monkeypatch.setattr(module, "launch", fail)
    sequences, *model = hmm_case([3, 2], 2)
    with np.errstate(all="ignore"):  # the interpreter computes log(0) in NumPy
        found = TorchHMMData(sequences, DEVICES[-1]).statistics(*model)
    assert_same(found, NumpyHMMData(sequences).statistics(*model))
    assert kernels.serve(DEVICES[-1]) == can_build
    assert sum("find C compiler" in str(caught.message) for caught in recwarn) == 1 - can_build
