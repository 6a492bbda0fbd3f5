"""Laying contrasts out as a table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from skhmmgmm._data.schema import PARTS
from skhmmgmm._model.information import Contrast
from skhmmgmm._runtime.arrays import Array


def tabulate(
    contrasts: Iterable[Contrast],
    features: list[list[str]],
    targets: Sequence[Sequence[Any]],
) -> dict[str, Array]:
    """Return the columns, given each part's feature names and each family's targets."""
    rows = []
    for part, group, target, estimates, errors in contrasts:
        state = group if part else target
        name = target if part < 2 else targets[part - 2][target]
        names = "intercept", *features[min(part, 2)]
        for numbers in zip(names, estimates, errors, strict=True):
            rows.append((PARTS[min(part, 2)], state, name, *numbers))
    kinds = {
        "part": str,
        "state": int,
        "target": object,
        "feature": str,
        "estimate": float,
        "std_error": float,
    }
    table: dict[str, Array] = {
        name: np.fromiter((row[j] for row in rows), object).astype(kind)
        for j, (name, kind) in enumerate(kinds.items())
    }
    estimate, error = table["estimate"], table["std_error"]
    z, margin = estimate / error, ndtri(0.975) * error
    return table | {
        "z": z,
        "p_value": 2 * ndtr(-np.abs(z)),
        "lower": estimate - margin,
        "upper": estimate + margin,
    }
