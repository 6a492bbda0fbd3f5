"""A small simulated panel, and models for it, shared by the tests of input handling."""

import numpy as np
import pandas as pd

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor

COLUMNS = {"sequence_col": "id", "time_col": "t"}
QUICK = COLUMNS | {"n_init": 1, "random_state": 0}


def panel(n_sequences=6, n_steps=40, seed=0):
    """Return a frame (id, t, a, b), labels 0 to 2, and outcomes, from two sticky states."""
    random = np.random.default_rng(seed)
    n_rows = n_sequences * n_steps
    ids, times = np.divmod(np.arange(n_rows), n_steps)
    a, b = random.integers(0, 9, (2, n_rows)).astype(float)  # exact in every dtype
    states = np.cumsum(random.random(n_rows) < 0.1) % 2
    outcomes = 4 * states + 0.2 * (a - b) + random.normal(size=n_rows)
    labels = np.digitize(outcomes + random.logistic(size=n_rows), [1, 3])
    return pd.DataFrame({"id": ids, "t": times, "a": a, "b": b}), labels, outcomes


def classifier(**parameters):
    """Return a classifier for the panel, with one seeded start."""
    return ConditionalHMMClassifier(**QUICK | parameters)


def regressor(**parameters):
    """Return a regressor for the panel, with one seeded start."""
    return ConditionalHMMRegressor(**QUICK | parameters)
