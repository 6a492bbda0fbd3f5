"""One sequence's outcomes and state probabilities over time."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._data.targets import output_names
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm.plot._sequence import pick_sequence
from skhmmgmm.plot._source import HMMS, fitted_model
from skhmmgmm.plot._style import INK, Display, label_x, state_colors

# About as many as a figure has pixels.
_MOST_BINS = 1500
_LANE_HEIGHT = 0.85


class _Bins(NamedTuple):
    """Neighbouring rows that are drawn as one: their `firsts`, and each one's two `edges`.

    `edges` has a third entry for each bin, which is left blank if a gap follows.
    """

    firsts: NDArray
    edges: NDArray
    before_gap: NDArray

    def outline(self, heights: NDArray) -> NDArray:
        """Return each bin's height at its edges."""
        ends = np.where(self.before_gap, np.nan, heights)
        return np.column_stack([heights, heights, ends]).ravel()

    def mean(self, values: NDArray) -> NDArray:
        """Average values (n_rows, ...) over each bin."""
        sums = np.add.reduceat(values, self.firsts, dtype=np.float64)
        return (sums.T / np.diff(self.firsts, append=len(values))).T


def _bin(times: NDArray) -> _Bins:
    times = times if times.dtype.kind == "M" else times.astype(np.float64)
    steps = np.diff(times)
    day = np.timedelta64(86_400_000_000, "us") if times.dtype.kind == "M" else 1.0
    step = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else day
    is_gap = np.append(steps >= max(1.5 * step, (times[-1] - times[0]) / 200), True)
    stride = -(-len(times) // _MOST_BINS)
    firsts = np.union1d(np.arange(0, len(times), stride), np.flatnonzero(is_gap[:-1]) + 1)
    lasts = np.append(firsts[1:], len(times)) - 1
    left = times[firsts] - step / 2
    right = np.where(is_gap[lasts], times[lasts] + step / 2, np.roll(left, -1))
    return _Bins(firsts, np.column_stack([left, right, right]).ravel(), is_gap[lasts])


class StateDisplay(Display):
    """One sequence's outcomes, above the probability of each state.

    Each state, and each class of a label, has a lane that fills with its probability.
    Past 1,500 rows, neighbours are averaged; continuous outcomes keep their extremes.

    Parameters
    ----------
    times : ndarray of shape (n_steps,)
        Increasing numbers or datetime64.
    outcomes : ndarray of shape (n_steps, n_outputs)
        Values, or positions in `classes`; NaN where missing.
    proba : ndarray of shape (n_steps, K)
    output_names : list of n_outputs str
    classes : list of n_outputs arrays, default=None
        None if the outcomes are numbers.
    time_name : str, default="step"
    kind : str, default="smoothed"
        What `proba` holds.

    Attributes
    ----------
    lanes_ : list of matplotlib PolyCollection
        One for each state.
    axes_ : ndarray of matplotlib Axes
        A panel for each output, and last the states'.
    ax_ : matplotlib Axes
        The space that they share.
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        times: NDArray,
        outcomes: NDArray,
        proba: NDArray,
        output_names: Sequence[str],
        classes: Sequence[NDArray] | None = None,
        time_name: str = "step",
        kind: str = "smoothed",
    ) -> None:
        self.times, self.outcomes, self.proba, self.kind = times, outcomes, proba, kind
        self.output_names, self.classes, self.time_name = output_names, classes, time_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sequence: Any = None,
        kind: str = "smoothed",
        ax: Any = None,
    ) -> Self:
        """Draw one sequence over its times. Those with a time zone are shown in UTC.

        Parameters
        ----------
        estimator : fitted HMM, or a Pipeline or search that ends in one
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps)
        sequence : id, tuple of ids or int, default=None
            Its value in `sequence_col`, or its place in a stack. None is the first row's.
        kind : {"smoothed", "filtered", "predicted"}, default="smoothed"
            As in `state_proba`.
        ax : matplotlib Axes, default=None
            None makes a new figure.

        Returns
        -------
        display : StateDisplay
        """
        model, steps = fitted_model(estimator, *HMMS)
        picked = pick_sequence(model, steps, X, y, sequence)
        proba = to_numpy(model.state_proba(picked.X, picked.y, kind=kind))
        outcomes = [
            codec.encode(column)
            for codec, column in zip(model._reader().codecs, picked.columns, strict=True)
        ]
        return cls(
            times=picked.times,
            outcomes=np.column_stack(outcomes),
            proba=proba.reshape(len(picked.times), -1),
            output_names=output_names(y, model.n_outputs_),
            classes=model._schema["classes"] or None,
            time_name=picked.time_name,
            kind=kind,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None

        Returns
        -------
        self
        """
        count, bins = self.proba.shape[1], _bin(self.times)
        inches = [0.4 + 0.17 * len(classes) for classes in self.classes or []]
        inches = inches or [1.8] * len(self.output_names)
        heights = np.minimum([*inches, 1.0 + 0.17 * count], 5)
        self._use_axes(ax, (9, heights.sum() + 0.8))
        self.axes_ = self._divide((len(heights), 1), sharey=False, height_ratios=heights)
        for output, (panel, values) in enumerate(
            zip(self.axes_, self.outcomes.T, strict=False)
        ):
            name = self.output_names[output]
            if self.classes is None:
                panel.set_ylabel(name)
                self._draw_numbers(panel, bins, values)
                continue
            panel.set_ylabel(name, rotation=0, ha="right", va="center")  # lanes are low
            labels = self.classes[output]
            shares = [bins.mean(values == code) for code in range(len(labels))]
            _draw_lanes(panel, bins, shares, labels, [INK] * len(labels))
        bottom = self.axes_[-1]
        proba = bins.mean(self.proba).T
        self.lanes_ = _draw_lanes(bottom, bins, proba, range(count), state_colors(count))
        bottom.set(ylabel=f"P(state),\n{self.kind}", xlim=bins.edges[[0, -1]])
        label_x(bottom, self.time_name, self.times)
        return self

    def _draw_numbers(self, ax: Any, bins: _Bins, values: NDArray) -> None:
        if len(bins.firsts) == len(values):
            breaks = np.flatnonzero(bins.before_gap[:-1]) + 1
            times = np.insert(self.times, breaks, self.times[breaks])
            ax.plot(times, np.insert(values, breaks, np.nan), ".-", color=INK, lw=0.6, ms=2.5)
            return
        low, high = (bins.outline(f.reduceat(values, bins.firsts)) for f in (np.fmin, np.fmax))
        ax.fill_between(bins.edges, low, high, color=INK, linewidth=0.5)


def _draw_lanes(ax: Any, bins: _Bins, shares: Any, labels: Any, colors: Any) -> list[Any]:
    """Fill lane k upwards from y = -k, so that the first is at the top."""
    lanes = []
    for k, (share, color) in enumerate(zip(shares, colors, strict=True)):
        ax.axhspan(-k, _LANE_HEIGHT - k, color="0.94", linewidth=0, zorder=0)
        top = _LANE_HEIGHT * bins.outline(share) - k
        lanes.append(ax.fill_between(bins.edges, -k, top, color=color, linewidth=0))
    named = np.arange(0, len(lanes), -(-len(lanes) // 25))
    ax.set_yticks(_LANE_HEIGHT / 2 - named, [str(labels[k]) for k in named])
    ax.set_ylim(_LANE_HEIGHT - len(lanes), 1)
    return lanes
