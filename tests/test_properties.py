"""Properties that hold for any model and data. `--hypothesis-profile=long` tries many."""

from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pytest
from enumeration import enumerate_paths, label_likelihoods, random_parameters, tables
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM
from skhmmgmm._backends.cpu.hmm import data as hmm_core
from skhmmgmm._backends.cpu.mixture import data as mixture_core
from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._data.table import Table
from skhmmgmm.datasets import make_gaussian_mixture

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::skhmmgmm.exceptions.DegenerateWarning",
)
seeds = st.integers(0, 2**31)


def assert_same_anywhere(model, results, small_blocks, atol):
    """Check that neither the blocks, the threads nor the core change `results()`."""
    expected = results()
    with small_blocks:
        threaded = results()
        with threadpool_limits(1):
            assert_array_equal(results(), threaded)
    assert_allclose(threaded, expected, atol=atol)
    if find_spec("torch"):
        model.set_params(device="torch:cpu")
        assert_allclose(results(), expected, atol=atol)


@st.composite
def hmms(draw, longest):
    """Draw a model, the parameters it was given, and a table with missing labels."""
    random = np.random.default_rng(draw(seeds))
    n_states, n_classes, d = draw(st.tuples(*(st.integers(n, 4) for n in (1, 2, 0))))
    sharpness = draw(st.sampled_from([0.1, 1, 8]))
    parameters = random_parameters(random, n_states, n_classes, d)
    parameters = {name: array * sharpness for name, array in parameters.items()}
    forbidden = random.random((n_states, n_states)) < draw(st.sampled_from([0, 0.5]))
    forbidden[range(n_states), random.integers(n_states, size=n_states)] = False
    parameters["transition_intercept"][forbidden] = -np.inf
    lengths = draw(st.lists(st.integers(1, longest), min_size=1, max_size=4))
    n_rows = sum(lengths)
    X = np.c_[
        np.repeat(range(len(lengths)), lengths), range(n_rows), random.normal(size=(n_rows, d))
    ]
    y = random.integers(n_classes, size=n_rows).astype(float)
    y[random.random(n_rows) < draw(st.sampled_from([0, 0.3]))] = np.nan
    model = ConditionalHMMClassifier.from_parameters(
        X, **parameters, sequence_col=0, time_col=1, start_features="all"
    )
    return model, parameters, X, y


def hmm_results(model, X, y):
    kinds = "predicted", "filtered", "smoothed"
    return np.column_stack(
        [
            *(model.state_proba(X, y, kind=kind) for kind in kinds),
            model.log_likelihood(X, y, per_row=True),
            model.predict_proba(X, y),
        ]
    )


@given(hmms(longest=5))
@pytest.mark.kernels
def test_hmms_equal_enumeration(case):
    model, parameters, X, y = case
    results = hmm_results(model, X, y)
    for key in np.unique(X[:, 0]):
        rows = X[:, 0] == key
        start, moves, emissions = tables(parameters, X[rows, 2:])
        truth = enumerate_paths(start, moves, label_likelihoods(emissions, y[rows]))
        forecast = np.einsum("tk,tkc->tc", truth.predicted, emissions)
        expected = truth.predicted, truth.filtered, truth.smoothed, truth.per_row, forecast
        assert_allclose(results[rows], np.column_stack(expected), atol=1e-10)


@given(hmms(longest=400), st.integers(1, 3000))
@pytest.mark.kernels
def test_hmms_are_the_same_in_any_blocks_and_on_any_core(case, block_numbers):
    model, _, X, y = case

    def results():
        data = hold_sequences(model._reader().sequences(Table(X, stacks=True), y), model.device)
        statistics = data.statistics(*model._fitted().core)
        parts = statistics.start, statistics.transition, *statistics.emissions
        sums = [array for part in parts for array in part]
        return np.concat([hmm_results(model, X, y), *sums], axis=None)

    small_blocks = patch.object(hmm_core, "_BLOCK_NUMBERS", block_numbers)
    assert_same_anywhere(model, results, small_blocks, atol=1e-8)


