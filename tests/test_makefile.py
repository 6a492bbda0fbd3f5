"""How the Makefile sets up `.venv`, with stand-ins for Python and pip."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    shutil.which("make") is None or sys.platform == "win32", reason="needs make and sh"
)

# Runs `-c` as the given version, makes a venv by copying itself, and echoes all else.
STAND_IN = """#!/bin/sh
case "$*" in
  -c*) exec "{python}" -S -c "import sys; sys.version_info = sys.version = {version}; $2";;
  "-m venv"*) case "$*" in *--clear*) rm -rf .venv;; esac
     mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/pyvenv.cfg;;
  *torch==*) exit 1;;
  *) echo "{version} ran $*";;
esac
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    monkeypatch.delenv("PYTHON", raising=False)
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    (tmp_path / "setup.cfg").touch()

    def make(target, version=None):
        command = ["make", target]
        if version:
            python = tmp_path / "python"
            python.write_text(STAND_IN.format(python=sys.executable, version=version))
            python.chmod(0o755)
            command.append(f"PYTHON={python}")
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return make


def test_a_python_that_is_too_old_is_named_before_anything_is_made(make, tmp_path):
    done = make("demo", (3, 9))
    assert done.returncode and "is Python 3.9, and skhmmgmm needs 3.11" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_venv_is_reused_only_by_the_python_that_made_it(make):
    assert "(3, 11) ran -m pip install --editable .[demo]" in make("demo", (3, 11)).stdout
    for version in (3, 11), None:
        again = make("demo", version).stdout
        assert "(3, 11) ran examples" in again and "pip" not in again
    assert "(3, 13) ran -m pip install --editable .[demo]" in make("demo", (3, 13)).stdout


def test_the_tests_run_where_the_pinned_torch_has_no_wheel(make):
    done = make("test", (3, 15))
    assert done.returncode == 0 and "ran -m pytest" in done.stdout
    assert "--quiet" not in done.stdout
