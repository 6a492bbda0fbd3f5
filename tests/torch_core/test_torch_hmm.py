"""The torch core's HMM against the NumPy core's."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_cases import (
    ROW_OUTPUTS,
    assert_outliers_stay_local,
    assert_same,
    hmm_case,
    hmm_results,
)

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.excerpts import draw_excerpt
from skhmmgmm._backends.torch.hmm.data import TorchHMMData
from skhmmgmm._backends.torch.hmm.log_products import log_product
from skhmmgmm._model.scaling import Scaling

RAGGED = [1, 130, 2, 1, 1, 45, 7]


def assert_cores_agree(sequences, *model, where, tolerance=1e-10):
    result = hmm_results(TorchHMMData(sequences, where), *model)
    assert_same(result, hmm_results(NumpyHMMData(sequences), *model), tolerance)


@pytest.mark.parametrize("family", ["categorical", "gaussian", "poisson"])
@pytest.mark.parametrize("n_inputs", [0, 2])
@pytest.mark.parametrize("masked", [False, True])
def test_every_family_equals_the_numpy_core(family, n_inputs, masked, where):
    assert_cores_agree(*hmm_case(RAGGED, 3, family, n_inputs, masked), where=where)


@pytest.mark.parametrize("lengths", [[1], [1] * 9, [2] * 5, [64], [65], [3, 33, 32, 31]])
@pytest.mark.parametrize("n_states", [1, 5, 9])
def test_any_lengths_equal_the_numpy_core(lengths, n_states, where):
    assert_cores_agree(*hmm_case(lengths, n_states, masked=n_states == 9), where=where)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.usefixtures("tiny_device")
def test_sequences_beyond_the_memory_go_through_in_pieces(masked, where):
    assert_cores_agree(*hmm_case([3, 4, 150, 38, 1, 37], 3, masked=masked), where=where)


@pytest.mark.parametrize("form", ["array", "sparse", "tensor"])
@pytest.mark.usefixtures("tiny_device")
def test_every_form_of_x_gives_the_same_summaries(form, where):
    sequences, *model = hmm_case(RAGGED, 2, "poisson")
    sequences.targets[:, 1] = np.nan
    sequences.X[:, 0] **= 5  # a tail
    convert = {"sparse": sparse.csr_array, "tensor": lambda X: torch.tensor(X, device=where)}
    held = sequences._replace(X=convert.get(form, np.asfortranarray)(sequences.X))

    def summaries(data):
        excerpt = draw_excerpt(data, 60, np.random.default_rng(0))
        scaling = Scaling(data, 3, n_outputs=1)
        basis = scaling.basis(np.arange(3))
        return (
            data.statistics(*model),
            data.rows(*model, "mean"),
            *(data.tables(*model, name) for name in ("start", "transition", "emission")),
            data.log_likelihood(*model),
            (scaling.targets, basis.inputs, basis.variances, basis.tail_ratios),
            data.holding(excerpt).statistics(*model),
        )

    assert_same(summaries(TorchHMMData(held, where)), summaries(NumpyHMMData(sequences)))


def test_float32_loses_nothing_over_a_long_sequence(where):
    sequences, *model = hmm_case([100_000], 2, "gaussian", dtype=np.float32)
    sequences.targets[:, 0] = 1e4  # so that rows are whole or missing, which is quicker
    data, exact = TorchHMMData(sequences, where), NumpyHMMData(sequences)
    assert data.dtype == np.float32
    result, expected = data.statistics(*model), exact.statistics(*model)
    assert_same(result.log_likelihood, expected.log_likelihood, 1e-8)
    assert_same(result, expected, 3e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_outlier_does_not_disturb_the_neighbouring_sequences(dtype, where):
    assert_outliers_stay_local(dtype, where, ROW_OUTPUTS)


@pytest.mark.parametrize("best", [False, True])
def test_large_products_are_exact_where_weights_underflow(best, where):
    left, right = torch.tensor(np.random.default_rng(0).normal(size=(2, 9, 9, 5)) * 900)
    left[left < -500] = right[right < 0] = -torch.inf
    left -= left.amax(1, keepdim=True)
    terms = left[:, :, None] + right
    expected = terms.amax(1) if best else terms.logsumexp(1)
    assert_same(log_product(left.to(where), right.to(where), best), expected.numpy(), 1e-14)
