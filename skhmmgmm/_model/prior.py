"""The prior on a regression's coefficients, which no unit and no tail of an input sways.

It is Gaussian on the effect of a typical change in each input. Its tails are heavy, so
that it lets go of an effect that the data insist on (Gelman, Jakulin, Pittau & Su 2008).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

INTERCEPT_SHARE = 1e-3
# Beyond this effect, the prior's density falls as a power.
_TAIL_START = 2.5
# In median absolute deviations: twice the standard deviation of normal values.
_WIDEST_SCALE = 3.0


class Typical(NamedTuple):
    """Where each standardised input (D,) typically lies, and how much it typically varies.

    These are 0 and 1, unless a tail has set the input's mean and standard deviation.
    """

    centre: NDArray
    scale: NDArray


def find_typical(standardised: NDArray) -> Typical:
    """Measure inputs (D, n) by their medians, and their median deviations other than 0."""
    n_inputs, n_rows = standardised.shape
    if not n_rows:
        return Typical(np.zeros(n_inputs), np.ones(n_inputs))
    medians = np.median(standardised, axis=1)
    deviations = np.sort(np.abs(standardised - medians[:, None]), axis=1)
    middle = (n_rows - 1 + (deviations == 0).sum(axis=1)) // 2
    spreads = deviations[np.arange(n_inputs), middle]
    scale = np.where(spreads > 0, np.minimum(_WIDEST_SCALE * spreads, 1), 1)
    return Typical(np.clip(0, medians - scale, medians + scale), scale)


def log_prior(coef: NDArray, typical: Typical) -> tuple[NDArray, NDArray]:
    """Return the terms of the log-density at precision 1, and their sum's gradient.

    Both are shaped like `coef` (..., 1 + D), the coefficients of the standardised inputs.
    """
    effects = coef * np.append(1, typical.scale)
    effects[..., 0] += coef[..., 1:] @ typical.centre
    weights = 1 / np.maximum(1, np.square(effects / _TAIL_START))
    weights[..., 0] = 1
    pulls = effects * weights
    pulls[..., 0] *= INTERCEPT_SHARE
    gradient = -pulls * np.append(1, typical.scale)
    gradient[..., 1:] -= pulls[..., :1] * typical.centre
    return (_TAIL_START**2 * np.log(weights) - pulls * effects) / 2, gradient
