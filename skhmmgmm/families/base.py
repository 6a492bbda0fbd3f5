"""What a family of outcomes declares."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._model.blocks import Link
from skhmmgmm._model.covariance import CovarianceType
from skhmmgmm._model.emissions.base import Emission
from skhmmgmm._model.emissions.independent import IndependentEmission
from skhmmgmm._model.scaling import Moments
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.families._check import check_links, check_methods


class Support(NamedTuple):
    """The values that an outcome can take.

    Parameters
    ----------
    low, high : float, default=-inf and inf
        Whole numbers may equal a finite limit; real numbers lie strictly between the two.
    is_integer : bool, default=False
    """

    low: float = -np.inf
    high: float = np.inf
    is_integer: bool = False

    @property
    def example(self) -> float:
        """Some value that can occur."""
        margin = 0.0 if self.is_integer else min(1.0, (self.high - self.low) / 2)
        return float(min(max(0.0, self.low + margin), self.high - margin))

    def excludes(self, values: Any) -> Any:
        """Tell which values cannot occur; NaN, which marks a missing one, can."""
        if self.is_integer:
            return (values < self.low) | (values > self.high) | (np.floor(values) < values)
        return (values <= self.low) | (values >= self.high)


class Family(ABC):
    """The distribution of one output, given its parameters. Subclass it to add your own.

    A family holds no data and no fitted values. Its methods take each parameter as its
    linear predictor, which is the parameter after its link: `log_rate`, not `rate`. All
    arguments are arrays that broadcast against each other. Methods that get `xp` also run
    on GPUs, and must use only that namespace: the array API's functions, and those that
    `scipy.special` and `torch.special` share, as `xp.special`. Those take arrays, not floats.

    Attributes
    ----------
    links : dict
        The name and link ("identity", "log" or "logit") of each parameter, in order. The
        inputs drive the first. Any other, say "shape", has a value for each state and
        output, in the fitted attribute `emission_shape_`.
    support : Support
    """

    links: ClassVar[dict[str, Link]]
    support = Support()

    def __init_subclass__(cls) -> None:
        if "links" in vars(cls):
            check_links(cls.__name__, cls.links)

    @property
    def name(self) -> str:
        """What messages call it."""
        return type(self).__name__.lower()

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    @abstractmethod
    def log_density(self, xp: Any, y: Array, /, *predictors: Array) -> Array:
        """Return the log-density or log-probability of y, less `log_base`."""

    def log_base(self, xp: Any, y: Array) -> Array:
        """Return any costly term of the log-density that depends on y alone."""
        return xp.zeros_like(y)

    @abstractmethod
    def score(self, xp: Any, y: Array, /, *predictors: Array) -> tuple[Array, ...]:
        """Return the derivative of `log_density` with respect to each predictor."""

    @abstractmethod
    def information(self, xp: Any, /, *predictors: Array) -> tuple[Array | float, ...]:
        """Return each score's variance. It only scales steps, so a rough value will do."""

    @abstractmethod
    def mean(self, xp: Any, /, *predictors: Array) -> Array:
        """Return the expected outcome."""

    @abstractmethod
    def cdf(self, y: NDArray, /, *predictors: Any) -> NDArray:
        """Return P(outcome <= y), for y in the support."""

    @abstractmethod
    def sample(self, random: np.random.Generator, /, *predictors: Any) -> NDArray:
        """Draw an outcome for each entry of the predictors, which have one shape."""

    @abstractmethod
    def guess(self, mean: NDArray, variance: NDArray) -> tuple[NDArray | float, ...]:
        """Return predictors that give about this mean and variance.

        It gets each output's moments (M,). To place starts, it also gets single outcomes
        (n, M) as the mean, with NaN for missing ones; only the first predictor is then used.
        """

    def emission(
        self, first_column: int, n_outputs: int, moments: Moments | None, kind: CovarianceType
    ) -> Emission:
        """Return the regression that the model uses. Only a closed form overrides this."""
        if moments is not None:
            check_methods(self, moments.means, moments.scales)
        return IndependentEmission(self, first_column, n_outputs, moments)
