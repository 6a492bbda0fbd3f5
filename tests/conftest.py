import os
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

# Idle threads of torch otherwise spin, which starves the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

_PATIENT = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _PATIENT, max_examples=15, derandomize=True)
settings.register_profile("long", _PATIENT, max_examples=1000)
settings.load_profile("quick")


def _has_cuda():
    if find_spec("torch") is None or not os.path.exists("/dev/nvidiactl"):
        return False
    import torch

    return torch.cuda.is_available()


DEVICES = [
    "cpu",
    pytest.param(
        "torch:cpu",
        marks=pytest.mark.skipif(find_spec("torch") is None, reason="needs torch"),
    ),
    *(["cuda"] if _has_cuda() else []),
]


@pytest.fixture(params=DEVICES)
def device(request):
    """Run a test on every core that this machine has."""
    return request.param


@pytest.fixture(scope="session")
def shared():
    """Read a table of the reference data in place, or skip."""

    def read(name):
        if not SHARED_DATA.is_dir():
            pytest.skip("the reference data (../shared/data) is absent")
        return pd.read_csv(SHARED_DATA / name)

    return read


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    """Run a test for every covariance type."""
    return request.param
