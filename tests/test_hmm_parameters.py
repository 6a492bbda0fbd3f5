"""Given parameters, sampling, information criteria, warm starts and the generators."""

import numpy as np
import pytest
from enumeration import random_parameters
from numpy.testing import assert_allclose, assert_array_equal
from panel import COLUMNS, classifier, panel, regressor
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture
from skhmmgmm.exceptions import NoTransitionsWarning

X, LABELS, OUTCOMES = panel()
PAIRS = np.c_[LABELS, LABELS[::-1] > 0]
FITS = pytest.mark.parametrize(
    ("model", "y"),
    [
        (classifier(n_components=3, transition_mask=np.tri(3), start_features="a"), LABELS),
        (classifier(), PAIRS),
        (regressor(covariance_type="diag"), PAIRS + OUTCOMES[:, None] * [1, -1]),
        (regressor(family="poisson", transition_features=None), LABELS),
    ],
)


@FITS
def test_fitted_arrays_rebuild_the_model(model, y):
    model = clone(model).fit(X, y)
    parts = "start_", "transition_", "emission_"
    arrays = {k[:-1]: v for k, v in vars(model).items() if k.startswith(parts) and k[-1] == "_"}
    rebuilt = model.from_parameters(X[:1], **arrays, **model.get_params())
    assert_allclose(rebuilt.log_likelihood(X, y), model.log_likelihood_)
    assert_allclose(rebuilt.bic(X, y), model.bic(X, y))
    assert_array_equal(rebuilt.predict(X, y), model.predict(X, y))


@FITS
def test_a_warm_start_goes_on_from_the_fit(model, y):
    cold = clone(model).fit(X, y)
    warm = clone(model).set_params(tol=1e-2, warm_start=True).fit(X, y)
    reached = warm.objective_history_[-1]
    warm.set_params(tol=1e-8, random_state=5).fit(X, y)
    assert warm.objective_history_[0] >= reached
    assert_allclose(warm.objective_history_[-1], cold.objective_history_[-1], 1e-6)


def test_states_are_sorted_by_share_unless_a_warm_start_names_them():
    for seed in range(3):
        model = regressor(random_state=seed).fit(X, OUTCOMES)
        shares = model.state_proba(X, OUTCOMES, kind="smoothed").mean(axis=0)
        assert shares[0] > shares[1]
    for levels in [[0], [4]], [[4], [0]]:
        model = ConditionalHMMRegressor.from_parameters(
            X, emission_intercept=levels, emission_covariance=np.ones((2, 1, 1)), **COLUMNS
        )
        model.set_params(warm_start=True).fit(X, OUTCOMES)
        assert_allclose(model.emission_intercept_, levels, atol=0.7)


@pytest.mark.parametrize(
    ("make", "change", "y"),
    [
        (classifier, {"n_components": 3}, LABELS),
        (classifier, {"emission_features": "a"}, LABELS),
        (classifier, {}, LABELS + 1),
        (classifier, {}, PAIRS),
        (regressor, {"family": "poisson"}, LABELS),
        (regressor, {"covariance_type": "tied"}, LABELS),
    ],
)
def test_a_warm_start_refuses_another_model_and_keeps_its_own(make, change, y):
    own = LABELS if make is classifier else OUTCOMES
    model = make(warm_start=True).fit(X, own)
    before = model.predict(X, own)
    with pytest.raises(ValueError, match=r"changed since the last fit.*warm_start=False"):
        model.set_params(**change).fit(X, y)
    assert_array_equal(model.predict(X, own), before)


OTHER_PARAMETERS = {
    "n_components": 5,
    "sequence_col": "a",
    "time_col": None,
    "gaps": "raise",
    "previous_label_col": "b",
    "start": "stationary",
    "start_features": "all",
    "transition_features": ["b"],
    "emission_features": None,
    "alpha": 100,
    "transition_mask": np.eye(5),
    "n_init": 7,
    "max_iter": 1,
    "tol": 1,
    "warm_start": True,
    "verbose": 2,
}


@pytest.mark.parametrize(
    ("make", "y", "others"),
    [
        (classifier, LABELS, {"classes": [7, 8]}),
        (regressor, OUTCOMES, {"family": "poisson", "covariance_type": "spherical"}),
    ],
)
def test_parameters_change_nothing_before_the_next_fit(make, y, others):
    table, y = X[X["t"] != 20], y[X["t"] != 20]
    model, others = make(gaps="split").fit(table, y), OTHER_PARAMETERS | others
    assert model.get_params().keys() - others.keys() == {"device", "random_state"}

    def results():
        stream = model.stream().update(table.iloc[19], y[19])
        yield from (
            model.predict(table, y),
            model.transition_proba(table),
            *model.sample(table),
        )
        yield from (model.score(table, y), model.bic(table, y), stream.predict(table.iloc[20]))
        yield model.coef_table(table, y)["std_error"]

    before = list(results())
    model.set_params(**others)
    for result, wanted in zip(results(), before, strict=True):
        assert_array_equal(result, wanted)


