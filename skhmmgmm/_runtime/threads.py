"""One thread pool for the CPU core, within joblib's and threadpoolctl's limits."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import repeat
from typing import Any, TypeVar

from joblib import cpu_count, effective_n_jobs
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


class _State:
    """What all callers in this process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.helping = threading.Lock(), threading.Lock()
        self.pools: dict[int, ThreadPoolExecutor] = {}
        # For each thread in `single_threaded_blas`, the limits that it has to restore.
        self.holders: dict[int, list[int]] = {}


_state = _State()
if hasattr(os, "register_at_fork"):  # a child has the pools, but not their threads
    os.register_at_fork(after_in_child=_state.reset)


@cache
def _libraries(user_api: str) -> Any:
    return ThreadpoolController().select(user_api=user_api)


_n_cpus = cache(cpu_count)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def _blas_limits() -> list[int]:
    return [library.num_threads for library in _libraries("blas").lib_controllers]


def _set_blas_limits(limits: Iterable[int]) -> None:
    # threadpoolctl 3.8 reserves OpenBLAS for the thread that sets it, until that thread
    # leaves a `limit` block. One over no libraries ends the reservation and restores nothing.
    with _libraries("none").limit():
        for library, limit in zip(_libraries("blas").lib_controllers, limits, strict=False):
            if library.num_threads != limit:
                library.set_num_threads(limit)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads from competing with the pool's.

    Nested holds change nothing, so Ctrl-C in the middle of one cannot leave the limit set.
    """
    holder = threading.get_ident()
    if holder in _state.holders:
        yield
        return
    try:
        with _state.lock:
            _state.holders[holder] = _blas_limits()
            _set_blas_limits(repeat(1))
        yield
    finally:
        with _state.lock:
            _release(_state.holders.pop(holder, []))


def _release(limits: list[int]) -> None:
    """Restore this thread's limits, and leave the process-wide ones to a remaining holder."""
    remaining = next(iter(_state.holders.values()), [])
    for library, (limit, found) in enumerate(zip(limits, remaining, strict=False)):
        if found == 1:  # that holder found our limit in force, so it is process-wide
            remaining[library], limits[library] = limit, 1
    _set_blas_limits(limits)


def _limit_worker() -> None:
    """Extend a hold to a new thread: some libraries, such as MKL, have a limit for each."""
    with _state.lock:
        if _state.holders:
            _set_blas_limits(repeat(1))


def _n_threads() -> int:
    """Return the tightest of the limits that the user has set."""
    with _state.lock:
        blas = [max(found) for found in zip(*_state.holders.values(), strict=True)]
    openmp = [library.num_threads for library in _libraries("openmp").lib_controllers]
    return min([_n_cpus(), *blas, *openmp])


def _pool(size: int) -> ThreadPoolExecutor:
    with _state.lock:
        if size not in _state.pools:
            _state.pools[size] = ThreadPoolExecutor(size, "skhmmgmm", _limit_worker)
        return _state.pools[size]


class _Call:
    """A call that waits for the pool, unless its caller gets to it first."""

    def __init__(self, pool: ThreadPoolExecutor, call: Callable[[], Any]) -> None:
        self._call = call
        try:
            self.future = pool.submit(call)
        except RuntimeError:  # pools close when the main thread ends, and others may go on
            self.run_here()

    def run_here(self) -> None:
        result, self.future = self._call(), Future()
        self.future.set_result(result)


def _first_result(calls: deque[_Call]) -> Any:
    """Wait for the first call, and meanwhile take over those that have not begun."""
    helping = _state.helping
    if helping.acquire(blocking=False):
        try:
            for call in calls:
                if calls[0].future.done():
                    break
                if call.future.cancel():
                    call.run_here()
        finally:
            helping.release()
    return calls.popleft().future.result()


def ordered_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """Run short tasks on all threads and yield their results in order.

    Only a few results wait at any time. Concurrent callers share the pool, and one at a
    time is the last thread: waking another takes as long as a small task.
    """
    stop_if_abandoned()
    if len(tasks) == 1:
        yield function(tasks[0])
        return
    with single_threaded_blas():
        n_threads = _n_threads()
        if n_threads == 1:
            yield from map(function, tasks)
            return
        pool, calls = _pool(n_threads - 1), deque[_Call]()
        try:
            for task in tasks:
                calls.append(_Call(pool, partial(function, task)))
                if len(calls) >= 4 * n_threads:
                    yield _first_result(calls)
            while calls:
                yield _first_result(calls)
        finally:
            for call in calls:
                call.future.cancel()


def run_jobs(
    n_jobs: int | None, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> list[Result]:
    """Run long tasks, which may call `ordered_map`, on separate threads.

    After an error or Ctrl-C, those under way end at their next `stop_if_abandoned`.
    """
    n_threads, abandoned = effective_n_jobs(n_jobs), threading.Event()
    if n_threads == 1:
        return list(map(function, tasks))
    context = copy_context()  # holds NumPy's error state too
    context.run(_abandoned.set, abandoned)
    jobs = ThreadPoolExecutor(n_threads, initializer=_limit_worker)
    try:
        futures = [jobs.submit(context.copy().run, function, task) for task in tasks]
        return list(map(_interruptible_result, futures))
    finally:
        abandoned.set()
        jobs.shutdown(cancel_futures=True)


def _interruptible_result(future: Future[Result]) -> Result:
    # A signal does not end an untimed wait on Windows, or if it reaches another thread.
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def stop_if_abandoned() -> None:
    """End a task of `run_jobs` whose result nobody waits for."""
    abandoned = _abandoned.get()
    if abandoned is not None and abandoned.is_set():
        raise CancelledError
