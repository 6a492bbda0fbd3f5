"""Catching the slips in a family that would otherwise end in a quietly wrong fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST

_LINKS = "identity", "log", "logit"


def check_links(name: str, links: dict[str, Any]) -> None:
    """Refuse unknown links, and names whose fitted attributes are taken."""
    if not (links and all(link in _LINKS for link in links.values())):
        raise ValueError(f"{name}.links must give each parameter one of {_LINKS}; got {links}.")
    if taken := {"intercept", "coef", "features", "proba", "mean"} & set(list(links)[1:]):
        raise ValueError(
            f"{name}.links names {min(taken)!r}, which the estimator uses. Rename it."
        )


def check_methods(family: Any, means: NDArray, scales: NDArray) -> None:
    """Hold `score` to differences of `log_density`, at the guess for these moments (M,)."""
    name, xp = type(family).__name__, HOST.xp

    def one_each(method: str, values: Any) -> NDArray:
        if not (isinstance(values, tuple | list) and len(values) == len(family.links)):
            raise ValueError(
                f"{name}.{method} must return a tuple with a value for each of links."
            )
        return np.array(np.broadcast_arrays(*values, np.empty((8, len(means))))[:-1], float)

    predictors = one_each("guess", family.guess(means, scales**2))
    if not np.isfinite(predictors).all():
        raise ValueError(
            f"{name}.guess is not finite for y's means {means} and variances {scales**2}. "
            "Clip its arguments to what the family can give."
        )
    y = 1.0 * family.sample(np.random.default_rng(0), *predictors)
    informations = one_each("information", family.information(xp, *predictors))
    scores = one_each("score", family.score(xp, y, *predictors))
    for place, (parameter, link) in enumerate(family.links.items()):
        step, least = np.zeros_like(predictors), 1e-300 if link == "identity" else 1.0
        step[place] = 1e-4 / np.sqrt(np.maximum(informations[place], least))
        ends = predictors + step, predictors - step
        above, below = (family.log_density(xp, y, *end) for end in ends)
        wanted = scores[place] * (ends[0] - ends[1])[place]
        # Rounding in terms that cancel is allowed for: a slip is far larger.
        allowed = 1e-7 + 0.05 * np.abs(wanted) + 1e-12 * np.abs(above)
        if np.median(np.abs(above - below - wanted) - allowed) > 0:
            raise ValueError(
                f"{name}.score is not the derivative of log_density with respect to the linear "
                f"predictor of {parameter!r}. Correct one of them."
            )
