"""Data that breaks careless arithmetic: every fit stays finite, normalised and uphill."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor, GaussianMixtureEM
from skhmmgmm._model.objective import Points
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import finish
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture
from skhmmgmm.exceptions import DegenerateWarning

collapses = pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.DegenerateWarning")


def with_outlier(X):
    X = X.copy()
    X[..., 7, 0] = 1e150
    return X


def extended(X, *columns):
    return np.concat([X, np.stack(columns, axis=-1)], axis=-1)


SPOILERS = {
    "constant": lambda X: extended(X, 0 * X[..., 0], 0 * X[..., 0] + 0.1),
    "duplicated": lambda X: extended(X, X[..., 0]),
    "collinear": lambda X: extended(X, 3 * X[..., 0] - X[..., 1] + 7),
    "wide": lambda X: np.random.default_rng(0).normal(size=(*X.shape[:-1], 70)),
    "repeated rows": lambda X: X.round().clip(0, 1),
    "outlier": with_outlier,
    "all equal": lambda X: 0 * X + 3,
}


def assert_uphill(history):
    assert np.isfinite(history).all()
    assert (np.diff(history) >= -1e-7 * (1 + np.abs(history[1:]))).all()


@collapses
@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("accelerate", [False, True])
def test_mixtures(spoiler, accelerate, kind, device):
    X = SPOILERS[spoiler](make_gaussian_mixture(60, random_state=0).X)
    model = GaussianMixtureEM(3, covariance_type=kind, n_init=2, tol=1e-5, random_state=0)
    model.set_params(accelerate=accelerate, device=device).fit(X)
    assert_uphill(np.array(model.lower_bounds_))
    assert np.isfinite(model.precisions_).all()
    assert model.score(X) > model.lower_bound_ - 1e-6 * abs(model.lower_bound_)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("spoiler", ["constant", "duplicated", "collinear"])
def test_redundant_columns_change_no_cluster(spoiler):
    X = make_gaussian_mixture(300, separation=5, random_state=0).X
    model = GaussianMixtureEM(3, random_state=0)
    with pytest.warns(DegenerateWarning):
        labels = clone(model).fit_predict(SPOILERS[spoiler](X))
    assert_array_equal(labels, model.fit_predict(X))


@collapses
def test_an_outlier_takes_one_component_and_spoils_no_other(kind):
    data = make_gaussian_mixture(300, covariance_type=kind, separation=15, random_state=0)
    model = GaussianMixtureEM(4, covariance_type=kind, random_state=0)
    labels = model.fit_predict(with_outlier(data.X))
    data.states[7] = 3
    assert adjusted_rand_score(labels, data.states) == 1


def test_three_equal_rows_take_no_component():
    X = np.r_[np.random.default_rng(0).normal(size=(40, 2)), [[1.0, 1.0]] * 3]
    for seed in range(3):
        assert not GaussianMixtureEM(2, random_state=seed).fit(X).degenerate_.any()


def test_a_real_point_mass_is_kept_and_marked():
    X = np.r_[np.random.default_rng(0).normal(5, 1, (200, 1)), np.zeros((100, 1))]
    with pytest.warns(DegenerateWarning):
        model = GaussianMixtureEM(2, random_state=0).fit(X)
    assert_array_equal(model.degenerate_, [False, True])
    assert_allclose(model.covariances_[0], X[:200].var())


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [(1e200, {}, "overflow float64.*Rescale"), (0, {"reg_covar": 0}, "collapsed.*reg_covar")],
)
def test_what_cannot_be_computed_is_explained(scale, options, message):
    X = make_gaussian_mixture(50, random_state=0).X * scale
    with pytest.raises(ValueError, match=message):
        GaussianMixtureEM(2, random_state=0, **options).fit(X)


def test_a_row_beyond_all_components_has_a_posterior(kind, device):
    X = make_gaussian_mixture(100, random_state=0).X
    model = GaussianMixtureEM(2, covariance_type=kind, n_init=1, random_state=0).fit(X)
    far = np.array([[1e150, 0], [1e300, -1e300], [1e300, np.nan]])
    assert_allclose(model.set_params(device=device).predict_proba(far).sum(axis=1), 1)
    assert (model.score_samples(far) < -1e290).all()


HMMS = {
    "labels": ConditionalHMMClassifier(),
    "gaussian": ConditionalHMMRegressor(),
    "counts": ConditionalHMMRegressor(family="poisson"),
}


def assert_sound(model, X, y):
    assert_uphill(model.objective_history_)
    assert_allclose(model.log_likelihood(X, y), model.log_likelihood_, rtol=1e-5, atol=1e-5)
    assert_allclose(model.state_proba(X, y, kind="smoothed").sum(axis=-1), 1)
    assert np.isfinite(model.predict(X, y)).all()


@collapses
@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("family", HMMS)
def test_hmms(spoiler, family, device):
    data = make_conditional_hmm(2, 30, n_classes=3, random_state=0)
    X, model = SPOILERS[spoiler](data.X), clone(HMMS[family])
    model.set_params(n_init=1, tol=1e-4, device=device, random_state=0).fit(X, data.y)
    assert_sound(model, X, data.y)


@pytest.mark.parametrize("spoiler", ["constant", "duplicated", "collinear"])
def test_redundant_features_change_no_maximum_likelihood(spoiler):
    data = make_conditional_hmm(10, 100, random_state=0)
    model = ConditionalHMMClassifier(alpha=0, random_state=0)
    X = SPOILERS[spoiler](data.X)
    expected = clone(model).fit(data.X, data.y).predict_proba(data.X, data.y)
    assert_allclose(model.fit(X, data.y).predict_proba(X, data.y), expected, atol=2e-3)


@pytest.mark.parametrize("alpha", [0, 1])
def test_separable_labels_are_separated(alpha):
    X = np.random.default_rng(0).normal(size=(3, 50, 2))
    y = (X[..., 0] > 0) + 0
    model = ConditionalHMMClassifier(alpha=alpha, random_state=0).fit(X + y[..., None], y)
    assert_sound(model, X + y[..., None], y)
    assert model.score(X + y[..., None], y) == 1


@collapses
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("family", HMMS)
@pytest.mark.parametrize("value", [0, 4])
def test_a_constant_outcome_is_predicted(value, family, alpha):
    X, y = np.random.default_rng(0).normal(size=(2, 30, 1)), np.full((2, 30), value)
    model = clone(HMMS[family]).set_params(alpha=alpha, random_state=0).fit(X, y)
    assert_sound(model, X, y)
    assert_allclose(model.predict(X, y), value, atol=1e-3)


@collapses
def test_an_outlying_outcome_takes_one_state_and_spoils_no_other():
    y = np.repeat([0.0, 10], [120, 80])[None] + np.random.default_rng(0).normal(size=200)
    y[0, 7] = 1e8
    X = np.empty((1, 200, 0))
    model = ConditionalHMMRegressor(3, random_state=0).fit(X, y)
    assert_sound(model, X, y)
    assert_allclose(model.emission_intercept_.ravel(), [0, 10, 1e8], rtol=0.03, atol=0.3)


def test_outliers_that_swamp_all_other_values_are_named():
    X = np.random.default_rng(0).normal(size=(1, 200, 1))
    with pytest.raises(ValueError, match=r"y has values so extreme.*Remove"):
        ConditionalHMMRegressor().fit(X, with_outlier(X))
    with pytest.raises(ValueError, match=r"feature of X has values so extreme.*Remove"):
        ConditionalHMMClassifier(alpha=0).fit(with_outlier(X), X[..., 0] > 0)


def test_an_absent_class_gets_almost_no_probability():
    data = make_conditional_hmm(4, 100, random_state=0)
    model = ConditionalHMMClassifier(classes=[0, 1, 2], random_state=0).fit(data.X, data.y)
    assert 0 < model.predict_proba(data.X, data.y)[..., 2].max() < 0.02


@pytest.mark.parametrize("alpha", [0, 1])
def test_states_that_are_never_entered_or_left(alpha, device):
    data = make_conditional_hmm(6, 40, random_state=0)
    mask = np.array([[1, 1, 0], [0, 1, 0], [1, 1, 1]], bool)
    known = np.where(np.arange(40) == 0, 0, -1) * np.ones((6, 1), int)
    model = ConditionalHMMClassifier(3, transition_mask=mask, alpha=alpha, n_init=1, tol=1e-4)
    model.set_params(device=device, random_state=0).fit(data.X, data.y, known_states=known)
    assert_uphill(model.objective_history_)
    assert_allclose(model.transition_proba(data.X)[..., 1, 1], 1)
    assert model.state_proba(data.X, data.y, kind="smoothed")[..., 2].max() < 0.01


def test_single_rows_beside_a_very_long_sequence(device):
    data = make_conditional_hmm(1, 60_000, n_features=1, random_state=0)
    steps = np.arange(60_000)
    X = np.c_[np.maximum(steps, 59_000), steps, data.X[0]]
    model = ConditionalHMMClassifier(sequence_col=0, time_col=1, n_init=2, random_state=0)
    model.set_params(device=device).fit(X, data.y[0])
    assert_sound(model, X, data.y[0])
    assert (
        abs(model.predict_proba(X, data.y[0]) - data.model.predict_proba(data.X, data.y))[
            0, :59_000
        ].mean()
        < 0.01
    )


@collapses
@pytest.mark.parametrize("seed", [3, 5, 21, 32])
def test_a_thin_covariance_survives_being_conditioned_on_gaps(seed, device):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, 3))
    X[random.random(X.shape) < 0.4] = np.nan
    model = GaussianMixtureEM(2, random_state=0, n_init=6, device=device).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-9
    assert model.score(X) > model.lower_bound_ - 1e-2


@pytest.mark.parametrize("seed", range(6))
def test_outputs_that_a_steep_input_ties_together_fit_as_least_squares(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(100, 2))
    y = 30 * X[:, :1] * random.normal(size=5) + random.normal(size=(100, 5))
    model = ConditionalHMMRegressor(1, alpha=0, tol=1e-12).fit(X, y)
    design = np.c_[np.ones(100), X]
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-3)
    assert ConditionalHMMRegressor(1).fit(X, y).score(X, y) > model.score(X, y) - 0.01


def test_a_weightless_row_does_not_count_however_far_it_lies(device):
    X = np.random.default_rng(0).normal(size=(300, 3)).astype("f4")
    model = GaussianMixtureEM(device=device).fit(X)
    spoiled = np.r_[X, np.float32([[1e30, np.nan, 1e30]])]
    assert_allclose(
        model.score(spoiled, sample_weight=np.arange(301) < 300), model.score(X), 1e-6
    )


@pytest.mark.parametrize(("drift", "ending"), [(0, "converged"), (2e-6, "ran out")])
def test_a_run_that_only_jitters_has_converged_but_one_that_also_climbs_has_not(drift, ending):
    def point(step):
        value = drift * step + [0, 5e-7, 12e-7, 9e-7][step % 4] * 3
        return Points(np.array([value]), np.array([1e-8]), np.array([0]), np.array([step]))

    objective = SimpleNamespace(
        has_exact_em=True, try_positions=lambda now, *_: point(now.details[0] + 1)
    )
    assert finish(Ascent(objective, point(0), accelerate=False), Limits(100, 1e-7)) == ending
