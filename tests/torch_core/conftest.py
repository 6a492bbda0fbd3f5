from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]


def pytest_generate_tests(metafunc):
    """Run a test that takes `where` on every torch device that this machine has."""
    if "where" in metafunc.fixturenames:
        from torch_cases import DEVICES

        metafunc.parametrize("where", DEVICES, ids=lambda device: device.type)


@pytest.fixture
def tiny_device(monkeypatch):
    """Leave room for about one block, so that data goes through in many."""
    from skhmmgmm._core.torch_core import hmm, hmm_blocks, memory, mixture

    for module in hmm, hmm_blocks, memory, mixture:
        monkeypatch.setattr(module, "spare_bytes", lambda device: 8000)
    monkeypatch.setattr(hmm_blocks, "block_rows", lambda device, numbers_per_row: 37)
