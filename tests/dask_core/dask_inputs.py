"""Data for the Dask tests, and ways to cut it into partitions."""

from copy import deepcopy
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture

ORDER = {"sequence_col": "id", "time_col": "time"}


def cut(values, *borders, known=False):
    """Cut data at some rows, which may repeat; only if `known` does Dask know where."""
    spans = list(pairwise([0, *borders, len(values)]))
    if hasattr(values, "iloc"):
        pieces = [dask.delayed(values.iloc[a:b], pure=False) for a, b in spans]
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(pieces, values.iloc[:0])
    lazy = da.from_array(values, (tuple(b - a for a, b in spans), *values.shape[1:]))
    if known:
        return lazy
    unknown = (np.nan,) * len(spans), *lazy.chunks[1:]
    return lazy.map_blocks(np.asanyarray, chunks=unknown, dtype=values.dtype)


def clusters(n_rows=600, gaps=0.0):
    X = make_gaussian_mixture(n_rows, n_features=3, random_state=0).X
    X[np.random.default_rng(0).random(X.shape) < gaps] = np.nan
    return X


def panel(n_sequences=12, n_steps=40):
    """Return a table sorted by sequence and time, labels, outcomes and states."""
    data = make_conditional_hmm(n_sequences, n_steps, n_classes=3, random_state=1)
    X = pd.DataFrame(data.X.reshape(-1, 2), columns=["a", "b"])
    X["id"], X["time"] = np.divmod(np.arange(len(X)), n_steps)
    states = data.states.ravel()
    outcomes = 4 * states + X["a"] + np.random.default_rng(0).normal(size=len(X))
    return X, pd.Series(np.array(["ant", "bee", "cat"])[data.y.ravel()]), outcomes, states


def continued(start, *data, **beside):
    """Take a few more steps from a fitted model, which stays as it is."""
    model = deepcopy(start).set_params(warm_start=True, max_iter=4, tol=0)
    return model.fit(*data, **beside)


def assert_same_fit(found, wanted, tolerance=1e-8):
    names = [name for name in vars(wanted) if name.endswith("_")]
    assert names and set(names) <= set(vars(found))
    for name in names:
        assert_same(getattr(found, name), getattr(wanted, name), tolerance)


def assert_same(found, wanted, tolerance=1e-10):
    if isinstance(wanted, list | tuple):
        for own, other in zip(found, wanted, strict=True):
            assert_same(own, other, tolerance)
    elif np.asarray(wanted).dtype.kind == "f":
        assert_allclose(found, wanted, tolerance, tolerance, strict=True)
    else:
        assert_array_equal(found, wanted, strict=True)


def assert_lazy_and_same(found, wanted, tolerance=1e-10):
    """Check a lazy result, and that it declared the dtype and shape that it has."""
    pairs = zip(found, wanted, strict=True) if isinstance(wanted, list) else [(found, wanted)]
    for lazy, array in pairs:
        assert isinstance(lazy, da.Array)
        assert (lazy.dtype, lazy.shape[1:]) == (array.dtype, array.shape[1:])
        assert_same(lazy.compute(), array, tolerance)
