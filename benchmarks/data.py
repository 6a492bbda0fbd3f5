"""The reference data and studies, which the tests define."""

from pathlib import Path

import pandas as pd

from tests import studies

__all__ = ["ReferenceDataAbsent", "read", "studies"]

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


class ReferenceDataAbsent(Exception):
    """The reference data is not part of the project."""


def read(name):
    """Read a table of the reference data in place."""
    if not SHARED_DATA.is_dir():
        raise ReferenceDataAbsent
    return pd.read_csv(SHARED_DATA / name)
