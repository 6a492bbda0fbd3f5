"""Choosing among mixtures by AIC, BIC or ICL (Biernacki, Celeux & Govaert 2000).

Every candidate gets a quick fit. Those that could still win then get a thorough one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from skhmmgmm._model.mixture import n_parameters
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._search.ascent import Ascent
from skhmmgmm._search.halving import finish
from skhmmgmm._search.mixture import MixtureSearch, MixtureSettings
from skhmmgmm._search.mixture_rows import entropy
from skhmmgmm._search.mixture_starts import StartingRows

CRITERIA = "bic", "aic", "icl"
_QUICK_STARTS = 2
_QUICK_TOL = 3e-4
# How much better, per row, a thorough fit may turn out than a quick one.
_MARGIN_PER_ROW = 0.02
# A fit replaces another only if its criterion is this much lower.
_LEAST_GAIN = 0.1


class Candidate(NamedTuple):
    """A fitted run, its entries of `results_`, and the one of them that is ranked."""

    run: Ascent[MixtureObjective]
    converged: bool
    results: dict[str, Any]
    loss: float
    is_thorough: bool = False


class Selection:
    """Fits a grid of settings; `run_all` maps a function over tasks."""

    def __init__(
        self,
        rows: StartingRows,
        grid: Sequence[MixtureSettings],
        criterion: str,
        run_all: Callable[[Any, Iterable[Any]], list[Any]],
    ) -> None:
        self._rows, self._grid, self._criterion, self._run_all = rows, grid, criterion, run_all
        rows.local  # noqa: B018  (drawn once, before threads share it)
        self.candidates: list[Candidate] = run_all(self._quick, grid)
        self._refine()

    def ranking(self) -> list[int]:
        """Return the candidates' places, the best first."""
        # Types that are one model, as with one feature, differ only by where their runs ended.
        losses = [round(fit.loss, 2) for fit in self.candidates]
        return sorted(range(len(self._grid)), key=losses.__getitem__)

    def _refine(self) -> None:
        """Improve the candidates that could win, and those that others show to be poor."""
        tried: set[tuple[int, int, float]] = set()
        margin = 2 * (10 + _MARGIN_PER_ROW * self._rows.n_effective)
        while True:
            fits, best = self.candidates, self.ranking()[0]
            # A quick fit that missed a cluster looks poor, and a neighbour in the grid leads.
            # These fits come first: the better the leader, the fewer need a thorough one.
            neighbours = [
                place
                for place in range(len(fits))
                if self._are_neighbours(best, place)
                and (best, place, round(fits[best].loss)) not in tried
            ]
            if neighbours:
                tried.update((best, place, round(fits[best].loss)) for place in neighbours)
                derived = self._run_all(partial(self._derived, best), neighbours)
                for place, fit in zip(neighbours, derived, strict=True):
                    if fit.loss < fits[place].loss - _LEAST_GAIN:
                        fits[place] = fit
                continue
            contenders = [
                place
                for place, fit in enumerate(fits)
                if fit.loss <= fits[best].loss + margin and not fit.is_thorough
            ]
            if not contenders:
                return
            thorough = self._run_all(self._thorough, contenders)
            for place, fit in zip(contenders, thorough, strict=True):
                fits[place] = fit

    def _are_neighbours(self, first: int, second: int) -> bool:
        """Tell if two candidates differ only in type, or only by one component."""
        one, other = self._grid[first], self._grid[second]
        return abs(one.n_components - other.n_components) + (one.kind is not other.kind) == 1

    def _derived(self, source: int, place: int) -> Candidate:
        """Fit a candidate from the result of the one at `source`."""
        run, settings = self.candidates[source].run, _roughly(self._grid[place])
        search = MixtureSearch(self._rows, settings)
        run = search.best_near(run.objective.model.kind, run.objective.result(run.points))
        fit = self._finish(run, settings)
        if self.candidates[place].is_thorough and fit.loss < self.candidates[place].loss:
            return self._finish(run, self._grid[place])._replace(is_thorough=True)
        return fit

    def _quick(self, settings: MixtureSettings) -> Candidate:
        settings = replace(_roughly(settings), n_init=_QUICK_STARTS)
        return self._finish(MixtureSearch(self._rows, settings).best_run(), settings)

    def _thorough(self, place: int) -> Candidate:
        settings, quick = self._grid[place], self.candidates[place]
        run = MixtureSearch(self._rows, settings).best_run()
        run = min(self._finish(run, _roughly(settings)), quick, key=attrgetter("loss")).run
        return self._finish(run, settings)._replace(is_thorough=True)

    def _finish(self, run: Ascent[MixtureObjective], settings: MixtureSettings) -> Candidate:
        ending, rows, criterion = finish(run, settings.limits), self._rows, self._criterion
        mixture, n_rows = run.objective.result(run.points), rows.n_effective
        total = run.points.value.item() * n_rows
        size = n_parameters(settings.kind, *mixture.means.shape)
        results = {
            "log_likelihood": total,
            "n_parameters": size,
            "aic": -2 * total + 2 * size,
            "bic": -2 * total + size * np.log(n_rows),
        }
        if criterion == "icl":
            per_row = entropy(rows.data, run.objective.model.gaussians(mixture))
            results["icl"] = results["bic"] + 2 * n_rows * per_row
        score = rows.score(run.objective, run.points).item() * n_rows
        loss = results[f"adjusted_{criterion}"] = results[criterion] + 2 * (total - score)
        results["degenerate"] = mixture.n_collapsed.any()
        return Candidate(run, ending == "converged", results, loss)


def _roughly(settings: MixtureSettings) -> MixtureSettings:
    return replace(settings, limits=settings.limits._replace(tol=_QUICK_TOL))
