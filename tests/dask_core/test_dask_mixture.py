"""Mixtures on Dask input give what they give in memory."""

import subprocess
import sys

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from dask_inputs import (
    assert_lazy_and_same,
    assert_same,
    assert_same_fit,
    clusters,
    continued,
    cut,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer
from skhmmgmm._backends.mixture import Gaussians
from skhmmgmm._estimator.mixture_input import read_rows
from skhmmgmm._search.mixture_rows import draw, least_likely

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rough_fit(X, **parameters):
    return GaussianMixtureEM(3, n_init=1, max_iter=1, random_state=0, **parameters).fit(X)


@pytest.fixture(scope="module")
def model():
    return rough_fit(clusters())


LAYOUTS = {
    "one partition": lambda X: cut(X, known=True),
    "empty partitions": lambda X: cut(X, 0, 1, 250, 250, 600, known=True),
    "unknown sizes": lambda X: cut(X, 0, 100, 100, 599),
    "more than one task adds up": lambda X: da.from_array(X, (9, -1)),
    "chunked by columns": lambda X: da.from_array(X, (200, 1)),
    "unknown columns": lambda X: cut(X, 50)[:, da.from_array(np.ones(3, bool), 2)],
    "frame": lambda X: cut(pd.DataFrame(X), 10, 10, 300),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_partitioning_gives_the_same_fit_scores_and_outputs(model, layout):
    X, weights = clusters(gaps=0.1), np.random.default_rng(0).integers(4, size=600)
    weights[:120] = 0
    lazy, lazy_weights = LAYOUTS[layout](X), cut(weights, 7, 7, 400)
    assert_same_fit(
        continued(model, lazy, sample_weight=lazy_weights),
        continued(model, X, sample_weight=weights),
    )
    assert_same(model.bic(lazy, lazy_weights), model.bic(X, weights))
    assert_lazy_and_same(model.predict_proba(lazy), model.predict_proba(X))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_default_starts_on_few_rows_are_those_in_memory(covariance_type):
    X = clusters()
    model = GaussianMixtureEM(3, covariance_type=covariance_type, n_init=2, random_state=0)
    wanted = GaussianMixtureEM(**model.get_params()).fit(X)
    assert_lazy_and_same(model.fit_predict(cut(X, 100, 350)), wanted.predict(X))
    assert_same_fit(model, wanted, 1e-6)


def test_the_device_applies_to_the_partitions(device):
    X = clusters().astype(np.float32)
    start = rough_fit(X, device=device, accelerate=False)
    assert_same_fit(continued(start, cut(X, 200)), continued(start, X), 1e-3)
    assert_lazy_and_same(start.score_samples(cut(X, 200)), start.score_samples(X), 1e-5)
    with pytest.raises(ValueError, match="device must be"):
        start.set_params(device="gpu").score(cut(X, 200))


@pytest.mark.parametrize("weights", [None, 2.5, list(range(600)), pd.Series(range(600))])
def test_weights_in_memory_go_with_lazy_rows(model, weights):
    X = clusters()
    assert_same(model.score(cut(X, 70), None, weights), model.score(X, None, weights))
    assert_same(model.aic(cut(X, 70), weights), model.aic(X, weights))


def test_data_sorted_by_cluster_finds_every_cluster_and_the_rare_one():
    sizes, centres = [30_000, 20_000, 9_988, 12], [0.0, 8.0, 16.0, 80.0]
    X = np.repeat(centres, sizes)[:, None] + np.random.default_rng(0).normal(size=(60_000, 2))
    model = GaussianMixtureEM(4, random_state=0).fit(da.from_array(X, (1500, -1)))
    assert_allclose(model.weights_ * 60_000, sizes, atol=1)
    assert_allclose(model.means_[:, 0], centres, atol=0.7)


def test_a_sample_stands_for_all_partitions_by_their_weight():
    X, weights = np.arange(10_000.0)[:, None], np.repeat([0, 1e-9, 1, 3], 2500)
    data = read_rows(GaussianMixtureEM(), da.from_array(X, 500), weights, "cpu")
    values, stands_for = draw(data, 400, np.random.default_rng(0))
    assert_allclose(stands_for.sum(), weights.sum())
    assert_allclose(np.histogram(values, 4, (0, 10_000))[0], [0, 0, 100, 300], atol=1)
    wide = Gaussians(np.ones(1), np.full((1, 1), 7000.0), np.full((1, 1), 1e-3), "diagonal")
    assert least_likely(data, wide, 3).values.ravel().tolist() == [2500, 2501, 2502]
    in_memory = read_rows(GaussianMixtureEM(), X, weights, "cpu")
    assert_allclose(data.log_likelihood(wide), in_memory.log_likelihood(wide))


def test_the_search_ranks_as_in_memory():
    X = clusters()
    search = GaussianMixtureIC(
        [2, 3], covariance_type="diag", criterion="icl", n_jobs=2, random_state=0
    )
    wanted = GaussianMixtureIC(**search.get_params()).fit(X)
    search.fit(cut(X, 100))
    assert_allclose(search.results_["icl"], wanted.results_["icl"], 1e-7)
    assert_lazy_and_same(search.predict(cut(X, 100)), wanted.predict(X))


def test_a_stream_takes_lazy_batches():
    lazy, wanted = (GaussianMixtureEM(3, n_init=1, random_state=0) for _ in range(2))
    for batch in np.split(clusters(), [400]):
        assert_same_fit(lazy.partial_fit(cut(batch, 50)), wanted.partial_fit(batch), 1e-6)


def test_the_imputer_fills_lazily():
    X = pd.DataFrame(clusters(gaps=0.2), columns=list("abc"))
    imputer = GaussianMixtureImputer(random_state=0)
    assert_lazy_and_same(imputer.fit_transform(cut(X, 0, 200)), imputer.fit_transform(X), 1e-8)
    with pytest.raises(ValueError, match=r"would gather.*from_dask_array"):
        imputer.set_output(transform="pandas").transform(cut(X, 200))


def test_each_partition_draws_its_own_fills_and_the_same_when_recomputed():
    mixture = GaussianMixtureEM().fit(clusters())
    imputer = GaussianMixtureImputer(
        FrozenEstimator(mixture), sample_posterior=True, random_state=np.random.default_rng(0)
    )
    drawn = imputer.fit(clusters()).transform(cut(np.full((4000, 3), np.nan), 2000))
    with pytest.raises(ValueError, match="X has 2 features"):
        imputer.fit(da.ones((5, 2)))
    values = drawn.compute()
    assert_array_equal(values, drawn.compute())
    assert len(np.unique(values)) == values.size
    assert_allclose(values.var(axis=0), mixture.covariances_[0].diagonal(), 0.1)


def test_outputs_compute_nothing_and_outlive_a_later_fit():
    X, tasks = clusters(), []
    model = rough_fit(X)
    wanted = model.score_samples(X)
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        lazy = model.score_samples(cut(X, 100, known=True))
    assert not tasks
    model.fit(X + 5)
    assert lazy.chunks == ((100, 500),)
    assert_lazy_and_same(lazy, wanted)


def test_a_fit_reads_its_source_once_and_leaves_no_file(model, tmp_path):
    reads, files = [], set()

    def read(block):
        reads.append(len(block))
        return block

    X = cut(clusters(), 100).map_blocks(read, meta=np.empty((0, 3)))
    watch = Callback(pretask=lambda *_: files.update(tmp_path.glob("*/*")))
    with dask.config.set({"temporary-directory": str(tmp_path)}), watch:
        continued(model, X)
    assert sorted(reads) == [100, 500]
    assert len(files) == 2
    assert not list(tmp_path.iterdir())


def test_outputs_of_parquet_columns_can_be_assigned_to_the_frame(tmp_path):
    frame = pd.DataFrame(np.tile(clusters(), 3), columns=list("abcdefghi"))
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    lazy, model = dd.read_parquet(tmp_path), rough_fit(frame[["a"]])
    labelled = lazy.assign(label=model.predict(lazy[["a"]])).compute()
    assert_array_equal(labelled["label"], model.predict(frame[["a"]]))


def test_only_the_columns_in_use_are_read():
    frame, read = pd.DataFrame(clusters(), columns=list("abc")).abs(), set()

    def load(_, columns=None):
        read.update(columns or frame)
        return frame[columns or list(frame)]

    lazy = dd.from_map(load, [0, 1], meta=frame[:0])
    rough_fit(frame[["a"]]).score(lazy[["a"]], sample_weight=lazy["b"])
    assert read == {"a", "b"}


def test_files_may_order_their_columns_differently():
    frame = pd.DataFrame(clusters(), columns=list("abc"))
    lazy = dd.from_map(lambda names: frame[list(names)], ["abc", "cab"], enforce_metadata=False)
    model = rough_fit(frame)
    assert_same(model.score(lazy), model.score(frame))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy[["b", "a", "c"]])


def test_weights_stay_with_their_rows_after_a_shuffle():
    frame = pd.DataFrame(clusters(), columns=list("abc")).assign(w=range(600))
    shuffled = dd.from_pandas(frame, 12).shuffle("c")
    model = rough_fit(frame[["a", "b"]])
    assert_same(
        model.score(shuffled[["a", "b"]], sample_weight=shuffled["w"]),
        model.score(frame[["a", "b"]], sample_weight=frame["w"]),
    )


def spoiled(value, rows=599):
    X = clusters()
    X[rows, 1] = value
    return X


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (spoiled(np.inf), None, "infinity in column 1"),
        (spoiled(np.nan, slice(None)), None, "Every value is missing in column 1"),
        (clusters(), np.zeros(600), "Every sample weight is zero"),
        (clusters(), np.arange(600.0)[::-1] - 1, "negative"),
        (clusters(), np.ones(599), "inconsistent numbers of samples"),
        (clusters(), sparse.csr_array(np.ones((600, 1))), "cannot be sparse"),
        (clusters()[:0], None, "0 sample"),
        (clusters()[:2], None, "n_samples >= n_components"),
        (clusters()[:, 0], None, "must be a 2D table"),
    ],
)
def test_bad_input_gets_its_usual_error_and_changes_nothing(X, weights, message):
    model = rough_fit(clusters())
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(cut(X, min(len(X), 100)), sample_weight=weights)
    assert vars(model).keys() == before.keys() and model.means_ is before["means_"]


def test_nothing_is_gathered_silently(model):
    with pytest.raises(TypeError, match="lazy Bag"):
        model.predict(dask.bag.from_sequence(clusters()))
    with pytest.raises(TypeError, match="never gathered silently"):
        model.score(clusters(), sample_weight=da.ones(600))


def test_data_in_memory_does_not_import_dask():
    code = (
        "import sys, skhmmgmm; skhmmgmm.GaussianMixtureEM().fit([[0.0], [1.0], [3.0]]);"
        "sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
