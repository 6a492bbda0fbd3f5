"""Whole HMM fits, timed to the same likelihood as each peer's."""

import time

import numpy as np
from sklearn.base import clone

from benchmarks.data import read, studies
from benchmarks.timing import best_time, ratio, row
from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.datasets import make_conditional_hmm

# dynamax 1.0.3 on the sessions of the International Brain Laboratory with no missed trial.
IBL_REFERENCE = -72_727.7


def time_to_reach(model, X, y, target):
    """Time a fit from one start that stops as soon as it is at the target."""
    model = clone(model).set_params(max_iter=1000).fit(X, y)
    if model.log_likelihood_ < target:  # a local optimum
        return np.inf
    tol = 1e-2
    while model.set_params(tol=tol).fit(X, y).log_likelihood_ < target:
        tol /= 2
    return best_time(lambda: model.fit(X, y))[0]


def beside_dynamax():
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import LogisticRegressionHMM

    model, X, y = studies.ibl(read, "ibl_37mice.csv.gz")
    target = IBL_REFERENCE - 1e-4 * len(y)
    seeds = range(5)

    def ours(seed):
        model.set_params(random_state=seed).fit(X, y)
        return (
            best_time(lambda: model.fit(X, y))[0] if model.log_likelihood_ >= target else np.inf
        )

    inputs = jax.numpy.asarray(X[studies.IBL_INPUTS].to_numpy(float).reshape(-1, 90, 3))
    choices = jax.numpy.asarray(y.to_numpy(float).reshape(-1, 90))
    peer = LogisticRegressionHMM(3, 3)
    _, properties = peer.initialize(jax.random.key(0))

    @jax.jit
    def step(parameters, state):
        statistics, totals = jax.vmap(lambda y, x: peer.e_step(parameters, y, x))(
            choices, inputs
        )
        return *peer.m_step(parameters, properties, statistics, state), totals.sum()

    def theirs(seed):
        sticky = jax.numpy.eye(3) * 0.925 + 0.025
        parameters, _ = peer.initialize(jax.random.key(seed), transition_matrix=sticky)
        state = peer.initialize_m_step_state(parameters, properties)
        jax.block_until_ready(step(*step(parameters, state)[:2]))  # compiles
        began, total = time.perf_counter(), -np.inf
        while total < target and time.perf_counter() - began < 30:
            parameters, state, total = step(parameters, state)
        return time.perf_counter() - began if total >= target else np.inf

    work = "ibl_37mice, K=3, our whole search beside one start, to 1e-4 a row (median of five)"
    return row(work, "dynamax", *(np.median([*map(f, seeds)]) for f in (ours, theirs)), 40)


def beside_torch_loop(n_states=4, n_classes=3, d=10):
    import torch

    data = make_conditional_hmm(
        100, 200, n_components=n_states, n_classes=n_classes, n_features=d, random_state=0
    )
    model = ConditionalHMMClassifier(n_states, alpha=0, random_state=0)
    target = model.fit(data.X, data.y).log_likelihood_ - 1e-3 * data.y.size
    ours = time_to_reach(model.set_params(n_init=1), data.X, data.y, target)

    torch.manual_seed(0)
    X, y = torch.from_numpy(data.X), torch.from_numpy(data.y)
    start = torch.zeros(n_states, dtype=X.dtype, requires_grad=True)
    moves = torch.nn.Linear(d, n_states * n_states, dtype=X.dtype)
    emissions = torch.nn.Linear(d, n_states * n_classes, dtype=X.dtype)
    moves.bias.data += 2 * torch.eye(n_states).ravel()
    optimiser = torch.optim.Adam([start, *moves.parameters(), *emissions.parameters()], 0.1)
    began, total = time.perf_counter(), -np.inf
    while total < target and time.perf_counter() - began < 60:
        log_moves = moves(X).unflatten(2, (n_states, -1)).log_softmax(3).unbind(1)
        tables = emissions(X).unflatten(2, (n_states, -1)).log_softmax(3)
        emitted = tables.take_along_dim(y[..., None, None], 3)[..., 0].unbind(1)
        forward = start.log_softmax(0) + emitted[0]
        for move, emission in zip(log_moves[1:], emitted[1:], strict=True):
            forward = (forward[..., None] + move).logsumexp(1) + emission
        loss = -forward.logsumexp(1).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total = -loss.item()
    assert total >= target, "the loop ended at a poorer optimum"
    work = "100 x 200, K=4, C=3, D=10, one start, to 1e-3 a row"
    return row(work, "torch loop with Adam", ours, time.perf_counter() - began, 100)


def beside_statsmodels(n_starts=16):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    model, X, y = studies.fedfunds()
    model.set_params(n_init=n_starts, random_state=0)

    def no_worse(own, theirs):
        assert own.log_likelihood_ >= theirs.llf

    pair = ratio(
        lambda: model.fit(X, y),
        lambda: MarkovRegression(y[0], 2, exog=X[0]).fit(search_reps=n_starts - 1),
        no_worse,
    )
    return row(f"fedfunds, K=2, {n_starts} starts", "statsmodels", *pair, 10)


def hmm_fits():
    yield beside_torch_loop()
    yield beside_dynamax()
    yield beside_statsmodels()
