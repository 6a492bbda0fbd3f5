"""Simulated data for both models, with the truth behind it."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skhmmgmm._data.labels import MOST_CLASSES
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.checks import check_integer, check_real, generator
from skhmmgmm._estimator.mixture_input import covariance_type as find_covariance_type
from skhmmgmm._model.gaussian_draws import correlated_noise
from skhmmgmm._runtime.arrays import add_up
from skhmmgmm.classifier import ConditionalHMMClassifier

__all__ = ["make_conditional_hmm", "make_gaussian_mixture"]


def make_conditional_hmm(
    n_sequences: int = 20,
    n_steps: int = 200,
    *,
    n_components: int = 2,
    n_classes: int = 2,
    n_features: int = 2,
    persistence: float = 0.9,
    transition_strength: float = 0.5,
    emission_strength: float = 1.5,
    random_state: Any = None,
) -> Bunch:
    """Simulate labels from a random conditional HMM with standard normal inputs.

    Parameters
    ----------
    n_sequences : int, default=20
    n_steps : int, default=200
    n_components, n_classes, n_features : int, default=2
        K, C and D. With no features, the model is a plain HMM.
    persistence : float, default=0.9
        The probability of staying in a state, at inputs of zero.
    transition_strength, emission_strength : float, default=0.5 and 1.5
        The typical effect of the inputs on a logit; 0 makes transitions constant.
        State k also favours class k modulo C by `emission_strength`.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    data : Bunch
        `X` (n_sequences, n_steps, D), `y` and `states` (n_sequences, n_steps), the true
        `model`, and its `parameters`, a dict that `from_parameters` takes.
    """
    leading = check_integer("n_sequences", n_sequences, 1), check_integer("n_steps", n_steps, 1)
    n_states = check_integer("n_components", n_components, 1, checks.MOST_STATES)
    n_classes = check_integer("n_classes", n_classes, 1, MOST_CLASSES)
    check_real("transition_strength", transition_strength)
    check_real("emission_strength", emission_strength)
    n_features = check_integer("n_features", n_features, 0)
    if not 0 < check_real("persistence", persistence) < 1:
        raise ValueError(f"persistence must lie between 0 and 1; got {persistence!r}.")
    random = generator(random_state)

    def slopes(n_choices: int, strength: float) -> Any:
        coef = random.normal(size=(n_states, n_choices, n_features))
        coef *= strength / np.sqrt(max(1, n_features))
        return coef - coef.mean(axis=1, keepdims=True)

    leaving = (1 - persistence) / max(1, n_states - 1)
    favourites = np.arange(n_states)[:, None] % n_classes == np.arange(n_classes)
    noise = random.normal(scale=0.3, size=favourites.shape)
    parameters = {
        "start_intercept": np.zeros(n_states),
        "transition_intercept": np.log(np.where(np.eye(n_states), persistence, leaving)),
        "transition_coef": slopes(n_states, transition_strength),
        "emission_intercept": emission_strength * (favourites + noise),
        "emission_coef": slopes(n_classes, emission_strength),
    }
    X = random.normal(size=(*leading, n_features))
    model = ConditionalHMMClassifier.from_parameters(X, **parameters)
    y, states = model.sample(X, random_state=random)
    return Bunch(X=X, y=y, states=states, model=model, parameters=parameters)


def make_gaussian_mixture(
    n_samples: int = 1000,
    *,
    n_components: int = 3,
    n_features: int = 2,
    covariance_type: str = "full",
    separation: float = 6.0,
    random_state: Any = None,
) -> Bunch:
    """Simulate rows from a random Gaussian mixture with variances of about 1.

    Parameters
    ----------
    n_samples : int, default=1000
    n_components : int, default=3
    n_features : int, default=2
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    separation : float, default=6.0
        The root mean square distance between two means.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    data : Bunch
        `X` (n_samples, n_features), each row's component in `states` (n_samples,), and
        `parameters`: a dict of `weights`, `means` and `covariances`, shaped like the
        attributes of `GaussianMixtureEM`.
    """
    count = check_integer("n_components", n_components, 1, checks.MOST_COMPONENTS)
    d = check_integer("n_features", n_features, 1)
    kind, random = find_covariance_type(covariance_type), generator(random_state)
    weights = random.dirichlet(np.full(count, 10.0))
    means = random.normal(size=(count, d))
    spread = np.sqrt(2 * means.var(axis=0, ddof=1).sum()) if count > 1 else 1.0
    means *= check_real("separation", separation) / spread
    # The scatter of a few random rows is a random covariance of the right type.
    n_draws = 2 * d + 6
    draws = (random.normal(size=(count, d)) for _ in range(n_draws))
    scatters = add_up(kind.outer(rows, rows) for rows in draws)
    covariances = kind.estimate(scatters, np.full(count, float(n_draws)))
    states = random.choice(count, check_integer("n_samples", n_samples, 1), p=weights)
    parameters = {
        "weights": weights,
        "means": means,
        "covariances": kind.to_public(covariances),
    }
    X = means[states] + correlated_noise(kind, covariances, states, random)
    return Bunch(X=X, states=states, parameters=parameters)
