"""The codec of a numeric output."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.columns import as_numbers, is_missing, objects
from skhmmgmm._data.ordering import evenly_spread
from skhmmgmm._data.targets import FILLED_IN, NOT_SHIFTED
from skhmmgmm.families import Support

_PREVIOUS = "previous_label_col"
_REAL_LINE = Support()


class Outcomes:
    """A codec, like `Labels`, whose targets are y's numbers, within a family's support."""

    def __init__(self, support: Support, family_name: str) -> None:
        self._support, self._family_name = support, family_name

    def encode(self, column: Any) -> NDArray[np.float64]:
        return self._supported(_finite(column, "y"), "y")

    def encode_one(self, value: Any) -> float:
        is_finite = isinstance(value, (float, int)) and value - value == 0
        if is_finite and not self._support.excludes(value):
            return float(value)
        return np.nan if is_missing(value) else float(self.encode(objects([value]))[0])

    def encode_for_score(self, column: Any) -> tuple[NDArray, NDArray]:
        values = _finite(column, "y")
        is_excluded = self._support.excludes(values)
        return values, np.where(is_excluded, np.nan, values) if np.any(is_excluded) else values

    def decode(self, targets: NDArray) -> NDArray:
        return targets.astype(np.int64) if self._support.is_integer else targets

    def _supported(self, values: NDArray[np.float64], name: str) -> NDArray[np.float64]:
        support = self._support
        if support == _REAL_LINE or not np.any(is_excluded := support.excludes(values)):
            return values
        kind = "whole numbers" if support.is_integer else "numbers"
        words = ("at least", "at most") if support.is_integer else ("above", "below")
        limits = zip(words, (support.low, support.high), strict=True)
        span = " and ".join(f"{word} {limit:g}" for word, limit in limits if np.isfinite(limit))
        needed = f"{kind} that are {span}" if span else kind
        raise ValueError(
            f"family={self._family_name!r} needs {needed}, but {name} has "
            f"{values[np.argmax(is_excluded)]}. Use another family, such as 'gaussian', or "
            "mark missing outcomes with NaN."
        )

    def summarise_history(self, previous: Any, earlier: NDArray, current: NDArray) -> Any:
        """Return rows from all over, and those that would best show a mismatch, as (3, n)."""
        given = _finite(previous, _PREVIOUS)
        filled_in = np.flatnonzero(~np.isnan(given) & np.isnan(earlier))[:1]
        both = np.flatnonzero(~np.isnan(given + earlier))
        chosen = evenly_spread(len(both))
        if len(chosen) < len(both):
            x, y, changes = given[both], earlier[both], np.nan_to_num(current - earlier)[both]
            misses = x * _slope(x, y) - y
            telling = x, y, x - y, misses, changes
            chosen = np.append(chosen, [(v.argmin(), v.argmax()) for v in telling])
        rows = np.append(both[chosen], filled_in)
        return np.array([given[rows], earlier[rows], current[rows]])

    def learn_history(self, summaries: list[Any]) -> dict[str, Any]:
        """Find the column's units, which a scaler may have changed."""
        rows = np.concat(summaries, axis=1)
        is_filled_in = np.isnan(rows[1])
        given, earlier, current = rows[:, ~is_filled_in]
        if not len(given):
            raise ValueError(NOT_SHIFTED)
        # The column may be rounded to float32, but not so far that y itself could pass.
        spread, largest = earlier.std(), np.abs(earlier).max()
        changes = (current - earlier)[~np.isnan(current)]
        tolerance = min(1e-5 * spread + 1e-7 * largest, 1e-2 * spread)
        if changes.size and np.ptp(changes):
            tolerance = min(tolerance, 0.1 * np.ptp(changes))
        slope = _slope(given, earlier)
        for scale, shift in (1.0, 0.0), (slope, earlier.mean() - slope * given.mean()):
            if np.abs(given * scale + shift - earlier).max() <= tolerance + 1e-14 * largest:
                if is_filled_in.any():
                    raise ValueError(FILLED_IN)
                return {"scale": float(scale), "shift": float(shift)}
        raise ValueError(NOT_SHIFTED)

    def encode_history(self, previous: Any, history: dict[str, Any]) -> NDArray:
        scale, shift = history.get("scale", 1.0), history.get("shift", 0.0)
        values = _finite(previous, _PREVIOUS) * scale + shift
        if self._support.is_integer:  # undo the rounding of a change of units
            whole = values.round()
            values = np.where(np.abs(values - whole) < 1e-4 * (1 + abs(whole)), whole, values)
        return self._supported(values, _PREVIOUS)


def _slope(x: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    """Return the factor from x's units to y's."""
    return float(y.std() / x.std()) if x.std() else 1.0


def _finite(column: Any, name: str) -> NDArray[np.float64]:
    try:
        values = as_numbers(column)
    except ValueError as error:
        raise ValueError(
            f"{name} must be numeric, but {error}. For labels, use ConditionalHMMClassifier."
        ) from None
    if np.isinf(values).any():
        raise ValueError(f"{name} contains infinity. Replace it; NaN marks a missing outcome.")
    return values
