"""Ten EM iterations through `fit`, from the same start, and the calls that follow."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from benchmarks.timing import best_time, ratio, row, size, times
from skhmmgmm import GaussianMixtureEM
from skhmmgmm.datasets import make_gaussian_mixture

TYPES = "full", "tied", "diag", "spherical"
# Rows, features, components, the type with a goal of its own, and that goal.
SHAPES = [
    (1_000_000, 2, 8, "full", 60),
    (200_000, 16, 16, "full", 15),
    (50_000, 64, 16, "full", 7),
    (200_000, 32, 64, "diag", 12),
    (100_000, 128, 32, "diag", 4),
    (400, 2, 3, "full", 5),
]


def label(n_rows, d, count, kind):
    return f"{size(n_rows)} x {d}, K={count}, {kind}"


def twins(n_rows, d, count, kind, dtype=np.float64, n_iterations=10):
    """Return overlapping clusters, and both estimators set to take the same steps."""
    X = make_gaussian_mixture(
        n_rows, n_components=count, n_features=d, separation=3, random_state=0
    ).X.astype(dtype)
    identity = {
        "full": np.tile(np.eye(d), (count, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((count, d)),
        "spherical": np.ones(count),
    }
    options = {
        "covariance_type": kind,
        "weights_init": np.full(count, 1 / count),
        "means_init": X[:count] / 2,
        "precisions_init": identity[kind].astype(dtype),
        "max_iter": n_iterations,
        "tol": 0,
        "reg_covar": 1e-6,
    }
    return (
        X,
        GaussianMixtureEM(count, accelerate=False, **options),
        GaussianMixture(count, **options),
    )


def fit_times(X, ours, peer):
    def check(own, theirs):
        assert_allclose(own.means_, theirs.means_, atol=1e-7 if X.itemsize == 8 else 2e-2)

    return ratio(lambda: ours.fit(X), lambda: peer.fit(X), check)


def call_ratio(X, ours, peer, method, *args):
    def check(own, theirs):
        if method == "predict":
            assert (own == theirs).mean() > 0.99
        elif method != "sample":  # draws differ
            assert_allclose(own, theirs, rtol=1e-3, atol=2e-2)

    args = args or (X,)
    our_time, peer_time = ratio(
        lambda: getattr(ours, method)(*args), lambda: getattr(peer, method)(*args), check
    )
    return times(peer_time / our_time)


def compared(shape, kind, goal):
    X, ours, peer = twins(*shape, kind)
    result = row(label(*shape, kind), "scikit-learn", *fit_times(X, ours, peer), goal)
    for method in "predict", "predict_proba", "score_samples":
        result[f"`{method}`"] = call_ratio(X, ours, peer, method)
    return result


def mixture_iterations():
    for *shape, main_kind, goal in SHAPES:
        yield compared(shape, main_kind, goal)
    for *shape, _, _ in SHAPES:
        for kind in "tied", "spherical":
            yield compared(shape, kind, 4)


def mixture_random_shapes(seed=2027):
    random = np.random.default_rng(seed)
    for kind in TYPES * 2:
        d, count = np.exp(random.uniform(np.log([1, 2]), np.log([100, 50]))).astype(int)
        work = count * d * (d / 8 + 1 if kind == "full" else 1)
        n_rows = int(np.exp(random.uniform(np.log(2000), np.log(min(2e6, 6e7 / work)))))
        yield compared((n_rows, int(d), int(count)), kind, 4)


def mixture_pomegranate():
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    for *shape, kind, _ in SHAPES:
        X, ours, _ = twins(*shape, kind)
        tensor, unit = torch.from_numpy(X), np.linalg.inv if kind == "full" else np.reciprocal

        def peer(ours=ours, kind=kind, tensor=tensor, unit=unit):
            starts = zip(ours.means_init, unit(ours.precisions_init), strict=True)
            parts = [Normal(*map(torch.tensor, own), covariance_type=kind) for own in starts]
            model = GeneralMixtureModel(parts, priors=torch.tensor(ours.weights_init))
            for _ in range(ours.max_iter):
                model.summarize(tensor)
                model.from_summaries()
            return np.array([part.means.numpy() for part in parts])

        def check(own, means):
            assert_allclose(own.means_, means, atol=1e-2)

        pair = ratio(lambda ours=ours, X=X: ours.fit(X), peer, check)
        yield row(label(*shape, kind), "pomegranate", *pair)


def mixture_interfaces():
    """Give each method's ratio to scikit-learn, by size, precision and interface."""
    for n_rows in 300, 100_000:
        for interface, dtype in (
            ("array", np.float64),
            ("array", np.float32),
            ("DataFrame", np.float64),
            ("Pipeline", np.float64),
        ):
            X, ours, peer = twins(n_rows, 6, 5, "full", dtype)
            result = {"Input": f"{size(n_rows)} x 6, {interface}, {dtype.__name__}"}
            data = X if interface == "array" else pd.DataFrame(X).add_prefix("x")
            outer = [make_pipeline(m) if interface == "Pipeline" else m for m in (ours, peer)]
            for method in "fit_predict", "predict", "predict_proba", "score_samples", "score":
                result[f"`{method}`"] = call_ratio(data, *outer, method)
            is_direct = interface != "Pipeline"
            result["`bic`, `aic`"] = call_ratio(data, ours, peer, "bic") if is_direct else ""
            result["`sample`"] = (
                call_ratio(X, ours, peer, "sample", n_rows) if is_direct else ""
            )
            yield result


def mixture_float32():
    for *shape, kind, _ in SHAPES:
        pair = []
        for dtype in np.float32, np.float64:
            X, ours, _ = twins(*shape, kind, dtype)
            ours.fit(X)
            pair.append(best_time(partial(ours.fit, X))[0])
        yield row(label(*shape, kind), "our float64", *pair, goal=1)
