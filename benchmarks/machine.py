"""How a pass scales, and what share of the machine's peak each kernel reaches."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count

from benchmarks import hmm_passes, mixture_steps
from benchmarks.timing import best_time, duration, size
from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData
from skhmmgmm._backends.cpu.simd.lanes import fill, load, strip_zeros, total, width
from skhmmgmm._data.table import Table
from skhmmgmm._estimator.mixture_state import fitted_gaussians
from skhmmgmm._runtime.jit import kernel
from skhmmgmm.datasets import make_conditional_hmm


@kernel
def multiply_add(values, n_rounds):
    """Keep the arithmetic units full, and return the operations made."""
    zero = strip_zeros(values)
    a, b, c = fill(zero, values[0]), fill(zero, values[1]), fill(zero, values[2])
    for _ in range(n_rounds):
        a, b, c = a * 0.5 + 0.25, b * 0.5 + 0.25, c * 0.5 + 0.25
    values[0] = total(a + b + c)
    return 6 * width(zero) * n_rounds


@kernel
def read_through(values):
    """Return the bytes read."""
    result = zero = strip_zeros(values)
    for t in range(0, values.size, width(zero)):
        result = result + load(values, (t,), zero)
    values[0] = total(result)
    return 8 * values.size


def peak(function, n_values, *arguments):
    """Return the rate of a kernel on all cores at once."""
    arrays = [np.ones(n_values) for _ in range(cpu_count())]
    with ThreadPoolExecutor(len(arrays)) as pool:
        function(arrays[0], *arguments)
        seconds, amount = best_time(
            lambda: sum(pool.map(lambda a: function(a, *arguments), arrays))
        )
    return amount / seconds


def mixture_pass(n_rows, d, count, kind):
    X, model, _ = mixture_steps.twins(n_rows, d, count, kind, n_iterations=1)
    data, gaussians = NumpyMixtureData(X, None, False, X.dtype), fitted_gaussians(model.fit(X))
    return best_time(lambda: data.statistics(gaussians.at(None)))[0]


def hmm_pass(n_rows, d, n_states):
    if d:
        data = make_conditional_hmm(
            n_rows // 200, 200, n_components=n_states, n_classes=3, n_features=d, random_state=0
        )
        model, X, y = data.model, data.X, data.y
    else:
        model, _, X, y = hmm_passes.twins("categorical", n_states, 1, n_rows)
    held, fitted = (
        NumpyHMMData(model._reader().sequences(Table(X, stacks=True), y)),
        model._fitted().core,
    )
    held.statistics(*fitted)
    return best_time(lambda: held.statistics(*fitted))[0]


def scaling():
    """Vary one size at a time, from 100k rows, 8 features and K=8."""
    for shape in (
        (100_000, 8, 8),
        *((n_rows, 8, 8) for n_rows in (10_000, 1_000_000)),
        *((100_000, d, 8) for d in (2, 32)),
        *((100_000, 8, count) for count in (2, 32)),
    ):
        yield {
            "Rows": size(shape[0]),
            "Features": shape[1],
            "K": shape[2],
            "Mixture, full": duration(mixture_pass(*shape, "full")),
            "Mixture, diag": duration(mixture_pass(*shape, "diag")),
            "HMM, no inputs": duration(hmm_pass(shape[0], 0, shape[2])),
            "HMM, inputs on both parts": duration(hmm_pass(*shape)),
        }


def shares_of_peak():
    """Count the operations that the formulas need; an exponential counts as 30."""
    arithmetic, bandwidth = peak(multiply_add, 3, 10**7), peak(read_through, 2**25)

    def line(name, operations, n_bytes, seconds):
        rate, flow = operations / seconds, n_bytes / seconds
        return {
            "Pass": name,
            "GFLOP/s": f"{rate / 1e9:.0f}",
            "Of peak arithmetic": f"{rate / arithmetic:.0%}",
            "GB/s": f"{flow / 1e9:.1f}",
            "Of peak bandwidth": f"{flow / bandwidth:.0%}",
        }

    yield line("the measured peaks", arithmetic, bandwidth, 1)
    for n_rows, d, count, kind, _ in [*mixture_steps.SHAPES[:5], (50_000, 64, 16, "tied", 0)]:
        per_row = (
            30 * count
            + {
                "full": count * (2 * d * d + 7 * d),
                "diag": count * 8 * d,
                "tied": d * d + 5 * count * d + (d + count) ** 2,
            }[kind]
        )
        seconds = mixture_pass(n_rows, d, count, kind)
        name = f"mixture, {mixture_steps.label(n_rows, d, count, kind)}"
        yield line(name, n_rows * per_row, 8 * n_rows * d, seconds)
    for n_rows, d, count in (1_000_000, 0, 4), (200_000, 0, 32), (200_000, 10, 4):
        per_row = 6 * count**2 + (count**2 + 3 * count) * (6 * (d + 1) + 36) * (d > 0)
        name = f"HMM, {size(n_rows)} x {d}, K={count}"
        yield line(name, n_rows * per_row, 8 * n_rows * (d + 1), hmm_pass(n_rows, d, count))
