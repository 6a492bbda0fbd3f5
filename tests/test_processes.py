"""Threads, worker processes and Ctrl-C."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed, parallel_config
from numpy.testing import assert_array_equal
from panel import classifier, panel, regressor
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from threadpoolctl import threadpool_info, threadpool_limits

from skhmmgmm import GaussianMixtureEM, GaussianMixtureIC, GaussianMixtureImputer
from skhmmgmm._runtime.threads import ordered_map
from skhmmgmm.metrics import log_likelihood_scorer

# Enough rows for several blocks, so that the pool is used.
X, LABELS, OUTCOMES = panel(60, 500)
ROWS = np.c_[X[["a", "b"]], OUTCOMES].repeat(4, axis=0)
JOBS = [
    (classifier(tol=1e-3), X, LABELS),
    (regressor(tol=1e-3), X, OUTCOMES),
    (GaussianMixtureEM(2, n_init=1, tol=1e-3, random_state=0), ROWS, None),
]


def fit_and_score(model, X, y):
    return clone(model).fit(X, y).score(X, y)


def blas_threads():
    return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]


@pytest.fixture(scope="module")
def scores():
    return [fit_and_score(*job) for job in JOBS]


def test_concurrent_fits_give_the_same_results_and_restore_blas(scores):
    before = blas_threads()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: fit_and_score(*job), JOBS * 2)) == scores * 2
    assert blas_threads() == before


@pytest.mark.parametrize(("model", "X", "y"), JOBS, ids=["classifier", "regressor", "mixture"])
def test_a_score_does_not_depend_on_blas_s_threads(model, X, y):
    model = clone(model).fit(X[:1000], y if y is None else y[:1000])
    weights = np.random.default_rng(0).random((3, len(X)))
    wanted = [model.score(X, y, row) for row in weights]
    with threadpool_limits(1):
        assert [model.score(X, y, row) for row in weights] == wanted


@pytest.mark.parametrize(("model", "X", "y"), JOBS, ids=["classifier", "regressor", "mixture"])
def test_many_threads_predict_with_one_model(model, X, y, device):
    model = clone(model).fit(X[:1000], y if y is None else y[:1000]).set_params(device=device)
    parts = [X[: len(X) // share] for share in (1, 2, 300, 1, 7, 3000)]
    wanted, before = list(map(model.predict, parts)), pickle.dumps(model)
    with ThreadPoolExecutor(6) as pool:
        for result, expected in zip(pool.map(model.predict, parts), wanted, strict=True):
            assert_array_equal(result, expected)
    assert pickle.dumps(model) == before


def test_callers_share_one_pool():
    running = set()

    def company(_):
        running.add(threading.get_ident())
        threading.Event().wait(0.002)
        count = len(running)
        running.remove(threading.get_ident())
        return count

    n_callers = os.cpu_count() + 2
    with ThreadPoolExecutor(n_callers) as pool:
        most = max(pool.map(lambda _: max(ordered_map(company, range(12))), range(n_callers)))
    assert most <= os.cpu_count() or max(blas_threads()) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_process_forked_after_a_fit_fits_too(scores):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.starmap_async(fit_and_score, JOBS).get(timeout=120) == scores


def test_a_search_under_loky_gives_the_same_scores():
    def search(n_jobs):
        grid = GridSearchCV(
            classifier(tol=1e-3),
            {"n_components": [1, 2]},
            scoring=log_likelihood_scorer,
            cv=GroupKFold(2),
            n_jobs=n_jobs,
            refit=False,
        )
        return grid.fit(X, LABELS, groups=X["id"]).cv_results_["mean_test_score"]

    with parallel_config("loky", inner_max_num_threads=1):
        assert_array_equal(search(2), search(None))


@pytest.mark.skipif(cpu_count() == 1, reason="needs two cores")
def test_the_pool_keeps_within_the_limits_of_joblib_and_threadpoolctl():
    def pool_size(limit):
        def task(_):  # lasts long enough to reach every thread of the pool
            threading.Event().wait(0.01)
            return threading.get_ident()

        with threadpool_limits(limit):
            return len(set(ordered_map(task, range(20))))

    assert [pool_size(1), pool_size(2)] == [1, 2]
    for limit in 2, 1:
        with parallel_config("loky", inner_max_num_threads=limit):
            assert Parallel(2)([delayed(pool_size)(None)]) == [limit]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize(
    ("model", "endless", "X", "y"),
    [
        (classifier(), {"tol": 0, "max_iter": 10**9}, X, LABELS),
        (GaussianMixtureEM(), {"n_components": 9, "tol": 0, "max_iter": 10**9}, ROWS, None),
        (GaussianMixtureIC(1), {"n_components": 200, "n_jobs": 2}, ROWS, None),
        (GaussianMixtureImputer(), {"mixture": GaussianMixtureIC(200)}, ROWS, None),
    ],
    ids=["classifier", "mixture", "search", "imputer"],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_one(model, endless, X, y):
    few = slice(2000)
    model = clone(model).fit(
        X[few] if y is not None else X[few, 1:], y if y is None else y[few] > 0
    )
    before, threads = pickle.dumps(model.set_params(**endless)), blas_threads()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        # Python drops an interrupt that lands in a finaliser, so few run, and it repeats.
        gc.disable()
        signal.setitimer(signal.ITIMER_REAL, 0.2, 5)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.enable()
        signal.signal(signal.SIGALRM, handler)
    assert pickle.dumps(model) == before
    assert blas_threads() == threads


def test_it_runs_with_no_writable_cache_and_after_the_main_thread_has_ended():
    # Permissions do not stop root, so the folders that Numba tries are made to fail.
    script = """
import tempfile, threading
def refuse(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = refuse
import numpy as np
from skhmmgmm._runtime.threads import ordered_map
from skhmmgmm._backends.cpu.operations import sum_by

def work():
    threading.main_thread().join()
    add = lambda n: sum_by(np.ones((1, n)), np.zeros(n, int), 1).item()
    print(getattr(sum_by, "stats", [None])[0], *ordered_map(add, [1, 2, 3]))
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("None 1.0 2.0 3.0\n", "")
