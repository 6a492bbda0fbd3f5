"""A memory-mapped X is read in place."""

import tracemalloc

import numpy as np
import pytest
from dask_inputs import assert_same_fit
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def peak_of_fit(model, *data):
    tracemalloc.start()
    try:
        model.fit(*data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mapped(path, values):
    np.save(path / "X.npy", values)
    return np.load(path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
def test_a_mixture_copies_no_more_than_blocks(tmp_path, dtype, order):
    n_rows = 160_000_000 // (40 * np.dtype(dtype).itemsize)
    X = np.random.default_rng(0).random((n_rows, 40), dtype).copy(order)
    model = GaussianMixtureEM(2, covariance_type="diag", n_init=1, max_iter=2, random_state=0)
    wanted = clone(model).fit(X)
    assert peak_of_fit(model, mapped(tmp_path, X)) < X.nbytes / 3
    assert_same_fit(model, wanted, 0)


def test_a_stack_copies_no_more_than_blocks(tmp_path):
    X = np.random.default_rng(0).random((500, 1000, 64))
    y = X[..., 0] > 0.5
    model = ConditionalHMMClassifier(
        transition_features=None, n_init=1, max_iter=1, random_state=0
    )
    wanted = clone(model).fit(X, y)
    assert peak_of_fit(model, mapped(tmp_path, X), y) < X.nbytes / 3
    assert_same_fit(model, wanted, 0)
