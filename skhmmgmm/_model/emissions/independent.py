"""Numeric outputs that are independent given the state: any family, as a regression."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._backends.devices import HOST
from skhmmgmm._backends.hmm import Backend
from skhmmgmm._backends.tables import input_sums, linear
from skhmmgmm._model.basis import NO_INPUTS, Basis
from skhmmgmm._model.blocks import Block, InterceptOnly, Regression
from skhmmgmm._model.emissions.base import EMPTY_COUNT, Derivatives, Emission, of_states
from skhmmgmm._model.objective import logarithmic_mean
from skhmmgmm._model.scaling import Moments
from skhmmgmm._model.space import Values
from skhmmgmm._runtime.arrays import Array

# How far a further parameter's logarithm or logit may go from its guess, and by what factor
# a state there must have narrowed to count as collapsed.
_REACH, _COLLAPSED = 20.0, 1e-3


class _Outcomes(NamedTuple):
    values: Array  # (M, U), with a value of the support where one is missing
    is_known: Array | None  # (M, U); may be None if all are
    log_base: Array  # (U,)


class _Sums(NamedTuple):
    """Of one parameter: its gradient (B, K, M, 1 + D), and information (B, K, M, 1)."""

    gradient: Array
    information: Array


class IndependentEmission(Emission):
    """Adds inputs and states to a `Family`. The inputs drive its first parameter.

    Parameters
    ----------
    family : Family
    first_column, n_outputs : int
        The target columns.
    moments : Moments or None
        Of those columns, for a fit.
    """

    def __init__(
        self, family: Any, first_column: int, n_outputs: int, moments: Moments | None
    ) -> None:
        self.family, self.first_column, self.n_means = family, first_column, n_outputs
        self._columns, self._moments = slice(first_column, first_column + n_outputs), moments

    def blocks(self, n_states: int, basis: Basis) -> tuple[Regression, *tuple[Block, ...]]:
        links, layout = self.family.links, (n_states, self.n_means)
        guesses: Any = [0.0] * len(links)
        scales: Any = 1.0
        if self._moments is not None:
            scales = self._moments.scales
            guesses = self.family.guess(self._moments.means, scales**2)
        blocks: Any = []
        for name, guess in zip(links, guesses, strict=True):
            link = links[name]
            unit = scales if link == "identity" else 1.0
            blocks.append(
                InterceptOnly(
                    f"emission_{name}", link, NO_INPUTS, layout, guess=guess, unit=unit
                )
                if blocks
                else Regression("emission", link, basis, layout, guess=guess, unit=unit)
            )
        return tuple(blocks)

    def constrain(self, blocks: Any, values: Values) -> tuple[Any, bool, NDArray | int]:
        is_bounded: Any = False
        for block in blocks[1:]:
            if block.link != "identity":
                offsets = values[block] - block.prior_mean
                values[block][...] = block.prior_mean + offsets.clip(-_REACH, _REACH)
                is_bounded |= _is_at_bound(offsets)[..., 0]
        parameters = tuple(block.expand(values[block]) for block in blocks)
        if not np.any(is_bounded):
            return parameters, True, 0
        at_guess = self.intercept_resolution(
            [parameters[0], *(b.prior_mean for b in blocks[1:])]
        )
        is_narrow = self.intercept_resolution(parameters) < _COLLAPSED * at_guess
        return parameters, True, (is_bounded & is_narrow).sum(axis=(1, 2))

    def predictors(self, parameters: Any, design: Array) -> tuple[Array, ...]:
        """Return each parameter's linear predictors, (B, K, M, U) or (B, K, M, 1)."""
        return linear(parameters[0], design), *parameters[1:]

    def read(self, targets: Array, design: Array, backend: Backend) -> _Outcomes:
        xp, values = backend.xp, targets[self._columns]
        is_known = values == values
        if backend is HOST and is_known.all():  # asking a GPU would mean waiting for it
            return _Outcomes(values, None, self.family.log_base(xp, values).sum(0))
        values = xp.where(is_known, values, self.family.support.example)
        log_base = xp.where(is_known, self.family.log_base(xp, values), 0.0)
        return _Outcomes(values, is_known, log_base.sum(0))

    def log_likelihood(
        self, parameters: Any, design: Array, outcomes: _Outcomes, backend: Backend
    ) -> tuple[Array, Any]:
        xp, predictors = backend.xp, self.predictors(parameters, design)
        terms = self.family.log_density(xp, outcomes.values, *predictors)
        if outcomes.is_known is not None:
            terms = xp.where(outcomes.is_known, terms, 0.0)
        return terms.sum(2) + outcomes.log_base, predictors

    def statistics(
        self, kept: Any, design: Array, outcomes: _Outcomes, posterior: Array, backend: Backend
    ) -> tuple[_Sums, ...]:
        xp, shares = backend.xp, posterior[:, :, None]
        if outcomes.is_known is not None:
            shares = shares * outcomes.is_known

        def total(terms: Array, design: Array) -> Array:
            weighted = shares * terms
            if backend is HOST and np.isfinite(sums := input_sums(weighted, design)).all():
                return sums
            # A state that cannot give a row may have an infinite score there.
            return input_sums(xp.where(shares > 0, weighted, 0.0), design)

        scores = self.family.score(xp, outcomes.values, *kept)
        informations = self.family.information(xp, *kept)
        return tuple(
            _Sums(total(score, design[:1] if place else design), total(information, design[:1]))
            for place, (score, information) in enumerate(zip(scores, informations, strict=True))
        )

    def means(self, parameters: Any, design: Array, backend: Backend) -> Array:
        return self.family.mean(backend.xp, *self.predictors(parameters, design))

    def derivatives(
        self, blocks: Any, parameters: Any, statistics: Any, alpha: float
    ) -> list[Derivatives]:
        derivatives = []
        for block, coef, (gradient, information) in zip(
            blocks, parameters, statistics, strict=True
        ):
            if block is not blocks[0] and block.link != "identity":
                offsets = coef - block.prior_mean
                gradient = np.where(
                    _is_at_bound(offsets) & (offsets * gradient > 0), 0, gradient
                )
            floor = EMPTY_COUNT / np.square(block.unit)[..., None]
            information = information + floor
            if block.link == "log":  # the step that is exact for a Poisson or a gamma mean
                observed = np.maximum(information + gradient[..., :1], floor)
                information = logarithmic_mean(observed, information)
            information = information * block.basis.variances + alpha * block.prior_precision
            derivatives.append(Derivatives(block.basis.reduce(gradient), information))
        return derivatives

    def linearised(self, targets: NDArray) -> NDArray:
        assert self._moments is not None
        values, (_, means, scales) = targets[:, self._columns], self._moments
        if self.family.support.is_integer:  # a link has no value at the support's limits
            values = values + np.clip((means - values) / 2, -0.5, 0.5)
        return self.family.guess(values, scales**2)[0]

    def intercept_resolution(self, parameters: Any) -> NDArray:
        intercepts = (array[..., 0] for array in parameters)
        return np.power(self.family.information(HOST.xp, *intercepts)[0], -0.5)

    def sample(
        self, parameters: Any, design: NDArray, states: NDArray, random: np.random.Generator
    ) -> NDArray:
        tables = self.predictors(parameters, design)
        return self.family.sample(random, *(of_states(table, states) for table in tables))


def _is_at_bound(offsets: NDArray) -> NDArray:
    return np.abs(offsets) > _REACH - 0.1  # the prior pulls a little way back
