"""How every Numba kernel is compiled, and kept on disk."""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps

_njit: Any = numba.njit
# Of fast-math only fused multiply-adds: gaps are NaN, impossible events are -inf, and
# the order of sums is deliberate.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@cache
def _source_digest(path: Path) -> str:
    """Sum up a kernel's file, and those beside it that hold code which it may inline."""
    siblings = map(Path.read_bytes, sorted(path.parent.glob("*.py")))
    shared = [text for text in siblings if re.search(rb"@subroutine|llvmlite", text)]
    return _digest([path.read_bytes(), Path(__file__).read_bytes(), shared])


class _KernelFiles:
    """One kernel's compiled forms, each in a file named after all that it depends on.

    Numba's own index numbers its files, so two processes that save different signatures
    at once can leave one under the other's name; and it misses edits to subroutines.
    """

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        self._folder, self._sources = Path(folder), _source_digest(source)
        self._stem = f"{source.stem}.{function.__name__}-"

    def _path(self, key: Any) -> Path:
        form = _digest([key, numba.__version__, sys.implementation.cache_tag])
        return self._folder / f"{self._stem}{self._sources}-{form}.nbc"

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._path(key).read_bytes())

    def save(self, key: Any, compiled: Any) -> None:
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):  # a full disk only costs the next process a compilation
            self.flush(but=self._sources)
            draft.write_bytes(dumps(compiled))
            os.replace(draft, self._path(key))

    def flush(self, but: str | None = None) -> None:
        for path in self._folder.glob(f"{self._stem}*.nbc"):
            if but is None or but not in path.name:
                path.unlink(missing_ok=True)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the result on disk."""
    try:
        compiled = _njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable folder: compile in each process
        return _njit(**_OPTIONS)(function)
    if compiled is not function:  # unless NUMBA_DISABLE_JIT is set
        compiled._cache._cache_file = _KernelFiles(compiled.stats.cache_path, function)
    return compiled


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
