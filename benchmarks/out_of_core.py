"""What Dask costs: time and traffic per iteration, and a fit larger than memory.

    python benchmarks/out_of_core.py [iteration] [traffic] [disk]

`disk` needs about 10 GB of temporary disk space. `traffic` reads Linux's counter for
the loopback interface, so nothing else should use that meanwhile.
"""

import logging
import os
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture

N_WORKERS = 2
WORKER_BYTES = 600_000_000
FILE_BYTES = 25_000_000
TIMES_MEMORY = 4


@contextmanager
def cluster(**options):
    with (
        LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
            **options,
        ) as workers,
        Client(workers) as client,
    ):
        yield client


class Meter(FitCallback):
    """A scikit-learn callback that reads a counter before and after each iteration."""

    def __init__(self, read):
        self.read, self.changes = read, []

    def on_fit_task_begin(self, estimator, context):
        self.before = self.read()

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "iteration":
            self.changes.append(self.read() - self.before)


def per_iteration(read, start, data, n_iterations=5):
    """Return the median change of a counter, over iterations from a common start."""
    model = deepcopy(start).set_params(warm_start=True, max_iter=n_iterations, tol=0)
    model.set_callbacks(meter := Meter(read)).fit(*data)
    return np.median(meter.changes)


def mixture_case(n_components, d):
    """Return a roughly fitted model, and a megabyte of data."""
    sizes = {"n_components": n_components, "n_features": d}
    X = make_gaussian_mixture(125_000 // d, **sizes, random_state=0).X
    start = GaussianMixtureEM(
        n_components, n_init=1, max_iter=1, accelerate=False, random_state=0
    )
    return start.fit(X[:2000]), [X]


def hmm_case(n_components, n_classes, d):
    sizes = {"n_components": n_components, "n_classes": n_classes, "n_features": d}
    data = make_conditional_hmm(25, 5000 // d, **sizes, random_state=0)
    start = ConditionalHMMClassifier(n_components, n_init=1, max_iter=2, random_state=0)
    return start.fit(data.X[:5], data.y[:5]), [data.X, data.y]


CASES = {
    "mixture, K=8, d=16, full": lambda: mixture_case(8, 16),
    "mixture, K=3, d=2, full": lambda: mixture_case(3, 2),
    "HMM, K=3, C=2, D=20": lambda: hmm_case(3, 2, 20),
}


def copies(array, count):
    return np.concat([array] * count)


def partitioned(arrays, count, megabytes):
    """Return lazy arrays, whose `count` partitions each repeat the given megabyte."""
    return [
        da.concatenate([da.from_array(own, -1)] * count).map_blocks(
            copies, megabytes, chunks=(len(own) * megabytes, *own.shape[1:]), dtype=own.dtype
        )
        for own in arrays
    ]


def iteration(count=8):
    print(f"Milliseconds per iteration on {count} partitions of 100 MB")
    timed = partial(per_iteration, time.perf_counter)
    with cluster():
        for name, make in CASES.items():
            start, arrays = make()
            memory = timed(start, [copies(own, 100 * count) for own in arrays])
            with dask.config.set(scheduler="threads"):
                threads = timed(start, partitioned(arrays, count, 100))
            workers = timed(start, partitioned(arrays, count, 100))
            print(
                f"  {name}, {100 * count * arrays[0][..., 0].size:,} rows: in memory "
                f"{1e3 * memory:.0f}, threads {1e3 * threads:.0f} ({threads / memory:.2f}x), "
                f"cluster {1e3 * workers:.0f} ({workers / memory:.2f}x)"
            )


def traffic():
    def sent():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    print("One iteration on a cluster: mixture, K=8, d=16, full")
    start, arrays = mixture_case(8, 16)
    with cluster():
        for count, megabytes in (8, 1), (8, 10), (8, 100), (256, 1):
            lazy = partitioned(arrays, count, megabytes)
            size, seconds = (per_iteration(read, start, lazy) for read in (sent, time.time))
            print(
                f"  {len(lazy[0]):,} rows in {count} partitions: {size / 1e3:.0f} kB, "
                f"{1e3 * seconds:.0f} ms"
            )


@contextmanager
def parquet_files(table):
    """Yield a folder whose files are several times the workers' memory."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(TIMES_MEMORY * N_WORKERS * WORKER_BYTES // FILE_BYTES + 1):
            path = Path(folder, f"{number:04}.parquet")
            table.to_parquet(path, compression=None, use_dictionary=False)
        yield folder


def disk():
    print("A default fit from Parquet: mixture, K=8, d=16, full")
    X = make_gaussian_mixture(
        FILE_BYTES // 128, n_components=8, n_features=16, random_state=0
    ).X
    table = pd.DataFrame(X).add_prefix("x")
    with parquet_files(table) as folder, cluster(memory_limit=WORKER_BYTES) as client:
        sizes = [path.stat().st_size for path in Path(folder).iterdir()]
        pids = set(client.run(os.getpid).values())
        frame, began = dd.read_parquet(folder), time.perf_counter()
        model = GaussianMixtureEM(8, random_state=0)
        model.set_callbacks(meter := Meter(time.perf_counter)).fit(frame)
        seconds = time.perf_counter() - began
        n_lost = len(pids - set(client.run(os.getpid).values()))
    # The files are copies of one table, which therefore has the same optimum.
    excess = model.lower_bound_ - GaussianMixtureEM(8, random_state=0).fit(X).lower_bound_
    print(
        f"  {len(X) * len(sizes):,} rows, {sum(sizes) / 1e9:.2f} GB in {len(sizes)} files, "
        f"{sum(sizes) / N_WORKERS / WORKER_BYTES:.1f}x the workers' memory: {seconds:.0f} s, "
        f"with {len(meter.changes)} iterations of {np.median(meter.changes):.1f} s\n"
        f"  converged: {model.converged_}; workers lost: {n_lost}; log-likelihood per row, "
        f"less that in memory: {excess:.1e}"
    )


SUITES = {"iteration": iteration, "traffic": traffic, "disk": disk}


def main(names=()):
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in names or SUITES:
        SUITES[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
