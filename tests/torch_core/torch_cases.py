"""Random models and data, held by both cores, and the comparison of their results."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.hmm import Inputs, Parameters, Sequences, Structure
from skhmmgmm._backends.mixture import Gaussians
from skhmmgmm._backends.torch.hmm.data import TorchHMMData
from skhmmgmm._model.covariance import COVARIANCE_TYPES
from skhmmgmm._model.emissions.categorical import CategoricalEmission
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm.families import BY_NAME

CPU = torch.device("cpu")
DEVICES = [CPU, *([torch.device("cuda", 0)] if torch.cuda.is_available() else [])]
KINDS = "full", "tied", "diag"  # a core sees spherical covariances as diagonal ones
ROW_OUTPUTS = "predicted", "filtered", "smoothed", "log_likelihood", "path", "mean"


def assert_same(result, expected, tolerance=1e-10):
    """Compare nested tuples of arrays, each relative to its largest finite entry."""
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, tolerance)
        return
    result, expected = np.asarray(to_numpy(result)), np.asarray(expected)
    assert result.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    assert_allclose(result, expected, rtol=0, atol=tolerance * scale)


def mixture_case(kind, n_rows, d, n_components, dtype=np.float64, offset=0.0, gaps=0.0):
    """Return overlapping clusters X, weights of which some are 0, and a mixture."""
    random = np.random.default_rng([n_rows, d, n_components])
    means = offset + random.normal(size=(n_components, d)) * 2 / np.sqrt(d)
    X = means[random.integers(n_components, size=n_rows)] + random.normal(size=(n_rows, d))
    X[random.random(X.shape) < gaps] = np.nan
    factors = random.uniform(0.8, 1.2, (n_components, d))
    if kind != "diag":
        slants = np.triu(random.normal(size=(n_components, d, d)), 1) / d
        factors = (factors[..., None] * np.eye(d) + slants)[: 1 if kind == "tied" else None]
    shares = random.dirichlet(np.full(n_components, 5))
    gaussians = Gaussians(
        shares, means.astype(dtype).astype(float), factors, COVARIANCE_TYPES[kind].storage
    )
    return X.astype(dtype), random.integers(4, size=n_rows) / 2, gaussians


def _emission(family, random, n_states, n_rows, width):
    """Return an emission, its parameters and targets."""
    if family == "categorical":
        coef = random.normal(size=(1, n_states, 3, width))
        return CategoricalEmission(0, 3), (coef,), random.integers(3, size=(n_rows, 1))
    coef = random.normal(size=(1, n_states, 2, width)) / 2
    emission = BY_NAME[family].emission(0, 2, None, COVARIANCE_TYPES["full"])
    if family == "poisson":
        return emission, (coef,), random.poisson(2, (n_rows, 2))
    covariances = np.array([[1, 0.4], [0.4, 2]]) * random.uniform(1, 2, (1, n_states, 1, 1))
    coef[..., 0] += (level := np.array([1e4, -3]))
    return (
        emission,
        emission.from_user([coef, covariances]),
        level + random.normal(size=(n_rows, 2)),
    )


def hmm_case(lengths, n_states, family="categorical", n_inputs=2, masked=False, dtype=float):
    """Return shuffled sequences with missing targets, a structure and parameters.

    A masked chain only moves on, and has known states, of which some are impossible.
    """
    random = np.random.default_rng([n_states, *lengths])
    n_rows, width = sum(lengths), 1 + n_inputs
    emission, arrays, targets = _emission(family, random, n_states, n_rows, width)
    targets = np.where(random.random(targets.shape) < 0.1, np.nan, targets)
    known_column = targets.shape[1] if masked else None
    moves = random.normal(size=(n_states, n_states, width))
    moves[..., 0] += 3 * np.eye(n_states)
    if masked:
        moves[np.tri(n_states, k=-1, dtype=bool), 0] = -np.inf
        known = random.integers(n_states, size=n_rows)
        targets = np.c_[targets, np.where(random.random(n_rows) < 0.05, known, np.nan)]
    inputs = [
        Inputs(random.permutation(3)[:n_inputs], *random.uniform(0.5, 1, (2, n_inputs)))
        for _ in range(3)
    ]
    X = random.normal(size=(n_rows, 5)).astype(dtype)
    order, offsets = random.permutation(n_rows), np.cumsum([0, *lengths])
    return (
        Sequences(X, np.array([4, 0, 2]), targets, order, offsets),
        Structure(n_states, *inputs, (emission,), known_column=known_column),
        Parameters(random.normal(size=(1, 1, n_states, width)), moves[None], (arrays,)),
    )


def hmm_results(data, *model, outputs=ROW_OUTPUTS):
    """Return a pass's statistics, and results for each row."""
    return data.statistics(*model), *(data.rows(*model, output) for output in outputs)


def with_another(gaussians):
    """Return a batch of this mixture and a different one."""
    weights, means, factors, storage = gaussians
    pairs = (weights, weights[::-1]), (means, means[::-1]), (factors, factors * 0.75)
    return Gaussians(*map(np.stack, pairs), storage)


def with_twins(gaussians):
    """Make the second of three components a copy of the first."""
    arrays = (array[[0, 0, 2]] if len(array) == 3 else array for array in gaussians[:3])
    return Gaussians(*arrays, gaussians.storage)


def mixture_results(data, gaussians):
    """Return soft and hard statistics of one mixture and of two, and results for each row."""
    batches = gaussians.at(None), with_another(gaussians)
    return (
        *(data.statistics(batch, hard) for batch in batches for hard in (False, True)),
        *(data.rows(gaussians, output) for output in ("label", "proba", "log_density")),
    )


def assert_outliers_stay_local(dtype, device, outputs):
    """Sequences share one scan, so one's huge logs might cost another its precision."""
    sequences, structure, parameters = hmm_case([21, 22, 19], 3, "gaussian", dtype=dtype)
    sequences = sequences._replace(order=None)
    # State 2 would explain the outliers far better, but cannot be reached.
    parameters.transition[..., 0] = np.where(np.eye(3), 0, -np.inf)
    parameters.start[0, 0, 2, 0] = -np.inf
    parameters.emissions[0].factors[0, 2] /= 100
    clean = [NumpyHMMData(sequences).rows(structure, parameters, name) for name in outputs]
    sequences.targets[[21, 30, 42]] = 1e12
    others = np.r_[:21, 43:62]
    for name, expected in zip(outputs, clean, strict=True):
        result = TorchHMMData(sequences, device).rows(structure, parameters, name)
        assert_same(result[others], expected[others], 1e-5)
