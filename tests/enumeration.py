"""An HMM's quantities by listing every path, with none of the package's code."""

from itertools import product
from types import SimpleNamespace

import numpy as np
from scipy.special import softmax


def tables(parameters, X):
    """Return one sequence's start (K,), moves (T, K, K) and emissions (T, K, C)."""

    def table(part):
        logits = np.asarray(parameters[f"{part}_intercept"], float)
        coef = parameters.get(f"{part}_coef")
        slopes = 0 if coef is None else np.einsum("...d,td->t...", coef, X)
        return softmax(np.broadcast_to(logits + slopes, (len(X), *logits.shape)), -1)

    return table("start")[0], table("transition"), table("emission")


def label_likelihoods(emissions, y):
    """Return P(y_t | state) (T, K); 1 where the label is missing."""
    return np.array(
        [
            np.ones(len(row)) if np.isnan(label) else row[:, int(label)]
            for row, label in zip(emissions, y, strict=True)
        ]
    )


def enumerate_paths(start, moves, likelihoods):
    """Return the likelihood, the three kinds of posterior and the best path."""
    n_steps, n_states = likelihoods.shape
    paths = np.array(list(product(range(n_states), repeat=n_steps)))
    steps = np.arange(n_steps)
    prior = start[paths[:, 0]] * moves[steps[1:], paths[:, :-1], paths[:, 1:]].prod(1)
    # Column t is the joint probability of a path and the first t observations.
    joint = np.cumprod(np.c_[prior, likelihoods[steps, paths]], axis=1)

    def posterior(n_seen):
        sums = [np.bincount(paths[:, t], joint[:, n_seen(t)], n_states) for t in steps]
        return sums / np.sum(sums, axis=1, keepdims=True)

    return SimpleNamespace(
        per_row=np.diff(np.log(joint.sum(axis=0))),
        predicted=posterior(lambda t: t),
        filtered=posterior(lambda t: t + 1),
        smoothed=posterior(lambda t: n_steps),
        path=paths[joint[:, -1].argmax()],
    )


def random_parameters(random, n_states, n_classes, n_features):
    """Return `from_parameters` arrays in which every table depends on the inputs."""
    shapes = {
        "start": (n_states,),
        "transition": (n_states, n_states),
        "emission": (n_states, n_classes),
    }
    return {
        f"{part}_{name}": random.normal(size=shape + extra)
        for part, shape in shapes.items()
        for name, extra in (("intercept", ()), ("coef", (n_features,)))
    }
