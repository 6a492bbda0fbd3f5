"""Finding what a random sample of large data misses: rare clusters and rare regimes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def lowest(scores: NDArray, size: int) -> NDArray[np.intp]:
    """Return the places of up to `size` lowest scores, the lowest first; never of +inf."""
    # Partitioning a subset first spares the full selection most of the rows.
    subset = scores[:: max(1, len(scores) // (64 * size))]
    bound = np.partition(subset, min(size, len(subset)) - 1)[min(size, len(subset)) - 1]
    places = np.flatnonzero(scores <= min(bound, np.finfo(scores.dtype).max))
    return places[np.argsort(scores[places], kind="stable")[:size]]


def keep_lowest(size: int, found: Sequence[tuple[NDArray, ...]]) -> tuple[NDArray, ...]:
    """Merge what several parts found: their scores, and arrays with an entry for each."""
    scores, *others = map(np.concat, zip(*found, strict=True))
    places = np.argsort(scores, kind="stable")[:size]
    return scores[places], *(array[places] for array in others)
