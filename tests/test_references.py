"""Default starts reach the published optima, from every seed.

The figures are those of mclust, seqHMM, LMest, depmixS4, dynamax, Stata, and Zucchini
and MacDonald (2009), less their rounding.
"""

import numpy as np
import pytest
import studies
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from skhmmgmm import GaussianMixtureEM

SEEDS = range(10)


def optima(model, X, y, seeds=SEEDS):
    return np.array([model.set_params(random_state=s).fit(X, y).log_likelihood_ for s in seeds])


@pytest.mark.parametrize(
    ("name", "kind", "count", "published"),
    [
        ("iris", "full", 2, -214.3548),
        ("iris", "full", 3, -180.1856),
        ("iris", "tied", 3, -256.3541),
        ("diabetes", "full", 3, -2295.119),
        ("thyroid", "diag", 3, -2303.023),
        ("acidity", "tied", 2, -185.9494),
        ("acidity", "full", 3, -178.785),
        ("banknote", "full", 2, -718.397),
    ],
)
def test_mixtures(name, kind, count, published, shared):
    X = load_iris().data if name == "iris" else shared(f"{name}.csv").select_dtypes("number")
    for seed in SEEDS:
        model = GaussianMixtureEM(count, covariance_type=kind, random_state=seed).fit(X)
        assert model.score(X) * len(X) >= published


def test_cholesterol_with_its_gaps(shared, device):
    X = shared("cholesterol.csv")
    model = GaussianMixtureEM(device=device).fit(X)
    assert_allclose(model.score(X) * len(X), -376.91547, atol=1e-4)
    assert_allclose(model.means_[0], [253.9286, 230.6429, 222.2371], atol=0.01)
    assert_allclose(model.covariances_[0, 2, 2], 1952.2182, atol=1)


# With alpha=0, the best fits separate a state's seasons, and may never come to rest.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_seattle():
    assert_allclose(optima(*studies.seattle(1), [0]), -1327.87, atol=0.005)
    assert optima(*studies.seattle(2)).min() >= -1213.3


@pytest.mark.parametrize(
    ("study", "arguments", "published", "seeds"),
    [
        (studies.ibl, (), -1964.35, SEEDS),
        (studies.ibl, ("ibl_37mice.csv.gz",), -72_727.75, [0]),
        (studies.psid, (), -6782.135, range(3)),
        (studies.speed, (False,), -88.735, SEEDS),
        (studies.speed, (True,), -44.25, SEEDS),
        (studies.earthquakes, (2,), -341.87871, SEEDS),
        (studies.earthquakes, (3,), -328.52749, SEEDS),
    ],
)
def test_hidden_markov_models(study, arguments, published, seeds, shared):
    found = optima(*study(shared, *arguments), seeds)
    assert published <= found.min() <= found.max() < published + 0.1


def test_biofam_escapes_the_published_local_optimum(shared):
    assert (optima(*studies.biofam(shared)) > -13_900).sum() >= 9


def test_earthquake_rates(shared, device):
    model, X, y = studies.earthquakes(shared, 2)
    model.set_params(device=device, n_init=4, random_state=0).fit(X, y)
    assert_allclose(np.exp(model.emission_intercept_.ravel()), [15.421, 26.018], atol=2e-3)


def test_fedfunds():
    found = optima(*studies.fedfunds())
    assert -264.71069 <= found.min() <= found.max() < -264.61069


def test_fedfunds_regimes(device):
    model, X, y = studies.fedfunds()
    model.set_params(start="stationary", device=device, n_init=4, random_state=0).fit(X, y)
    assert_allclose(model.log_likelihood_, -264.71069, atol=2e-5)
    assert_allclose(model.emission_intercept_.ravel(), [-0.0989, 0.7245], atol=5e-4)
    assert_allclose(model.emission_coef_.ravel(), [1.0612, 0.7631], atol=2e-4)
    assert_allclose(np.sqrt(model.emission_covariance_), 0.6916, atol=1e-4)
