"""Limits are met with an early error, and working memory does not follow the rows."""

import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from panel import classifier, panel
from scipy import sparse
from threadpoolctl import threadpool_limits

from skhmmgmm import (
    ConditionalHMMClassifier,
    ConditionalHMMRegressor,
    GaussianMixtureEM,
    GaussianMixtureIC,
    GaussianMixtureImputer,
)

RANDOM = np.random.default_rng(0)
STACK, LABELS = RANDOM.normal(size=(2, 10, 200)), RANDOM.integers(2, size=(2, 10))
WIDE = RANDOM.normal(size=(10, 20_000))


def peak_bytes(call):
    """Return the most memory that a call holds, beyond its result."""
    tracemalloc.start()
    try:
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    parts = result if isinstance(result, tuple) else [result]
    return peak - sum(getattr(part, "nbytes", 0) for part in parts)


def assert_refused_early(model, message, *data):
    def fit():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)

    assert peak_bytes(fit) < 20e6


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (ConditionalHMMClassifier(513), (STACK, LABELS), "n_components .* 1 to 512"),
        (ConditionalHMMRegressor(10**12), (STACK, LABELS), "n_components .* 1 to 512"),
        (ConditionalHMMClassifier(512), (STACK, LABELS), "over the limit of 50,000,000"),
        (ConditionalHMMClassifier(classes=range(100_001)), (STACK, LABELS), "100,000"),
        (ConditionalHMMClassifier(classes=range(10**12)), (STACK, LABELS), "100,000"),
        (ConditionalHMMClassifier(30), (sparse.eye_array(2, 10**5), [0, 1]), "over the limit"),
        (ConditionalHMMClassifier(), (sparse.csr_array((2, 10**10)), [0, 1]), "into fewer"),
        (ConditionalHMMRegressor(), (WIDE[:, :2], WIDE), "1,000 outputs"),
        (GaussianMixtureEM(100_001), (WIDE.T,), "n_components .* 1 to 100,000"),
        (GaussianMixtureEM(), (WIDE,), "over the limit.*'diag'"),
        (GaussianMixtureIC(), (WIDE,), "over the limit"),
        (GaussianMixtureIC([2, 10**9]), (WIDE.T,), "n_components"),
        (GaussianMixtureImputer(), (WIDE,), "over the limit"),
    ],
)
def test_a_model_past_a_limit_is_refused_before_any_large_allocation(model, data, message):
    assert_refused_early(model, message, *data)


@contextmanager
def memory_cap(spare_bytes):
    resource, status = pytest.importorskip("resource"), Path("/proc/self/statm")
    if not status.exists():
        pytest.skip("needs Linux")
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(status.read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ConditionalHMMClassifier(200), (STACK, LABELS)),
        (GaussianMixtureEM(), (WIDE[:, :3000],)),
    ],
)
def test_a_model_that_cannot_fit_in_memory_is_refused(model, data):
    with memory_cap(2**30):
        assert_refused_early(model, "more memory than is available", *data)


def test_standard_errors_have_a_limit():
    model = ConditionalHMMClassifier.from_parameters(
        STACK[..., :0], emission_intercept=np.zeros((72, 2))
    )
    with pytest.raises(ValueError, match="limited to 5,000"):
        model.coef_table(STACK[..., :0], LABELS)


@pytest.mark.parametrize("reverse", [1, -1])
def test_the_sequences_id_is_not_taken_for_labels(reverse):
    X = panel(25, 8)[0][::reverse]
    with pytest.raises(ValueError, match="looks like their id"):
        classifier().fit(X, X["id"].astype(str))
    assert len(classifier(n_components=1).fit(X, (X["id"] + X["t"]) % 25).classes_) == 25


def bytes_per_row(prepare):
    """Return how the working memory of `prepare(n_rows)()` grows with the rows."""
    with threadpool_limits(1):
        prepare(1000)()  # loads the kernels
        small, large = (peak_bytes(prepare(n_rows)) for n_rows in (200_000, 400_000))
    return (large - small) / 200_000


# With 16 states or components, one more array of them takes 128 bytes a row.
@pytest.mark.parametrize(
    "call",
    [
        lambda model, X, y: model.fit(X, y),
        lambda model, X, y: model.predict(X[::-1], y[::-1]),
        lambda model, X, y: model.state_proba(X, y, kind="smoothed"),
        lambda model, X, y: model.decode(X, y),
        lambda model, X, y: model.log_likelihood(X, y),
        lambda model, X, y: model.sample(X),
    ],
    ids=["fit", "predict out of order", "smoothed", "decode", "log_likelihood", "sample"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_hmm_holds_a_few_integers_a_row(call):
    def prepare(n_rows):
        X = np.c_[np.arange(n_rows), RANDOM.random((n_rows, 12))]
        y = RANDOM.integers(2, size=n_rows)
        model = ConditionalHMMClassifier.from_parameters(
            X,
            emission_intercept=RANDOM.normal(size=(16, 2)),
            time_col=0,
            transition_features=None,
            warm_start=True,
            max_iter=1,
        )
        return lambda: call(model, X, y)

    assert bytes_per_row(prepare) <= 48


@pytest.mark.parametrize(
    "method", ["fit", "predict", "predict_proba", "score_samples", "score"]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_mixture_holds_nothing_per_row(method):
    def prepare(n_rows):
        X = RANDOM.normal(size=(n_rows, 4))
        model = GaussianMixtureEM(16, n_init=1, max_iter=2, random_state=0).fit(X[:1000])
        return lambda: getattr(model, method)(X)

    assert bytes_per_row(prepare) <= 10
