"""Parameter blocks: the named arrays that an HMM's parameters consist of.

A block alone knows its shape, which of its entries are free, its prior, its fitted
attributes and its contrasts. Its values are held outside it, as "coordinates": an array
with the axis of B runs first, in the units in which fitting works best.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from skhmmgmm._model.basis import Basis, join
from skhmmgmm._model.covariance import CovarianceType

Link = Literal["identity", "log", "logit", "softmax"]
FIXED = -1
# The prior's precision for an intercept, as a share of that for a slope.
_INTERCEPT_SHARE = 1e-3
# Beyond a slope of this size the prior's density falls as a power, so that it lets go of
# an effect that the data insist on. It is the scale of Gelman, Jakulin, Pittau & Su (2008).
TAIL_START = 2.5
# An intercept of -inf, given as a start, becomes one that fitting can raise.
_LOWEST_START = -30.0


class Contrast(NamedTuple):
    """A regression's place among its block's intercepts, and that of its reference, if any."""

    place: tuple[int, ...]
    reference: tuple[int, ...] | None


class Block(ABC):
    """What every block has.

    Attributes
    ----------
    name : str
        How its fitted attributes begin.
    layout : tuple
        The numbers of states, and of outputs, classes or states entered.
    shape : tuple
        Of one run's coordinates.
    prior_mean, prior_precision, sensitivity : arrays that broadcast to `shape`
        The precision is that for alpha=1. The sensitivity is how much a unit step changes a
        typical row's logit or log-rate; 0 where long steps do no harm.
    """

    name: str
    layout: tuple[int, ...]
    shape: tuple[int, ...]
    prior_mean: NDArray | float = 0.0
    prior_precision: NDArray | float = 0.0
    sensitivity: NDArray | float = 0.0

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return math.prod(self.shape)

    @property
    @abstractmethod
    def index(self) -> NDArray:
        """A number for each coordinate: equal ones are tied, and `FIXED` ones never move."""

    @property
    def identified_index(self) -> NDArray:
        """`index`, with more entries fixed where only differences change the likelihood."""
        return self.index

    @property
    def n_free(self) -> int:
        """The number of free parameters."""
        return int(np.count_nonzero(np.bincount(self.identified_index.ravel() - FIXED)[1:]))

    @property
    def centred_groups(self) -> NDArray:
        """A number for each coordinate: equal ones, unless `FIXED`, are kept to a sum of 0."""
        return np.full(self.shape, FIXED)

    @property
    @abstractmethod
    def attribute_shapes(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes of the fitted attributes."""

    @abstractmethod
    def to_attributes(self, coordinates: NDArray) -> dict[str, NDArray]:
        """Return one run's fitted attributes, in the user's units."""

    @abstractmethod
    def from_attributes(self, attributes: Mapping[str, NDArray]) -> NDArray:
        """Return the attributes as the array that a core takes, for a batch of one."""

    def to_coordinates(self, attributes: Mapping[str, NDArray]) -> NDArray:
        """Undo `to_attributes`, for a batch of one."""
        return self.from_attributes(attributes)

    @abstractmethod
    def reordered(self, coordinates: NDArray, order: NDArray) -> NDArray:
        """Select or renumber the states."""

    def prior_tails(self, coordinates: NDArray) -> tuple[NDArray, NDArray] | None:
        """Return what heavy tails add, if anything, to the log-prior (B,) and gradient."""
        return None


