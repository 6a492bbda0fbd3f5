"""Working memory and time at 200,000 and at 2,000,000 rows, for doc/limits.md."""

import timeit
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from skhmmgmm import (
    ConditionalHMMClassifier,
    ConditionalHMMRegressor,
    GaussianMixtureEM,
    GaussianMixtureImputer,
)
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture

THREE_STEPS = {"n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0}


def calls(n_rows):
    """Return each call to measure, by name; the fits come before what needs them."""
    random = np.random.default_rng(0)
    data = make_conditional_hmm(
        n_rows // 1000, 1000, n_components=4, n_classes=3, n_features=3, random_state=0
    )
    X = np.c_[*np.divmod(np.arange(n_rows), 1000), data.X.reshape(n_rows, 3)]
    y, z = data.y.ravel(), data.states.ravel() + random.normal(size=n_rows)
    shuffle, frame = random.permutation(n_rows), pd.DataFrame(X).astype({0: int, 1: int})
    shuffled = X[shuffle], y[shuffle]
    rows = make_gaussian_mixture(n_rows, n_components=8, n_features=8, random_state=0).X
    holed = np.where(random.random(rows.shape) < 0.02, np.nan, rows)

    labels = ConditionalHMMClassifier(4, sequence_col=0, time_col=1, **THREE_STEPS)
    levels = ConditionalHMMRegressor(4, sequence_col=0, time_col=1, **THREE_STEPS)
    mixture = GaussianMixtureEM(8, **THREE_STEPS)
    imputer = GaussianMixtureImputer(mixture).fit(holed[:5000])
    return {
        "classifier fit": lambda: labels.fit(X, y),
        "predict_proba": lambda: labels.predict_proba(X, y),
        "predict_proba, shuffled": lambda: labels.predict_proba(*shuffled),
        "predict_proba, DataFrame": lambda: labels.predict_proba(frame, y),
        "predict": lambda: labels.predict(X, y),
        "score": lambda: labels.score(X, y),
        "log_likelihood": lambda: labels.log_likelihood(X, y),
        "state_proba, smoothed": lambda: labels.state_proba(X, y, kind="smoothed"),
        "decode": lambda: labels.decode(X, y),
        "transition_proba": lambda: labels.transition_proba(X),
        "sample": lambda: labels.sample(X),
        "regressor fit": lambda: levels.fit(X, z),
        "regressor predict": lambda: levels.predict(X, z),
        "regressor predict_interval": lambda: levels.predict_interval(X, z),
        "regressor score": lambda: levels.score(X, z),
        "mixture fit": lambda: mixture.fit(rows),
        "mixture predict": lambda: mixture.predict(rows),
        "mixture predict_proba": lambda: mixture.predict_proba(rows),
        "mixture score_samples": lambda: mixture.score_samples(rows),
        "imputer transform": lambda: imputer.transform(holed),
    }


def measure(call):
    """Return the peak megabytes beyond the result, and the best of two times."""
    seconds = min(timeit.repeat(call, number=1, repeat=2))
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    parts = result if isinstance(result, tuple) else [result]
    return (peak - sum(getattr(part, "nbytes", 0) for part in parts)) / 1e6, seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    small, large = (
        {name: measure(call) for name, call in calls(n_rows).items()}
        for n_rows in (200_000, 2_000_000)
    )
    print("| Call | MB, 200k rows | MB, 2M rows | Time ratio |\n| --- | --- | --- | --- |")
    for name, (memory, seconds) in large.items():
        print(
            f"| {name} | {small[name][0]:.0f} | {memory:.0f} | {seconds / small[name][1]:.1f} |"
        )
