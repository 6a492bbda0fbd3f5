"""Kinds of outcome for `ConditionalHMMRegressor`, and the base class for your own."""

from skhmmgmm.families.base import Family, Support
from skhmmgmm.families.gaussian import Gaussian
from skhmmgmm.families.poisson import Poisson

__all__ = ["Family", "Gaussian", "Poisson", "Support"]

# What the names that `family` takes stand for.
BY_NAME: dict[str, Family] = {family.name: family for family in (Gaussian(), Poisson())}