@given(hmms(longest=60), seeds)
def test_hmms_are_normalised_causal_and_blind_to_row_order(case, seed):
    model, _, X, y = case
    random, proba = np.random.default_rng(seed), model.predict_proba(X, y)
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(model.state_proba(X, y, kind="smoothed").sum(axis=1), 1)
    shuffle, t = random.permutation(len(X)), random.integers(len(X))
    assert_array_equal(
        hmm_results(model, X[shuffle], y[shuffle]), hmm_results(model, X, y)[shuffle]
    )
    X[t + 1 :, 2:], y[t:] = 0, 0
    assert_allclose(model.predict_proba(X, y)[: t + 1], proba[: t + 1], atol=1e-12)


@given(hmms(longest=40), seeds, st.integers(-9, 9))
@pytest.mark.kernels
def test_hmm_fits_are_blind_to_names_units_and_row_order(case, seed, exponent):
    truth, _, X, _ = case
    X = np.r_[X, X[-1:] + np.eye(X.shape[1])[1]]  # some sequence has two rows
    assume(len(X) >= truth.n_components)
    y, _ = truth.sample(X, random_state=seed)
    options = {"n_init": 1, "max_iter": 2, "random_state": seed}
    model = clone(truth).set_params(classes=truth.classes_, **options).fit(X, y)
    names = np.array(list("abcd"))[truth.classes_]
    shuffle = np.random.default_rng(seed).permutation(len(X))
    moved = np.c_[X[:, :2] * 3 + 5, (X[:, 2:] + 100) * 10.0**exponent][shuffle]
    other = clone(model).set_params(classes=names).fit(moved, names[y][shuffle])
    assert_allclose(
        other.predict_proba(moved, names[y][shuffle]),
        model.predict_proba(X, y)[shuffle],
        atol=1e-6,
    )


@st.composite
def mixtures(draw, gaps=True):
    """Draw an estimator that takes three steps, with rows and their weights."""
    seed, count, d = draw(seeds), draw(st.integers(1, 10)), draw(st.integers(1, 14))
    random = np.random.default_rng(seed)
    n_rows = draw(st.integers(20, 300))
    X = make_gaussian_mixture(n_rows, n_components=count, n_features=d, random_state=seed).X
    model = GaussianMixtureEM(
        count,
        covariance_type=draw(st.sampled_from(["full", "tied", "diag", "spherical"])),
        means_init=X[:count].copy(),
        reg_covar=0.01,
        max_iter=3,
        tol=0,
        accelerate=False,
        random_state=seed,
    )
    X[count:][random.random(X[count:].shape) < draw(st.sampled_from([0, 0.2])) * gaps] = np.nan
    return model, X, random.random(n_rows) if draw(st.booleans()) else np.ones(n_rows)


@given(mixtures(gaps=False))
def test_mixture_densities_equal_scipys(case):
    model, X, weights = case
    model.set_params(covariance_type="full").fit(X, sample_weight=weights)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    joints = np.array([np.log(w) + multivariate_normal.logpdf(X, m, c) for w, m, c in parts])
    assert_allclose(model.score_samples(X), logsumexp(joints, axis=0), atol=1e-8)


@given(mixtures(), st.integers(1, 10_000))
@pytest.mark.kernels
def test_mixtures_are_the_same_in_any_blocks_and_on_any_core(case, block_bytes):
    model, X, weights = case

    def results():
        proba = model.fit(X, sample_weight=weights).predict_proba(X)
        assert_allclose(proba.sum(axis=1), 1)
        return np.concat([proba, model.covariances_, model.lower_bounds_], axis=None)

    small_blocks = patch.object(mixture_core, "_BLOCK_BYTES", block_bytes)
    assert_same_anywhere(model, results, small_blocks, atol=1e-7)


@given(mixtures(), seeds, st.integers(-40, 40))
@pytest.mark.kernels
def test_mixture_starts_are_blind_to_units_and_row_order(case, seed, exponent):
    model, X, weights = case
    model.set_params(means_init=None, reg_covar="auto", n_init=1)
    shuffle, moved = np.random.default_rng(seed).permutation(len(X)), X * 2.0**exponent
    other = clone(model).fit(moved[shuffle], sample_weight=weights[shuffle])
    model.fit(X, sample_weight=weights)
    assert_allclose(other.predict_proba(moved), model.predict_proba(X), atol=1e-4)
