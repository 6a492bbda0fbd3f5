"""The reference data and studies, which the tests define."""

from pathlib import Path

import pandas as pd

from tests import studies

__all__ = ["SHARED_DATA", "read", "studies"]

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def read(name):
    """Read a table of the reference data in place."""
    return pd.read_csv(SHARED_DATA / name)
