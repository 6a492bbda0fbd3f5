"""Data as people hold it gives the result of the clean array."""

import copy
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clean_study import (
    CLEAN,
    FRAME,
    LABELS,
    OUTCOMES,
    POSITIONS,
    classifier,
    expected,
    regressor,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skhmmgmm import GaussianMixtureEM, GaussianMixtureImputer


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def frame(X):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])


# These keep NaN; the second group cannot.
HOLDERS = {
    "lists": lambda X: X.tolist(),
    "objects and None": lambda X: np.where(np.isnan(X), None, X),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=-9), mask=np.isnan(X)),
    "float32": lambda X: X.astype("f4"),
    "float16": lambda X: X.astype("f2"),
    "long double": lambda X: X.astype(np.longdouble),
    "big-endian": lambda X: X.astype(">f8"),
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "numbered columns": pd.DataFrame,
    "repeated index": lambda X: frame(X).set_axis(np.arange(len(X))[::-1] // 7),
    "MultiIndex": lambda X: frame(X).set_index(["x0", "x1"], drop=False),
    "MultiIndex columns": lambda X: pd.concat({"all": frame(X)}, axis=1),
    "nullable": lambda X: frame(X).convert_dtypes(),
    "Arrow": lambda X: frame(X).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda X: frame(X).astype("category"),
    "pandas objects": lambda X: frame(X).convert_dtypes().astype(object),
    "pandas sparse": lambda X: frame(X).astype(pd.SparseDtype(float, 0)),
    "decimals": lambda X: frame(X).map(decimal.Decimal),
    "Polars": lambda X: pl.from_pandas(frame(X)),
    "Polars integers": lambda X: pl.from_pandas(frame(X)).cast(pl.UInt8),
    "Polars decimals": lambda X: pl.from_pandas(frame(X)).cast(pl.Decimal(9, 2)),
}
WHOLE_HOLDERS = {
    "int64": lambda X: X.astype(int),
    "uint8": lambda X: X.astype("u1"),
    "uint64": lambda X: X.astype("u8"),
    "mixed frame": lambda X: frame(X).astype({"x0": "i1", "x1": "u2", "x2": "f4"}),
}
SPARSE = {
    "CSR": sparse.csr_matrix,
    "CSC": sparse.csc_array,
    "COO of integers": lambda X: sparse.coo_array(X.astype(int)),
    "LIL": sparse.lil_array,
}


def unchanged(held, before):
    if sparse.issparse(held):
        return not (held != before).nnz
    return held.equals(before) if hasattr(held, "equals") else repr(held) == repr(before)


@pytest.mark.parametrize("holder", HOLDERS | WHOLE_HOLDERS | SPARSE)
def test_an_hmm_reads_every_holder(holder, device):
    X = (HOLDERS | WHOLE_HOLDERS | SPARSE)[holder](CLEAN.copy())
    before = copy.deepcopy(X)
    model = classifier(**POSITIONS, device=device).fit(X, LABELS)
    is_single = device != "cpu" and holder in ("float32", "float16")
    tolerance = 1e-12 if device == "cpu" else 2e-2 if is_single else 1e-3
    assert_allclose(model.predict_proba(X, LABELS), expected(), atol=tolerance)
    assert unchanged(X, before)


@pytest.mark.parametrize("holder", HOLDERS | WHOLE_HOLDERS)
def test_a_mixture_reads_every_holder(holder, device):
    clean = CLEAN.copy()
    if holder in HOLDERS:
        clean[::7, 2] = np.nan
    X = (HOLDERS | WHOLE_HOLDERS)[holder](clean.copy())
    before = copy.deepcopy(X)
    mixture = GaussianMixtureEM(2, means_init=[[1, 9, 4, 4], [4, 30, 4, 4]], tol=1e-2)
    wanted = GaussianMixtureImputer(mixture).fit(clean)
    imputer = GaussianMixtureImputer(mixture.set_params(device=device)).fit(X)
    rtol = 1e-2 if holder in ("float32", "float16") else 1e-7
    assert_allclose(imputer.transform(X), wanted.transform(clean), rtol)
    assert_allclose(
        imputer.mixture_.score_samples(X), wanted.mixture_.score_samples(clean), rtol
    )
    assert unchanged(X, before)


@pytest.mark.parametrize(
    "hold",
    [
        lambda flags: flags,
        lambda flags: flags.to_numpy(),
        lambda flags: flags.astype("boolean"),
        lambda flags: flags.astype("bool[pyarrow]"),
        pl.from_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore::skhmmgmm.exceptions.NoTransitionsWarning")
def test_booleans_are_zeros_and_ones(hold, device):
    flags = FRAME[["a", "b"]] > 4
    X, clean = hold(flags), flags.to_numpy(float)
    model = regressor(sequence_col=None, time_col=None, device=device)
    assert_allclose(
        model.fit(X, OUTCOMES).predict(X), model.fit(clean, OUTCOMES).predict(clean)
    )
    model = GaussianMixtureEM(device=device)
    assert_allclose(model.fit(X).score_samples(X), model.fit(clean).score_samples(clean))


@pytest.mark.parametrize("holder", [*HOLDERS, *WHOLE_HOLDERS])
def test_several_outcomes_in_every_holder(holder):
    clean = np.c_[LABELS, np.abs(OUTCOMES).round(), CLEAN[:, 2]]
    if holder in HOLDERS:
        clean[::7, 1] = np.nan
    y = (HOLDERS | WHOLE_HOLDERS)[holder](clean.copy())
    before, model = copy.deepcopy(y), regressor(family="poisson")
    assert_allclose(
        model.fit(FRAME, y).predict(FRAME, y), model.fit(FRAME, clean).predict(FRAME, clean)
    )
    assert unchanged(y, before)


def test_a_one_hot_encoder_s_sparse_output_equals_its_dense_one(device):
    X = FRAME.assign(a=FRAME["a"].astype(str) + FRAME["b"].mod(2).astype(str))
    results = []
    for threshold in 0, 1:
        encode = make_column_transformer(
            ("passthrough", ["id", "t"]), (OneHotEncoder(), ["a"]), sparse_threshold=threshold
        )
        pipe = make_pipeline(encode, regressor(**POSITIONS, device=device)).fit(X, OUTCOMES)
        encoded = encode.transform(X)
        assert sparse.issparse(encoded) == threshold
        results.append(
            [
                pipe.predict(X, y=OUTCOMES),
                pipe[-1].predict_interval(encoded, OUTCOMES),
                pipe[-1].transition_proba(encoded),
                pipe[-1].sample(encoded)[0],
            ]
        )
    for dense, compressed in zip(*results, strict=True):
        assert_allclose(compressed, dense, rtol=1e-6)


def test_sparse_entries_that_repeat_are_summed_and_left_as_they_are():
    halves = sparse.csr_array(CLEAN / 2)
    X = sparse.csr_array(
        (halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr), CLEAN.shape
    )
    before = pickle.dumps((X.data, X.indices))
    assert_allclose(classifier(**POSITIONS).fit(X, LABELS).predict_proba(X, LABELS), expected())
    assert pickle.dumps((X.data, X.indices)) == before