def test_a_refit_drops_the_attributes_of_another_family():
    model = regressor(tol=1e-2).fit(X, OUTCOMES).set_params(family="poisson").fit(X, LABELS)
    assert not hasattr(model, "emission_covariance_")


def test_criteria_count_only_free_parameters_and_labelled_rows():
    y = np.where(X["t"] < 30, LABELS, np.nan)
    model = classifier(classes=range(3), transition_mask=np.tri(2), start_features="a").fit(
        X, y
    )
    count = 2 + 3 + 2 * 2 * 3
    assert_allclose(model.aic(X, y), 2 * count - 2 * model.log_likelihood_)
    assert_allclose(model.bic(X, y), np.log(180) * count - 2 * model.log_likelihood_)
    with pytest.warns(NoTransitionsWarning):
        bare = regressor(sequence_col=None, time_col=None).fit(X[["a"]], OUTCOMES)
    assert_allclose(bare.aic(X[["a"]], OUTCOMES), 2 * (1 + 2 * 3) - 2 * bare.log_likelihood_)


@pytest.mark.parametrize("name", random_parameters(np.random.default_rng(0), 3, 4, 2))
@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist])
def test_any_one_array_gives_the_number_of_states(name, hold):
    given = random_parameters(np.random.default_rng(0), 3, 4, 2)[name]
    model = ConditionalHMMRegressor.from_parameters(
        X, **{name: hold(given)}, family="poisson", start_features="all", **COLUMNS
    )
    assert model.n_components == 3
    assert_array_equal(getattr(model, name + "_"), given)


def test_given_emissions_follow_the_order_of_classes_and_serve_previous_labels():
    model = ConditionalHMMClassifier.from_parameters(
        X.assign(previous="a"),
        emission_intercept=np.log([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]),
        transition_intercept=np.eye(2),
        classes=["c", "a", "b"],
        previous_label_col="previous",
        **COLUMNS,
    )
    table = X.assign(previous="b")
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_allclose(model.emission_proba(table)[0, 0], [0.3, 0.2, 0.5])
    assert_allclose(model.predict_proba(table), model.predict_proba(table, ["b"] * 240))


@pytest.mark.parametrize(
    ("kind", "arrays", "message"),
    [
        ("classifier", {"emission_intercept": None}, "needs emission_intercept or"),
        ("classifier", {"emission_coef": np.zeros((2, 2, 5))}, r"shape of \(2, 2, 2\)"),
        ("classifier", {"emission_intercept": [0, 1]}, "emission_intercept' should have"),
        ("classifier", {"start_intercept": 1.0}, "start_intercept' should have"),
        ("classifier", {"start_intercept": [0, np.nan]}, "NaN"),
        ("classifier", {"start_intercept": ["a", "b"]}, "start_intercept must be .*numbers"),
        ("classifier", {"start_intercept": [-np.inf] * 2}, "cannot sum to 1"),
        ("classifier", {"emission_intercept": [[0, 0], [-np.inf] * 2]}, "cannot sum to 1"),
        ("classifier", {"emission_coef": np.full((2, 2, 2), -np.inf)}, "must be finite"),
        ("classifier", {"classes": [1, 2, 3]}, r"shape of \(2, 3\)"),
        ("classifier", {"previous_label_col": ["a", "b"]}, "one column for each output"),
        ("classifier", {"gaps": "skip"}, "gaps must be one of"),
        ("regressor", {}, "Give emission_covariance"),
        ("regressor", {"emission_covariance": np.ones((2, 2, 2))}, "positive-definite"),
        ("regressor", {"emission_covariance": [1, 1], "family": "poisson"}, "only if"),
    ],
)
def test_bad_parameters_are_refused(kind, arrays, message):
    kind = ConditionalHMMClassifier if kind == "classifier" else ConditionalHMMRegressor
    with pytest.raises(ValueError, match=message):
        kind.from_parameters(X, **{"emission_intercept": np.eye(2)} | arrays, **COLUMNS)


