"""The disk cache of compiled kernels."""

import importlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

import skhmmgmm
from skhmmgmm._backends.cpu.simd import lanes
from skhmmgmm._runtime import jit

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="the JIT is off")

HEAD = "from skhmmgmm._runtime.jit import kernel, subroutine\n"
SOURCES = {
    "cached/outer.py": HEAD
    + """
from cached.far import inner
from skhmmgmm._backends.cpu.simd.lanes import register_zeros, width
@kernel
def apply(x):
    return inner.scaled(x)
@kernel
def difference(pair):
    return pair.left - pair.right
@kernel
def n_lanes(array):
    return width(register_zeros(array))
""",
    "cached/far/inner.py": HEAD
    + """
from cached.far.constants import OFFSET
@subroutine
def scaled(x, power=1):
    return 2 * x**power + OFFSET
""",
    "cached/far/constants.py": """
from collections import namedtuple
OFFSET = 0
Pair = namedtuple("Pair", "left right")
UNUSED = 5
""",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Edit a small package and import its kernels anew, as another process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "cached/far").mkdir(parents=True)

    def load(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / name).write_text(source.replace(old, new))
        importlib.invalidate_caches()
        forget()
        return importlib.import_module("cached.outer")

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "cached"]:
            del sys.modules[name]

    yield load
    forget()


def n_files(kernel):
    return len(list(Path(kernel.stats.cache_path).glob("*.nbc")))


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [("2 * x", "3 * x", 9), ("power=1", "power=2", 18), ("OFFSET = 0", "OFFSET = 1", 7)],
    ids=["subroutine", "default", "constant"],
)
def test_an_edit_in_another_folder_is_compiled_over_the_old_file(load, old, new, wanted):
    assert load().apply(3) == 6
    edited = load(old, new).apply
    assert (edited(3), n_files(edited)) == (wanted, 1)


def test_an_edit_that_the_kernel_cannot_reach_compiles_nothing(load):
    load().apply(3)
    later = load("UNUSED = 5", "UNUSED = 6").apply
    assert (later(3), later.stats.cache_hits.total()) == (6, 1)


def test_reordered_fields_of_an_argument_are_compiled_again(load):
    for fields in "left right", "right left":
        difference = load("left right", fields).difference
        assert difference(sys.modules["cached.far.constants"].Pair(left=5, right=3)) == 2


def test_each_vector_width_keeps_a_file_and_an_edit_to_the_lanes_replaces_it(load, monkeypatch):
    def hits():
        n_lanes = load().n_lanes
        n_lanes(np.zeros(1))
        return n_lanes.stats.cache_hits.total()

    assert [hits(), hits()] == [0, 1]
    with monkeypatch.context() as other_machine:
        other_machine.setattr(jit, "REGISTER_BYTES", 2 * jit.REGISTER_BYTES)
        assert hits() == 0
    assert hits() == 1
    monkeypatch.setitem(jit.lowerings, lanes.width, jit.lowerings[lanes.width] + "edited")
    assert hits() == 0


def test_two_compilations_that_save_at_once_keep_their_code_apart(load, monkeypatch):
    first, second, replace = load().apply, load().apply, os.replace

    def interleaved(*paths):
        monkeypatch.setattr(os, "replace", replace)
        second(0.25)
        replace(*paths)

    monkeypatch.setattr(os, "replace", interleaved)
    first(3)
    later = load().apply
    assert (later(3), later(0.25)) == (6, 0.5)
    assert later.stats.cache_hits.total() == 2


def test_a_damaged_file_is_compiled_again(load):
    load().apply(3)
    kernel = load().apply
    (stored,) = Path(kernel.stats.cache_path).glob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:100])
    assert kernel(3) == 6


@pytest.mark.parametrize("renamed", ["_cache_file", "dumps"])
def test_kernels_run_uncached_without_numba_s_private_names(load, monkeypatch, renamed):
    class RenamedCache(caching.FunctionCache):
        def __init__(self, function):
            super().__init__(function)
            self.files = vars(self).pop("_cache_file")

    with monkeypatch.context() as changed:
        if renamed == "dumps":
            changed.delattr("numba.core.serialize.dumps")
        else:
            changed.setattr("numba.core.dispatcher.FunctionCache", RenamedCache)
        kernel = load().apply
    assert (kernel(3), kernel.stats.cache_path) == (6, None)


def test_the_package_runs_from_a_zip(tmp_path):
    package, archive = Path(skhmmgmm.__file__).parent, tmp_path / "package.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in package.rglob("*.py"):
            zipped.write(path, path.relative_to(package.parent))
    script = """
import numpy as np, skhmmgmm
from skhmmgmm._backends.cpu.operations import sum_by
print("package.zip" in skhmmgmm.__file__, sum_by(np.ones((1, 3)), np.zeros(3, int), 1).item())
"""
    variables = os.environ | {"PYTHONPATH": str(archive), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, cwd=tmp_path, env=variables
    )
    assert (done.stdout.split(), done.stderr) == ([b"True", b"3.0"], b"")
