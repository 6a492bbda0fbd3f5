"""The torch core's mixture against the NumPy core's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch_cases import KINDS, assert_same, mixture_case, mixture_results, with_twins

from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData
from skhmmgmm._backends.torch.mixture.data import TorchMixtureData
from skhmmgmm._search.mixture_rows import draw, entropy, least_likely, observed_weights


def everything(data, gaussians):
    return (
        *mixture_results(data, gaussians),
        data.rows(gaussians, "filled"),
        data.log_likelihood(gaussians),
        entropy(data, gaussians),
        observed_weights(data),
        draw(data, 50, np.random.default_rng(0)),
        least_likely(data, gaussians, 7),
        data.holding(draw(data, 50, np.random.default_rng(0))).statistics(gaussians.at(None)),
        (data.total_weight, data.n_weighted, data.shape),
    )


def assert_cores_agree(X, weights, gaussians, where, held=None):
    given = weights, bool(np.isnan(X).any()), np.float64
    data = TorchMixtureData(X if held is None else held, *given, where)
    assert_same(everything(data, gaussians), everything(NumpyMixtureData(X, *given), gaussians))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gaps", [0, 0.4])
@pytest.mark.parametrize(
    ("shape", "weighted"), [((301, 3, 4), True), ((450, 9, 1), False), ((90, 8, 3), True)]
)
def test_every_result_equals_the_numpy_core(kind, gaps, shape, weighted, where):
    X, weights, gaussians = mixture_case(kind, *shape, gaps=gaps)
    assert_cores_agree(X, weights if weighted else None, gaussians, where)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.usefixtures("tiny_device")
def test_rows_beyond_the_memory_go_through_in_slabs(gaps, where):
    X, weights, gaussians = mixture_case("full", 500, 3, 2, gaps=gaps)
    assert_cores_agree(X, weights, gaussians, where)
    data = TorchMixtureData(X, weights, bool(gaps), np.float64, where)
    data.statistics(gaussians.at(None))
    assert 0 < len(data._kept._blocks) < len(X) / data._slab_rows


def test_a_tensor_gives_tensors_on_its_device(where):
    X, weights, gaussians = mixture_case("full", 200, 3, 2, gaps=0.1)
    tensor = torch.tensor(X, device=where)
    assert_cores_agree(X, weights, gaussians, where, tensor)
    data = TorchMixtureData(tensor, None, True, np.float64, where)
    assert data.rows(gaussians, "proba").device == where
    assert_array_equal(tensor.cpu(), X)


@pytest.mark.parametrize(
    "held",
    [
        np.asfortranarray,
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.int16),
        lambda X: np.broadcast_to(X, X.shape),
    ],
)
@pytest.mark.parametrize("d", [1, 3])
def test_any_layout_gives_the_same_result(held, d, where):
    X, weights, gaussians = mixture_case("diag", 60, d, 2)
    X = X.round()
    weights.flags.writeable = False
    assert_cores_agree(X, weights, gaussians, where, held(X[:, ::-1].copy()[:, ::-1]))


@pytest.mark.parametrize("kind", KINDS)
def test_float32_far_from_the_origin_keeps_its_accuracy(kind, where):
    X, _, gaussians = mixture_case(kind, 60_000, 4, 3, np.float32, offset=1e5)
    exact = NumpyMixtureData(X, None, False, np.float64).statistics(gaussians.at(None))
    single = TorchMixtureData(X, None, False, np.float32, where)
    assert_same(single.statistics(gaussians.at(None)), exact, 1e-5)
    assert_same(single.log_likelihood(gaussians), exact.log_likelihood[0], 2e-7)
    assert single.rows(gaussians, "proba").dtype == np.float32


@pytest.mark.parametrize("kind", KINDS)
def test_ties_are_shared_and_an_outlier_gives_no_nan(kind, where):
    X, _, gaussians = mixture_case(kind, 40, 2, 3)
    twins = with_twins(gaussians).at(None)
    (counts,) = (
        TorchMixtureData(X, None, False, float, where).statistics(twins, hard=True).counts
    )
    assert counts[0] == counts[1] > 0
    assert counts.sum() == 40
    X[3] = 1e200, -1e200
    proba = TorchMixtureData(X, None, False, float, where).rows(gaussians, "proba")
    assert_same(proba.sum(axis=1), np.ones(40))


@pytest.mark.parametrize("distance", [100, 1e7])
def test_wide_diagonal_clusters_far_apart_keep_their_accuracy(distance, where):
    X, weights, gaussians = mixture_case("diag", 200, 10, 3)
    X[:70] += distance
    gaussians.means[0] += distance
    expected = NumpyMixtureData(X, weights, False, float).statistics(gaussians.at(None))
    X[weights.argmin()] = 1e200  # of weight 0
    assert_same(
        TorchMixtureData(X, weights, False, float, where).statistics(gaussians.at(None)),
        expected,
    )


def test_a_hard_pass_gives_a_constant_column_no_variance_at_all(where):
    X, _, gaussians = mixture_case("diag", 200, 10, 3)
    X[:70, 0] = gaussians.means[0, 0] = 50.1
    found = TorchMixtureData(X, None, False, float, where).statistics(
        gaussians.at(None), hard=True
    )
    assert (found.counts[0, 0], found.scatters[0, 0, 0]) == (70, 0)
