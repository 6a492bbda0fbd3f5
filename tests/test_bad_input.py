"""Bad input gets an error that names the cause and the remedy, and nothing is lost."""

import copy
import pickle
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from panel import classifier, panel, regressor
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer
from skhmmgmm.metrics import log_likelihood_scorer

X, LABELS, OUTCOMES = panel()
ARRAY = X.to_numpy()
ROW = X.index == 50
POSITIONS = {"sequence_col": 0, "time_col": 1}
UNORDERED = {"sequence_col": None, "time_col": None}


@pytest.fixture(scope="module")
def fitted():
    return {
        "classifier": classifier().fit(X, LABELS),
        "regressor": regressor().fit(X, OUTCOMES),
        "mixture": GaussianMixtureEM().fit(X),
        "search": GaussianMixtureIC(1).fit(X),
        "imputer": GaussianMixtureImputer().fit(X),
    }


def assert_refused(model, parameters, message, *data, **options):
    model = copy.deepcopy(model).set_params(**parameters)
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*data, **options)
    assert pickle.dumps(model) == before


def spoilt(column, value, dtype=float):
    return X.assign(**{column: X[column].astype(dtype).mask(ROW, value)})


@pytest.mark.parametrize("name", ["classifier", "regressor", "mixture", "search", "imputer"])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (X["a"], r"2D table.*reshape\(-1, 1\)"),
        (ARRAY[None, None], "2D table"),
        (None, "2D table"),
        (X[:0], "0 sample"),
        (X[[]], "0 feature"),
        ([[1, 2], [3]], "differ in length.*sequence_col"),
        (pl.from_pandas(X).lazy(), r"X.collect\(\)"),
        (X.set_axis(["id", "t", "a", "a"], axis=1), "unique column names"),
        (spoilt("b", -np.inf), "infinity in column 'b'"),
        (X.assign(b=[{}] * 240), "Column 'b' of X cannot be a feature"),
    ],
)
def test_a_bad_x_is_refused_by_every_estimator(fitted, name, X, message):
    model = fitted[name]
    assert_refused(model, {}, message, X, LABELS)
    with pytest.raises((ValueError, TypeError), match=message):
        (model.transform if name == "imputer" else model.predict)(X)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({}, spoilt("a", np.nan), "NaN in column 'a'.*SimpleImputer"),
        ({}, pl.from_pandas(spoilt("b", None, "Int8")), "NaN in column 'b'"),
        (POSITIONS, sparse.csr_array(spoilt("b", np.nan)), "NaN in column 3"),
        (POSITIONS, sparse.csr_array(spoilt("a", np.inf)), "infinity in column 2"),
        (POSITIONS, ARRAY + 0j, "Complex"),
        ({}, spoilt("id", np.nan), "sequence_col has missing values"),
        ({}, spoilt("id", None, str), "sequence_col has missing values"),
        ({}, pl.from_pandas(spoilt("id", None, str)), "sequence_col has missing values"),
        ({}, spoilt("id", pd.NA, "Int8").astype(object), "sequence_col has missing values"),
        ({}, X.assign(id=[[0]] * 240), "must be hashable"),
        ({}, spoilt("t", np.nan), "time_col has NaN"),
        ({}, spoilt("t", np.inf), "time_col has NaN or infinite"),
        ({}, spoilt("t", None, "Int64"), "time_col 't' has missing values"),
        ({}, spoilt("t", None, object), "time_col 't' has missing values"),
        ({}, spoilt("t", None, "M8[s]"), "time_col 't' has missing values"),
        ({}, X.assign(t="2020-01-01"), "time_col 't' must hold.*text.*pd.to_datetime"),
        ({}, spoilt("t", 3), "sequence 1, time 3.0 is a duplicate"),
        ({}, X.assign(id=range(240)), "No sequence has two rows"),
        ({}, X.set_index("t"), r"reset_index\(\)"),
        ({}, ARRAY, "X has no column names"),
        ({"time_col": None}, X, "sequence_col needs time_col"),
        ({"time_col": "id"}, X, "must name different columns"),
        ({"time_col": ["t", "a"]}, X, "time_col must be one column"),
        ({"time_col": "time"}, X, r"'time', which is no column.*\['id', 't', 'a', 'b'\]"),
        ({"time_col": 4}, X, "X has 4 columns, counted from 0"),
        ({"emission_features": ["a", 2]}, X, "names a column twice"),
        ({"emission_features": [True, False]}, X, "Use a position"),
        ({"previous_label_col": "a"} | UNORDERED, X, "previous_label_col needs rows in order"),
        ({"previous_label_col": ["a", "b"]}, X, "names 2 columns, but y has 1"),
        ({"transition_mask": np.ones((3, 3))}, X, r"transition_mask.*\(2, 2\)"),
        ({"transition_mask": [[0.9, 0.1], [0.1, 0.9]]}, X, "must hold True and False"),
        ({"transition_mask": [[0, 1], [0, 0]]}, X, "allow the move to itself"),
    ],
)
def test_bad_sequences_are_refused(fitted, name, parameters, X, message):
    assert_refused(fitted[name], parameters, message, X, LABELS)


