"""`skhmmgmm.nn.ConditionalHMM` against enumeration, finite differences and the estimator."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from enumeration import enumerate_paths, label_likelihoods, random_parameters, tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from torch_cases import assert_same

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.nn import ConditionalHMM

KINDS = "predicted", "filtered", "smoothed"
MASK = np.tri(3, dtype=bool).T
LENGTHS = [5, 1, 3, 0]


def padded_case(where):
    """Return a masked module, its arrays, and a batch whose padding is nonsense."""
    random = np.random.default_rng(0)
    parameters = random_parameters(random, 3, 4, 2)
    module = ConditionalHMM(
        3, n_classes=4, n_features=2, start_features="all", transition_mask=MASK
    ).to(where, torch.float64)
    module.load_state_dict({k: torch.tensor(v) for k, v in parameters.items()}, strict=False)
    parameters["transition_intercept"][~MASK] = -np.inf
    X, y = random.normal(size=(4, 5, 2)), random.integers(4, size=(4, 5))
    y[0, 1] = -1
    is_padding = np.arange(5) >= np.c_[LENGTHS]
    X[is_padding], y[is_padding] = np.nan, 99
    return module, parameters, torch.tensor(X, device=where), torch.tensor(y, device=where)


def test_every_result_equals_enumeration(where):
    module, parameters, X, y = padded_case(where)
    totals = module(X, y, LENGTHS)
    assert totals.shape == (4,) and totals.device == where and totals[3] == 0
    for s, length in enumerate(LENGTHS[:3]):
        labels = y[s, :length].cpu().numpy()
        start, moves, emissions = tables(parameters, X[s, :length].cpu().numpy())
        likelihoods = label_likelihoods(emissions, np.where(labels < 0, np.nan, labels))
        truth = enumerate_paths(start, moves, likelihoods)
        forecast = np.einsum("tk,tkc->tc", truth.predicted, emissions)
        assert_same(totals[s], truth.per_row.sum())
        for result, expected, padding in [
            *((module.state_proba(X, y, LENGTHS, kind=k), getattr(truth, k), 0) for k in KINDS),
            (module.decode(X, y, LENGTHS), truth.path, -1),
            (module.predict_proba(X, y, LENGTHS), forecast, 0),
            (module.predict_log_proba(X, y, LENGTHS), np.log(forecast), -np.inf),
            (module.predict(X, y, LENGTHS), forecast.argmax(axis=1), -1),
        ]:
            assert_same(result[s, :length], expected)
            assert (result[s, length:] == padding).all()


def test_rounding_takes_no_probability_above_one():
    data = make_conditional_hmm(5, 400, n_components=3, emission_strength=20, random_state=1)
    module, X = ConditionalHMM.from_estimator(data.model), torch.tensor(9 * data.X)
    assert module.predict_log_proba(X, data.y).max() <= 0
    assert all(module.state_proba(X, data.y, kind=kind).max() <= 1 for kind in KINDS)


def test_the_moves_into_the_padding_do_not_sway_the_path():
    module = ConditionalHMM(2, n_classes=1, n_features=0)
    with torch.no_grad():
        module.start_intercept.copy_(torch.tensor([0.6, 0.4]).log())
        module.transition_intercept.copy_(torch.tensor([[0.5, 0.5], [0.01, 0.99]]).log())
    assert module.decode(torch.empty(2, 2, 0), lengths=[1, 2]).tolist() == [[0, -1], [1, 1]]


def test_gradients_equal_finite_differences(where):
    module, _, X, y = padded_case(where)
    names, values = zip(*module.named_parameters(), strict=True)

    def log_likelihood(X, *values):
        given = dict(zip(names, values, strict=True))
        return torch.func.functional_call(module, given, (X, y, LENGTHS))

    inputs = X.nan_to_num().requires_grad_(), *values
    assert torch.autograd.gradcheck(log_likelihood, inputs, nondet_tol=1e-12)


def test_function_transforms_equal_autograd(where):
    module, _, X, y = padded_case(where)
    given = dict(module.named_parameters())

    def totals(parameters, X):
        return torch.func.functional_call(module, parameters, (X, y, LENGTHS))

    def total(parameters, X):
        return totals(parameters, X).sum()

    X = X.nan_to_num().requires_grad_()
    expected = torch.autograd.grad(total(given, X), [*given.values(), X])
    by_parameters, by_inputs = torch.func.grad(total, (0, 1))(given, X)
    torch.testing.assert_close((*by_parameters.values(), by_inputs), expected)
    per_sequence = torch.func.jacrev(totals)(given, X)["emission_coef"]
    (third,) = torch.autograd.grad(totals(given, X)[2], module.emission_coef)
    torch.testing.assert_close(per_sequence[2], third)


def test_a_second_derivative_is_refused():
    module = ConditionalHMM(n_classes=2, n_features=1)
    X = torch.ones(1, 3, 1, requires_grad=True)

    def total(X):
        return module(X, [[0, 1, 0]]).sum()

    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.functional.hessian(total, X)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.func.grad(lambda X: torch.func.grad(total)(X).sum())(X)


def test_the_graph_does_not_grow_with_the_length():
    def n_nodes(node):
        return node is not None and 1 + sum(
            n_nodes(before) for before, _ in node.next_functions
        )

    module = ConditionalHMM(n_classes=2, n_features=1)
    short, long = (module(torch.ones(1, n, 1), torch.ones(1, n)) for n in (2, 500))
    assert n_nodes(short.grad_fn) == n_nodes(long.grad_fn)


def test_float32_gradients_are_accurate_on_a_long_sequence(where):
    data = make_conditional_hmm(1, 100_000, n_features=1, random_state=0)
    found = []
    for dtype in torch.float32, torch.float64:
        module = ConditionalHMM.from_estimator(data.model, device=where, dtype=dtype)
        X = torch.tensor(data.X, device=where, dtype=dtype, requires_grad=True)
        total = module(X, data.y)
        total.backward()
        found.append([t.numpy(force=True) for t in (total, X.grad, module.emission_coef.grad)])
    assert_allclose(found[0][0], data.model.log_likelihood(data.X, data.y), rtol=3e-7)
    assert_allclose(found[0][1], found[1][1], atol=2e-5)
    assert_allclose(found[0][2] / 1e5, found[1][2] / 1e5, atol=2e-7)


def test_an_impossible_label_leaves_other_sequences_and_gradients_finite(where):
    module, _, X, y = padded_case(where)
    with torch.no_grad():
        module.emission_intercept[:, y[0, 0]] = -torch.inf
    missing = y.where(y != y[0, 0], -1)
    totals, without = module(X, y, LENGTHS), module(X, missing, LENGTHS)
    assert totals[0] == -torch.inf
    is_spared = totals.isfinite()
    assert is_spared[:3].any()
    assert_same(totals[is_spared], without[is_spared].numpy(force=True))
    slopes, expected = (
        torch.autograd.grad(t.sum(), module.transition_coef)[0] for t in (totals, without)
    )
    assert_same(slopes, expected.numpy(force=True))


def test_it_converts_to_and_from_an_estimator():
    random = np.random.default_rng(1)
    table = np.c_[np.arange(40), random.normal(size=(40, 3))]
    labels = random.choice(["b", "a"], 40)
    estimator = ConditionalHMMClassifier.from_parameters(
        table,
        **random_parameters(random, 3, 2, 2) | {"start_coef": None},
        classes=["b", "a"],
        time_col=0,
        transition_features=[3, 1],
        emission_features=[2, 3],
        transition_mask=MASK,
    )
    module = ConditionalHMM.from_estimator(estimator, dtype=torch.float64)
    assert all(parameter.isfinite().all() for parameter in module.parameters())
    X, codes = table[None, :, 1:], estimator.classes_.searchsorted(labels)[None]
    expected = estimator.predict_proba(table, labels)
    assert_same(module.predict_proba(torch.tensor(X), codes)[0], expected)
    back = module.to_estimator(classes=estimator.classes_)
    with torch.no_grad():
        module.emission_coef.zero_()  # the estimator holds a copy
    assert_same(back.predict_proba(X, labels[None])[0], expected)
    assert_array_equal(back.transition_mask, MASK)


def test_it_follows_torch_conventions():
    torch.manual_seed(0)
    module = ConditionalHMM(3, n_classes=2, n_features=2, transition_mask=MASK)
    X, y = torch.randn(2, 6, 2), torch.randint(2, (2, 6), dtype=torch.uint8)
    expected = module(X, y)
    assert expected.dtype == torch.float32
    assert repr(module) == "ConditionalHMM(n_components=3, n_classes=2, n_features=2)"
    late = ConditionalHMM(3, n_classes=2, n_features=2, device="meta").to_empty(device="cpu")
    late.load_state_dict(module.state_dict())
    for twin in late, copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert torch.equal(twin(X, y), expected)
    with torch.autocast("cpu"):
        assert torch.equal(module(X, y), expected)
    assert module.double()(X.double(), y).dtype == torch.float64
    assert torch.allclose(module.bfloat16()(X.bfloat16(), y), expected, rtol=0.02)


def test_adam_reaches_the_likelihood_of_the_true_model():
    data = make_conditional_hmm(20, 50, random_state=0)
    torch.manual_seed(0)
    module, X = ConditionalHMM(n_classes=2, n_features=2), torch.tensor(data.X).float()
    truth = data.model.log_likelihood(data.X, data.y)
    assert module(X, data.y).sum() < truth - 100
    optimiser = torch.optim.Adam(module.parameters(), lr=0.15)
    for _ in range(80):
        optimiser.zero_grad()
        (-module(X, data.y).sum()).backward()
        optimiser.step()
    assert module(X, data.y).sum() > truth


def test_a_stored_state_dict_gives_its_stored_predictions():
    stored = torch.load(Path(__file__).with_name("conditional_hmm_0.1.pt"), weights_only=True)
    module = ConditionalHMM(**stored["arguments"])
    module.load_state_dict(stored["state_dict"])
    for method, expected in stored["results"].items():
        torch.testing.assert_close(getattr(module, method)(*stored["batch"]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": torch.ones(3, 2)}, r"must be \(n_sequences, n_steps, 2\)"),
        ({"X": torch.ones(2, 3, 1)}, r"must be \(n_sequences, n_steps, 2\)"),
        ({"X": torch.ones(0, 3, 2)}, "at least one row"),
        ({"X": np.ones((2, 3, 2))}, "must be a tensor"),
        ({"X": torch.full((2, 3, 2), torch.nan)}, "NaN or infinity"),
        ({"y": None}, "requires y"),
        ({"y": torch.ones(6)}, r"y has shape \(6,\)"),
        ({"y": torch.full((2, 3), 2)}, "class codes from 0 to 1"),
        ({"y": torch.full((2, 3), 0.5)}, "class codes from 0 to 1"),
        ({"lengths": [3]}, "lengths has shape"),
        ({"lengths": [3, 4]}, "from 0 to X's 3 steps"),
        ({"lengths": [1.5, 2]}, "whole numbers"),
    ],
)
def test_a_bad_batch_is_named(change, message):
    module = ConditionalHMM(n_classes=2, n_features=2)
    with pytest.raises((ValueError, TypeError), match=message):
        module(**{"X": torch.ones(2, 3, 2), "y": torch.ones(2, 3)} | change)


def test_bad_models_are_named():
    with pytest.raises(ValueError, match="n_components must be"):
        ConditionalHMM(0, n_classes=2, n_features=2)
    with pytest.raises(ValueError, match="emission_features names 2"):
        ConditionalHMM(n_classes=2, n_features=2, emission_features=[2])
    with pytest.raises(TypeError, match="takes a ConditionalHMMClassifier"):
        ConditionalHMM.from_estimator(ConditionalHMMRegressor())
    with pytest.raises(NotFittedError):
        ConditionalHMM.from_estimator(ConditionalHMMClassifier())
    two = ConditionalHMMClassifier.from_parameters(
        np.ones((1, 1, 0)), emission_intercept=[np.eye(2)] * 2
    )
    with pytest.raises(ValueError, match="has 2 outputs"):
        ConditionalHMM.from_estimator(two)
