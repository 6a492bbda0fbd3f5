"""The three Displays of an HMM."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.plot import CoefficientDisplay, StateDisplay, TransitionDisplay, state_colors

DATA = make_conditional_hmm(4, 100, n_classes=3, random_state=0)
DAYS = pd.date_range("2024-03-01", periods=100)
FRAME = pd.DataFrame(DATA.X.reshape(-1, 2), columns=["light", "noise"]).assign(
    animal=np.repeat(list("abcd"), 100), day=np.tile(DAYS, 4)
)
LABELS = pd.Series(np.array(["eat", "rest", "walk"])[DATA.y.ravel()], name="activity")
QUICK = {"n_init": 1, "tol": 1e-6, "random_state": 0}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def model():
    return ConditionalHMMClassifier(sequence_col="animal", time_col="day", **QUICK).fit(
        FRAME, LABELS
    )


def given(X, **parameters):
    """The true model, for the columns of this X."""
    return ConditionalHMMClassifier.from_parameters(X, **DATA.parameters, **parameters)


def drawn(lanes, x):
    """Read each lane's filling off its polygons, as a share of the lane; NaN if blank."""
    shares = np.full((len(x), len(lanes)), np.nan)
    for k, lane in enumerate(lanes):
        for path in lane.get_paths():
            edges, tops = path.vertices[-2 : len(path.vertices) // 2 : -1].T
            inside = (edges[0] < x) & (x < edges[-1])
            shares[inside, k] = (np.interp(x[inside], edges, tops) + k) / 0.85
    return shares


def tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.mark.parametrize("kind", ["smoothed", "filtered", "predicted"])
def test_lanes_show_one_sequence_of_a_shuffled_table(model, kind, ax):
    X = FRAME.sample(frac=1, random_state=0)
    display = StateDisplay.from_estimator(
        model, X, LABELS[X.index], sequence="c", kind=kind, ax=ax
    )
    outcomes, states = display.axes_
    x = states.convert_xunits(DAYS.to_numpy())
    expected = model.state_proba(FRAME, LABELS, kind=kind)[200:300]
    np.testing.assert_allclose(drawn(display.lanes_, x), expected, atol=1e-12)
    np.testing.assert_allclose(drawn(outcomes.collections, x), np.eye(3)[DATA.y[2]], atol=1e-12)
    assert tick_labels(outcomes.yaxis) == ["eat", "rest", "walk"]
    assert (outcomes.get_ylabel(), states.get_xlabel()) == ("activity", "day")
    colors = [lane.get_facecolor()[0, :3] for lane in display.lanes_]
    np.testing.assert_array_equal(colors, state_colors(2))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (DAYS.to_period("D"), DAYS),
        (DAYS.tz_localize("Etc/GMT-2"), DAYS - pd.Timedelta(hours=2)),
        (DAYS - DAYS[0], np.arange(100) * 86_400),
        (np.arange(100) / 4, np.arange(100) / 4),
    ],
)
def test_the_axis_is_the_real_time(times, expected, ax):
    X = FRAME[["light", "noise"]][:100].assign(time=times)
    display = StateDisplay.from_estimator(given(X, time_col="time"), X, DATA.y[0], ax=ax)
    times = display.times.round(6) if display.times.dtype.kind == "f" else display.times
    np.testing.assert_array_equal(times, expected)


def test_stacks_polars_sparse_and_tensors_draw_the_same(ax):
    expected = DATA.model.state_proba(DATA.X, DATA.y, kind="smoothed")[1]
    numbered = FRAME.assign(animal=np.repeat(range(4), 100), day=np.tile(range(100), 4))
    matrix, y = sparse.csr_matrix(numbered.to_numpy()), DATA.y.ravel()
    frame = pl.from_pandas(FRAME.assign(cage=7))
    torch = pytest.importorskip("torch")
    for X, labels, sequence, columns in [
        (DATA.X, DATA.y.tolist(), 1, {}),
        (torch.tensor(DATA.X), torch.tensor(DATA.y), 1, {}),
        (matrix, y, 1, {"sequence_col": 2, "time_col": 3}),
        (
            frame,
            pl.Series(y),
            (7, "b"),
            {"sequence_col": ["cage", "animal"], "time_col": "day"},
        ),
    ]:
        own = given(X, **columns)
        display = StateDisplay.from_estimator(own, X, labels, sequence=sequence, ax=ax)
        np.testing.assert_allclose(display.proba, expected)
        display = TransitionDisplay.from_estimator(own, X, feature=0, ax=ax)
        reference = TransitionDisplay.from_estimator(DATA.model, DATA.X, feature=0, ax=ax)
        np.testing.assert_allclose(display.proba, reference.proba)
        ax.figure.clear()
        ax = ax.figure.subplots()


