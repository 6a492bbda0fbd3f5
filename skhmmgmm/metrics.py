"""Scorers that let an HMM see the labels before each row.

scikit-learn's string scorers never pass y to `predict`. These do, as the estimators'
`score` does. They take tables and stacks, and skip missing labels.
"""

from typing import Any

from skhmmgmm._estimator.unwrap import find_model, transformed
from skhmmgmm.classifier import ConditionalHMMClassifier
from skhmmgmm.regressor import ConditionalHMMRegressor

__all__ = ["log_likelihood_scorer", "one_step_accuracy_scorer"]


def log_likelihood_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Return the mean log P(y_t | the past) over the rows that have a y.

    This is the score by which to choose the number of states.

    Parameters
    ----------
    estimator : fitted HMM, or a Pipeline or search that ends in one
    X, y : as in the estimator's `fit`

    Returns
    -------
    score : float
        Higher is better.
    """
    model, steps = find_model(estimator, ConditionalHMMClassifier, ConditionalHMMRegressor)
    total, n_labelled = model._evidence(transformed(X, steps), y)
    if not n_labelled:
        raise ValueError("Every value of y is missing, so there is nothing to score.")
    return float(total / n_labelled)


def one_step_accuracy_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Return the accuracy of `predict(X, y)` over the rows that have a label.

    This is the classifier's `score`, as a scorer to list beside others.

    Parameters
    ----------
    estimator : fitted ConditionalHMMClassifier, or a Pipeline or search that ends in one
    X, y : as in the estimator's `fit`

    Returns
    -------
    score : float
    """
    model, steps = find_model(estimator, ConditionalHMMClassifier)
    return float(model.score(transformed(X, steps), y))