@pytest.mark.parametrize("kind", [ConditionalHMMClassifier, ConditionalHMMRegressor])
def test_an_array_that_the_model_lacks_is_refused(kind):
    with pytest.raises(TypeError, match="emission_weights"):
        kind.from_parameters(X, emission_intercept=np.eye(2), emission_weights=np.eye(2))


def test_samples_follow_each_row_s_tables_across_blocks(monkeypatch):
    monkeypatch.setattr("skhmmgmm._model.simulation._BLOCK_NUMBERS", 1000)
    random = np.random.default_rng(0)
    X, mask = random.integers(2, size=(4000, 8, 1)), np.tri(3, k=1, dtype=bool)
    model = ConditionalHMMClassifier.from_parameters(
        X, **random_parameters(random, 3, 4, 1), start_features="all", transition_mask=mask
    )
    y, states = model.sample(X, random_state=0)

    def assert_drawn_from(proba, drawn, groups):
        for group in np.unique(groups):
            own = groups == group
            misses = np.eye(proba.shape[-1])[drawn[own]] - proba[own]
            variances = (proba[own] * (1 - proba[own])).sum(axis=0)
            assert (np.abs(misses.sum(axis=0)) <= 4 * np.sqrt(variances)).all()

    def given(table, states):
        return np.take_along_axis(table, states[..., None, None], 2)[:, :, 0]

    x = X[..., 0]
    assert_drawn_from(model.start_proba(X)[:, 0], states[:, 0], x[:, 0])
    moves = given(model.transition_proba(X)[:, 1:], states[:, :-1])
    assert_drawn_from(moves, states[:, 1:], x[:, 1:] + 2 * states[:, :-1])
    assert_drawn_from(given(model.emission_proba(X), states), y, x + 2 * states)


def test_sample_takes_every_kind_of_seed():
    model = classifier(random_state=3).fit(X, LABELS)
    assert_array_equal(model.sample(X), model.sample(X, random_state=3))
    for make in np.random.RandomState, np.random.default_rng:
        random = make(0)
        first = model.sample(X, random_state=random)
        assert_array_equal(first, model.sample(X, random_state=make(0)))
        assert not np.array_equal(first, model.sample(X, random_state=random))


@pytest.mark.parametrize(("n_components", "n_features"), [(3, 2), (2, 0), (1, 1)])
def test_the_hmm_generator_returns_its_truth(n_components, n_features):
    options = {"n_components": n_components, "n_features": n_features, "n_classes": 3}
    data = make_conditional_hmm(50, 200, transition_strength=0, random_state=0, **options)
    assert data.X.shape == (50, 200, n_features)
    stays = (data.states[:, 1:] == data.states[:, :-1]).mean()
    assert stays == pytest.approx(0.9 if n_components > 1 else 1, abs=0.01)
    rebuilt = ConditionalHMMClassifier.from_parameters(data.X, **data.parameters)
    assert rebuilt.log_likelihood(data.X, data.y) == data.model.log_likelihood(data.X, data.y)
    assert (rebuilt.decode(data.X, data.y) == data.states).mean() > 0.8
    again = make_conditional_hmm(50, 200, transition_strength=0, random_state=0, **options)
    assert_array_equal(again.y, data.y)


@pytest.mark.parametrize(
    ("kind", "matrix"),
    [
        ("full", lambda covariances: covariances[1]),
        ("tied", lambda covariances: covariances),
        ("diag", lambda covariances: np.diag(covariances[1])),
        ("spherical", lambda covariances: covariances[1] * np.eye(3)),
    ],
)
def test_the_mixture_generator_returns_its_truth(kind, matrix):
    data = make_gaussian_mixture(
        40_000, n_components=2, n_features=3, covariance_type=kind, separation=5, random_state=0
    )
    weights, means, covariances = data.parameters.values()
    rows = data.X[data.states == 1]
    assert_allclose(len(rows) / 40_000, weights[1], atol=0.01)
    assert_allclose(rows.mean(axis=0), means[1], atol=0.04)
    assert_allclose(np.cov(rows.T), matrix(covariances), atol=0.06)
    assert_allclose(np.linalg.norm(means[0] - means[1]), 5)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (make_conditional_hmm, "n_sequences", 0),
        (make_conditional_hmm, "n_steps", 2.5),
        (make_conditional_hmm, "n_components", 10**6),
        (make_conditional_hmm, "persistence", 1),
        (make_conditional_hmm, "emission_strength", np.nan),
        (make_gaussian_mixture, "n_samples", -1),
        (make_gaussian_mixture, "covariance_type", "round"),
    ],
)
def test_generators_name_a_bad_argument(make, name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        make(**{name: value})