class Regression(Block):
    """Regressions on the same inputs, with the states on the first axis.

    Parameters
    ----------
    name : str
    link : {"identity", "log", "logit", "softmax"}
        A softmax compares the regressions along the last axis of `layout`.
    basis : Basis
    layout : tuple
        The shape of the intercepts.
    state_axes : tuple, default=(0,)
        Which axes of `layout` count states.
    offset : array that broadcasts to `layout`, default=None
        Added to the intercepts; -inf rules a choice out.
    is_free : array of bool that broadcasts to `layout`, default=True
        The other regressions are their offset alone.
    guess, unit : arrays that broadcast to `layout`, default=0 and 1
        The prior's mean for the intercepts, and its unit for all coefficients.
    """

    def __init__(
        self,
        name: str,
        link: Link,
        basis: Basis,
        layout: tuple[int, ...],
        *,
        state_axes: tuple[int, ...] = (0,),
        offset: NDArray | None = None,
        is_free: NDArray | bool = True,
        guess: NDArray | float = 0.0,
        unit: NDArray | float = 1.0,
    ) -> None:
        self.name, self.link, self.basis, self.layout = name, link, basis, layout
        self.shape = *layout, len(basis.variances)
        self.state_axes, self.offset, self._is_free = state_axes, offset, is_free
        self._guess, self.unit = guess, unit
        self._names = f"{name}_intercept_", f"{name}_coef_"

    @cached_property
    def is_free(self) -> NDArray:
        """Which regressions are fitted."""
        return np.ones(self.layout, bool) & self._is_free

    @cached_property
    def _is_intercept(self) -> NDArray:
        return np.arange(self.shape[-1]) == 0

    @cached_property
    def prior_mean(self) -> NDArray:  # type: ignore[override]
        return np.multiply.outer(self._guess, self._is_intercept)

    @cached_property
    def prior_precision(self) -> NDArray:  # type: ignore[override]
        shares = np.where(self._is_intercept, _INTERCEPT_SHARE, 1.0)
        return np.multiply.outer(np.power(self.unit, -2.0), shares)

    @cached_property
    def sensitivity(self) -> NDArray:  # type: ignore[override]
        return np.sqrt(self.basis.variances) * (self.link != "identity")

    def prior_tails(self, coordinates: NDArray) -> tuple[NDArray, NDArray] | None:
        if self.shape[-1] == 1:
            return None
        unit = np.asarray(self.unit)[..., None]
        effects = self.basis.expand(coordinates) / unit
        effects[..., 0] = 0
        if not np.abs(effects).max() > TAIL_START:
            return None
        ratios = np.maximum(1, np.square(effects / TAIL_START))
        gains = (ratios - 1 - np.log(ratios)).reshape(len(ratios), -1).sum(axis=1)
        released = (effects - effects / ratios) / unit
        return gains * (TAIL_START**2 / 2), self.basis.reduce(released)

    @cached_property
    def index(self) -> NDArray:
        return np.where(
            self.is_free[..., None], np.arange(self.size).reshape(self.shape), FIXED
        )

    @cached_property
    def _references(self) -> NDArray:
        """Each softmax's reference: staying, where that is a choice, or else its first."""
        preferred = self.is_free.astype(int)
        if len(self.state_axes) == 2:
            preferred += np.diag(self.is_free.diagonal())
        return preferred.argmax(axis=-1)

    @cached_property
    def _is_reference(self) -> NDArray:
        if self.link != "softmax":
            return np.zeros(self.layout, bool)
        return np.arange(self.layout[-1]) == self._references[..., None]

    @property
    def identified_index(self) -> NDArray:
        return np.where(self._is_reference[..., None], FIXED, self.index)

    @property
    def centred_groups(self) -> NDArray:
        if self.link != "softmax":
            return super().centred_groups
        return np.where(self.index == FIXED, FIXED, self.index.max(axis=-2, keepdims=True))

    def contrasts(self) -> Iterator[Contrast]:
        """Yield each regression that the likelihood can tell about."""
        for place in map(tuple, np.argwhere(self.is_free & ~self._is_reference).tolist()):
            is_relative = self.link == "softmax"
            yield Contrast(
                place, (*place[:-1], self._references[place[:-1]]) if is_relative else None
            )

    def _with_offset(self, coef: NDArray) -> NDArray:
        if self.offset is None:
            return coef
        return join(coef[..., 0] + self.offset, coef[..., 1:])

    def expand(self, coordinates: NDArray) -> NDArray:
        """Return what a core takes: coefficients of the standardised inputs."""
        return self._with_offset(self.basis.expand(coordinates))

    @property
    def attribute_shapes(self) -> dict[str, tuple[int, ...]]:
        slopes = *self.layout, len(self.basis.inputs.features)
        return dict(zip(self._names, (self.layout, slopes), strict=True))

    def to_attributes(self, coordinates: NDArray) -> dict[str, NDArray]:
        coef = self._with_offset(self.basis.to_user(coordinates))
        return dict(zip(self._names, (coef[..., 0].copy(), coef[..., 1:].copy()), strict=True))

    def from_attributes(self, attributes: Mapping[str, NDArray]) -> NDArray:
        intercept, coef = map(attributes.__getitem__, self._names)
        return join(intercept, coef)[None]

    def to_coordinates(self, attributes: Mapping[str, NDArray]) -> NDArray:
        coef = np.nan_to_num(self.from_attributes(attributes), neginf=_LOWEST_START)
        coef[..., 0] -= 0 if self.offset is None else self.offset
        return self.basis.from_user(np.where(self.is_free[..., None], coef, 0.0))

    def reordered(self, coordinates: NDArray, order: NDArray) -> NDArray:
        for axis in self.state_axes:
            coordinates = coordinates.take(order, 1 + axis)
        return coordinates


class InterceptOnly(Regression):
    """Regressions with no inputs, whose fitted attribute is on the parameter's own scale."""

    @property
    def attribute_shapes(self) -> dict[str, tuple[int, ...]]:
        return {f"{self.name}_": self.layout}

    def to_attributes(self, coordinates: NDArray) -> dict[str, NDArray]:
        return {f"{self.name}_": _INVERSE_LINKS[self.link](coordinates[..., 0])}

    def from_attributes(self, attributes: Mapping[str, NDArray]) -> NDArray:
        return _LINKS[self.link](attributes[f"{self.name}_"])[None, ..., None]


_LINKS = {"identity": np.array, "log": np.log, "logit": logit}
_INVERSE_LINKS = {"identity": np.array, "log": np.exp, "logit": expit}


class Covariances(Block):
    """The states' covariances of d outputs, which begin at the squares of `scales` (d,)."""

    def __init__(
        self, name: str, kind: CovarianceType, n_states: int, d: int, scales: NDArray | float
    ) -> None:
        self.name, self.kind, self.layout, self._scales = name, kind, (n_states, d), scales

    @cached_property
    def prior_mean(self) -> NDArray:  # type: ignore[override]
        return self.kind.from_variances(np.square(self._scales), self.layout[0])

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        public = np.broadcast_to(0.0, self.kind.public_shape(*self.layout))
        return self.kind.from_public(public, self.layout[1]).shape

    @cached_property
    def index(self) -> NDArray:
        return self.kind.parameter_index(*self.layout)

    @property
    def n_free(self) -> int:
        return self.kind.n_parameters(*self.layout)  # its constraints need not be ties

    @property
    def attribute_shapes(self) -> dict[str, tuple[int, ...]]:
        return {f"{self.name}_": self.kind.public_shape(*self.layout)}

    def to_attributes(self, coordinates: NDArray) -> dict[str, NDArray]:
        return {f"{self.name}_": self.kind.to_public(coordinates).copy()}

    def from_attributes(self, attributes: Mapping[str, NDArray]) -> NDArray:
        stored = self.kind.from_public(attributes[f"{self.name}_"], self.layout[1])
        return np.array(stored[None])

    def reordered(self, coordinates: NDArray, order: NDArray) -> NDArray:
        return self.kind.take(coordinates, order)
