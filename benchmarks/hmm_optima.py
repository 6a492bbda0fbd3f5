"""How often a default HMM fit ends below a fit that starts from the truth.

python -m benchmarks.hmm_optima [first problem] [number of problems]
"""

import sys
import time
import warnings

import numpy as np
from sklearn.base import clone

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor

FAMILIES = "labels", "gaussian", "poisson"
MASKS = {
    "none": lambda offsets: np.ones_like(offsets, bool),
    "left to right": lambda offsets: (offsets == 0) | (offsets == 1),
    "triangular": lambda offsets: offsets >= 0,
    "banded": lambda offsets: abs(offsets) <= 1,
}


def problem(number):
    """Return a random model of varied size, family and mask, with X and y drawn from it."""
    random = np.random.default_rng(number)
    family, mask = FAMILIES[number % 3], random.choice(list(MASKS), p=[0.55, 0.15, 0.15, 0.15])
    n_states = random.choice([2, 3, 4, 5, 6, 8, 12])
    n_inputs, n_outputs = random.choice([0, 0, 1, 2]), random.choice([1, 1, 3])
    X = random.normal(size=(random.integers(5, 13), 20 * n_states, n_inputs))
    logits = random.normal(0, 0.5, (n_states, n_states))
    allowed = MASKS[mask](np.arange(n_states) - np.arange(n_states)[:, None])
    logits += np.diag(np.log(allowed.sum(axis=1)) + random.uniform(1, 3))
    given = {"transition_intercept": logits, "transition_features": None}
    given["transition_mask"] = None if mask == "none" else allowed
    if mask in ("left to right", "triangular"):
        given["start_intercept"] = np.where(np.arange(n_states), -8.0, 0)
    shape = n_states, n_states + 1 if family == "labels" else n_outputs
    spread = {"labels": 2.5, "gaussian": random.uniform(2, 8), "poisson": 1.2}[family]
    given["emission_intercept"] = random.normal(2, spread, shape)
    given["emission_coef"] = random.normal(0, spread / 6, (*shape, n_inputs))
    if family == "gaussian":
        given["emission_covariance"] = np.eye(n_outputs) * random.lognormal(
            0, 0.7, (n_states, 1, 1)
        )
    if family == "labels":
        truth = ConditionalHMMClassifier.from_parameters(X, classes=range(shape[1]), **given)
    else:
        truth = ConditionalHMMRegressor.from_parameters(X, family=family, **given)
    return f"{family}, K={n_states}, mask {mask}", truth, X, truth.sample(X, random_state=0)[0]


def main(first=0, count=200):
    warnings.simplefilter("ignore")
    misses, seconds = 0, 0.0
    for number in range(first, first + count):
        name, truth, X, y = problem(number)
        began = time.process_time()
        found = clone(truth).set_params(random_state=number).fit(X, y)
        seconds += time.process_time() - began
        wanted = truth.set_params(warm_start=True).fit(X, y)
        if (shortfall := wanted.objective_history_[-1] - found.objective_history_[-1]) > 2:
            misses += 1
            print(f"{number}: {name}: {shortfall:.1f} below", flush=True)
    print(
        f"{misses} of {count} default fits end more than 2 below; {seconds:.0f} s of CPU time"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
