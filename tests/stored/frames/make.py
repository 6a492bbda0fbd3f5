"""Store HMMs for frames, unfitted and fitted, with their predictions.

Run this once for each release, as the script above it. The frames are built anew and not
stored, since pandas' own pickles do not last.
"""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import skhmmgmm
from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor


def cases():
    """Yield a name, an unfitted model, X and y."""
    random = np.random.RandomState(0)
    ids, days = np.divmod(np.arange(120), 40)
    states = np.cumsum(random.rand(120) < 0.15) % 2
    times = pd.to_datetime(days, unit="D", utc=True)
    X = pd.DataFrame({"id": np.array(["p", "q", "r"])[ids], "t": times, "a": random.randn(120)})
    outcomes = pd.DataFrame(4 * states[:, None] + random.randn(120, 2), columns=["u", "v"])
    labels = outcomes.map(lambda outcome: "high" if outcome > 1 else "low")
    options = {"sequence_col": "id", "time_col": "t", "n_init": 1, "random_state": 0}

    history = options | {"previous_label_col": ["u", "v"]}
    model = ConditionalHMMClassifier(transition_mask=np.tri(2), **history)
    yield "labels", model, X.join(labels.groupby(ids).shift()), labels
    model = ConditionalHMMRegressor(covariance_type="diag", start_features=["a"], **history)
    yield "rescaled history", model, X.join(3 * outcomes.groupby(ids).shift() + 1), outcomes
    model = ConditionalHMMRegressor(gaps="split", **options)
    yield "a gap", model, X.drop(index=9), outcomes[["u"]].drop(index=9)


if __name__ == "__main__":
    records = {}
    for name, unfitted, X, y in cases():
        model = copy.deepcopy(unfitted).fit(X, y)
        records[name] = unfitted, model, model.predict(X), model.log_likelihood(X, y)
    path = Path(__file__).with_name(f"{skhmmgmm.__version__}.pickle")
    path.write_bytes(pickle.dumps(records, protocol=5))
