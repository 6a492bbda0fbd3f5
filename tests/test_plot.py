"""What holds for every Display, and the three that a mixture has."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM, GaussianMixtureIC
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.plot import ConvergenceDisplay, CriterionDisplay, MixtureDisplay, state_colors

IRIS = load_iris(as_frame=True).data


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def mixture():
    return GaussianMixtureEM(3, n_init=2, random_state=0).fit(IRIS)


def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import skhmmgmm.plot as plot;"
        "plot.ConvergenceDisplay([1.0], converged=True).plot()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: skhmmgmm.plot needs matplotlib. Install it" in result.stderr


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def least_difference(colors, vision):
    """The least CIELAB distance between two colours; about 2 is just noticeable."""
    linear = np.where(colors <= 0.04045, colors / 12.92, ((colors + 0.055) / 1.055) ** 2.4)
    to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
    x, y, z = np.cbrt(to_xyz @ np.clip(vision @ linear.T, 0, 1))
    return pdist(np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])).min()


def test_colours_are_apart_for_colour_blind_readers():
    assert least_difference(np.array(plt.get_cmap("tab10").colors), VISION["protan"]) < 10
    for vision in VISION.values():
        assert least_difference(state_colors(20), vision) > 14


def test_a_state_keeps_its_colour_whatever_their_number():
    np.testing.assert_array_equal(state_colors(45)[:3], state_colors(3))
    np.testing.assert_array_equal(state_colors(45)[40:43], state_colors(3))


def test_points_blend_the_colours_by_posterior(mixture, ax):
    features = ["petal width (cm)", 0]
    display = MixtureDisplay.from_estimator(mixture, IRIS, features=features, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("petal width (cm)", "sepal length (cm)")
    np.testing.assert_array_equal(display.scatter_.get_offsets(), IRIS.iloc[:, [3, 0]])
    parts = zip(mixture.weights_, mixture.means_, mixture.covariances_, strict=True)
    joint = np.column_stack([w * multivariate_normal(m, c).pdf(IRIS) for w, m, c in parts])
    expected = joint / joint.sum(axis=1, keepdims=True) @ state_colors(3)
    np.testing.assert_allclose(display.scatter_.get_facecolors()[:, :3], expected, atol=1e-9)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_ellipses_hold_95_percent_of_each_component(covariance_type, ax):
    model = GaussianMixtureEM(2, covariance_type=covariance_type, n_init=1, random_state=0)
    X, labels = model.fit(IRIS.to_numpy()).sample(30_000)
    display = MixtureDisplay.from_estimator(model, X, features=(2, 0), ax=ax)
    assert len(display.scatter_.get_offsets()) == 20_000
    for k, ellipse in enumerate(display.ellipses_):
        in_circle = (
            ellipse.get_patch_transform().inverted().transform(X[labels == k][:, [2, 0]])
        )
        assert np.mean(np.hypot(*in_circle.T) < 1) == pytest.approx(0.95, abs=0.008)
        np.testing.assert_array_equal(ellipse.get_edgecolor()[:3], state_colors(2)[k])


def test_one_feature_gives_densities_over_a_histogram(mixture, ax):
    display = MixtureDisplay.from_estimator(mixture, IRIS, features=2, ax=ax)
    heights, edges, _ = display.histogram_.get_data()
    np.testing.assert_allclose(heights, np.histogram(IRIS.iloc[:, 2], edges, density=True)[0])
    grid, total = display.lines_[-1].get_data()
    deviations = np.sqrt(mixture.covariances_[:, 2, 2])
    expected = mixture.weights_ * norm.pdf(grid[:, None], mixture.means_[:, 2], deviations)
    np.testing.assert_allclose([line.get_ydata() for line in display.lines_[:3]], expected.T)
    np.testing.assert_allclose(total, expected.sum(axis=1))
    assert [text.get_text() for text in display.legend_.get_texts()] == ["0", "1", "2"]


def test_rows_are_left_out_only_if_a_drawn_value_is_missing(mixture, ax):
    X = IRIS.astype("Float64")
    X.iloc[:10, 0] = X.iloc[10:20, 3] = pd.NA
    display = MixtureDisplay.from_estimator(mixture, X, ax=ax)
    np.testing.assert_array_equal(display.scatter_.get_offsets(), IRIS.iloc[10:, :2])
    np.testing.assert_allclose(display.proba, mixture.predict_proba(X)[10:])
    with pytest.raises(ValueError, match="No row of X has the values"):
        MixtureDisplay.from_estimator(mixture, X[:10], ax=ax)


def test_names_come_through_pipelines_and_searches(ax):
    model = GaussianMixtureEM(n_init=1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), "passthrough", StandardScaler(), model)
    search = GridSearchCV(pipeline, {"gaussianmixtureem__n_components": [2]}, cv=2).fit(IRIS)
    features = list(IRIS.columns[2:])
    display = MixtureDisplay.from_estimator(
        FrozenEstimator(search), IRIS, features=features, ax=ax
    )
    assert display.feature_names == features
    np.testing.assert_allclose(display.points, StandardScaler().fit_transform(IRIS)[:, 2:])
    unnamed = make_pipeline(FunctionTransformer(np.asarray), model).fit(IRIS)
    assert MixtureDisplay.from_estimator(unnamed, IRIS, ax=ax).feature_names == ["x0", "x1"]


def test_bad_requests_name_their_cause(mixture, ax):
    with pytest.raises(ValueError, match="one or two columns"):
        MixtureDisplay.from_estimator(mixture, IRIS, features=[0, 1, 2], ax=ax)
    with pytest.raises(ValueError, match="'petal', which is no column"):
        MixtureDisplay.from_estimator(mixture, IRIS, features="petal", ax=ax)
    with pytest.raises(ValueError, match="feature names"):
        MixtureDisplay.from_estimator(mixture, IRIS.iloc[:, ::-1], features=0, ax=ax)
    with pytest.raises(NotFittedError):
        MixtureDisplay.from_estimator(GaussianMixtureEM(), IRIS, ax=ax)
    with pytest.raises(TypeError, match="Got a LogisticRegression, but need a"):
        CriterionDisplay.from_estimator(LogisticRegression(), ax=ax)
    with pytest.raises(ValueError, match="no iterations"):
        ConvergenceDisplay.from_estimator(make_conditional_hmm(1, 5).model, ax=ax)


def test_criterion_lines_are_the_fits_own_values(ax):
    types = ["diag", "full"]
    search = GaussianMixtureIC(3, covariance_type=types, random_state=0).fit(IRIS)
    ranked = CriterionDisplay.from_estimator(make_pipeline(search), ax=ax)
    assert ranked.best_.get_ydata() == search.results_["adjusted_bic"].min()
    assert ax.get_ylabel().startswith("adjusted BIC")
    display = CriterionDisplay(search.results_).plot(ax)
    assert set(display.lines_) == set(types)
    np.testing.assert_allclose(display.best_.get_xydata(), [[2, 574.02]], atol=0.01)
    for name, line in display.lines_.items():
        single = GaussianMixtureEM(covariance_type=name).fit(IRIS)
        np.testing.assert_array_equal(line.get_xdata(), [1, 2, 3])
        assert line.get_ydata()[0] == pytest.approx(single.bic(IRIS))


def test_a_collapsed_fit_does_not_look_like_the_best(ax):
    results = {
        "param_n_components": np.array([1, 2, 3]),
        "param_covariance_type": np.array(["full"] * 3),
        "aic": np.array([30.0, 20.0, -900.0]),
        "degenerate": np.array([False, False, True]),
        "rank": np.array([2, 1, 3]),
    }
    display = CriterionDisplay(results, criterion="aic").plot(ax)
    np.testing.assert_array_equal(display.lines_["full"].get_ydata(), [30, 20, np.nan])
    crosses = [line.get_xdata() for line in ax.lines if line.get_marker() == "x"]
    assert np.concat(crosses).tolist() == [3]
    assert ax.get_ylim()[0] > 0 and "AIC" in ax.get_ylabel()


def test_convergence_ends_at_the_fitted_likelihood(mixture, ax):
    line = ConvergenceDisplay.from_estimator(mixture, ax=ax).line_
    np.testing.assert_allclose(line.get_xydata()[-1], [mixture.n_iter_, mixture.score(IRIS)])
    data = make_conditional_hmm(5, 60, random_state=0)
    model = ConditionalHMMClassifier(1, alpha=0).fit(data.X, data.y)
    display = ConvergenceDisplay.from_estimator(model)
    plt.close(display.figure_)
    assert display.line_.get_ydata()[-1] == pytest.approx(model.log_likelihood(data.X, data.y))
    assert display.ax_.get_ylabel() == "log-likelihood"
    assert display.ax_.get_title() == f"converged at iteration {model.n_iter_}"
