"""Several labels per row, known states, and past labels that travel inside X."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from enumeration import enumerate_paths, label_likelihoods, random_parameters, tables
from numpy.testing import assert_allclose, assert_array_equal
from panel import classifier, panel, regressor
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.metrics import one_step_accuracy_scorer

X, LABELS, OUTCOMES = panel()
WORDS = np.array(["low", "mid", "high"], object)[LABELS]
FOLDS = list(GroupKFold(3).split(X, groups=X["id"]))
SHUFFLE = np.random.default_rng(0).permutation(len(X))
GAPS = (X["t"] % 9 == 4).to_numpy()
STATES = (OUTCOMES - 0.2 * (X["a"] - X["b"]) > 2).to_numpy(int)


def test_several_labels_equal_enumeration(device):
    random = np.random.default_rng(0)
    first, other = (random_parameters(random, 3, n_classes, 2) for n_classes in (2, 4))
    X = random.normal(size=(1, 6, 2))
    y = np.array([[[0, 3], [np.nan, 1], [1, np.nan], [np.nan, np.nan], [1, 0], [0, 2]]])
    both = {
        name: [first[name], other[name]] for name in ("emission_intercept", "emission_coef")
    }
    model = ConditionalHMMClassifier.from_parameters(
        X, **first | both, start_features="all", device=device
    )
    start, moves, _ = tables(first, X[0])
    emissions = [tables(own, X[0])[2] for own in (first, other)]
    likelihoods = np.prod(list(map(label_likelihoods, emissions, y[0].T)), axis=0)
    truth = enumerate_paths(start, moves, likelihoods)
    assert_allclose(model.log_likelihood(X, y, per_row=True)[0], truth.per_row, atol=1e-12)
    assert_allclose(model.state_proba(X, y, kind="smoothed")[0], truth.smoothed)
    for output, table in enumerate(emissions):
        forecast = np.einsum("tk,tkc->tc", truth.predicted, table)
        assert_allclose(model.predict_proba(X, y)[output][0], forecast)
        assert_allclose(model.predict_log_proba(X, y)[output][0], np.log(forecast))
        assert_allclose(model.emission_proba(X)[output][0], table)
        assert_array_equal(model.predict(X, y)[0, :, output], forecast.argmax(1))
    n_parameters = 3 * (2 + 3 * 2 + 3 * (1 + 3))
    assert_allclose(model.bic(X, y), -2 * truth.per_row.sum() + n_parameters * np.log(5))


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas, pd.DataFrame.to_numpy])
def test_several_labels_keep_their_own_types(hold):
    y = pd.DataFrame({"word": np.where(GAPS, None, WORDS), "flag": 2**60 + STATES})
    classes = [["mid", "low", "high"], [2**60, 2**60 + 1]]
    model = classifier(n_components=1, classes=classes).fit(X, hold(y))
    alone = [
        classifier(n_components=1, classes=c).fit(X, y[n])
        for n, c in zip(y, classes, strict=True)
    ]
    assert_allclose(model.log_likelihood_, sum(own.log_likelihood_ for own in alone), 1e-6)
    predicted = model.predict(X)
    assert predicted.T.tolist() == [own.predict(X).tolist() for own in alone]
    right = ((predicted[:, 0] == WORDS) | GAPS) & (predicted[:, 1] == 2**60 + STATES)
    assert model.score(X, hold(y)) == right.mean()
    assert set(model.sample(X)[0].ravel()) == {*classes[0], *classes[1]}


def test_several_labels_through_cross_val_predict():
    y = np.c_[LABELS + 1, STATES]
    result = cross_val_predict(classifier(), X, y, cv=FOLDS, method="predict_proba")
    train, test = FOLDS[0]
    wanted = classifier().fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
    for own, expected in zip(result, wanted, strict=True):
        assert_allclose(own[test], expected)


def test_full_supervision_gives_counts_and_a_regression_per_state(device):
    model = regressor(alpha=0, transition_features=None, tol=1e-12, device=device)
    model.fit(X.iloc[SHUFFLE], OUTCOMES[SHUFFLE], known_states=pd.Series(STATES[SHUFFLE]))
    paths = STATES.reshape(6, 40)
    moves = pd.crosstab(paths[:, :-1].ravel(), paths[:, 1:].ravel(), normalize="index")
    assert_allclose(model.transition_proba(X)[0], moves, atol=1e-5)
    assert_allclose(model.start_proba(X)[0, 1], paths[:, 0].mean(), atol=1e-5)
    for state in 0, 1:
        inputs, y = X[["a", "b"]][state == STATES], OUTCOMES[state == STATES]
        twin = LinearRegression().fit(inputs, y)
        assert_allclose(model.emission_coef_[state, 0], twin.coef_, 1e-4)
        assert_allclose(
            model.emission_covariance_[state], np.var(y - twin.predict(inputs)), 1e-4
        )


@pytest.mark.parametrize(("make", "y"), [(classifier, LABELS), (regressor, OUTCOMES)])
@pytest.mark.parametrize("high", [0, 1])
def test_a_few_anchors_name_the_states(make, y, high):
    known = np.full(len(X), -1)
    known[np.argsort(OUTCOMES)[[0, 1, 2, -3, -2, -1]]] = np.repeat([1 - high, high], 3)
    model = make(n_init="auto").fit(X, y, known_states=known)
    assert ((model.decode(X, y) == high) == STATES).mean() > 0.8


@pytest.mark.parametrize(
    ("path", "row"),
    [([1, 0, -1, -1], 1), ([0, 2, 2, 2], 1), ([-1, 2, -1, 1], 3), ([0, -1, 2, 2], None)],
)
def test_known_states_must_lie_on_a_path_that_the_mask_allows(path, row):
    known = np.full(len(X), -1)
    known[76:80], known[80] = path, 0
    model = classifier(n_components=3, transition_mask=np.eye(3) + np.eye(3, k=1), tol=1e-3)
    if row is None:
        assert np.isfinite(model.fit(X, LABELS, known_states=known).log_likelihood_)
        return
    with pytest.raises(ValueError, match=f"gives row {76 + row} .* transition_mask forbids"):
        model.fit(X, LABELS, known_states=known)
    with pytest.raises(ValueError, match=f"gives row {239 - 76 - row} "):
        model.fit(X[::-1], LABELS[::-1], known_states=known[::-1])


def with_previous(y, periods=1, **options):
    return X.assign(previous=pd.Series(y).groupby(X["id"]).shift(periods, **options))


MISSING = np.where(GAPS, np.nan, LABELS)


@pytest.mark.parametrize(
    ("model", "y", "table"),
    [
        (classifier(), LABELS, with_previous(LABELS)),
        (classifier(), WORDS, with_previous(WORDS, fill_value="anything")),
        (classifier(), WORDS, pl.from_pandas(with_previous(WORDS))),
        (classifier(), LABELS, with_previous(pd.Categorical(WORDS))),
        (
            classifier(),
            LABELS,
            pl.from_pandas(with_previous(LABELS)).cast({"previous": pl.Decimal(9)}),
        ),
        (classifier(), LABELS, X.assign(previous=np.roll(LABELS, 1))),
        (classifier(classes=range(3)), MISSING, with_previous(MISSING)),
        (classifier(classes=range(3)), MISSING, with_previous(MISSING).fillna(-1)),
        (regressor(), OUTCOMES, with_previous(OUTCOMES)),
        (regressor(), OUTCOMES, with_previous(OUTCOMES.astype("f4"), fill_value=np.inf)),
        (regressor(), OUTCOMES, with_previous(1.8 * OUTCOMES + 32)),
        (regressor(family="poisson"), MISSING, with_previous(MISSING / 7 - 1)),
    ],
)
def test_a_previous_label_column_equals_passing_y(model, y, table):
    name = "predict" if hasattr(model, "family") else "predict_proba"
    wanted = getattr(clone(model).fit(X, y), name)(X, y)[SHUFFLE]
    table = getattr(table, "iloc", table)[SHUFFLE]
    model = clone(model).set_params(previous_label_col="previous").fit(table, y[SHUFFLE])
    assert_allclose(getattr(model, name)(table), wanted, atol=1e-5)


@pytest.mark.parametrize("y", [WORDS, LABELS + 1], ids=["text", "codes that overlap"])
def test_stock_tools_see_the_history(y):
    table, model = with_previous(y), classifier(previous_label_col="previous")
    result = cross_val_predict(model, table, y, cv=FOLDS, method="predict_proba")
    train, test = FOLDS[0]
    fitted = classifier().fit(X.iloc[train], y[train])
    assert_allclose(result[test], fitted.predict_proba(X.iloc[test], y[test]))
    assert_allclose(
        cross_val_score(model, table, y, cv=FOLDS, scoring="accuracy"),
        cross_val_score(classifier(), X, y, cv=FOLDS, scoring=one_step_accuracy_scorer),
    )


@pytest.mark.parametrize(("make", "y"), [(classifier, LABELS), (regressor, OUTCOMES)])
def test_previous_labels_of_two_outputs_in_a_stack_and_through_a_scaler(make, y):
    y = np.c_[y, y[::-1]]
    table = np.c_[X, np.roll(y, 1, axis=0)]
    wanted = make().fit(X, y).state_proba(X, y, kind="predicted")
    model = make(sequence_col=0, time_col=1, previous_label_col=[4, 5])
    pipe = make_pipeline(StandardScaler(), model).fit(table, y)
    assert_allclose(
        model.state_proba(pipe[0].transform(table), kind="predicted"), wanted, atol=1e-3
    )
    stack = table[:, 2:].reshape(6, 40, 4)
    model = make(sequence_col=None, time_col=None, previous_label_col=[2, 3])
    model.fit(stack, y.reshape(6, 40, 2))
    assert_allclose(model.state_proba(stack, kind="predicted").reshape(-1, 2), wanted)


@pytest.mark.parametrize(("make", "y"), [(classifier, LABELS), (regressor, OUTCOMES)])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: with_previous(y, 0),
        lambda y: with_previous(y, -1),
        lambda y: with_previous(y, 2),
        lambda y: with_previous(y > 1),
        lambda y: with_previous(y + 3 * np.roll(y, -1)),
        lambda y: with_previous(y * np.nan),
        lambda y: with_previous(y * 0),
    ],
    ids=["own", "next", "older", "coarser", "with its own", "empty", "constant"],
)
def test_a_column_that_is_not_the_shifted_label_is_refused(make, y, spoil):
    with pytest.raises(ValueError, match=r"does not match y shifted.*leak"):
        make(previous_label_col="previous").fit(spoil(y), y)


@pytest.mark.parametrize("model", [classifier(classes=range(3)), regressor()])
def test_previous_labels_may_not_be_filled_in(model):
    with pytest.raises(ValueError, match="Leave it missing there too"):
        model.set_params(previous_label_col="previous").fit(
            with_previous(MISSING).ffill(), MISSING
        )


def test_a_smooth_outcome_cannot_pass_for_its_own_previous_value():
    y = np.cumsum(np.random.default_rng(0).normal(1, 0.01, 100_000))
    model = regressor(sequence_col=None, time_col=0, previous_label_col=1)
    with pytest.raises(ValueError, match="does not match y shifted"):
        model.fit(np.c_[np.arange(len(y)), y], y)


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (classifier(), 7, r"previous_label_col has values not seen in fit.*\[7"),
        (regressor(), np.inf, "previous_label_col contains infinity"),
        (regressor(), "high", "previous_label_col must be numeric"),
        (regressor(family="poisson"), -2, "needs whole numbers"),
    ],
)
def test_previous_labels_are_checked_in_prediction(model, value, message):
    table = with_previous(LABELS).astype({"previous": object})
    model = (
        clone(model)
        .set_params(previous_label_col="previous", n_components=1)
        .fit(table, LABELS)
    )
    table.loc[5, "previous"] = value
    with pytest.raises(ValueError, match=message):
        model.predict(table)
