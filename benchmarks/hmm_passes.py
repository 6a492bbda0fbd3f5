"""An HMM with no inputs beside hmmlearn: one pass, and whole calls."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from hmmlearn import hmm
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from benchmarks.timing import best_time, duration, ratio, row, size, times
from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor
from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._data.table import Table
from skhmmgmm.datasets import make_conditional_hmm


def twins(family, n_states, n_sequences, n_steps, as_frame=False):
    """Return the same model in both packages, with X and y drawn from it."""
    random = np.random.default_rng(0)
    moves = 0.8 * np.eye(n_states) + 0.2 * random.dirichlet(np.ones(n_states), n_states)
    X, options = np.empty((n_sequences, n_steps, 0)), {}
    if as_frame:
        ids, steps = np.indices((n_sequences, n_steps)).reshape(2, -1)
        X = pd.DataFrame({"id": ids, "step": steps})
        options = {"sequence_col": "id", "time_col": "step"}
    settings = {"implementation": "scaling", "init_params": "", "n_iter": 1}
    levels = 1.0 + 2 * np.arange(n_states)[:, None]
    if family == "categorical":
        peer = hmm.CategoricalHMM(n_states, n_features=8, **settings)
        peer.emissionprob_ = random.dirichlet(np.ones(8), n_states)
        options["emission_intercept"] = np.log(peer.emissionprob_)
    elif family == "gaussian":
        peer = hmm.GaussianHMM(n_states, **settings)
        peer.means_, peer.covars_ = levels, np.ones((n_states, 1))
        options |= {"emission_intercept": levels, "covariance_type": "diag"}
        options["emission_covariance"] = np.ones((n_states, 1))
    else:
        peer = hmm.PoissonHMM(n_states, **settings)
        peer.lambdas_ = levels
        options |= {"emission_intercept": np.log(levels), "family": family}
    peer.startprob_, peer.transmat_ = np.full(n_states, 1 / n_states), moves
    kind = ConditionalHMMClassifier if family == "categorical" else ConditionalHMMRegressor
    ours = kind.from_parameters(X, transition_intercept=np.log(moves), **options)
    return ours, peer, X, ours.sample(X, random_state=0)[0]


def compared(family, n_states, n_sequences, n_steps, goal, as_frame=False):
    ours, peer, X, y = twins(family, n_states, n_sequences, n_steps, as_frame)
    flat = y.reshape(-1, 1), [n_steps] * n_sequences

    def same(own, theirs):
        assert_allclose(np.ravel(own), np.ravel(theirs), rtol=1e-9, atol=1e-7)

    def alike(own, theirs):  # paths may tie
        assert (own.ravel() == theirs).mean() > 0.97

    calls = {
        "`state_proba`": ratio(
            lambda: ours.state_proba(X, y, kind="smoothed"),
            lambda: peer.predict_proba(*flat),
            same,
        ),
        "`decode`": ratio(lambda: ours.decode(X, y), lambda: peer.predict(*flat), alike),
        "`log_likelihood`": ratio(
            lambda: ours.log_likelihood(X, y), lambda: peer.score(*flat), same
        ),
    }
    # The E step alone is timed on both sides; it is all but the whole of an iteration.
    data, fitted = (
        NumpyHMMData(ours._reader().sequences(Table(X, stacks=True), y)),
        ours._fitted().core,
    )
    passes = ratio(
        lambda: data.statistics(*fitted).log_likelihood,
        lambda: peer._do_estep(*flat)[1],
        same,
    )
    work = f"{family}, K={n_states}, {size(n_sequences)} x {size(n_steps)}"
    result = row(work + ", DataFrame" * as_frame, "hmmlearn", *passes, goal)
    return result | {name: times(theirs / own) for name, (own, theirs) in calls.items()}


def hmm_passes():
    for n_states in 2, 4, 8, 16, 32:
        n_rows = 1_000_000 if n_states < 16 else 200_000
        yield compared("categorical", n_states, 1, n_rows, 5)
        yield compared("categorical", n_states, n_rows // 100, 100, 5)
    yield compared("categorical", 4, 1, 1_000_000, 5, as_frame=True)
    yield compared("categorical", 4, 1000, 1000, 5, as_frame=True)
    yield compared("categorical", 3, 1, 300, 2)
    for family in "gaussian", "poisson":
        for n_states, *shape in (2, 1, 1_000_000), (4, 1000, 1000), (16, 1, 200_000):
            yield compared(family, n_states, *shape, 3)
        yield compared(family, 3, 1, 300, 2)


def hmm_random_shapes(seed=2027):
    random = np.random.default_rng(seed)
    for family in ("categorical", "categorical", "gaussian", "poisson") * 2:
        n_states, n_rows = np.exp(random.uniform(np.log([2, 5e3]), np.log([33, 5e5])))
        n_steps = int(np.exp(random.uniform(np.log(10), np.log(n_rows))))
        goal = 5 if family == "categorical" else 3
        yield compared(family, int(n_states), int(n_rows / n_steps), n_steps, goal)


def hmm_interfaces():
    """Time every method of both HMMs. No peer takes inputs on transitions and emissions."""
    columns = {}
    for n_sequences, interface in product(
        (2, 1000), ("array", "float32", "DataFrame", "Pipeline")
    ):
        data = make_conditional_hmm(n_sequences, 100, n_components=3, random_state=0)
        X, y, layout = data.X.astype("f4" if interface == "float32" else "f8"), data.y, {}
        if interface in ("DataFrame", "Pipeline"):
            ids, steps = np.indices(y.shape).reshape(2, -1)
            X = pd.DataFrame(X.reshape(-1, 2), columns=["a", "b"]).assign(id=ids, step=steps)
            y, layout = y.ravel(), {"sequence_col": "id", "time_col": "step"}
        outcomes = y + np.random.default_rng(0).normal(scale=0.3, size=y.shape)
        columns[f"{size(y.size)} rows, {interface}"] = {
            f"{name} `{method}`": seconds
            for name, kind, target in (
                ("classifier", ConditionalHMMClassifier, y),
                ("regressor", ConditionalHMMRegressor, outcomes),
            )
            for method, seconds in method_times(
                kind(3, n_init=1, tol=1e-4, random_state=0, **layout), X, target, interface
            )
        }
    for method in next(iter(columns.values())):
        yield {"Method": method} | {name: own.get(method, "") for name, own in columns.items()}


def method_times(model, X, y, interface):
    if interface == "Pipeline":
        model = make_pipeline(model)
    calls = {name: {"y": y} for name in ("fit", "predict", "predict_proba", "score")}
    calls |= {
        name: {"y": y} for name in ("log_likelihood", "bic", "decode", "predict_interval")
    }
    calls |= {"state_proba": {"y": y, "kind": "smoothed"}, "coef_table": {"y": y}}
    calls |= {
        name: {} for name in ("transition_proba", "emission_proba", "emission_mean", "sample")
    }
    for method, options in calls.items():
        if hasattr(model, method):
            call = partial(getattr(model, method), X, **options)
            if y.size < 1000:  # compiles
                call()
            yield method, duration(best_time(call, 0.1)[0])
