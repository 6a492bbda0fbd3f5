"""Finding this package's model inside a Pipeline or a fitted search."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def find_model(estimator: Any, *kinds: type) -> tuple[Any, list[Any]]:
    """Return the model of one of these kinds, and the transformers before it."""
    steps, given = [], estimator
    while not isinstance(estimator, kinds):
        if isinstance(estimator, Pipeline):
            steps += [s for _, s in estimator.steps[:-1] if s not in (None, "passthrough")]
            estimator = estimator[-1]
        elif isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            holder = "" if given is estimator else f" in a {type(given).__name__}"
            raise TypeError(
                f"Got a {type(estimator).__name__}{holder}, but need a "
                f"{' or '.join(kind.__name__ for kind in kinds)}, or a Pipeline or a "
                "search (fitted, with refit) that ends in one."
            )
    return estimator, steps


def transformed(X: Any, steps: list[Any]) -> Any:
    """Pass X through fitted transformers."""
    for step in steps:
        X = step.transform(X)
    return X
