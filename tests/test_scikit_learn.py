"""The estimators under scikit-learn's own checks and tools."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from packaging.version import Version
from panel import classifier, panel, regressor
from sklearn import __version__, config_context
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, check_scoring, log_loss, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from skhmmgmm import (
    ConditionalHMMClassifier,
    ConditionalHMMRegressor,
    GaussianMixtureEM,
    GaussianMixtureIC,
    GaussianMixtureImputer,
)
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture
from skhmmgmm.metrics import log_likelihood_scorer, one_step_accuracy_scorer

X, LABELS, OUTCOMES = panel()
FOLDS = list(GroupKFold(3).split(X, groups=X["id"]))
BLOBS = make_gaussian_mixture(300, separation=3, random_state=0).X
BEFORE_1_10 = Version(__version__).release < (1, 10)
ITERATIVE = pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (classifier(), (X, LABELS)),
        (regressor(), (X, OUTCOMES)),
        (GaussianMixtureEM(3, n_init=1, random_state=0), (BLOBS,)),
    ],
    ids=["classifier", "regressor", "mixture"],
)


@pytest.fixture(params=[False, True], ids=["no routing", "routing"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


def scaled(model):
    columns = make_column_transformer(
        (StandardScaler(), ["a", "b"]), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(columns.set_output(transform="pandas"), model)


@pytest.mark.parametrize(
    "estimator",
    [
        ConditionalHMMClassifier(),
        ConditionalHMMRegressor(),
        GaussianMixtureEM(),
        GaussianMixtureIC(2),  # its default grid is 36 fits for each of a hundred checks
        GaussianMixtureImputer(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings(
    "ignore::skhmmgmm.exceptions.NoTransitionsWarning",
    "ignore::skhmmgmm.exceptions.DegenerateWarning",
    "ignore:The largest size tried",
)
def test_check_estimator(estimator):
    outcomes = check_estimator(estimator, on_skip=None)
    skipped = {own["check_name"] for own in outcomes if own["status"] != "passed"}
    assert all("array_api" in name or "decision_function" in name for name in skipped)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    tags = get_tags(estimator)
    assert not getattr(tags.classifier_tags or tags.regressor_tags, "poor_score", False)


def test_a_pipeline_passes_y_as_history(routing):
    model, pipe = classifier().fit(X, LABELS), scaled(classifier()).fit(X, LABELS)
    for name in "predict", "predict_proba", "predict_log_proba":
        assert_allclose(getattr(pipe, name)(X, y=LABELS), getattr(model, name)(X, LABELS), 1e-4)
        assert_allclose(getattr(pipe, name)(X), getattr(model, name)(X), 1e-4)
    assert pipe.score(X, LABELS) == accuracy_score(LABELS, model.predict(X, LABELS))
    model, pipe = regressor().fit(X, OUTCOMES), scaled(regressor()).fit(X, OUTCOMES)
    assert_allclose(pipe.predict(X, y=OUTCOMES), model.predict(X, OUTCOMES), atol=1e-4)
    assert pipe.score(X, OUTCOMES) == pytest.approx(
        r2_score(OUTCOMES, pipe.predict(X, y=OUTCOMES))
    )


@pytest.mark.parametrize(
    ("scoring", "by_hand"),
    [
        (None, lambda model, X, y: accuracy_score(y, model.predict(X, y))),
        ("accuracy", lambda model, X, y: accuracy_score(y, model.predict(X))),
        ("neg_log_loss", lambda model, X, y: -log_loss(y, model.predict_proba(X))),
        (log_likelihood_scorer, lambda model, X, y: -log_loss(y, model.predict_proba(X, y))),
        (one_step_accuracy_scorer, lambda model, X, y: accuracy_score(y, model.predict(X, y))),
    ],
)
def test_cross_val_score_equals_a_loop(scoring, by_hand, routing):
    y = np.array(["low", "mid", "high"])[LABELS]
    groups = {"params": {"groups": X["id"]}} if routing else {"groups": X["id"]}
    scores = cross_val_score(
        scaled(classifier()), X, y, cv=GroupKFold(3), scoring=scoring, **groups
    )
    wanted = [
        by_hand(classifier().fit(X.iloc[train], y[train]), X.iloc[test], y[test])
        for train, test in FOLDS
    ]
    assert_allclose(scores, wanted, 1e-4)


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (classifier(), 10 * LABELS + 5, "predict"),
        (classifier(), 10 * LABELS + 5, "predict_proba"),
        (regressor(), OUTCOMES, "predict"),
    ],
)
def test_cross_val_predict_equals_a_loop(model, y, method, routing):
    result = cross_val_predict(model, X, y, cv=FOLDS, method=method)
    for train, test in FOLDS:
        fitted = clone(model).fit(X.iloc[train], y[train])
        assert_allclose(result[test], getattr(fitted, method)(X.iloc[test]))


def test_cross_val_predict_cannot_make_a_class_of_missing_labels():
    y = np.where(X["t"] % 7 == 3, np.nan, LABELS)
    with pytest.raises(ValueError, match="cross_val_predict recodes y"):
        cross_val_predict(classifier(classes=[0, 1, 2]), X, y, cv=FOLDS, method="predict_proba")


def test_scorers_skip_missing_labels():
    known = (X["t"] % 7 != 3).to_numpy()
    y = np.where(known, LABELS, np.nan)
    model = classifier(classes=[0, 1, 2]).fit(X, y)
    proba, weights = model.predict_proba(X, y)[known], 1 + X["a"].to_numpy()
    assert_allclose(log_likelihood_scorer(model, X, y), -log_loss(y[known], proba))
    assert one_step_accuracy_scorer(model, X, y) == accuracy_score(y[known], proba.argmax(1))
    assert_allclose(
        model.score(X, y, weights),
        accuracy_score(y[known], proba.argmax(1), sample_weight=weights[known]),
    )
    assert np.isfinite(
        cross_val_score(model, X, y, cv=FOLDS, scoring=log_likelihood_scorer)
    ).all()


def test_a_default_search_finds_the_states_from_the_past_labels(routing):
    """With no inputs, only the past tells two states from one."""
    data = make_conditional_hmm(6, 200, n_features=0, emission_strength=3, random_state=0)
    X = np.indices(data.y.shape).reshape(2, -1).T
    y, groups = data.y.ravel(), X[:, 0]
    pipe = make_pipeline(StandardScaler(), classifier(sequence_col=0, time_col=1, tol=1e-4))
    grid = {"conditionalhmmclassifier__n_components": [1, 2]}
    search = GridSearchCV(pipe, grid, cv=GroupKFold(2)).fit(X, y, groups=groups)
    one, two = search.cv_results_["mean_test_score"]
    assert two > one + 0.05
    assert search.score(X, y) == accuracy_score(y, search.best_estimator_.predict(X, y=y))


def test_score_counts_what_the_model_rules_out_as_a_miss_and_not_as_history():
    is_new, model = (X["t"] % 9 == 4).to_numpy(), classifier().fit(X, LABELS)
    predicted = model.predict(X, np.where(is_new, np.nan, LABELS))
    y = np.where(is_new, 7, LABELS)
    assert model.score(X, y) == accuracy_score(y, predicted)
    model = regressor(family="poisson").fit(X, LABELS)
    predicted = model.predict(X, np.where(is_new, np.nan, LABELS))
    y = np.where(is_new, -0.5, LABELS)
    assert model.score(X, y) == pytest.approx(r2_score(y, predicted))


@pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.NoTransitionsWarning")
def test_score_on_a_bare_table_is_the_usual_one():
    bare, options = X[["a", "b"]], {"sequence_col": None, "time_col": None, "tol": 1e-3}
    for make, y, metric in (
        (classifier, LABELS, accuracy_score),
        (regressor, OUTCOMES, r2_score),
    ):
        model = make(**options).fit(bare, y)
        assert model.score(bare, y) == pytest.approx(metric(y, model.predict(bare)))


def test_a_search_over_a_pipeline_finds_the_states_and_scorers_see_through_it(routing):
    X, y, _ = panel(1, 600)
    search = GridSearchCV(
        scaled(classifier(transition_features=None)),
        {"conditionalhmmclassifier__n_components": [1, 2]},
        scoring=log_likelihood_scorer,
        cv=TimeSeriesSplit(2),
    ).fit(X, y)
    model = classifier(transition_features=None).fit(X, y)
    assert search.best_estimator_[-1].n_components == 2
    for wrapped in search, FrozenEstimator(search), make_pipeline("passthrough", search):
        assert_allclose(log_likelihood_scorer(wrapped, X, y), model.log_likelihood_ / 600, 1e-5)
    with pytest.raises(TypeError, match="Got a LogisticRegression"):
        log_likelihood_scorer(make_pipeline(LogisticRegression()), X, y)


def test_a_stack_is_split_by_sequence(routing):
    data = make_conditional_hmm(6, 60, random_state=0)
    model = ConditionalHMMClassifier(n_init=1, random_state=0)
    for scoring in None, one_step_accuracy_scorer:
        scores = cross_val_score(model, data.X, data.y, cv=KFold(2), scoring=scoring)
        predicted = clone(model).fit(data.X[3:], data.y[3:]).predict(data.X[:3], data.y[:3])
        assert scores[0] == (predicted == data.y[:3]).mean()


def test_known_states_and_weights_are_routed_and_split(routing):
    known = np.where(X["t"] % 10 == 0, OUTCOMES > 2, -1)
    model = regressor().set_fit_request(known_states=True) if routing else regressor()
    result = cross_val_predict(model, X, OUTCOMES, cv=FOLDS, params={"known_states": known})
    train, test = FOLDS[0]
    fitted = regressor().fit(X.iloc[train], OUTCOMES[train], known_states=known[train])
    assert_allclose(result[test], fitted.predict(X.iloc[test]))

    weights, mixture = 1 + np.arange(300) % 3, GaussianMixtureEM()
    if routing:
        mixture.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    search = GridSearchCV(mixture, {"n_components": [1]}, cv=2).fit(
        BLOBS, sample_weight=weights
    )
    half = GaussianMixtureEM().fit(BLOBS[150:], sample_weight=weights[150:])
    wanted = half.score(BLOBS[:150], sample_weight=weights[:150])
    assert_allclose(search.cv_results_["split0_test_score"], wanted)


def test_a_transformed_target():
    wrapped = TransformedTargetRegressor(regressor(), transformer=StandardScaler())
    assert_allclose(
        wrapped.fit(X, OUTCOMES).predict(X), regressor().fit(X, OUTCOMES).predict(X), atol=1e-3
    )


@ITERATIVE
def test_fit_leaves_the_parameters_and_a_clone_repeats_it(estimator, data):
    before = pickle.dumps(estimator.get_params())
    fitted = clone(estimator).fit(*data)
    assert pickle.dumps(fitted.get_params()) == before
    assert not hasattr(clone(fitted), "n_iter_")
    assert clone(fitted).fit(*data).score(*data) == fitted.score(*data)


@ITERATIVE
def test_running_out_of_iterations_warns(estimator, data):
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        fitted = clone(estimator).set_params(max_iter=2).fit(*data)
    assert (fitted.converged_, fitted.n_iter_) == (False, 2)
    assert caught[0].filename == __file__


class Recorder(FitCallback):
    """A callback that asks to stop at the end of its `stop_at`-th task."""

    def __init__(self, stop_at=None):
        self.events, self.stop_at = [], stop_at

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_end(self, estimator, context):
        self.events.append(context.task_name)
        return len(self.events) - 1 == self.stop_at

    def teardown(self, estimator, context):
        self.events.append("teardown")


@ITERATIVE
def test_callbacks_see_each_iteration_and_may_stop_the_fit(estimator, data):
    plain, recorder = clone(estimator).fit(*data), Recorder()
    watched = clone(estimator).set_callbacks(recorder).fit(*data)
    assert watched.score(*data) == plain.score(*data)
    count = recorder.events.count("iteration")
    assert recorder.events == ["setup", "starts", *["iteration"] * count, "fit", "teardown"]
    stopped = clone(estimator).set_callbacks(Recorder(stop_at=3)).fit(*data)
    assert (stopped.converged_, stopped.n_iter_) == (False, plain.n_iter_ - count + 2)


def training_monitor(scorer):
    return ScoringMonitor(**{"scoring" if BEFORE_1_10 else "scoring_train": {"score": scorer}})


def logged(monitor, table="train_scores"):
    rows = getattr(monitor.get_logs(), "data" if BEFORE_1_10 else table)
    return [row["score"] for row in rows if row["task_name"] == "iteration"]


def test_scikit_learn_s_progress_bar_and_monitor(capsys):
    monitor = training_monitor(log_likelihood_scorer)
    model = regressor().set_callbacks(ProgressBar(), monitor).fit(X, OUTCOMES)
    assert "ConditionalHMMRegressor" in capsys.readouterr().out
    scores = logged(monitor)
    assert_allclose(scores[-1], model.log_likelihood_ / len(X))
    assert scores[0] < scores[-1]
    assert_allclose(model.stream().predict(X.iloc[0]), model.predict(X)[0])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_monitor_logs_a_mixture_s_weighted_score(method, routing):
    weights = np.where(BLOBS[:, 0] > 0, 9.0, 1.0)
    mixture = GaussianMixtureEM(4, n_init=1, random_state=0)
    if routing:
        mixture.set_score_request(sample_weight=True)
    monitor = training_monitor(check_scoring(clone(mixture)))
    y = np.zeros(300) if BEFORE_1_10 else None  # its monitor scores nothing without a y
    getattr(mixture.set_callbacks(monitor), method)(BLOBS, y, weights)
    wanted = np.average(mixture.score_samples(BLOBS), weights=weights)
    assert_allclose(logged(monitor)[-1], wanted)


@ITERATIVE
@pytest.mark.skipif(BEFORE_1_10, reason="callbacks request no metadata")
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["bare", "pipeline"])
def test_a_monitor_scores_validation_data(estimator, data, wrap):
    train, held_out = [part[:160] for part in data], [part[160:] for part in data]
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=lambda model, X, y: model.score(X, y))
        fitted = wrap(clone(estimator).set_callbacks(monitor))
        fitted.fit(*train, **dict(zip(["X_val", "y_val"], held_out, strict=False)))
    assert_allclose(logged(monitor, "val_scores")[-1], fitted.score(*held_out))


@ITERATIVE
def test_an_argument_that_no_callback_takes_is_refused(estimator, data, routing):
    with pytest.raises(TypeError, match=r"unexpected.*X_val"):
        clone(estimator).fit(*data, X_val=data[0])


@ITERATIVE
def test_verbose_prints_more_at_each_level(estimator, data, capsys):
    lines = []
    for verbose in 0, True, 2:
        clone(estimator).set_params(verbose=verbose).fit(*data)
        lines.append(capsys.readouterr().out.splitlines())
    assert 0 == len(lines[0]) < len(lines[1]) < len(lines[2])
    assert lines[1][-1].startswith("Fit converged after")
