"""Choosing among mixtures by AIC, BIC or ICL (Biernacki, Celeux & Govaert 2000).

Every candidate gets a quick fit. Those that could still win then get a thorough one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.mixture import MixtureData
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.flatness import find_flatness
from skhmmgmm._model.mixture import n_parameters
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._model.rounding import find_rounding
from skhmmgmm._search.ascent import Ascent, Limits
from skhmmgmm._search.halving import finish
from skhmmgmm._search.mixture import MixtureSearch, MixtureSettings
from skhmmgmm._search.mixture_rows import draw, entropy
from skhmmgmm._search.mixture_starts import StartingRows

CRITERIA = "bic", "aic", "icl"
_QUICK_STARTS = 2
_QUICK_TOL = 3e-4
# How much better, per row, a thorough fit may turn out than a quick one.
_MARGIN_PER_ROW = 0.02


class Candidate(NamedTuple):
    """A fitted run, its criteria, how many of its axes collapsed, and how much of its
    criteria it owes to the data's rounding or to components of very few rows.
    """

    run: Ascent[MixtureObjective]
    converged: bool
    n_collapsed: int
    scores: dict[str, float]
    spurious_gain: float


class Selection:
    """Fits a grid of settings; `run_all` maps a function over tasks."""

    def __init__(
        self,
        data: MixtureData,
        grid: Sequence[MixtureSettings],
        criterion: str,
        random: np.random.Generator,
        run_all: Callable[[Any, Iterable[Any]], list[Any]],
    ) -> None:
        self._criterion, self._run_all = criterion, run_all
        values = draw(data, 4096, random).values
        self._rounding = find_rounding(values, data.dtype)
        self._flatness = find_flatness(values, self._rounding, data.dtype)
        least = self._flatness.least_variances
        self._grid = [replace(settings, least_variances=least) for settings in grid]
        self._rows = StartingRows(data, max(settings.n_components for settings in grid), random)
        self._rows.local  # noqa: B018  (drawn once, before threads share it)
        self.candidates: list[Candidate] = run_all(self._quick, self._grid)
        self._refine()

    def rank_key(self, candidate: Candidate) -> tuple[int, float]:
        """Sort sound fits before collapsed ones, and then by the criterion."""
        return candidate.n_collapsed, candidate.scores[
            self._criterion
        ] + candidate.spurious_gain

    def ranking(self) -> list[int]:
        """Return the candidates' places, the best first."""
        return sorted(range(len(self._grid)), key=lambda p: self.rank_key(self.candidates[p]))

    def is_degenerate(self) -> list[bool]:
        """Tell which candidates collapsed, or would have won by a spurious gain alone."""
        best = min(self.candidates, key=self.rank_key).scores[self._criterion]
        return [
            fit.n_collapsed > 0 or fit.scores[self._criterion] < best for fit in self.candidates
        ]

    def _refine(self) -> None:
        refined: set[int] = set()
        seeded: set[int] = set()
        margin = 2 * (10 + _MARGIN_PER_ROW * self._rows.data.total_weight)
        while True:
            best = self.ranking()[0]
            leader, bound = (
                self._grid[best],
                self.rank_key(self.candidates[best])[1] + margin,
            )
            contenders, twins = [], []
            for place, settings in enumerate(self._grid):
                # A quick fit that missed a cluster looks poor, and one more component
                # or another covariance type then leads.
                is_smaller = (
                    settings.kind is leader.kind
                    and settings.n_components == leader.n_components - 1
                )
                if place in refined:
                    continue
                if is_smaller or self.rank_key(self.candidates[place])[1] <= bound:
                    contenders.append(place)
                elif settings.n_components == leader.n_components and place not in seeded:
                    twins.append(place)
            if not contenders + twins:
                return
            means = self.candidates[best].run.points.details.current.means[0]
            fits = self._run_all(self._thorough, contenders)
            fits += self._run_all(
                self._quick, [replace(self._grid[p], means=means) for p in twins]
            )
            for place, fit in zip(contenders + twins, fits, strict=True):
                earlier = fit if place in contenders else self.candidates[place]
                self.candidates[place] = min(fit, earlier, key=self.rank_key)
            refined.update(contenders)
            seeded.update(twins)

    def _quick(self, settings: MixtureSettings) -> Candidate:
        limits = Limits(settings.limits.max_steps, _QUICK_TOL)
        settings = replace(settings, n_init=_QUICK_STARTS, limits=limits)
        return self._finish(MixtureSearch(self._rows, settings).best_run(), settings)

    def _thorough(self, place: int) -> Candidate:
        settings, quick = self._grid[place], self.candidates[place]
        run = MixtureSearch(self._rows, settings).best_run()
        fresh = self._finish(
            run, replace(settings, limits=settings.limits._replace(tol=_QUICK_TOL))
        )
        return self._finish(min(fresh, quick, key=self.rank_key).run, settings)

    def _finish(self, run: Ascent[MixtureObjective], settings: MixtureSettings) -> Candidate:
        ending, data, kind = finish(run, settings.limits), self._rows.data, settings.kind
        mixture, n_rows = run.objective.result(run.points), data.total_weight
        total, size = run.points.value.item() * n_rows, n_parameters(kind, *mixture.means.shape)
        scores = {
            "log_likelihood": total,
            "n_parameters": size,
            "aic": -2 * total + 2 * size,
            "bic": -2 * total + size * np.log(n_rows),
        }
        if self._criterion == "icl":
            gaussians = run.objective.model.gaussians(mixture)
            scores["icl"] = scores["bic"] + 2 * entropy(data, gaussians)
        variances = kind.variances(mixture.covariances)
        spurious = (
            2 * n_rows * self._rounding.inflation(mixture.weights, mixture.means, variances)
        )
        if len(mixture.covariances) > 1:
            spurious += _small_sample_gain(kind, mixture.weights * n_rows, data.shape[1])
        n_collapsed = self._flatness.count_collapsed(kind, mixture)
        return Candidate(run, ending == "converged", n_collapsed, scores, spurious)


def _small_sample_gain(kind: CovarianceType, counts: NDArray, d: int) -> float:
    """Return what covariances of very few rows gain by chance, beyond any criterion's charge.

    A few rows that lie nearly flat are always there to be found. This is AICc's excess over
    AIC (Hurvich & Tsai 1989), for the components in which it is the larger part.
    """
    fewest = 2 + (1 if kind.is_diagonal else d)
    few = counts[counts < 2 * fewest]
    excess = np.maximum(few / np.maximum(few - fewest, 1) - 1, 0)
    return float(2 * kind.n_parameters(1, d) * excess.sum())
