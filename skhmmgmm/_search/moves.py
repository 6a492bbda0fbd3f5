"""Which component or state to drop, and which to split in its place (Ueda et al. 2000)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Regrouping(NamedTuple):
    """The `order` (K,) that puts a copy of one component in another's place, and the two
    `twins` that result.
    """

    order: NDArray[np.intp]
    twins: NDArray[np.intp]


def regrouping(n_components: int, dropped: int, halved: int) -> Regrouping:
    """Give up one component, and make two of another."""
    order = np.arange(n_components)
    order[dropped] = halved
    return Regrouping(order, np.array([halved, dropped]))


def likeliest_regrouping(shares: NDArray, log_volumes: NDArray | float = 0.0) -> Regrouping:
    """Give up the component with the least share of rows, and halve a heavy, broad one."""
    promise = 2 * np.log(shares + 1e-300) + log_volumes
    promise[shares.argmin()] = -np.inf
    return regrouping(len(shares), int(shares.argmin()), int(promise.argmax()))


def random_regroupings(
    n_components: int, count: int, random: np.random.Generator
) -> list[Regrouping]:
    """Draw up to `count` different ones."""
    pairs = random.permutation(np.argwhere(~np.eye(n_components, dtype=bool)))
    return [regrouping(n_components, *pair) for pair in pairs[:count]]