@pytest.mark.parametrize(
    ("name", "parameters", "y", "message"),
    [
        ("classifier", {}, None, "requires y"),
        ("classifier", {}, LABELS[1:], r"y has shape \(239,\), but X needs \(240,\)"),
        ("classifier", {}, LABELS.reshape(6, 40), "inconsistent"),
        ("classifier", {}, LABELS[:, None, None], "inconsistent"),
        ("classifier", {}, sparse.csr_array(LABELS[:, None]), "toarray"),
        ("classifier", {}, OUTCOMES, "continuous.*ConditionalHMMRegressor"),
        ("classifier", {}, OUTCOMES.astype(object), "continuous"),
        ("classifier", {}, (1e4 * OUTCOMES).astype(int), "an id or a continuous target"),
        ("classifier", {}, [f"row {n}" for n in range(240)], "looks like an id"),
        ("classifier", {}, np.where(ROW, np.nan, LABELS), "missing labels.*classes="),
        ("classifier", {"classes": [0, 1]}, LABELS, r"Unknown labels \[2\]"),
        ("classifier", {"classes": ["0", "1", "2"]}, LABELS, r"the model's are \['0'"),
        ("classifier", {"classes": [0, 1, 1, 2]}, LABELS, "distinct labels"),
        ("classifier", {"classes": [0, 1, 2, np.nan]}, LABELS, "none of them missing"),
        ("classifier", {"classes": 3}, LABELS, "classes must list"),
        ("classifier", {"classes": [[0, 1, 2]]}, np.c_[LABELS, LABELS], "one list for each"),
        ("classifier", {"classes": [0, 1]}, LABELS * np.nan, "Every value of y"),
        ("regressor", {}, LABELS.astype(str), "y must be numeric.*ConditionalHMMClassifier"),
        ("regressor", {}, np.where(ROW, np.inf, LABELS), "y contains infinity"),
        ("regressor", {}, np.c_[LABELS, LABELS * np.nan], "one of its outputs"),
        ("regressor", {"family": "poisson"}, LABELS - 1, "whole.*at least 0, but y has -1"),
        ("regressor", {"family": "poisson"}, LABELS / 2, "whole.*but y has 0.5"),
    ],
)
def test_a_bad_y_is_refused(fitted, name, parameters, y, message):
    assert_refused(fitted[name], parameters, message, X, y)


@pytest.mark.parametrize("known", [LABELS, LABELS - 2, LABELS / 2, LABELS.astype(str), ROW[1:]])
def test_bad_known_states_are_refused(fitted, known):
    assert_refused(fitted["regressor"], {}, "known_states", X, OUTCOMES, known_states=known)


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("classifier", "n_components", 0),
        ("classifier", "n_components", 2.0),
        ("classifier", "alpha", -1),
        ("classifier", "alpha", np.nan),
        ("classifier", "gaps", "skip"),
        ("classifier", "n_init", "many"),
        ("classifier", "max_iter", 0),
        ("classifier", "tol", None),
        ("classifier", "warm_start", "yes"),
        ("classifier", "verbose", -1),
        ("classifier", "device", "gpu"),
        ("classifier", "random_state", -1),
        ("classifier", "random_state", "seed"),
        ("regressor", "family", "gamma"),
        ("regressor", "covariance_type", "round"),
        ("mixture", "n_components", "two"),
        ("mixture", "reg_covar", -1.0),
        ("mixture", "init_params", "best"),
        ("mixture", "means_init", [[0, 0]]),
        ("mixture", "means_init", [[0, 0, 0, -np.inf]]),
        ("mixture", "weights_init", [2]),
        ("mixture", "precisions_init", -np.eye(4)[None]),
        ("search", "n_components", []),
        ("search", "covariance_type", ["full", "round"]),
        ("search", "criterion", "mdl"),
        ("imputer", "mixture", "em"),
        ("imputer", "sample_posterior", 2),
    ],
)
def test_a_bad_parameter_is_named(fitted, name, parameter, value):
    assert_refused(fitted[name], {parameter: value}, parameter, X, LABELS)


