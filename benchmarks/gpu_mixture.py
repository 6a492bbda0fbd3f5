"""One EM iteration in float32 through `fit`, beside the peers on the same device."""

import logging
from functools import partial

import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from sklearn import config_context
from sklearn.mixture import GaussianMixture
from torchgmm.bayes import GaussianMixture as TorchGMM

from benchmarks.gpu_timing import beside
from benchmarks.timing import duration, size
from skhmmgmm import GaussianMixtureEM

SHAPES = [
    (10_000_000, 8, 16, "full"),
    (1_000_000, 64, 64, "full"),
    (1_000_000, 128, 1024, "diag"),
]
# Without a GPU, as many rows as take seconds.
CPU_SHAPES = [(100_000, 8, 16, "full"), (10_000, 64, 16, "full"), (10_000, 128, 64, "diag")]


def clusters(n_rows, d, count, distance, device):
    """Return unit Gaussians whose means lie about `distance` apart, and those means."""
    torch.manual_seed(0)
    means = torch.randn(count, d, device=device) * distance / (2 * d) ** 0.5
    X = torch.randn(n_rows, d, device=device)
    return X.add_(means[torch.randint(count, (n_rows,), device=device)]), means


def unit_covariances(means, kind):
    ones = torch.ones_like(means)
    return ones.diag_embed() if kind == "full" else ones


def start(means, kind, n_iterations):
    return {
        "n_components": len(means),
        "covariance_type": kind,
        "weights_init": torch.full_like(means[:, 0], 1 / len(means)),
        "means_init": means,
        "precisions_init": unit_covariances(means, kind),
        "init_params": "random_from_data",
        "max_iter": n_iterations,
        "tol": 0,
        "reg_covar": 1e-6,
    }


def ours(device, X, means, kind, n_iterations):
    options = start(means.cpu(), kind, n_iterations)
    return GaussianMixtureEM(accelerate=False, device=device, **options).fit(X).means_


def scikit_learn(X, means, kind, n_iterations):
    with config_context(array_api_dispatch=True):
        return GaussianMixture(**start(means, kind, n_iterations)).fit(X).means_


def pomegranate(X, means, kind, n_iterations):
    starts = zip(means.cpu().clone(), unit_covariances(means, kind).cpu(), strict=True)
    model = GeneralMixtureModel([Normal(*own, covariance_type=kind) for own in starts])
    model.to(X.device)
    for _ in range(n_iterations):
        model.summarize(X)
        model.from_summaries()


def torchgmm(X, means, kind, n_iterations):
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    trainer = {
        "max_epochs": n_iterations,
        "accelerator": X.device.type,
        "devices": [X.device.index] if X.is_cuda else 1,
        "enable_progress_bar": False,
    }
    TorchGMM(
        len(means),
        covariance_type=kind,
        init_means=means,
        convergence_tolerance=-torch.inf,
        trainer_params=trainer,
    ).fit(X)


def iteration_time(machine, fit, *arguments):
    """Subtract a short fit from a longer one, which leaves out checks, starts and moves."""
    short = machine.time(partial(fit, *arguments, 1))
    return (machine.time(partial(fit, *arguments, 4), warm_up=False) - short) / 3


def rows(machine):
    for n_rows, d, count, kind in SHAPES if machine.is_gpu else CPU_SHAPES:
        peers = {}
        for name, distance in ("overlapping", 3), ("apart", 20):
            X, means = clusters(n_rows, d, count, distance, machine.device)
            case = X, means, kind
            found, expected = ours(machine.name, *case, 2), scikit_learn(*case, 2)
            torch.testing.assert_close(torch.tensor(found), expected.cpu(), atol=5e-3, rtol=0)
            # The peers' arithmetic is the same on any data, so they run on the first only.
            peers = peers or {
                "scikit-learn": iteration_time(machine, scikit_learn, *case),
                "pomegranate": iteration_time(machine, pomegranate, *case),
                "torchgmm": iteration_time(machine, torchgmm, *case),
            }
            seconds = iteration_time(machine, ours, machine.name, *case)
            on_cpu = iteration_time(machine, ours, "cpu", X.cpu().numpy(), means, kind)
            n_flops = n_rows * count * d * (4 * d if kind == "full" else 8)
            yield {
                "Mixture iteration": f"{size(n_rows)} x {d}, K={count}, {kind}, {name}",
                "Ours": duration(seconds),
                **{peer: beside(seconds, time) for peer, time in peers.items()},
                "Our CPU core": beside(seconds, on_cpu),
                **machine.shares(seconds, X.nbytes, n_flops),
            }
