"""Kinds of outcome for `ConditionalHMMRegressor`."""

from skhmmgmm.families.base import Support

__all__ = ["Support"]