def test_an_hmm_needs_rows_for_its_states(fitted):
    assert_refused(
        fitted["classifier"], {"n_components": 5}, "fewer components", X[:4], LABELS[:4]
    )


@pytest.mark.parametrize("name", ["mixture", "search"])
def test_a_mixture_needs_dense_rows_for_its_components(fitted, name):
    assert_refused(
        fitted[name],
        {"n_components": [241] if name == "search" else 241},
        "fewer components",
        X,
    )
    assert_refused(fitted[name], {}, "toarray", sparse.csr_array(ARRAY))


@pytest.mark.parametrize("name", ["classifier", "regressor", "mixture", "search", "imputer"])
def test_changed_columns_are_refused(fitted, name):
    method = "transform" if name == "imputer" else "predict"
    for changed, message in (
        (X[["id", "t", "b", "a"]], "same order"),
        (X.rename(columns={"a": "c"}), "unseen at fit time"),
        (X[["id", "t", "a"]], "now missing"),
    ):
        with pytest.raises(ValueError, match=message):
            getattr(fitted[name], method)(changed)
    with pytest.raises(NotFittedError):
        getattr(clone(fitted[name]), method)(X)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("classifier", lambda m: m.predict(X, LABELS + 1), r"Unknown labels \[3\].*classes="),
        ("classifier", lambda m: m.predict(X, np.c_[LABELS, LABELS]), "but 1 are needed"),
        ("classifier", lambda m: m.state_proba(X, kind="posterior"), "kind must be one of"),
        ("classifier", lambda m: m.log_likelihood(X, None), "requires y"),
        ("classifier", lambda m: m.log_likelihood(X, None, per_row=True), "requires y"),
        ("classifier", lambda m: m.score(X, LABELS * np.nan), "No row has both"),
        ("classifier", lambda m: m.score(X, LABELS.astype(str)), "labels"),
        ("classifier", lambda m: m.score(X, LABELS, -LABELS), "negative"),
        ("classifier", lambda m: m.score(X, LABELS, 0), "Every sample weight is zero"),
        ("classifier", lambda m: m.score(X, LABELS, [1, 2]), "one weight for each row"),
        ("regressor", lambda m: m.score(X, LABELS * np.nan), "missing"),
        ("regressor", lambda m: m.predict_interval(X, coverage=95), "between 0 and 1"),
        (
            "regressor",
            lambda m: log_likelihood_scorer(m, X, LABELS * np.nan),
            "nothing to score",
        ),
        ("mixture", lambda m: m.sample(0), "n_samples must be"),
    ],
)
def test_bad_arguments_of_a_fitted_model_are_refused(fitted, name, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted[name])


@pytest.mark.parametrize(
    ("make", "tables", "forecasts"),
    [
        (classifier, "emission_proba", "predict_log_proba"),
        (regressor, "emission_mean", "predict_interval"),
    ],
)
def test_every_method_of_an_unfitted_hmm_says_so(make, tables, forecasts):
    model = make()
    calls = [model.stream, partial(model.state_proba, X, kind="filtered")]
    for name in "sample", "start_proba", "transition_proba", tables:
        calls.append(partial(getattr(model, name), X))
    for name in "aic", "bic", "score", "coef_table", "decode", forecasts:
        calls.append(partial(getattr(model, name), X, LABELS))
    for call in calls:
        with pytest.raises(NotFittedError):
            call()


def test_a_dask_collection_is_never_gathered_silently(fitted):
    lazy = pytest.importorskip("dask.array").from_array(LABELS)
    assert_refused(fitted["classifier"], {}, r"never gathered.*compute\(\)", X, lazy)


@pytest.mark.parametrize("model", [classifier(device="cuda"), GaussianMixtureEM(device="cuda")])
def test_a_missing_extra_gives_its_install_command(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"needs torch.*pip install"):
        model.fit(X, LABELS)


def test_outputs_in_another_order_than_in_fit_are_refused():
    y = pd.DataFrame({"u": OUTCOMES, "v": OUTCOMES[::-1] + 100})
    model = regressor(warm_start=True).fit(X, y)
    for method in model.log_likelihood, model.predict, model.score, model.fit:
        with pytest.raises(ValueError, match="in that order"):
            method(X, y[["v", "u"]])
    assert model.log_likelihood(X, y.to_numpy()) == model.log_likelihood(X, y)


def test_the_last_of_many_rows_is_checked_too():
    rows = np.random.default_rng(0).normal(size=(600_000, 2))
    model = GaussianMixtureEM().fit(rows[:100])
    rows[-1] = np.nan
    assert model.score_samples(rows)[-1] == pytest.approx(0)
    rows[-1, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in column 1"):
        model.predict(rows)
