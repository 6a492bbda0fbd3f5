"""What Dask costs: time and traffic per iteration, and a fit larger than memory.

    python benchmarks/out_of_core.py [iteration] [traffic] [mixture-on-disk] [hmm-on-disk]

The last two need about 15 GB of temporary disk space. `traffic` reads Linux's counter for
the loopback interface, so nothing else should use that meanwhile.
"""

import logging
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, wait
from sklearn.exceptions import ConvergenceWarning

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM
from skhmmgmm.datasets import make_conditional_hmm, make_gaussian_mixture

N_WORKERS = 2
PARTITION_BYTES = 100_000_000
WORKER_BYTES = 600_000_000
FILE_BYTES = 25_000_000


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


class Meter:
    """A scikit-learn callback that reads a counter before and after each iteration."""

    def __init__(self, read):
        self.read, self.changes = read, []

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        self.before = self.read()

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "iteration":
            self.changes.append(self.read() - self.before)


def per_iteration(read, start, data, n_iterations=7):
    """Return the median change of a counter, over iterations from a common start."""
    model = deepcopy(start).set_params(warm_start=True, max_iter=n_iterations, tol=0)
    model.set_callbacks(meter := Meter(read)).fit(*data)
    return np.median(meter.changes)


def mixture_case(n_components, d):
    """Return a roughly fitted model, and one partition."""
    n_rows = PARTITION_BYTES // (8 * d)
    X = make_gaussian_mixture(n_rows, n_components=n_components, n_features=d, random_state=0).X
    start = GaussianMixtureEM(
        n_components, n_init=1, max_iter=1, accelerate=False, random_state=0
    )
    return start.fit(X[:2000]), [X]


def hmm_case(n_components, n_classes, d):
    sizes = {"n_components": n_components, "n_classes": n_classes, "n_features": d}
    data = make_conditional_hmm(PARTITION_BYTES // (8000 * d), 1000, **sizes, random_state=0)
    start = ConditionalHMMClassifier(n_components, n_init=1, max_iter=2, random_state=0)
    return start.fit(data.X[:5], data.y[:5]), [data.X, data.y]


CASES = {
    "mixture, K=8, d=16, full": lambda: mixture_case(8, 16),
    "mixture, K=3, d=2, full": lambda: mixture_case(3, 2),
    "HMM, K=4, C=3, D=10": lambda: hmm_case(4, 3, 10),
}


def repeated(arrays, count):
    """Return lazy arrays with `count` partitions, each a copy of the given one."""
    return [
        da.concatenate([da.from_array(own, -1)] * count).map_blocks(np.copy) for own in arrays
    ]


def iteration(count=8):
    print(f"Milliseconds per iteration on {count} partitions of 100 MB")
    cases, times = {name: make() for name, make in CASES.items()}, {}
    for name, (start, arrays) in cases.items():
        whole = [np.concat([own] * count) for own in arrays]
        times[name] = [
            per_iteration(time.perf_counter, start, data)
            for data in (whole, repeated(arrays, count))
        ]
    with cluster():
        for name, (start, arrays) in cases.items():
            lazy = [own.persist() for own in repeated(arrays, count)]
            wait(lazy)
            memory, threads = times[name]
            workers = per_iteration(time.perf_counter, start, lazy)
            print(
                f"  {name}, {len(lazy[0]) * np.prod(lazy[0].shape[1:-1], dtype=int):,} rows: "
                f"in memory {1e3 * memory:.0f}, threads {1e3 * threads:.0f} "
                f"({threads / memory:.2f}x), cluster {1e3 * workers:.0f} "
                f"({workers / memory:.2f}x)"
            )


def traffic():
    def sent():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    print("One iteration on a cluster: mixture, K=8, d=16, full")
    start, (X,) = mixture_case(8, 16)
    with cluster():
        for count, n_rows in (8, 1000), (8, 10_000), (8, 100_000), (8, len(X)), (256, 1000):
            lazy = repeated([X[:n_rows]], count)
            size, seconds = (per_iteration(read, start, lazy) for read in (sent, time.time))
            print(
                f"  {count * n_rows:,} rows in {count} partitions: {size / 1e3:.0f} kB, "
                f"{1e3 * seconds:.0f} ms"
            )


def fit_files(model, make_frame, columns, target=None):
    """Write Parquet files of four times the workers' memory, and fit them."""
    n_files = 4 * N_WORKERS * WORKER_BYTES // FILE_BYTES + 1
    with tempfile.TemporaryDirectory() as folder:
        for number in range(n_files):
            path = Path(folder, f"{number:04}.parquet")
            make_frame(number).to_parquet(path, compression=None, use_dictionary=False)
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        with cluster(memory_limit=WORKER_BYTES) as client:
            frame, began = dd.read_parquet(folder), time.perf_counter()
            model.set_callbacks(meter := Meter(time.perf_counter))
            model.fit(frame[columns], None if target is None else frame[target])
            seconds = time.perf_counter() - began
            n_lost = client.run_on_scheduler(
                lambda dask_scheduler: dask_scheduler.total_nthreads_history
            )
            print(
                f"  {len(frame):,} rows, {size / 1e9:.2f} GB in {n_files} files, "
                f"{size / N_WORKERS / WORKER_BYTES:.1f}x the workers' memory: {seconds:.0f} s, "
                f"of which {len(meter.changes)} iterations of {np.median(meter.changes):.1f} s; "
                f"converged: {model.converged_}; workers lost: {(len(n_lost) - 1 - N_WORKERS) // 2}"
            )


def mixture_on_disk():
    print("A default fit from Parquet: mixture, K=8, d=16, full")
    n_rows, names = FILE_BYTES // 128, [f"x{j}" for j in range(16)]
    X = make_gaussian_mixture(n_rows, n_components=8, n_features=16, random_state=0).X
    model = GaussianMixtureEM(8, random_state=0)
    fit_files(model, lambda _: pd.DataFrame(X, columns=names), names)
    # The files are copies of one, so its fit in memory has the same optimum.
    wanted = GaussianMixtureEM(8, random_state=0).fit(X)
    print(
        f"  log-likelihood per row, less that in memory: {model.lower_bound_ - wanted.lower_bound_:.1e}"
    )


def hmm_on_disk():
    print("A fit from Parquet, with every sequence in every file: HMM, K=2, C=2, D=29")
    n_steps, names = 10, [f"x{j}" for j in range(29)]
    data = make_conditional_hmm(
        FILE_BYTES // (256 * n_steps), n_steps, n_features=29, random_state=0
    )
    ids, steps = np.divmod(np.arange(data.y.size), n_steps)
    frame = pd.DataFrame(data.X.reshape(-1, 29), columns=names).assign(id=ids, y=data.y.ravel())
    model = ConditionalHMMClassifier(
        sequence_col="id", time_col="time", tol=1e-5, random_state=0
    )
    fit_files(
        model,
        lambda number: frame.assign(time=steps + number * n_steps),
        [*names, "id", "time"],
        "y",
    )


SUITES = {
    "iteration": iteration,
    "traffic": traffic,
    "mixture-on-disk": mixture_on_disk,
    "hmm-on-disk": hmm_on_disk,
}


def main(names=()):
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Sending large graph")
    for name in names or SUITES:
        SUITES[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
