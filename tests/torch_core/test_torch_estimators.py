"""Whole fits on the torch core: tensors in and out, and models that outlive torch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch_cases import assert_same

from skhmmgmm import (
    ConditionalHMMClassifier,
    ConditionalHMMRegressor,
    GaussianMixtureEM,
    GaussianMixtureIC,
    GaussianMixtureImputer,
)
from skhmmgmm._data.table import Table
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


@pytest.fixture
def resident(where, monkeypatch):
    """Make tensors that, like a GPU's, reach the core as they are and refuse NumPy."""
    convert = Table._convert
    monkeypatch.setattr(
        Table, "_convert", lambda self, X: X if torch.is_tensor(X) else convert(self, X)
    )
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("via NumPy"))
    return lambda array: torch.tensor(array, device=where)


@pytest.mark.filterwarnings("ignore:The largest size tried")
def test_every_mixture_method_takes_resident_tensors(where, resident):
    X = make_gaussian_mixture(200, n_components=2, random_state=0).X
    X[::7, 0], weights = np.nan, np.arange(200) % 3
    drawing = GaussianMixtureImputer(sample_posterior=True, random_state=0).fit(X)

    def results(X, weights, device):
        options = {"random_state": 0, "device": device}
        model = GaussianMixtureEM(2, n_init=1, **options)
        drawing.mixture_.set_params(device=device)
        return (
            model.fit_predict(X, sample_weight=weights),
            (model.score_samples(X), model.bic(X, weights), model.partial_fit(X).means_),
            (GaussianMixtureImputer(model).fit_transform(X), drawing.transform(X)),
            GaussianMixtureIC([1, 2], covariance_type="diag", **options).fit(X).predict(X),
        )

    found = results(resident(X), resident(weights), name_of(where))
    assert_same(found, results(X, weights, "cpu"), 1e-4)


@pytest.mark.parametrize("estimator", [ConditionalHMMClassifier, ConditionalHMMRegressor])
def test_every_hmm_method_takes_a_resident_table(estimator, where, resident):
    data = make_conditional_hmm(8, 16, n_features=1, random_state=0)
    order = np.random.default_rng(0).permutation(128)
    X, y = np.c_[order // 16, order % 16, data.X.ravel()[order]], data.y.ravel()[order]
    known, is_regressor = data.states.ravel()[order], estimator is ConditionalHMMRegressor
    y = y + np.cos(order) if is_regressor else y

    def results(X, y, known, device):
        options = {"sequence_col": 0, "time_col": 1, "n_init": 1, "random_state": 0}
        model = estimator(device=device, **options).fit(X, y, known_states=known)
        return (
            (model.predict(X, y), model.decode(X, y), model.transition_proba(X)),
            (model.score(X, y), model.bic(X, y), model.sample(X)),
            model.predict_interval(X, y) if is_regressor else model.predict_log_proba(X, y),
            model.coef_table(X, y, known_states=known)["std_error"],
        )

    found = results(*map(resident, (X, y, known)), name_of(where))
    assert_same(found, results(X, y, known, "cpu"), 1e-4)