def test_ids_and_times_are_the_users_behind_a_scaler(ax):
    X = FRAME.assign(animal=np.repeat([10, 20, 30, 40], 100), day=np.tile(range(500, 600), 4))
    scaler = StandardScaler().fit(X)
    pipeline = make_pipeline(scaler, given(X.to_numpy(), sequence_col=2, time_col=3))
    display = StateDisplay.from_estimator(pipeline, X, DATA.y.ravel(), sequence=20, ax=ax)
    expected = pipeline[-1].state_proba(scaler.transform(X), DATA.y.ravel(), kind="smoothed")
    np.testing.assert_allclose(display.proba, expected[100:200])
    assert (display.times.tolist(), display.time_name) == (list(range(500, 600)), "day")


def test_times_that_a_pipeline_makes_are_drawn_as_made(ax):
    X = FRAME[["light", "noise"]][:100].assign(day=DAYS.astype(str))
    parse = FunctionTransformer(lambda X: X.assign(day=pd.to_datetime(X["day"]))).fit(X)
    pipeline = make_pipeline(parse, given(X, time_col="day"))
    display = StateDisplay.from_estimator(pipeline, X, DATA.y[0], ax=ax)
    np.testing.assert_array_equal(display.times, DAYS)

    X = X.assign(day=np.r_[0:50, np.nan, 51:100])
    fill = SimpleImputer(strategy="constant", fill_value=50).fit(X)
    pipeline = make_pipeline(fill, given(X.to_numpy(), time_col=2))
    display = StateDisplay.from_estimator(pipeline, X, DATA.y[0], ax=ax)
    np.testing.assert_array_equal(display.times, range(100))


def regimes(times):
    X = times[:, None] * 1.0
    model = ConditionalHMMRegressor.from_parameters(
        X,
        time_col=0,
        gaps="split",
        transition_intercept=8 * np.eye(2),
        emission_intercept=[[0.0], [5.0]],
        emission_covariance=np.ones((2, 1, 1)),
    )
    return model, X, model.sample(X, random_state=0)[0]


def test_gaps_and_missing_outcomes_stay_blank(ax):
    model, X, y = regimes(np.r_[0:40, 60:100])
    y[5] = np.nan
    display = StateDisplay.from_estimator(model, X, y, ax=ax)
    is_blank = np.isnan(drawn(display.lanes_, np.arange(100))).all(axis=1)
    assert np.flatnonzero(is_blank).tolist() == list(range(40, 60))
    line = display.axes_[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), np.insert(y, 40, np.nan))
    single = StateDisplay.from_estimator(model, X[:1], y[:1], ax=ax)
    assert drawn(single.lanes_, np.zeros(1)).sum() == pytest.approx(1)


def test_a_long_sequence_keeps_its_means_and_extremes_in_few_vertices(ax):
    model, X, y = regimes(np.arange(150_000))
    y[77_777] = 30
    display = StateDisplay.from_estimator(model, X, y, ax=ax)
    expected = model.state_proba(X, y, kind="smoothed").reshape(1500, 100, 2).mean(axis=1)
    np.testing.assert_allclose(drawn(display.lanes_, X[50::100, 0]), expected, atol=1e-12)
    (envelope,) = display.axes_[0].collections[0].get_paths()
    assert (envelope.vertices[:, 1].min(), envelope.vertices[:, 1].max()) == (y.min(), 30)
    assert len(envelope.vertices) < 10_000


def test_each_output_has_a_panel(ax):
    y = pd.DataFrame({"activity": LABELS, "alone": FRAME["light"] > 0})
    model = ConditionalHMMClassifier(
        1, sequence_col="animal", time_col="day", emission_features=None
    ).fit(FRAME, y)
    display = StateDisplay.from_estimator(model, FRAME, y, ax=ax)
    assert [panel.get_ylabel() for panel in display.axes_[:2]] == ["activity", "alone"]
    assert tick_labels(display.axes_[1].yaxis) == ["False", "True"]
    display = CoefficientDisplay.from_estimator(model, FRAME, y, ax=ax)
    assert list(display.points_) == ["activity=rest", "activity=walk", "alone=True"]


