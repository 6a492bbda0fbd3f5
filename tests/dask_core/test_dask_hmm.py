"""The HMM estimators on Dask input give what they give in memory."""

import datetime
import uuid
from copy import deepcopy
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask.callbacks import Callback
from dask_inputs import (
    ORDER,
    assert_lazy_and_same,
    assert_same,
    assert_same_fit,
    continued,
    cut,
    panel,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.exceptions import NoTransitionsWarning
from skhmmgmm.metrics import log_likelihood_scorer, one_step_accuracy_scorer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, LABELS, OUTCOMES, STATES = panel()
ROUGH = {"n_init": 1, "max_iter": 3, "random_state": 0}
ROW_ORDERS = {
    "cut": np.arange(len(X)),
    "by time": np.argsort(X["time"].to_numpy(), kind="stable"),
    "by label": np.argsort(LABELS.to_numpy(), kind="stable"),
}


def rough_classifier(**parameters):
    return ConditionalHMMClassifier(**ORDER | ROUGH | parameters)


def rough_regressor(**parameters):
    return ConditionalHMMRegressor(**ORDER | ROUGH | parameters)


@pytest.fixture(scope="module")
def classifier():
    return rough_classifier().fit(X, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return rough_regressor().fit(X, OUTCOMES)


@pytest.fixture(scope="module")
def scattered():
    """Return shuffled X, labels and outcomes: in memory, then cut in different places."""
    rows = np.random.default_rng(0).permutation(len(X))
    own = X.iloc[rows], LABELS.iloc[rows], OUTCOMES.iloc[rows]
    return *own, cut(own[0], 0, 130, 131, 131), cut(own[1], 200), cut(own[2].to_numpy(), 5, 5)


@pytest.mark.parametrize("rows", ROW_ORDERS.values(), ids=ROW_ORDERS)
def test_sequences_are_rejoined_however_the_rows_lie(classifier, rows):
    table, y = X.iloc[rows], LABELS.iloc[rows]
    lazy, lazy_y = cut(table, 1, 90, 90, 333), cut(y, 0, 250, 480)
    assert_same_fit(continued(classifier, lazy, lazy_y), continued(classifier, table, y))
    assert_lazy_and_same(classifier.decode(lazy, lazy_y), classifier.decode(table, y))


def test_the_regressor_fits_as_in_memory_on_every_device(regressor, scattered, device):
    table, _, y, lazy, _, lazy_y = scattered
    start = deepcopy(regressor).set_params(device=device)
    assert_same_fit(continued(start, lazy, lazy_y), continued(start, table, y))
    assert_lazy_and_same(start.predict(lazy, lazy_y), start.predict(table, y))


def test_every_classifier_method(classifier, scattered):
    table, y, _, lazy, lazy_y, _ = scattered
    for name, options in [
        ("predict", {}),
        ("predict_proba", {}),
        ("predict_log_proba", {}),
        ("state_proba", {"kind": "smoothed"}),
        ("log_likelihood", {"per_row": True}),
    ]:
        method = getattr(classifier, name)
        assert_lazy_and_same(method(lazy, lazy_y, **options), method(table, y, **options))
    for name in "predict", "start_proba", "transition_proba", "emission_proba":
        assert_lazy_and_same(getattr(classifier, name)(lazy), getattr(classifier, name)(table))
    assert_same(classifier.bic(lazy, lazy_y), classifier.bic(table, y))
    for scorer in log_likelihood_scorer, one_step_accuracy_scorer:
        assert_same(scorer(classifier, lazy, lazy_y), scorer(classifier, table, y))
    is_new = table["time"] == 7
    hits = classifier.predict(table, y.mask(is_new)) == y.mask(is_new, "dog")
    assert_same(classifier.score(lazy, cut(y.mask(is_new, "dog"), 9)), hits.mean())
    weights = (table["id"] < 2) * table["time"]  # some parts have no weight at all
    assert_same(classifier.score(lazy, y, cut(weights, 9)), classifier.score(table, y, weights))


def test_every_regressor_method(regressor, scattered):
    table, _, y, lazy, _, lazy_y = scattered
    assert_lazy_and_same(
        regressor.predict_interval(lazy, lazy_y), regressor.predict_interval(table, y)
    )
    assert_lazy_and_same(regressor.emission_mean(lazy), regressor.emission_mean(table))
    partly = y.where(table["id"] > 8) + 1e6  # some parts have no outcome at all
    assert_same(regressor.score(lazy, cut(partly, 9), 2.0), regressor.score(table, partly))


def test_standard_errors(scattered):
    table, _, y, lazy, _, lazy_y = scattered
    model = ConditionalHMMRegressor(transition_features=None, emission_features=None, **ORDER)
    wanted = model.set_params(n_init=1, random_state=0).fit(table, y).coef_table(table, y)
    assert np.isfinite(wanted["std_error"]).all()
    assert_allclose(model.coef_table(lazy, lazy_y)["std_error"], wanted["std_error"], 1e-6)


def test_samples_follow_the_chain_across_partitions():
    lazy = cut(X.iloc[ROW_ORDERS["by time"]], 100, 300)
    model = ConditionalHMMRegressor.from_parameters(
        lazy,
        transition_intercept=[[0, -np.inf], [-np.inf, 0]],
        emission_intercept=[[0.0], [100.0]],
        emission_covariance=np.ones((2, 1, 1)),
        **ORDER,
    )
    y, states = (own.compute().reshape(40, 12) for own in model.sample(lazy, random_state=0))
    assert (states == states[0]).all() and len(np.unique(states)) == 2
    assert_array_equal(y > 50, states)
    assert len(np.unique(y)) == y.size


@pytest.mark.parametrize(
    "chunked",
    [lambda a: cut(a, 0, 5, 5), lambda a: da.from_array(a, (5, 7, 1)[: a.ndim])],
    ids=["unknown sizes", "cut in time"],
)
def test_a_stack_with_several_labels_some_missing(chunked):
    stack = X[["a", "b"]].to_numpy().reshape(12, 40, 2)
    y = np.stack([LABELS == "ant", STATES], axis=1).astype(float).reshape(12, 40, 2)
    y[:6, ::3, 0] = np.nan
    model = ConditionalHMMClassifier(classes=[0, 1], **ROUGH).fit(stack, y)
    lazy, lazy_y = chunked(stack), cut(y, 3)
    assert_same_fit(continued(model, lazy, lazy_y), continued(model, stack, y))
    assert_lazy_and_same(model.predict_proba(lazy, lazy_y), model.predict_proba(stack, y))
    assert_lazy_and_same(model.predict(lazy), model.predict(stack))


def test_a_bare_table_is_independent_rows():
    table = X[["a", "b"]]
    with pytest.warns(NoTransitionsWarning):
        start = ConditionalHMMClassifier(**ROUGH).fit(table, LABELS)
        assert_same_fit(
            continued(start, cut(table, 9), LABELS), continued(start, table, LABELS)
        )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_an_array_with_counts_in_memory(convert):
    table, y = X.to_numpy(), np.abs(OUTCOMES).round().to_numpy()
    start = rough_regressor(family="poisson", sequence_col=2, time_col=3).fit(table, y)
    lazy = cut(table, 77, 300, known=True).map_blocks(convert, dtype=float)
    assert_same_fit(continued(start, lazy, pl.Series(y)), continued(start, table, y))


def test_one_long_sequence_cut_into_partitions():
    table = X[["a", "b"]].assign(time=pd.date_range("2020", periods=480, freq="h", tz="CET"))
    start = rough_classifier(sequence_col=None).fit(table, LABELS)
    lazy = cut(table, 100, 200)
    assert_same_fit(continued(start, lazy, LABELS), continued(start, table, LABELS))
    assert_lazy_and_same(start.predict_proba(lazy), start.predict_proba(table))


class Token:
    """An id whose text differs from one copy to the next."""

    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number

    def __lt__(self, other):
        return self.number < other.number

    def __hash__(self):
        return self.number


def each(convert):
    return lambda ids: pd.Series([convert(own) for own in ids], ids.index, object)


SAME_IDS = {
    "int and float": (each(int), lambda ids: ids.astype(float).where(ids > 0, -0.0)),
    "nullable and decimal": (lambda ids: ids.astype("Int64"), each(Decimal)),
    "text and category": (each(str), lambda ids: ids.astype(str).astype("category")),
    "tuples": (each(lambda i: (i, "a")), each(lambda i: (float(i), "a"))),
    "uuids": [each(lambda i: uuid.UUID(int=i))] * 2,
    "dates": (
        lambda ids: ids.astype("M8[s]"),
        each(lambda i: datetime.datetime(1970, 1, 1, 0, 0, i)),
    ),
    "objects": [each(Token)] * 2,
}


@pytest.mark.parametrize("forms", SAME_IDS.values(), ids=SAME_IDS)
def test_equal_ids_meet_in_whatever_type_a_file_holds_them(classifier, forms):
    rows = ROW_ORDERS["by time"]
    halves = X.iloc[rows[:240]], X.iloc[rows[240:]], X.iloc[:0]
    files = [own.assign(id=forms[n % 2](own["id"])) for n, own in enumerate(halves)]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_map(
            lambda n: files[n], range(3), meta=X.iloc[:0], enforce_metadata=False
        )
    assert_same(
        classifier.log_likelihood(lazy, LABELS.iloc[rows].astype("category")),
        classifier.log_likelihood(X, LABELS),
    )


def test_ids_in_several_columns():
    table = X.assign(site=X["id"] // 4, id=X["id"] % 4)
    model = rough_classifier(sequence_col=["site", "id"]).fit(table, LABELS)
    assert_same(model.aic(cut(table, 50, 250), LABELS), model.aic(table, LABELS))


def test_a_fit_shuffles_once(classifier):
    shuffles = []

    def count(key, *_):
        shuffles.extend([key] * ("barrier" in str(key)))

    with Callback(pretask=count):
        continued(classifier, cut(X, 100), LABELS)
    assert len(shuffles) == 1


def test_a_shuffle_that_loses_rows_is_an_error(classifier, monkeypatch):
    original = dd.DataFrame.set_index

    def lossy(frame, *args, **kwargs):
        return original(frame[frame["from"] > 0], *args, **kwargs)

    monkeypatch.setattr(dd.DataFrame, "set_index", lossy)
    with pytest.raises(RuntimeError, match="lost or repeated rows"):
        classifier.log_likelihood(cut(X, 100), LABELS)


def test_classes_come_from_all_partitions():
    y = LABELS.copy()
    y.iloc[-1] = "albatross"
    model = rough_classifier().fit(cut(X, 100, 300), cut(y.astype("category"), 200))
    assert model.classes_.tolist() == ["albatross", "ant", "bee", "cat"]
    numbers = pd.Series(np.arange(480) // 150).astype("category")
    assert rough_classifier().fit(cut(X, 100, 300), cut(numbers, 200)).classes_.tolist() == [
        *range(4)
    ]
    many = np.arange(480) % 30  # thirty in a few reported rows would look like ids
    assert len(rough_classifier(n_components=1).fit(cut(X), many).classes_) == 30


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_the_time_step_comes_from_all_partitions(jitter):
    """One sequence alone would suggest a step of 3, and see no gaps."""
    lengths, random = [9000, 30, 30, 30], np.random.default_rng(0)
    ids = np.repeat(range(4), lengths)
    time = np.concat([np.arange(n) for n in lengths]) * np.where(ids, 3, 1)
    table = pd.DataFrame({"id": ids, "time": time + jitter * random.random(len(ids))})
    y, lazy = random.normal(size=len(ids)), cut(table, 10, 9000, 9030, 9060)
    with pytest.raises(ValueError, match="a gap"):
        rough_regressor().fit(lazy, y)
    start = rough_regressor(gaps="split").fit(table, y)
    assert_same_fit(continued(start, lazy, y), continued(start, table, y))


def test_known_states(classifier):
    known = np.where(np.arange(480) % 5, -1, STATES)
    assert_same_fit(
        continued(classifier, cut(X, 70), LABELS, known_states=cut(known, 200)),
        continued(classifier, X, LABELS, known_states=known),
    )
    known = np.full(480, -1)
    known[[410, 417]] = 1, 0
    model = rough_classifier(transition_mask=[[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="gives row 417 the state 0"):
        model.fit(cut(X, 70, 415), LABELS, known_states=known)


def test_previous_labels_are_learned_and_checked_on_all_partitions():
    table = X.assign(before=LABELS.groupby(X["id"]).shift().str.upper())
    start = rough_classifier(previous_label_col="before").fit(table, LABELS)
    model = continued(start, cut(table, 100, 300), LABELS)
    assert_lazy_and_same(model.predict_proba(cut(table, 9)), model.predict_proba(table, LABELS))
    table.loc[401, "before"] = "ANT" if table.loc[401, "before"] != "ANT" else "BEE"
    with pytest.raises(ValueError, match="does not match y shifted"):
        clone(start).fit(cut(table, 100, 300), LABELS)


@pytest.mark.parametrize("n_steps", [10, 5000])
def test_previous_outcomes_are_learned_and_checked_on_all_partitions(n_steps):
    table, _, y, _ = panel(3, n_steps)
    table["before"] = 3 * y.groupby(table["id"]).shift() + 7
    model = rough_regressor(previous_label_col="before").fit(cut(table, 12), y)
    assert_allclose(model.predict(table), model.predict(table, y), atol=1e-9)
    with pytest.raises(ValueError, match="previous_label_col"):
        model.fit(cut(table, 12), y.mask(y.index == n_steps + 4))
    table.loc[n_steps + 4, "before"] += 0.01
    with pytest.raises(ValueError, match="does not match y shifted"):
        model.fit(cut(table, 12), y)
    with pytest.raises(ValueError, match="previous_label_col must be numeric"):
        model.fit(cut(table.assign(before="text"), 12), y)


def test_default_starts_on_sequences_sorted_by_state():
    """The first partitions show one state only, and there are too many rows to race on."""
    random = np.random.default_rng(0)
    states = np.repeat([0, 1, 2], [150, 100, 50])[:, None].repeat(200, axis=1)
    y = 5.0 * states + random.normal(size=states.shape)
    lazy = da.zeros((300, 200, 0), chunks=(10, -1, -1))
    model = ConditionalHMMRegressor(3, tol=1e-4, random_state=0).fit(lazy, y)
    assert_allclose(model.emission_intercept_.ravel(), [0, 5, 10], atol=0.05)


@pytest.mark.parametrize(
    ("table", "y", "message"),
    [
        (X.assign(time=X["time"].mask(X.index == 100, 19)), LABELS, "duplicate time"),
        (X.drop(100), LABELS.drop(100), "In sequence 2, time 21 .* a gap"),
        (X.assign(id=X["id"].mask(X.index == 400)), LABELS, "sequence_col has missing"),
        (X.assign(id=X.index), LABELS, "No sequence has two rows"),
        (X.assign(a=X["a"].mask(X.index == 400)), LABELS, "NaN in column 'a'"),
        (X.set_index("id"), LABELS, "It is in the index"),
        (X, LABELS.mask(X.index == 400), "y has missing labels"),
        (X, OUTCOMES, "Unknown label type: continuous"),
        (X.assign(id=X.index // 10), pd.Series(X.index // 10), "looks like their id"),
        (X, LABELS[1:], "inconsistent numbers of samples"),
        (X[:0], LABELS[:0], "0 sample"),
    ],
)
def test_bad_input_gets_its_usual_error(table, y, message):
    model = rough_classifier()
    with pytest.raises(ValueError, match=message):
        model.fit(cut(table, 100, 300), cut(y, 50))
    assert vars(model).keys() == model.get_params().keys()


def test_a_lazy_y_beside_a_table_in_memory_is_not_gathered(classifier):
    with pytest.raises(TypeError, match="never gathered silently"):
        classifier.score(X, cut(LABELS, 50))
