"""Whole fits on the torch core: tensors in and out, and models that outlive torch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch_cases import assert_same

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture


def name_of(device):
    return "torch:cpu" if device.type == "cpu" else str(device)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_float32_tensor_fits_as_the_cpu_core_does(kind, where):
    X = make_gaussian_mixture(6000, covariance_type=kind, random_state=0).X + 1000
    tensor = torch.tensor(X, device=where, dtype=torch.float32, requires_grad=True)
    options = {"covariance_type": kind, "n_init": 2, "random_state": 0}
    model = GaussianMixtureEM(3, device=name_of(where), **options).fit(tensor)
    assert isinstance(model.means_, np.ndarray)
    expected = GaussianMixtureEM(3, **options).fit(X).score(X)
    assert_allclose(model.score(tensor), expected, atol=1e-4)
    proba = model.predict_proba(tensor)
    assert (proba.device, proba.dtype) == (where, torch.float32)
    assert_same(proba, model.set_params(device="cpu").predict_proba(X), 1e-3)


def test_an_hmm_fitted_on_tensors_opens_without_torch(where, tmp_path):
    data = make_conditional_hmm(16, 32, random_state=0)
    X, y = torch.tensor(data.X, device=where).float(), torch.tensor(data.y, device=where)
    model = ConditionalHMMClassifier(n_init=2, device=name_of(where), random_state=0).fit(X, y)
    twin = ConditionalHMMClassifier(n_init=2, random_state=0).fit(data.X, data.y)
    assert_allclose(model.log_likelihood_, twin.log_likelihood_, atol=0.02)
    proba = model.predict_proba(X, y)
    assert {proba.device, model.predict(X).device, model.decode(X, y).device} == {where}

    (tmp_path / "saved").write_bytes(pickle.dumps((model, data.X, data.y)))
    script = (
        "import pickle, sys\n"
        "model, X, y = pickle.load(open(sys.argv[1], 'rb'))\n"
        "proba = model.set_params(device='cpu').predict_proba(X, y)\n"
        "assert 'torch' not in sys.modules\n"
        "pickle.dump(proba, sys.stdout.buffer)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "saved"])
    assert_same(proba, pickle.loads(output), 1e-5)


def test_a_device_that_is_absent_is_an_error():
    with pytest.raises(ValueError, match=r"'cuda:99' is not available.*device='cpu'"):
        GaussianMixtureEM(device="cuda:99").fit(np.eye(3))
