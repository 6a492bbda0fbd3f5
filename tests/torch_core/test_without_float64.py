"""Apple's MPS has no float64. A stand-in for it, which runs on the host, refuses that dtype."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from skhmmgmm import GaussianMixtureEM, GaussianMixtureImputer
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.nn import ConditionalHMM

MPS = torch.device("mps")


def is_device(value):
    return isinstance(value, torch.device) or (
        isinstance(value, str) and value in ("cpu", "mps")
    )


class FakeMPS(TorchFunctionMode):
    """Marks the tensors that would lie on the device, and computes them on the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = tree_leaves((args, kwargs))
        is_there = any(getattr(value, "on_fake_mps", False) for value in given)
        if is_there and function == torch.Tensor.device.__get__:
            return MPS
        named = [torch.device(value) for value in given if is_device(value)]
        if named or function is torch.Tensor.cpu:
            is_there = named == [MPS]
        args, kwargs = tree_map(lambda v: "cpu" if is_device(v) else v, (args, kwargs or {}))
        result = function(*args, **kwargs)
        if function in (torch.Tensor.to, torch.Tensor.cpu, torch.as_tensor):
            result = result.view_as(result)  # a move gives a new tensor
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if is_there and tensor.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
            tensor.on_fake_mps = is_there
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_estimators_return_results_to_the_device(dtype, device):
    data = make_conditional_hmm(2, 30, random_state=0)
    X = (3 * data.X).round()
    rows = X.reshape(60, -1)
    mixture = GaussianMixtureEM(device=device).fit(rows)
    for method, values in [
        (data.model.set_params(device=device).predict_proba, X),
        (mixture.score_samples, rows),
        (GaussianMixtureImputer().fit(rows).transform, rows),
    ]:
        with FakeMPS():
            result = method(torch.tensor(values).to(dtype).to(MPS))
            assert result.device == MPS
        assert_allclose(result.numpy(), method(values), atol=1e-4)


@pytest.mark.parametrize("n_states", [2, 9])
def test_the_module_computes_on_the_device(n_states):
    data = make_conditional_hmm(2, 21, n_components=n_states, random_state=0)
    y = np.where(np.arange(21) % 5 == 1, np.nan, data.y)  # float64
    with FakeMPS():
        module = ConditionalHMM.from_estimator(data.model)
        X = torch.tensor(data.X).float().to(MPS)
        totals = module(X, y, np.array([21.0, 21.0]))
        smoothed = module.state_proba(X, y, kind="smoothed")
        assert totals.device == smoothed.device == MPS
    assert_allclose(totals.sum().item(), data.model.log_likelihood(data.X, y), 1e-5)
    assert_allclose(smoothed, data.model.state_proba(data.X, y, kind="smoothed"), atol=1e-5)
