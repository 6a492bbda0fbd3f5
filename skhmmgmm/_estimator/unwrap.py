"""Finding this package's model inside a Pipeline or a fitted search."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def unwrap(estimator: Any, X: Any, *kinds: type) -> tuple[Any, Any]:
    """Return the model of one of these kinds, and X (unless None) as it reaches it."""
    while not isinstance(estimator, kinds):
        if isinstance(estimator, Pipeline):
            for _, step in estimator.steps[:-1]:
                if X is not None and step not in (None, "passthrough"):
                    X = step.transform(X)
            estimator = estimator[-1]
        elif isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                f"Got a {type(estimator).__name__}, but need a "
                f"{' or '.join(kind.__name__ for kind in kinds)}, or a Pipeline or a "
                "search (fitted, with refit) that ends in one."
            )
    return estimator, X
