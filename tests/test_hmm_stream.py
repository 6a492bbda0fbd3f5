"""The live filter equals the batch result."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panel import classifier, panel, regressor
from scipy import sparse
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier

X, LABELS, OUTCOMES = panel()
WORDS = np.array(["low", "mid", "high", None])[np.where(X["t"] % 7 == 3, 3, LABELS)]
PAIRS = np.where(np.c_[X["t"] % 5 == 1, X["t"] % 3 == 1], np.nan, np.c_[LABELS, LABELS[::-1]])
NUMBERS = PAIRS + OUTCOMES[:, None]


@pytest.fixture(scope="module")
def model():
    return classifier().fit(X, LABELS)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (classifier(n_components=3, transition_mask=np.tri(3), start_features="b"), LABELS),
        (classifier(classes=["low", "mid", "high"], transition_features=["b", "t"]), WORDS),
        (classifier(classes=range(3), emission_features=None), PAIRS),
        (regressor(transition_features=None), NUMBERS[:, 0]),
        (regressor(), NUMBERS),
        (regressor(covariance_type="tied"), NUMBERS[:, :1]),
        (regressor(family="poisson"), PAIRS),
    ],
)
@pytest.mark.kernels
def test_a_stream_equals_the_batch_result_and_survives_pickling(model, y):
    model = clone(model).set_params(tol=1e-3).fit(X, y)
    name = "predict_proba" if hasattr(model, "classes_") else "predict"
    rows, y, stream = X.to_numpy()[:40], y[:40], model.stream()
    wanted, labels = getattr(model, name)(X[:40], y), model.predict(X[:40], y)
    wanted = np.stack(wanted, axis=1) if isinstance(wanted, list) else wanted
    filtered, sizes = model.state_proba(X[:40], y, kind="filtered"), set()
    assert stream.state_proba is None
    for t, row in enumerate(rows):
        assert_allclose(getattr(stream, name)(row), wanted[t], 1e-10, strict=True)
        assert name == "predict" or np.array_equal(stream.predict(row), labels[t])
        assert_allclose(stream.update(row, y[t]).state_proba, filtered[t], atol=1e-12)
        if t % 10 == 9:
            stream = pickle.loads(stored := pickle.dumps(stream))
            sizes.add(len(stored))
    assert stream.n_steps == 40 and max(sizes) - min(sizes) < 200


@pytest.mark.parametrize(
    "hold",
    [
        lambda row: row,
        lambda row: row[::-1],
        lambda row: row.to_dict(),
        lambda row: {"b": int(row["b"]), "a": row["a"], "note": "text"},
        lambda row: ("id", pd.Timestamp("2020"), row["a"], row["b"]),
        lambda row: row.to_numpy("f4")[2:],
        lambda row: row.tolist()[2:],
        lambda row: sparse.coo_array(row.to_numpy()),
    ],
)
def test_a_row_may_be_held_in_any_way(model, hold):
    stream = model.stream().update(hold(X.iloc[0]), LABELS[0])
    assert_allclose(stream.predict_proba(hold(X.iloc[1])), model.predict_proba(X, LABELS)[1])


@pytest.mark.parametrize("make", [classifier, regressor])
def test_an_outcome_may_be_held_in_any_way(make):
    torch = pytest.importorskip("torch")
    model, row = make(tol=1e-3).fit(X, LABELS if make is classifier else OUTCOMES), X.iloc[0]
    known = 1, 1.0, np.uint8(1), np.array(1), [1], pd.Series([1]), torch.tensor(1)
    for values in known, (np.nan, None, pd.NA, np.ma.masked, np.float32("nan")):
        wanted = model.state_proba(X[:1], [values[0]], kind="filtered")[0]
        for value in values:
            assert_allclose(model.stream().update(row, value).state_proba, wanted)


@pytest.mark.parametrize(
    ("make", "x", "y", "message"),
    [
        (classifier, [1, 2, 3], 0, r"shape \(3,\), but must be one row"),
        (classifier, X[:1], 0, r"df.iloc\[t\]"),
        (classifier, {"a": 1}, 0, r"lacks the features \['b'\]"),
        (classifier, [1, "two"], 0, "must be numbers, but it holds text"),
        (classifier, [1, None], 0, "NaN or infinity"),
        (classifier, [1, 2], 7, r"Unknown labels \[7\]"),
        (classifier, [1, 2], [0, 1], "2 values, but the model has 1 outputs"),
        (regressor, [1, 2], np.inf, "infinity"),
        (regressor, [1, 2], "one", "y must be numeric"),
        (regressor, [1, 2], -1, "needs counts"),
        (regressor, [1, 2], 0.5, "needs counts"),
    ],
)
def test_a_refused_row_leaves_the_stream_as_it_was(make, x, y, message):
    options = {"family": "poisson"} if make is regressor else {}
    stream = make(tol=1e-2, **options).fit(X, LABELS).stream().update([1, 2], 0)
    before = stream.state_proba
    with pytest.raises(ValueError, match=message):
        stream.update(x, y)
    assert stream.n_steps == 1
    assert_array_equal(stream.state_proba, before)


def test_a_later_fit_does_not_reach_a_stream():
    model = classifier().fit(X, LABELS)
    stream, wanted = model.stream(), model.predict_proba(X)[0]
    model.fit(X, LABELS[::-1])
    assert_allclose(stream.predict_proba(X.iloc[0]), wanted)


@pytest.mark.kernels
def test_a_state_returns_from_underflow_and_an_impossible_label_counts_as_missing():
    stream = ConditionalHMMClassifier.from_parameters(
        np.empty((1, 1, 0)),
        transition_mask=np.eye(2),
        emission_intercept=[[np.log(9), 0, -np.inf], [0, np.log(9), -np.inf]],
    ).stream()
    for label in [0] * 400 + [2] + [1] * 401:
        stream.update([], label)
    assert_allclose(stream.state_proba, [0.1, 0.9])
