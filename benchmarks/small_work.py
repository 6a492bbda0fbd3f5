"""One-row calls, live steps, and what a new process pays."""

import os
import subprocess
import sys
import tempfile

import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from benchmarks.timing import duration, ratio, row
from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor, GaussianMixtureEM
from skhmmgmm.datasets import make_conditional_hmm


def one_row():
    data = make_conditional_hmm(1, 1000, n_features=4, random_state=0)
    X, y = data.X[0], data.y[0]
    for ours, peer in (
        (GaussianMixtureEM(3), GaussianMixture(3)),
        (ConditionalHMMClassifier(), LogisticRegression()),
        (ConditionalHMMRegressor(), LinearRegression()),
    ):
        for interface in "array", "DataFrame", "Pipeline":
            table = X if interface == "array" else pd.DataFrame(X).add_prefix("x")
            own, twin = (
                make_pipeline(m) if interface == "Pipeline" else m for m in (ours, peer)
            )
            own.fit(table, y), twin.fit(table, y)
            pair = ratio(
                lambda m=own, x=table[:1]: m.predict(x),
                lambda m=twin, x=table[:1]: m.predict(x),
            )
            work = f"`{type(ours).__name__}.predict`, {interface}"
            yield row(work, f"`{type(peer).__name__}`", *pair, 1)

    stream, peer = data.model.stream(), LogisticRegression().fit(X, y)
    pair = ratio(
        lambda: (stream.predict_proba(X[0]), stream.update(X[0], 1)),
        lambda: peer.predict_proba(X[:1]),
    )
    yield row("a stream's step", "`LogisticRegression.predict_proba`", *pair)


FIRST_FIT = """
import time, numpy as np, sklearn.linear_model, sklearn.mixture
X = np.random.default_rng(0).normal(size=(10, 100, 2))
y = X[..., 0] + np.random.default_rng(1).normal(size=(10, 100))
began = time.perf_counter()
from skhmmgmm import *
{}
print(time.perf_counter() - began)
"""


def start_up():
    """Time the import and a small fit in a new process, beyond importing scikit-learn."""
    for fit in (
        "GaussianMixtureEM(2).fit(X[0])",
        "GaussianMixtureEM(2, covariance_type='diag').fit(X[0])",
        "ConditionalHMMClassifier().fit(X, y > 0)",
        "ConditionalHMMRegressor().fit(X, y)",
    ):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-W", "ignore", "-c", FIRST_FIT.format(fit)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            first, later = (
                duration(float(subprocess.check_output(command, env=environment)))
                for _ in range(2)
            )
        yield {
            "Fit": f"`{fit.split('.fit')[0]}`",
            "First ever (goal 10 s)": first,
            "Later (goal 1 s)": later,
        }
