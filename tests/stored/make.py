"""Store small fitted models with their predictions, for later releases to open.

Run `python tests/stored/make.py` once for each release, and keep the earlier files. A
file holds, for each name, a model and a list of calls: (method, arguments, result).
"""

import copy
import pickle
from pathlib import Path

import numpy as np

import skhmmgmm


def fitted_models():
    """Yield a name, a fitted model, and the calls that test it."""
    random = np.random.default_rng(0)
    ids, times = np.divmod(np.arange(120), 40)
    states = np.cumsum(random.random(120) < 0.15) % 2
    inputs = random.normal(size=(120, 2))
    outcomes = inputs + 4 * states[:, None] + random.normal(size=(120, 2))
    labels, counts = np.digitize(outcomes, [1, 3]), random.poisson(2 + 7 * states)
    gaps = np.where(random.random((120, 2)) < 0.1, np.nan, outcomes)
    options = {"sequence_col": 0, "time_col": 1, "n_init": 2, "random_state": 0}

    X, y = (
        np.c_[ids, times, inputs, np.roll(labels[:, 0], 1)],
        np.array(["a", "b", "c"])[labels[:, 0]],
    )
    model = skhmmgmm.ConditionalHMMClassifier(previous_label_col=4, **options).fit(X, y)
    few = X[:8], y[:8]
    yield "classifier", model, {"predict_proba": few[:1], "predict": few, "bic": few}
    stream = model.stream().update(X[0], y[0])
    yield "classifier stream", stream, {"predict_proba": (X[1],)}

    X, y = inputs.reshape(3, 40, 2), labels.reshape(3, 40, 2)
    model = skhmmgmm.ConditionalHMMClassifier(transition_mask=np.tri(2), random_state=0).fit(
        X, y
    )
    yield "several labels", model, {"predict_proba": (X[:1, :8], y[:1, :8])}

    X = np.c_[ids, times, inputs]
    for name, y, kind in ("gaussian", gaps, "tied"), ("poisson", counts, "full"):
        model = skhmmgmm.ConditionalHMMRegressor(family=name, covariance_type=kind, **options)
        few = X[:8], y[:8]
        yield name, model.fit(X, y), {"predict": few, "predict_interval": few, "aic": few}
        yield f"{name} stream", model.stream().update(X[0], y[0]), {"predict": (X[1],)}

    options |= {"family": skhmmgmm.families.Poisson(), "start": "stationary"}
    model = skhmmgmm.ConditionalHMMRegressor(**options).fit(X, counts)
    yield "family object", model, {"predict": (X[:8], counts[:8]), "bic": (X[:8], counts[:8])}

    few = (gaps[:20],)
    calls = {"predict_proba": few, "bic": few}
    mixture = skhmmgmm.GaussianMixtureEM(2, random_state=0)
    yield "mixture", copy.deepcopy(mixture).fit(gaps), calls
    yield "mixture midway", copy.deepcopy(mixture).partial_fit(gaps[:60]), calls
    yield "search", skhmmgmm.GaussianMixtureIC(2, random_state=0).fit(gaps), calls
    yield "imputer", skhmmgmm.GaussianMixtureImputer(mixture).fit(gaps), {"transform": few}


def records():
    """Return what a file holds."""
    return {
        name: (model, [(call, own, getattr(model, call)(*own)) for call, own in calls.items()])
        for name, model, calls in fitted_models()
    }


if __name__ == "__main__":
    path = Path(__file__).with_name(f"{skhmmgmm.__version__}.pickle")
    path.write_bytes(pickle.dumps(records(), protocol=5))
