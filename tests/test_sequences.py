"""How sequences are passed: the three layouts, and order that is declared and checked."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panel import classifier, panel, regressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.exceptions import NoTransitionsWarning

X, LABELS, OUTCOMES = panel()
STACK = X[["a", "b"]].to_numpy().reshape(6, 40, 2)
UNORDERED = {"sequence_col": None, "time_col": None}
POSITIONS = {"sequence_col": 0, "time_col": 1}
BOTH = pytest.mark.parametrize(("make", "y"), [(classifier, LABELS), (regressor, OUTCOMES)])
KEPT = ((X["id"] != 2) | ~X["t"].isin([17, 18])).to_numpy()


@pytest.fixture(scope="module")
def model():
    return classifier().fit(X, LABELS)


def results(model, X, y):
    yield from (model.predict(X, y), model.predict(X), model.decode(X, y))
    yield from (model.start_proba(X), model.transition_proba(X), *model.sample(X))
    yield model.state_proba(X, y, kind="smoothed")
    yield model.log_likelihood(X, y, per_row=True)
    if hasattr(model, "classes_"):
        yield from (model.predict_proba(X, y), model.emission_proba(X))
    else:
        yield from (model.predict_interval(X, y), model.emission_mean(X))


@BOTH
@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist, sparse.coo_array])
def test_a_stack_equals_its_table_and_keeps_two_axes(make, y, hold):
    if hold is sparse.coo_array:
        pytest.importorskip("scipy", "1.15")  # the first with three sparse axes
    stack, y_stack = hold(STACK), y.reshape(6, 40)
    table, stacked = make().fit(X, y), make(**UNORDERED).fit(stack, pd.DataFrame(y_stack))
    pairs = zip(results(table, X, y), results(stacked, stack, y_stack), strict=True)
    for flat, shaped in pairs:
        assert_allclose(shaped, flat.reshape(6, 40, *flat.shape[1:]), strict=True)
    assert stacked.score(stack, y_stack) == pytest.approx(table.score(X, y))


@BOTH
@pytest.mark.parametrize(
    "rows",
    [
        np.random.default_rng(0).permutation(240),
        np.arange(240)[::-1],
        np.arange(240).reshape(6, 40).T.ravel(),
        np.arange(240).reshape(6, 40)[[4, 1, 5, 0, 3, 2]].ravel(),
        np.roll(np.arange(240), 13),
    ],
    ids=["shuffled", "reversed", "by time", "sequences shuffled", "one cut in two"],
)
def test_rows_may_come_in_any_order_and_outputs_follow_it(make, y, rows):
    wanted = results(make().fit(X, y), X, y)
    given = X.iloc[rows], y[rows]
    for result, ordered in zip(results(make().fit(*given), *given), wanted, strict=True):
        assert_allclose(result, ordered[rows], atol=1e-7)


def test_one_sequence_needs_no_id():
    table = classifier(sequence_col=None).fit(
        X[["a", "b"]].assign(t=range(240))[::-1], LABELS[::-1]
    )
    stack = classifier(**UNORDERED).fit(STACK.reshape(1, 240, 2), LABELS[None])
    assert table.log_likelihood_ == pytest.approx(stack.log_likelihood_)


def test_one_row_is_the_start_of_a_sequence(model):
    assert_allclose(model.predict_proba(X[7:8]), model.predict_proba(X[7:20], LABELS[7:20])[:1])


def test_ids_and_times_are_features_only_where_named(model):
    assert model.emission_coef_.shape == (2, 3, 2)
    moved = X.assign(id=X["id"] * 7 - 3, t=X["t"] + 1000 * X["id"])
    assert_allclose(model.predict_proba(moved, LABELS), model.predict_proba(X, LABELS))

    named = classifier(
        start_features="id", transition_features={"b", "a"}, emission_features=["b", 1]
    )
    copies = classifier(
        start_features="i", transition_features=[2, -3], emission_features=["b", "u"]
    )
    named.fit(X, LABELS)
    copies.fit(X.assign(i=X["id"], u=X["t"]), LABELS)
    for name in "start_coef_", "transition_coef_", "emission_coef_":
        assert_allclose(getattr(named, name), getattr(copies, name), atol=1e-6)


@pytest.mark.parametrize("reverse", [1, -1])
def test_a_gap_is_refused_with_its_place_and_the_remedies(model, reverse):
    message = "sequence 2, time 19 comes 3 after.*GroupKFold.*TimeSeriesSplit.*gaps='split'"
    with pytest.raises(ValueError, match=message):
        classifier().fit(X[KEPT][::reverse], LABELS[KEPT][::reverse])
    with pytest.raises(ValueError, match=message):
        model.predict(X[KEPT][::reverse])


@pytest.mark.parametrize(
    ("gaps", "repair"),
    [
        ("split", lambda X: X.assign(id=X["id"] + 0.5 * ((X["id"] == 2) & (X["t"] > 18)))),
        ("ignore", lambda X: X.assign(t=X.groupby("id").cumcount())),
    ],
)
@pytest.mark.parametrize("reverse", [1, -1])
def test_gaps_split_or_ignored_equal_a_repaired_table(gaps, repair, reverse):
    holed, repaired, y = X[KEPT][::reverse], repair(X[KEPT])[::reverse], LABELS[KEPT][::reverse]
    assert_allclose(
        classifier(gaps=gaps).fit(holed, y).predict_proba(holed, y),
        classifier().fit(repaired, y).predict_proba(repaired, y),
    )


def test_trading_days_need_gaps_ignored(model):
    days = X.assign(t=pd.bdate_range("2024-01-01", periods=40)[X["t"]])
    with pytest.raises(ValueError, match=r"time 2024-01-08 .* 259200 s after .* 86400 s"):
        classifier().fit(days, LABELS)
    assert classifier(gaps="ignore").fit(days, LABELS).log_likelihood_ == model.log_likelihood_


WEEKDAYS = pd.bdate_range("2024-03-04", periods=40)


@pytest.mark.parametrize(
    ("times", "remedy"),
    [
        (WEEKDAYS, "gaps='ignore'"),
        (WEEKDAYS.tz_localize("Pacific/Auckland"), "gaps='ignore'"),
        ((WEEKDAYS + pd.Timedelta(hours=16)).tz_localize("America/New_York"), "gaps='ignore'"),
        (WEEKDAYS.to_period("D"), "gaps='ignore'"),
        (pd.date_range("2024-03-07 09:00", periods=40, freq="bh"), "gaps='ignore'"),
        (pd.date_range("2024-03-04", periods=42).delete([5, 6]), "GroupKFold"),
        (pd.date_range("2024-03-04", periods=41, freq="7D").delete(5), "GroupKFold"),
        (pd.date_range("2024-03-04", periods=41, freq="min").delete(5), "GroupKFold"),
    ],
)
def test_only_weekdays_are_told_first_to_ignore_their_gaps(times, remedy):
    with pytest.raises(ValueError, match="a gap") as caught:
        classifier().fit(X.assign(t=times[X["t"]]), LABELS)
    assert re.findall(r"gaps='\w+'|GroupKFold", str(caught.value))[0] == remedy


@pytest.mark.parametrize(
    ("step", "problem"),
    [(1.49, None), (0.51, None), (1.5, "a gap"), (0.5, "unevenly"), (0.0, "duplicate time")],
)
def test_a_step_must_round_to_the_one_that_fit_learned(model, step, problem):
    rows = X[:3].assign(t=[0, 1, 1 + step])
    if problem:
        with pytest.raises(ValueError, match=f"sequence 0, time {1.0 + step} .*{problem}"):
            model.predict(rows)
    else:
        assert_array_equal(model.predict_proba(rows), model.predict_proba(X[:3]))


def test_every_other_row_is_not_taken_for_a_slower_clock(model):
    with pytest.raises(
        ValueError, match="comes 2 after the row before, but the time step is 1"
    ):
        model.predict(X[::2])


@pytest.mark.parametrize(
    ("before", "after"), [("M", "D"), ("M", None)], ids=["other periods", "numbers"]
)
def test_times_must_keep_their_kind(before, after):
    def timed(period):
        return X.assign(t=pd.period_range("2020", periods=40, freq=period)[X["t"]])

    with pytest.raises(ValueError, match=r"but held period\[M\] values in fit"):
        classifier().fit(timed(before), LABELS).predict(timed(after) if after else X)


@pytest.mark.parametrize(
    "splitter",
    [StratifiedKFold(), KFold(shuffle=True, random_state=0), ShuffleSplit(3, random_state=0)],
    ids=type,
)
def test_shuffled_and_stratified_folds_are_refused(splitter):
    for train, _ in list(splitter.split(X, LABELS))[1:-1]:
        with pytest.raises(ValueError, match=r"shuffled or stratified split.*GroupKFold"):
            classifier().fit(X.iloc[train], LABELS[train])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_standard_scaler_keeps_the_order(model, dtype):
    table = X.to_numpy(dtype)
    pipe = make_pipeline(StandardScaler(), classifier(**POSITIONS)).fit(table, LABELS)
    assert_allclose(
        pipe.predict_proba(table, y=LABELS), model.predict_proba(X, LABELS), atol=1e-3
    )
    with pytest.raises(ValueError, match="a gap"):
        pipe.predict(table[KEPT])


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (make_pipeline(PCA(), classifier(**POSITIONS)), "No sequence has two rows"),
        (
            make_pipeline(PCA(), classifier(sequence_col=None, time_col=1)),
            "pass the id and time columns through",
        ),
        (classifier(sequence_col="id", time_col="a"), "duplicate time.*check time_col"),
        (classifier(sequence_col=None), "duplicate time.*sequence_col"),
        (make_pipeline(StandardScaler(), classifier()), "set_output"),
        (
            make_pipeline(
                make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough"),
                classifier(),
            ).set_output(transform="pandas"),
            "verbose_feature_names_out=False",
        ),
    ],
)
def test_mixed_up_columns_are_refused(pipe, message):
    with pytest.raises(ValueError, match=message):
        pipe.fit(X, LABELS)


def test_a_bare_table_learns_nothing_from_its_row_order():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(NoTransitionsWarning, match="time_col"):
        model = ConditionalHMMClassifier(n_init=2, random_state=0).fit(X, y)
    rows = np.random.default_rng(0).permutation(150)
    mixed = np.einsum("nk,nkc->nc", model.start_proba(X), model.emission_proba(X))
    assert_allclose(model.predict_proba(X[rows], y[rows]), mixed[rows])
    for call in (
        model.stream,
        lambda: model.transition_proba(X),
        lambda: model.predict(X[None]),
    ):
        with pytest.raises(ValueError, match=r"needs transitions.*X\[None\]"):
            call()


def test_a_layout_cannot_change_after_fit(model):
    with pytest.raises(ValueError, match="fitted on a stack, but X is a bare table"):
        classifier(**UNORDERED).fit(STACK, LABELS.reshape(6, 40)).predict(STACK[0])
    with pytest.raises(ValueError, match=r"X is a stack.*time_col is set"):
        classifier(**POSITIONS).fit(X.to_numpy(), LABELS).predict(X.to_numpy()[None])
