"""Columns of any type: as ids, times and labels they work; as features, they are named."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clean_study import (
    CLEAN,
    FRAME,
    IDS,
    LABELS,
    POSITIONS,
    SHUFFLE,
    TIMES,
    classifier,
    expected,
    regressor,
)
from numpy.testing import assert_allclose, assert_array_equal

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer


def objects(items):
    return np.fromiter(items, object)


# Six values each. Converting them to floats or to text would merge two.
VALUES = {
    "text": objects(["b", "a", "B", "a ", "é", ""]),
    "large integers": 2**60 + np.array([3, 1, 0, 2, 4, 5]),
    "unsigned": np.uint64(2**64 - 9) + np.array([3, 1, 0, 2, 4, 5], "u8"),
    "huge integers": objects(10**30 + n for n in range(6)),
    "negative": np.array([-1, -2, 0, 7, -9, 1], "i1"),
    "mixed types": objects([1, "1", 2**60 + 1, float(2**60), b"1", (1,)]),
    "tuples": objects((n % 2, str(n)) for n in range(6)),
    "UUIDs": objects(uuid.UUID(int=n) for n in range(6)),
    "dates": objects(datetime.date(2020, 1, 6 - n) for n in range(6)),
    "nanoseconds": np.datetime64("2020", "ns") + np.arange(6),
}
COLUMN_HOLDERS = {
    "categorical": lambda values: pd.Series(values).astype("category"),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "Arrow": lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    "Polars": lambda values: pl.from_pandas(pd.Series(values).infer_objects()),
    "NumPy text": lambda values: values.astype(np.dtypes.StringDType(na_object=None)),
    "Polars categorical": lambda values: pl.Series(values.tolist(), dtype=pl.Categorical),
}
HELD_VALUES = [
    *((name, None) for name in VALUES),
    *(("text", holder) for holder in COLUMN_HOLDERS),
    *(
        (name, holder)
        for name in ("large integers", "nanoseconds")
        for holder in list(COLUMN_HOLDERS)[:4]
    ),
]


def with_column(name, column):
    if isinstance(column, pl.Series):
        return pl.from_pandas(FRAME).with_columns(column.alias(name))
    return FRAME.assign(**{name: column})


def assert_same_sequences(X):
    for rows in np.arange(len(X)), SHUFFLE:
        own = getattr(X, "iloc", X)[rows]
        model = classifier().fit(own, LABELS[rows])
        assert_allclose(model.predict_proba(own, LABELS[rows]), expected()[rows], atol=1e-7)


@pytest.mark.parametrize(("name", "holder"), HELD_VALUES)
def test_ids_of_any_type_stay_apart(name, holder):
    ids = VALUES[name][IDS]
    assert_same_sequences(with_column("id", COLUMN_HOLDERS[holder](ids) if holder else ids))


def test_polars_objects_are_ids():
    assert_same_sequences(with_column("id", pl.Series(VALUES["UUIDs"][IDS], dtype=pl.Object)))


def test_large_ids_in_lists_stay_apart_beside_floats():
    X = [[2**60 + int(key), *rest] for key, *rest in CLEAN.tolist()]
    model = classifier(**POSITIONS).fit(X, LABELS)
    assert_allclose(model.predict_proba(X, LABELS), expected())


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_an_id_of_several_columns(convert):
    X = FRAME.assign(id=np.array(["ab", "cd", "ef"])[IDS // 2], odd=IDS % 2 == 1)
    X = convert(X)
    model = classifier(sequence_col=["id", "odd"]).fit(X, LABELS)
    assert_allclose(model.predict_proba(X, LABELS), expected())


DAYS = pd.Series(pd.date_range("2021-03-10", periods=40, tz="Europe/Berlin")[TIMES])
# The clocks go back within these hours, so one local time comes twice.
HOURS = pd.Series(pd.date_range("2021-10-30", periods=40, freq="h", tz="Europe/Berlin")[TIMES])
MONTHS = pd.Series(pd.period_range("1999-11", periods=40, freq="M")[TIMES])
CLOCKS = {
    "fractions": 0.1 * TIMES - 1,
    "epoch nanoseconds": 2**60 + TIMES,
    "integer objects": objects(2**60 + int(t) for t in TIMES),
    "jitter": 60 * TIMES + np.random.default_rng(0).uniform(-5, 5, len(TIMES)),
    "local days": DAYS,
    "local hours": HOURS,
    "zoned objects": pd.Series([hour.to_pydatetime() for hour in HOURS], dtype=object),
    "Arrow hours": HOURS.convert_dtypes(dtype_backend="pyarrow"),
    "categorical hours": HOURS.astype("category"),
    "Polars hours": pl.from_pandas(HOURS),
    "dates": DAYS.dt.date,
    "Arrow dates": DAYS.dt.date.astype("date32[pyarrow]"),
    "Polars dates": pl.from_pandas(DAYS).dt.date(),
    "durations": HOURS - HOURS[0],
    "duration objects": pd.Series([datetime.timedelta(int(t)) for t in TIMES], dtype=object),
    "Polars durations": pl.from_pandas(HOURS - HOURS[0]),
    "month starts": MONTHS.dt.start_time,
    "periods": MONTHS,
    "period objects": MONTHS.astype(object),
    "business days": pd.Series(pd.bdate_range("2021-01-01", periods=40)).rank()[TIMES].array,
    "centuries of nanoseconds": np.datetime64("1700", "Y") + 10 * TIMES,
}
CLOCKS["centuries of nanoseconds"] = CLOCKS["centuries of nanoseconds"].astype("M8[ns]")


@pytest.mark.parametrize("clock", CLOCKS)
def test_times_of_any_type_give_the_same_order(clock):
    assert_same_sequences(with_column("t", CLOCKS[clock]))


def test_an_array_of_months_is_a_table_of_times():
    months = np.datetime64("1999-11") + np.arange(240)[::-1, None]
    model = classifier(sequence_col=None, time_col=0)
    wanted = model.fit(np.arange(240)[:, None], LABELS).log_likelihood_
    assert model.fit(months, LABELS[::-1]).log_likelihood_ == pytest.approx(wanted)


def test_the_time_step_is_the_same_in_any_unit_and_library():
    model = classifier().fit(FRAME.assign(t=HOURS.dt.as_unit("s")), LABELS)
    months = objects(np.datetime64("2020-01") + TIMES)
    for times in HOURS.dt.as_unit("ns"), HOURS.dt.tz_convert("Asia/Tokyo"), pl.Series(HOURS):
        assert_allclose(model.predict_proba(with_column("t", times), LABELS), expected())
    with pytest.raises(ValueError, match="the time step is 3600 s: a gap"):
        model.predict(FRAME.assign(t=pd.Series(months, dtype=object)))


@pytest.mark.parametrize(("name", "holder"), HELD_VALUES)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_labels_of_any_type_stay_apart(name, holder, has_gaps):
    values, codes = VALUES[name], 2 * LABELS + (FRAME["a"].to_numpy() > 4)
    gaps = has_gaps & (TIMES % 9 == 4)
    y = COLUMN_HOLDERS[holder](values[codes]) if holder else values[codes]
    if has_gaps and isinstance(y, pl.Series):
        y = y.scatter(np.flatnonzero(gaps), None)
    elif has_gaps and (holder or y.dtype.kind == "M"):
        y = pd.Series(y).mask(gaps)
    elif has_gaps:
        y = [None if gap else label for gap, label in zip(gaps, y.tolist(), strict=True)]
    model = classifier(n_components=1, classes=values if has_gaps else None).fit(FRAME, y)
    numbers = np.where(gaps, np.nan, codes)
    wanted = classifier(n_components=1, classes=range(6)).fit(FRAME, numbers)
    assert_allclose(model.log_likelihood(FRAME, y), wanted.log_likelihood(FRAME, numbers))
    assert_array_equal(model.predict(FRAME), values[wanted.predict(FRAME)])
    assert model.score(FRAME, y) == wanted.score(FRAME, numbers)


@pytest.mark.parametrize("dtype", ["i1", "i2", "u1", "u4", "u8"])
def test_polars_labels_keep_their_integer_type(dtype):
    model = classifier(n_components=1).fit(FRAME, pl.Series(LABELS.astype(dtype)))
    assert model.classes_.dtype == model.predict(FRAME).dtype == dtype


@pytest.mark.parametrize(
    "hold",
    [
        lambda y: y,
        lambda y: y.array,
        lambda y: y.tolist(),
        lambda y: y.to_frame(),
        lambda y: y.astype("bool[pyarrow]"),
        lambda y: y.to_numpy(object, na_value=np.nan),
        lambda y: np.ma.array(y.fillna(True).to_numpy(bool), mask=y.isna()),
        pl.from_pandas,
    ],
)
def test_boolean_labels_with_gaps(hold):
    flags = pd.Series(LABELS > 0, dtype="boolean").mask(TIMES % 5 == 2)
    numbers = flags.to_numpy(float, na_value=np.nan)
    model = classifier(classes=[False, True]).fit(FRAME, hold(flags))
    wanted = classifier(classes=[0, 1]).fit(FRAME, numbers)
    assert model.predict(FRAME).dtype == bool
    assert_allclose(
        model.predict_proba(FRAME, hold(flags)), wanted.predict_proba(FRAME, numbers)
    )


TEXT = FRAME.assign(b=FRAME["b"].astype(str))
MODELS = [classifier(), regressor(), GaussianMixtureEM(), GaussianMixtureIC()]


@pytest.mark.parametrize("model", [*MODELS, GaussianMixtureImputer()], ids=type)
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (TEXT, "text such as '"),
        (TEXT.astype({"b": object}), "text"),
        (TEXT.astype({"b": "category"}), "text"),
        (pl.from_pandas(TEXT), "text"),
        (FRAME.assign(b=DAYS), "dates"),
        (with_column("b", CLOCKS["Polars dates"]), "dates"),
        (FRAME.assign(b=1j), "Complex"),
        (FRAME.assign(b=list(CLEAN)), "sequence"),
    ],
)
def test_a_column_that_is_not_numeric_is_named(model, X, cause):
    with pytest.raises(ValueError, match=f"Column 'b' of X cannot be a feature: .*{cause}"):
        model.fit(X, LABELS)


def test_columns_that_are_no_features_may_hold_anything():
    X = FRAME.assign(note="text", gaps=np.nan, day=DAYS)
    model = classifier(transition_features=["a", "b"], emission_features=slice(2, 4))
    assert_allclose(model.fit(X, LABELS).predict_proba(X, LABELS), expected())
