"""Where the bulk of a column's values lies, whatever its outliers."""

import numpy as np

from skhmmgmm._runtime.arrays import Array

# Differences below this share of a column's standard deviation are lost to rounding.
LEAST_RESOLVED = 1e-9


def middle_third(columns: Array) -> tuple[Array, Array]:
    """Return the start and width (D,) of the middle third of columns (D, n), NaN aside.

    Only distinct values count, so that weights and repeats give the same. With fewer than
    three of them the width is infinite.
    """
    ordered = np.sort(columns, axis=1)
    ranks = np.zeros(ordered.shape, np.int32)
    np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=ranks[:, 1:])
    last, rows = ranks[:, -1:], np.arange(len(ordered))
    low, high = (
        ordered[rows, (ranks >= rank).argmax(axis=1)]
        for rank in (last // 3, (2 * last + 1) // 3)
    )
    return np.nan_to_num(low), np.where(last[:, 0] > 1, high - low, np.inf)


def require_resolved(columns: Array, deviations: Array, name: str) -> None:
    """Refuse columns (D, n) whose usual differences vanish beside their deviations (D,)."""
    low, width = middle_third(columns)
    if (is_swamped := width < LEAST_RESOLVED * deviations).any():
        raise ValueError(
            f"{name} has values so extreme that rounding hides the differences among its "
            f"usual ones, near {low[is_swamped][0]:g}. Remove those outliers, or transform it."
        )
