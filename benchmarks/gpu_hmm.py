"""The HMM's likelihood and gradient in float32, beside a plain torch loop over time."""

from functools import partial

import numpy as np
import torch

from benchmarks.gpu_timing import beside
from benchmarks.timing import duration, size
from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._data.table import Table
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.nn import ConditionalHMM

K, C, D = 4, 3, 10
SHAPES = [(128, 1000), (1, 1_000_000)]
# The loop's time grows in proportion to the steps, so longer runs are extrapolated.
MOST_LOOPED = 5000


def loop(module, X, y):
    """Return each sequence's log-likelihood. Only the recursion goes step by step."""

    def table(intercept, coef):
        return (torch.einsum("ntd,kcd->tnkc", X, coef) + intercept).log_softmax(3)

    moves = table(module.transition_intercept, module.transition_coef)
    emissions = table(module.emission_intercept, module.emission_coef)
    first, *later = emissions.take_along_dim(y.T[..., None, None], 3)[..., 0].unbind()
    joint = module.start_intercept.log_softmax(0) + first
    for move, emitted in zip(moves.unbind()[1:], later, strict=True):
        joint = (joint[:, :, None] + move).logsumexp(1) + emitted
    return joint.logsumexp(1)


def gradient(log_likelihood, module, X, y):
    total = log_likelihood(module, X, y).sum()
    return total, *torch.autograd.grad(total, [module.transition_coef, module.emission_coef])


def estimator_pass(model, X, y, device):
    """Return the pass that `fit` repeats, which gives the likelihood and the gradient."""
    data = hold_sequences(model._reader().sequences(Table(X, stacks=True), y), device)
    return partial(data.statistics, *model._fitted().core)


def rows(machine):
    for n_sequences, n_steps in SHAPES:
        data = make_conditional_hmm(
            n_sequences, n_steps, n_components=K, n_classes=C, n_features=D, random_state=0
        )
        X = data.X.astype(np.float32)
        module = ConditionalHMM.from_estimator(data.model, device=machine.device)
        whole = [torch.tensor(array, device=machine.device) for array in (X, data.y)]
        part = [tensor[:, :MOST_LOOPED] for tensor in whole]
        ours, looped = (
            partial(gradient, way, module) for way in (ConditionalHMM.forward, loop)
        )
        for found, expected in zip(ours(*part), looped(*part), strict=True):
            torch.testing.assert_close(
                found, expected, rtol=1e-3, atol=5e-3 * n_sequences + 0.5
            )
        scale = n_steps / part[0].shape[1]
        loop_time = scale * min(machine.time(partial(looped, *part), False) for _ in range(4))
        on_cpu = machine.time(estimator_pass(data.model, X, data.y, "cpu"))
        n_flops = data.y.size * (4 * K * (K + C) * (1 + D) + 4 * K * K)
        for name, call in (
            ("module", partial(ours, *whole)),
            ("estimator", estimator_pass(data.model, X, data.y, machine.name)),
        ):
            seconds = machine.time(call)
            yield {
                "HMM likelihood and gradient": f"{n_sequences} x {size(n_steps)}, {name}",
                "Ours": duration(seconds),
                "Plain loop": beside(seconds, loop_time) + ", extrapolated" * (scale > 1),
                "Our CPU core": beside(seconds, on_cpu),
                **machine.shares(seconds, X.nbytes, n_flops),
            }
