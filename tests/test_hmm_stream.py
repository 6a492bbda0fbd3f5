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
        lambda row: ("id", row["t"], row["a"], row["b"]),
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
        (regressor, [1, 2], -1, "needs whole numbers that are at least 0"),
        (regressor, [1, 2], 0.5, "needs whole numbers that are at least 0"),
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


# One sequence with a gap of three steps after its tenth row.
STEPS = np.delete(np.arange(22), [10, 11])
HOURS = pd.date_range("2021-10-30 20:00", periods=22, freq="h", tz="Europe/Berlin")[STEPS]
CLOCKS = {
    "integers": 2**60 + STEPS,
    "fractions": 0.1 * STEPS - 1,
    "local hours": HOURS,
    "zoned objects": pd.Series(HOURS.to_pydatetime(), dtype=object),
    "nanoseconds": np.datetime64("2020", "ns") + STEPS,
    "dates": pd.date_range("2020-01-05", periods=22)[STEPS].date,
    "month starts": pd.date_range("2020", periods=22, freq="MS")[STEPS],
    "durations": HOURS - HOURS[0],
    "periods": pd.period_range("2020", periods=22, freq="Q")[STEPS],
}


def timed(clock):
    return X[:20].assign(id="one", t=CLOCKS[clock])


def followed(model, rows, y):
    """Return a stream's predictions, through a pickle at the gap."""
    stream, predicted = model.stream(), []
    for row, outcome in zip(rows, y, strict=True):
        stream = pickle.loads(pickle.dumps(stream)) if stream.n_steps == 10 else stream
        predicted.append(stream.predict(row))
        stream.update(row, outcome)
    return predicted


def fitted_to(table, gaps):
    rows = slice(10 if gaps == "raise" else None)
    options = {"transition_features": None, "start": [0.9, 0.1], "tol": 1e-2}
    return regressor(gaps=gaps, emission_features="a", covariance_type="tied", **options).fit(
        table[rows], OUTCOMES[:20][rows]
    )


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_stream_follows_gaps_as_the_batch_methods_do(clock):
    table, y, wanted = timed(clock), OUTCOMES[:20], {}
    forms = table.to_dict("records"), table.to_numpy(), [row for _, row in table.iterrows()]
    for gaps in "split", "ignore":
        model = fitted_to(table, gaps)
        wanted[gaps] = model.predict(table, y)
        for rows in forms:
            assert_allclose(followed(model, rows, y), wanted[gaps])
    assert abs(wanted["split"][10] - wanted["ignore"][10]) > 1e-3
    model = fitted_to(table, "raise")
    with pytest.raises(ValueError, match="a gap") as batch:
        model.predict(table)
    with pytest.raises(ValueError, match="a gap") as live:
        followed(model, forms[0], y)
    assert str(live.value).split("comes")[1] == str(batch.value).split("comes")[1]


def test_a_stream_s_times_may_change_their_unit_and_library():
    table, y = timed("local hours"), OUTCOMES[:20]
    model, rows = fitted_to(table, "split"), table.to_dict("records")
    for row in rows[::3]:
        row["t"] = row["t"].to_pydatetime()
    for row in rows[1::3]:
        row["t"] = row["t"].to_datetime64().astype("M8[m]")
    assert_allclose(followed(model, rows, y), model.predict(table, y))


@pytest.mark.parametrize(
    ("gaps", "change", "message"),
    [
        ("raise", {"t": 9}, "sequence 0, time 9 comes 4 after.*a gap"),
        ("split", {"t": 5.5}, "unevenly spaced"),
        ("ignore", {"t": 5}, "duplicate time"),
        ("ignore", {"t": 4}, "earlier than the row before"),
        ("split", {"t": 0}, "earlier than the row before"),
        ("ignore", {"t": None}, "time_col 't' has missing values"),
        ("ignore", {"t": np.inf}, "infinite"),
        ("ignore", {"t": "six"}, "must hold numbers, datetimes or periods"),
        ("ignore", {"t": HOURS[0]}, "holds clock values, but held number"),
        ("split", {"id": 1}, r"of sequence 1, but this stream follows sequence 0.*stream\(\)"),
        ("raise", {"id": pd.NA}, "sequence_col has missing values"),
    ],
)
def test_a_row_out_of_place_is_refused_and_changes_nothing(gaps, change, message):
    model = classifier(gaps=gaps, tol=1e-2).fit(X, LABELS)
    last, row = X[5:7].to_dict("records")
    stream = model.stream().update(last, LABELS[5])
    for call in stream.predict, stream.predict_proba, lambda x: stream.update(x, 0):
        with pytest.raises(ValueError, match=message):
            call(row | change)
    assert_allclose(stream.predict_proba(row), model.predict_proba(X[5:7], LABELS[5:7])[1])


def test_a_row_without_a_time_is_the_next_step(model):
    rows = X[:4].to_dict("records")
    stream = model.stream().update(rows[0], LABELS[0])
    stream.update(X.iloc[1, 2:], LABELS[1]).update(rows[2], LABELS[2])
    assert_allclose(stream.predict_proba(rows[3]), model.predict_proba(X, LABELS)[3])
    with pytest.raises(ValueError, match="a gap"):
        stream.predict(rows[3] | {"t": 4})


def test_a_given_model_takes_its_step_from_the_first_interval_and_spots_a_weekend():
    table = X[:6].assign(t=pd.bdate_range("2024-01-01", periods=6))
    stream = ConditionalHMMClassifier.from_parameters(
        table, emission_intercept=np.eye(2), sequence_col="id", time_col="t"
    ).stream()
    for row in table[:5].to_dict("records"):
        stream.update(row, 0)
    with pytest.raises(
        ValueError, match=r"86400 s: a gap\. The times skip weekends, so set gaps"
    ):
        stream.update(table.iloc[5], 0)