def test_a_sequence_that_is_not_there_is_named(model, ax):
    with pytest.raises(ValueError, match=r"no sequence 'z'\. Pass an id such as 'a'"):
        StateDisplay.from_estimator(model, FRAME, LABELS, sequence="z", ax=ax)
    with pytest.raises(ValueError, match="place in the stack, 0 to 3"):
        StateDisplay.from_estimator(DATA.model, DATA.X, DATA.y, sequence=4, ax=ax)
    with pytest.raises(ValueError, match="bare table"):
        StateDisplay.from_estimator(DATA.model, DATA.X[0], DATA.y[0], ax=ax)
    with pytest.raises(ValueError, match="no sequence_col"):
        StateDisplay.from_estimator(*regimes(np.arange(5)), sequence=1, ax=ax)
    with pytest.raises(ValueError, match="cell of a grid"):
        StateDisplay.from_estimator(model, FRAME, LABELS, ax=Figure().add_axes((0, 0, 1, 1)))


def test_weights_are_contrasts_with_the_tables_intervals(model, ax):
    display = CoefficientDisplay.from_estimator(model, FRAME, LABELS, ax=ax)
    table = pd.DataFrame(model.coef_table(FRAME, LABELS))
    weights = np.dstack([model.emission_intercept_, model.emission_coef_])
    for code, (panel, label) in enumerate(zip(display.axes_, ["rest", "walk"], strict=True), 1):
        x, heights = display.points_[label].get_offsets().T
        np.testing.assert_allclose(heights, (weights[:, code] - weights[:, 0]).ravel())
        assert x.round().tolist() == [0, 1, 2] * 2 and (x[:3] < x[3:]).all()
        colors = display.points_[label].get_edgecolors()[:, :3]
        np.testing.assert_array_equal(colors, state_colors(2).repeat(3, axis=0))
        limits = table[table["target"] == label][["lower", "upper"]]
        segments = np.array(display.intervals_[label].get_segments())
        np.testing.assert_allclose(segments[..., 1], limits)
        assert panel.get_title() == label
        assert tick_labels(panel.xaxis) == ["intercept", "light", "noise"]
    assert display.axes_[0].get_ylabel() == "log-odds against eat"

    some = CoefficientDisplay(table, features=["noise", "light"]).plot(ax)
    x, heights = some.points_["rest"].get_offsets().T
    assert x.round().tolist() == [1, 0] * 2
    assert tick_labels(some.axes_[0].xaxis) == ["noise", "light"]
    np.testing.assert_allclose(heights, (weights[:, 1, 1:] - weights[:, 0, 1:]).ravel())
    with pytest.raises(ValueError, match="some of"):
        CoefficientDisplay(table, features=["day"]).plot(ax)

    moves = CoefficientDisplay(table, part="transition").plot(ax)
    leaving = model.transition_coef_[0, 1] - model.transition_coef_[0, 0]
    np.testing.assert_allclose(moves.points_[1].get_offsets()[1:, 1], leaving)
    assert [panel.get_title() for panel in moves.axes_] == ["into state 0", "into state 1"]
    (start,) = CoefficientDisplay(table, part="start").plot(ax).points_[None].get_offsets()
    assert start[1] == pytest.approx(np.diff(model.start_intercept_).item())


@pytest.mark.parametrize("kind", [ConditionalHMMClassifier, ConditionalHMMRegressor])
def test_without_data_the_same_weights_have_no_intervals(kind, ax):
    mask = [[1, 1, 0], [1, 0, 1], [1, 1, 1]]
    model = kind(3, transition_mask=mask, n_init=1, tol=1e-2, random_state=0)
    y = DATA.y if kind is ConditionalHMMClassifier else DATA.y + DATA.X[::-1, :, 0]
    table = model.fit(DATA.X, y).coef_table(DATA.X, y)
    display = CoefficientDisplay.from_estimator(model, part="transition", ax=ax)
    for name, column in display.table.items():
        np.testing.assert_array_equal(column, table[name])
    points = display.points_[2]
    np.testing.assert_array_equal(points.get_facecolors(), points.get_edgecolors())
    assert not np.ptp(display.intervals_[2].get_segments(), axis=1).any()


