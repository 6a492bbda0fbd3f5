"""Choosing the number of components and the covariance type."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from skhmmgmm import GaussianMixtureIC
from skhmmgmm.datasets import make_gaussian_mixture

largest_wins = pytest.mark.filterwarnings("ignore:The largest size tried")


def test_iris_gets_mclusts_model():
    X = load_iris().data
    search = GaussianMixtureIC(random_state=0).fit(X)
    assert search.best_params_ == {"n_components": 2, "covariance_type": "full"}
    assert_allclose(search.bic(X), 574.02, atol=0.005)
    results = pd.DataFrame(search.results_)
    assert len(results) == 36
    assert results["rank"].idxmin() == search.best_index_
    assert_allclose(results.bic[~results.degenerate].min(), search.bic(X))
    assert_array_equal(search.predict(X), search.best_estimator_.predict(X))
    threaded = GaussianMixtureIC(n_jobs=2, random_state=0).fit(X)
    assert_array_equal(threaded.results_["bic"], results.bic)


def test_the_true_model_is_found(kind):
    X = make_gaussian_mixture(6000, n_features=4, covariance_type=kind, random_state=0).X
    search = GaussianMixtureIC(5, random_state=0).fit(X)
    assert search.best_params_ == {"n_components": 3, "covariance_type": kind}


@largest_wins
def test_icl_counts_overlap_against_a_model(device):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 1)) + 2.5 * random.integers(2, size=(3000, 1))
    searches = {
        criterion: GaussianMixtureIC(
            2, covariance_type="tied", criterion=criterion, device=device, random_state=0
        ).fit(X)
        for criterion in ("aic", "icl")
    }
    two = searches["aic"].best_estimator_
    assert two.n_components == 2
    assert searches["icl"].best_params_["n_components"] == 1
    assert_allclose(searches["aic"].results_["aic"][1], two.aic(X))
    icl = two.bic(X) + 2 * entr(two.predict_proba(X)).sum()
    assert_allclose(searches["icl"].results_["icl"][1], icl, rtol=0.02)


@pytest.mark.parametrize(("spread", "unit"), [(1, 1), (2, 1e-6), (5, 2.54), (0.7, 1e6)])
@pytest.mark.parametrize("d", [1, 2])
def test_rounded_values_of_one_gaussian_are_one_component(spread, unit, d):
    X = np.random.default_rng(0).normal(10, spread, (1000, d)).round() * unit
    assert GaussianMixtureIC(5, random_state=0).fit(X).best_params_["n_components"] == 1


def test_two_equal_rows_are_no_point_mass():
    X = np.r_[np.random.default_rng(0).normal(size=(100, 2)), [[6.0, 6.0]] * 2]
    search = GaussianMixtureIC(2, covariance_type="full", random_state=0).fit(X)
    assert not search.best_estimator_.degenerate_.any()


@largest_wins
def test_gvhd_beats_scikit_learns_grid(shared):
    X = shared("gvhd.csv").drop(columns="sample")
    # The least BIC of GaussianMixture(random_state=0) over the same grid.
    assert GaussianMixtureIC(random_state=0).fit(X).bic(X) < 754_734


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "hqc"}, "criterion must be one of"),
        ({"weight_type": "survey"}, "weight_type must be one of"),
        ({"n_components": []}, "is empty"),
        ({"covariance_type": ["round"]}, "covariance_type must be one of"),
        ({"n_components": [50]}, "n_samples >= n_components"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixtureIC(**options).fit(np.eye(5))


@pytest.mark.parametrize("seed", range(3))
def test_five_rows_that_lie_nearly_flat_are_no_cluster(shared, seed):
    X = shared("cholesterol.csv")
    assert GaussianMixtureIC(random_state=seed).fit(X).best_params_["n_components"] == 1


def test_five_rows_far_from_the_rest_are_a_cluster():
    X = np.random.default_rng(0).normal(size=(105, 3))
    X[100:] = X[100:] * 5 + 40
    labels = GaussianMixtureIC(covariance_type="full", random_state=0).fit_predict(X)
    assert labels.tolist() == [0] * 100 + [1] * 5


def test_noise_and_filled_gaps_do_not_hide_the_rounding():
    random = np.random.default_rng(0)
    before, after = random.normal(70, 0.1, (2, 1000, 1)).round(1)
    filled = random.normal(0, 1.5, (1000, 1)).round()
    filled[:3] = filled.mean()
    for X in after - before, filled:
        assert GaussianMixtureIC(random_state=0).fit(X).best_params_["n_components"] == 1


@pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.DegenerateWarning")
@pytest.mark.parametrize("share", [0, 0.03])
def test_a_column_that_hardly_varies_changes_no_cluster(share):
    random = np.random.default_rng(0)
    labels = np.arange(500) >= 300
    X = np.c_[random.normal(size=(500, 3)) + 6 * labels[:, None], random.random(500) < share]
    assert_array_equal(GaussianMixtureIC(4, random_state=0).fit_predict(X), labels)


def test_shares_are_refused_as_frequencies():
    X, shares = load_iris().data, np.full(150, 1 / 150)
    search = GaussianMixtureIC(1, weight_type="frequency").fit(X)
    for method in search.fit, search.bic, search.aic:
        with pytest.raises(ValueError, match="sums to 1"):
            method(X, sample_weight=shares)


@pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.DegenerateWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_column_of_totals_changes_no_cluster(dtype):
    labels = np.arange(500) >= 300
    X = np.random.default_rng(0).normal(size=(500, 2)) + 9 * labels[:, None] * [1, 0]
    X = np.c_[X, X.sum(axis=1)].astype(dtype)
    assert_array_equal(GaussianMixtureIC(4, random_state=0).fit_predict(X), labels)


def test_a_win_of_the_largest_size_is_announced():
    X = make_gaussian_mixture(300, separation=8, random_state=0).X
    with pytest.warns(ConvergenceWarning, match="largest size tried, 2 components"):
        GaussianMixtureIC(2, random_state=0).fit(X)
    GaussianMixtureIC([2], random_state=0).fit(X)  # only the type was to be chosen
