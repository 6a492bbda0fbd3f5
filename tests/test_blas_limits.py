"""BLAS runs on one thread during a fit, and gets its limit back afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skhmmgmm import GaussianMixtureEM
from skhmmgmm._runtime import threads


def blas_limits():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


needs_threaded_blas = pytest.mark.skipif(
    min(blas_limits(), default=1) == 1, reason="BLAS has no threads to limit"
)


class Caller:
    """A thread that stays alive, and holds the limit as a fit does until it is told to stop."""

    def __init__(self, thread):
        self._thread, self._held = thread, ExitStack()

    def call(self, function, *arguments):
        return self._thread.submit(function, *arguments).result()

    def begin(self):
        self.call(self._held.enter_context, threads.single_threaded_blas())

    def end(self):
        self.call(self._held.close)


@pytest.fixture
def callers():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield Caller(first), Caller(second)


def limits_within(n_threads):
    with threadpool_limits(n_threads):
        return blas_limits()


@needs_threaded_blas
@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_fits_hold_the_limit_until_the_last_one_ends(callers, first_to_end):
    before = blas_limits()
    for caller in callers:
        caller.begin()
    callers[first_to_end].end()
    last = callers[1 - first_to_end]
    during = last.call(blas_limits)
    last.end()
    assert during == {1}
    assert [blas_limits(), *(caller.call(blas_limits) for caller in callers)] == [before] * 3
    assert limits_within(1) == {1}


@needs_threaded_blas
def test_after_a_fit_any_thread_can_set_a_limit(callers):
    fit, X = GaussianMixtureEM().fit, np.random.default_rng(0).normal(size=(20, 2))
    fit(X)
    assert callers[0].call(limits_within, 1) == {1}
    callers[0].call(fit, X)
    assert limits_within(1) == {1}


class LimitPerThread(threading.local):
    """A BLAS whose limit belongs to the calling thread, as MKL's does."""

    num_threads = 3

    def set_num_threads(self, limit):
        self.num_threads = limit


def test_a_limit_per_thread_is_set_and_restored_in_each(callers, monkeypatch):
    library = LimitPerThread()
    found = {"blas": [library], "openmp": [], "none": []}
    actual = threads._libraries

    def libraries(api):
        return SimpleNamespace(lib_controllers=found[api], limit=actual("none").limit)

    def limit(_=None):
        return library.num_threads

    monkeypatch.setattr(threads, "_libraries", libraries)
    for caller in callers:
        caller.begin()
    during = [caller.call(limit) for caller in callers] + threads.run_jobs(2, limit, range(2))
    for caller in callers:
        caller.end()
    assert (during, [caller.call(limit) for caller in callers]) == ([1] * 4, [3, 3])