def test_weights_in_very_different_units_get_a_logarithmic_axis():
    y = FRAME["light"] + FRAME["noise"] + np.random.default_rng(0).normal(1, size=400)
    for unit, scale in (1, "linear"), (1e-4, "symlog"):
        X = FRAME[["light", "noise"]] * [1, unit]
        model, ax = ConditionalHMMRegressor(1).fit(X, y), Figure().subplots()
        assert (
            CoefficientDisplay.from_estimator(model, X, y, ax=ax).axes_[0].get_yscale() == scale
        )


def test_an_unidentified_weight_is_hollow_and_does_not_set_the_scale(ax):
    X = FRAME[["light", "noise"]].assign(twin=FRAME["noise"])
    y = 2 * X["light"] + 1e3 * X["noise"] + np.random.default_rng(0).normal(size=400)
    pipeline = make_pipeline(StandardScaler(), ConditionalHMMRegressor(1, alpha=0)).fit(X, y)
    display = CoefficientDisplay.from_estimator(pipeline, X, y, ax=ax)
    assert tick_labels(ax.xaxis) == ["intercept", "light", "noise", "twin"]
    is_hollow = (display.points_["y"].get_facecolors() == 1).all(axis=1)
    assert is_hollow.tolist() == [False, False, True, True]
    assert 2 < ax.get_ylim()[1] < 400
    with pytest.raises(ValueError, match="no transition weights"):
        CoefficientDisplay.from_estimator(pipeline, X, y, part="transition", ax=ax)


def test_moves_follow_the_formula_averaged_over_other_inputs(ax):
    X = DATA.X[:2]
    display = TransitionDisplay.from_estimator(DATA.model, X, feature=1, ax=ax)
    values, heights = display.lines_[1, 0].get_data()
    intercept, coef = (
        DATA.parameters[name][1, 0] - DATA.parameters[name][1, 1]
        for name in ("transition_intercept", "transition_coef")
    )
    logits = intercept + coef[0] * X[..., 0].ravel() + coef[1] * values[:, None]
    np.testing.assert_allclose(heights, expit(logits).mean(axis=1))
    assert (values[0], values[-1]) == (X[..., 1].min(), X[..., 1].max())
    np.testing.assert_array_equal(display.lines_[1, 0].get_color(), state_colors(2)[0])
    assert display.lines_[1, 0].axes.get_title() == "from state 1"
    moves = TransitionDisplay.from_estimator(DATA.model, X, feature=1, staying=False, ax=ax)
    highest = max(line.get_ydata().max() for line in moves.lines_.values())
    assert set(moves.lines_) == {(0, 1), (1, 0)}
    assert highest < moves.axes_[0].get_ylim()[1] < 1.1 * highest


def test_the_input_varies_before_a_pipelines_transformers(ax):
    X = FRAME[["animal", "day"]]
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["animal"]), remainder="passthrough"
    ).set_output(transform="pandas")
    coef = np.zeros((2, 2, 4))
    coef[0, 1] = -2, -1, 0, 1
    model = ConditionalHMMClassifier.from_parameters(
        columns.fit_transform(X),
        time_col="remainder__day",
        transition_coef=coef,
        emission_intercept=np.eye(2),
        transition_mask=[[1, 1], [0, 1]],
    )
    pipeline = make_pipeline(columns, model)
    display = TransitionDisplay.from_estimator(pipeline, X, feature="animal", ax=ax)
    assert set(display.lines_) == {(0, 0), (0, 1), (1, 1)}
    assert display.values.tolist() == list("abcd")
    np.testing.assert_allclose(display.lines_[0, 1].get_ydata(), expit(coef[0, 1]))
    assert display.axes_[0].get_xlabel() == "animal"
    assert StateDisplay.from_estimator(pipeline, X[:9], [0] * 9, ax=ax).time_name == "day"
    with pytest.raises(ValueError, match="one column"):
        TransitionDisplay.from_estimator(pipeline, X, feature=[0, 1], ax=ax)
    with pytest.raises(ValueError, match="some of 0 to 1"):
        TransitionDisplay.from_estimator(pipeline, X, feature=0, states=[2], ax=ax)


def test_panels_and_legend_of_many_states_fit_and_do_not_overlap():
    data = make_conditional_hmm(1, 20, n_components=20, random_state=0)
    display = TransitionDisplay.from_estimator(data.model, data.X, feature=0, states=range(5))
    plt.close(display.figure_)
    display.figure_.draw_without_rendering()
    boxes = [artist.get_tightbbox() for artist in (*display.axes_, display.legend_)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 6
    assert all(display.figure_.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert [bool(panel.get_xlabel()) for panel in display.axes_] == [0, 0, 1, 1, 1]
