"""Mixtures as users call them: default fits, the search, missing values and streams."""

from itertools import product
from unittest.mock import patch

import numpy as np
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.mixture import GaussianMixture

from benchmarks.data import read
from benchmarks.mixture_steps import TYPES, label, twins
from benchmarks.timing import best_time, duration, ratio, row, times
from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer
from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData as Data
from skhmmgmm.datasets import make_gaussian_mixture


def gvhd():
    return read("gvhd.csv").drop(columns="sample").to_numpy(float)


def default_fit(work, X, count, kind, goal):
    ours = GaussianMixtureEM(count, covariance_type=kind, random_state=0)
    peer = GaussianMixture(count, covariance_type=kind, random_state=0)
    peer.fit(X[:1000])
    result = row(work, "scikit-learn", *ratio(lambda: ours.fit(X), lambda: peer.fit(X)), goal)
    return result | {
        "Our gain in log-likelihood": f"{(ours.score(X) - peer.score(X)) * len(X):,.1f}"
    }


def simulated_default_fit(n_rows, d, count, kind, separation):
    X = make_gaussian_mixture(
        n_rows,
        n_components=count,
        n_features=d,
        covariance_type=kind,
        separation=separation,
        random_state=1,
    ).X
    work = f"{label(n_rows, d, count, kind)}, means {separation} sd apart"
    return default_fit(work, X, count, kind, 2)


def mixture_default_fits():
    for shape, separation in product(
        [
            (100_000, 2, 3, "full"),
            (100_000, 8, 8, "full"),
            (1_000_000, 2, 8, "full"),
            (200_000, 16, 16, "full"),
            (100_000, 10, 6, "tied"),
            (200_000, 32, 64, "diag"),
            (100_000, 64, 10, "spherical"),
        ],
        (4, 12),
    ):
        yield simulated_default_fit(*shape, separation)
    yield default_fit("gvhd, 15,892 x 4, K=5, full", gvhd(), 5, "full", None)
    yield default_fit("iris, 150 x 4, K=3, full", load_iris().data, 3, "full", None)


def mixture_acceleration():
    """Count the passes until a run is within 1e-6 a row of where it ends."""
    X = gvhd()
    for count in 3, 5, 8, 12:
        totals = {}
        for accelerate, seed in product((False, True), range(5)):
            means = X[np.random.default_rng(seed).choice(len(X), count)]
            model = GaussianMixtureEM(
                count, means_init=means, accelerate=accelerate, tol=1e-6, max_iter=10_000
            )
            totals[accelerate] = totals.get(accelerate, 0) + count_passes(model, X)
        yield {
            "Work": f"gvhd, K={count}, full, five starts",
            "Plain passes": totals[False],
            "Accelerated passes": totals[True],
            "Ratio": times(totals[False] / totals[True]),
        }


def count_passes(model, X):
    with patch.object(Data, "statistics", autospec=True, side_effect=Data.statistics) as spy:
        model.fit(X)
    return spy.call_count


def mixture_features():
    X, ours = gvhd(), GaussianMixtureIC(random_state=0)

    def grid():
        fits = (
            GaussianMixture(count, covariance_type=kind, random_state=0).fit(X)
            for kind, count in product(TYPES, range(1, 10))
        )
        return min(fit.bic(X) for fit in fits)

    def no_worse(own, theirs):
        assert own <= theirs

    pair = ratio(lambda: ours.fit(X).bic(X), grid, no_worse)
    yield row("`GaussianMixtureIC`, gvhd, 36 candidates", "scikit-learn", *pair, 10)

    X, model, _ = twins(100_000, 16, 8, "full")
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    pair = ratio(lambda: model.fit(holed), lambda: model.fit(X))
    work = f"ten iterations, {label(100_000, 16, 8, 'full')}, 10% missing"
    yield row(work, "our complete data", *pair, 0.1)

    def stream():
        model = GaussianMixtureEM(8, random_state=0)
        for batch in np.split(X, 100):
            model.partial_fit(batch)

    pair = ratio(stream, lambda: GaussianMixture(8, random_state=0).fit(X))
    yield row(
        "`partial_fit`, the same complete rows in 100 batches", "scikit-learn `fit`", *pair
    )


def mixture_imputation():
    """Hide 15% of the cells; the error is the root mean square, in standard deviations."""
    for name, X in ("gvhd", gvhd()), ("breast cancer", load_breast_cancer().data):
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        hidden = np.random.default_rng(0).random(X.shape) < 0.15
        holed = np.where(hidden, np.nan, X)
        for title, imputer in {
            "`GaussianMixtureImputer()`": GaussianMixtureImputer(),
            "with `GaussianMixtureEM(5)`": GaussianMixtureImputer(
                GaussianMixtureEM(5), random_state=0
            ),
            "with `GaussianMixtureIC()`": GaussianMixtureImputer(
                GaussianMixtureIC(), random_state=0
            ),
            "`IterativeImputer()`": IterativeImputer(random_state=0),
            "`KNNImputer()`": KNNImputer(),
        }.items():
            imputer.fit_transform(holed[:200, :3])
            seconds, filled = best_time(lambda i=imputer, X=holed: i.fit_transform(X))
            yield {
                "Data": f"{name}, {len(X):,} x {X.shape[1]}",
                "Imputer": title,
                "Error": f"{np.sqrt(np.mean((filled - X)[hidden] ** 2)):.3f}",
                "Time": duration(seconds),
            }
