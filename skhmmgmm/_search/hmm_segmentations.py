"""Starts from a guess at each row's state, as in segmental k-means (Rabiner 1989)."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from scipy.ndimage import uniform_filter1d
from scipy.optimize import quadratic_assignment
from scipy.sparse.csgraph import shortest_path

from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._backends.mixture import WeightedRows
from skhmmgmm._model.blocks import Covariances
from skhmmgmm._model.hmm import HMM
from skhmmgmm._model.partition import Sample, k_means, merged
from skhmmgmm._model.space import Values

# Outcomes are averaged over these many rows in turn, since states often last.
_WINDOWS = 1, 7, 3, 15
_CLUSTERED_ROWS_PER_STATE = 200
_MOST_INDICATORS = 256
_N_ASSIGNMENTS = 8


class Segmentations:
    """Makes starts that suit many states, and masks, which random ones rarely do.

    Parameters
    ----------
    model : HMM
    pooled : Values
        The fit of a single state, in every state.
    excerpt : Sequences
    residuals : dict
        From each numeric regression to its residuals (n, Q) under that fit.
    random : Generator
    """

    def __init__(
        self,
        model: HMM,
        pooled: Values,
        excerpt: Sequences,
        residuals: Values,
        random: np.random.Generator,
    ) -> None:
        self._model, self._pooled, self._excerpt = model, pooled, excerpt
        self._residuals, self._random = residuals, random
        offsets = excerpt.offsets
        lengths = np.diff(offsets)
        steps = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
        self._progress = (steps + 0.5) / lengths.repeat(lengths)
        self._continues = np.flatnonzero(steps)
        # Under a mask with one-way moves, earlier states can reach more of the others.
        self._order = None
        if model.transition.offset is not None:
            n_reached = np.isfinite(shortest_path(model.mask, unweighted=True)).sum(axis=1)
            self._order = np.argsort(-n_reached, kind="stable") if np.ptp(n_reached) else None

    def draw(self, numbers: NDArray) -> NDArray:
        """Return positions (B, P). Under a one-way mask, every other one slices time."""
        if self._order is None:
            paths = (self._clusters(number) for number in numbers)
        else:
            paths = (self._clusters(n // 2) if n % 2 else self._slices(n // 2) for n in numbers)
        return np.concat([self._estimate(path) for path in paths])

    def following(self, path: NDArray) -> NDArray:
        """Return a position (1, P) from the path (n,) of a model that has no mask."""
        return self._estimate(self._renumbered(path))

    def _slices(self, number: int) -> NDArray:
        """Pass through the states in order: evenly at first, then with random durations."""
        n_states, order = self._model.n_states, np.asarray(self._order)
        durations = np.full(n_states, 1 / n_states)
        if number:
            durations = self._random.dirichlet(np.full(n_states, 5))
        return order[durations.cumsum()[:-1].searchsorted(self._progress)]

    def _clusters(self, number: int) -> NDArray:
        """Cluster the outcomes' moving averages, and give each cluster a state."""
        n_states, features = self._model.n_states, self._features()
        is_known, window = ~np.isnan(features), _WINDOWS[number % len(_WINDOWS)]
        sums, counts = uniform_filter1d([np.nan_to_num(features), is_known], window, axis=1)
        features = sums / np.maximum(counts, 0.5 / window)
        rows = self._random.permutation(len(features))[: _CLUSTERED_ROWS_PER_STATE * n_states]
        sample = Sample(WeightedRows(features[rows], np.ones(len(rows))))
        units = sample.units([len(self._residuals) > 0])
        # Seeds miss some of many clusters, so twice as many are found, and then joined.
        seeds = sample.seeds(2 * n_states, units, np.ones(1, bool), self._random)
        found = k_means(sample.on_host, seeds, units, 4)
        centres = merged(found.counts[0], found.means[0], units[0], n_states)
        path = vq(features / units, centres / units, check_finite=False)[0].clip(
            0, n_states - 1
        )
        return self._renumbered(path)

    def _features(self) -> NDArray:
        """Return the residuals, and indicators of the labels, side by side."""
        columns = list(self._residuals.values())
        for emission, (block, *_) in self._model.emissions.items():
            if block not in self._residuals:
                codes = self._excerpt.targets[:, [emission.first_column]] % _MOST_INDICATORS
                indicators = codes == np.arange(min(emission.n_means, _MOST_INDICATORS))
                columns.append(np.where(codes == codes, indicators, np.nan))
        return np.hstack(columns)

    def _renumbered(self, path: NDArray) -> NDArray:
        """Number a path's states so that the mask allows as many of its moves as possible."""
        model, n_states = self._model, self._model.n_states
        if model.transition.offset is None:
            return path
        counts, numberings = self._count_moves(path), []
        if self._order is not None:
            times = _state_means(self._progress[:, None], path, n_states)[:, 0]
            numberings.append(self._order[np.argsort(np.argsort(times))])
        options = {"maximize": True, "P0": "randomized", "rng": self._random}
        among = counts * (1 - np.eye(n_states))
        for _ in range(_N_ASSIGNMENTS):  # each ends at a local optimum (Vogelstein et al. 2015)
            numberings.append(quadratic_assignment(among, model.mask, options=options).col_ind)
        return max(
            numberings, key=lambda new: counts[np.asarray(model.mask)[new][:, new]].sum()
        )[path]

    def _count_moves(self, path: NDArray) -> NDArray:
        n_states, later = self._model.n_states, self._continues
        cells = path[later - 1].astype(np.intp) * n_states + path[later]
        return np.bincount(cells, minlength=n_states**2).reshape(n_states, n_states)

    def _estimate(self, path: NDArray) -> NDArray:
        """Return the position (1, P) whose intercepts suit this path (n,) of states."""
        model, n_states = self._model, self._model.n_states
        values = {block: array.copy() for block, array in self._pooled.items()}
        values[model.transition][0, ..., 0] = np.log(self._count_moves(path) + 1 / n_states)
        for emission, (block, *others) in model.emissions.items():
            intercepts = values[block][0, ..., 0]
            if block not in self._residuals:
                codes = self._excerpt.targets[:, emission.first_column]
                is_known, counts = codes == codes, np.full(block.layout, 0.5)
                np.add.at(counts, (path[is_known], codes[is_known].astype(np.intp)), 1)
                intercepts += np.log(counts / counts.sum(axis=0))
                continue
            residuals = self._residuals[block]
            means = _state_means(residuals, path, n_states)
            intercepts += means
            (within,) = _state_means((residuals - means[path]) ** 2, 0 * path, 1)
            for other in others:
                if isinstance(other, Covariances) and within.all():
                    values[other][0] = other.kind.from_variances(within, n_states)
        return model.space.flatten(values)


def _state_means(values: NDArray, path: NDArray, n_states: int) -> NDArray:
    """Average values (n, Q) within each state, leaving NaN out; 0 where there are none."""
    sums, counts = np.zeros((2, n_states, values.shape[1]))
    np.add.at(sums, path, np.nan_to_num(values))
    np.add.at(counts, path, 1.0 * (values == values))
    return sums / np.maximum(counts, 1)
