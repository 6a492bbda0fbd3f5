"""How every Numba kernel is compiled, and kept on disk."""

import hashlib
import os
import pickle
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np

_FEATURES = llvmlite.binding.get_host_cpu_features()
REGISTER_BYTES = 64 if _FEATURES.get("avx512f") else 32 if _FEATURES.get("avx") else 16

# For functions whose compiled form is not their body, the source that generates it.
lowerings: dict[Callable[..., Any], str] = {}

_njit: Any = numba.njit
_is_jitted: Any = numba.extending.is_jitted
_TUPLES: Any = tuple, numba.types.BaseTuple
# Of fast-math only fused multiply-adds: missing values are NaN, impossible events are
# -inf, and the order of sums is deliberate.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the result on disk if possible."""
    # With no writable folder, or without Numba's private hook, each process compiles.
    with suppress(RuntimeError, OSError, ValueError, AttributeError, ImportError):
        compiled = _njit(cache=True, **_OPTIONS)(function)
        del compiled._cache._cache_file  # raises if renamed, which assigning would not
        compiled._cache._cache_file = _KernelFiles(compiled)
        return compiled
    return _njit(**_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


class _KernelFiles:
    """A kernel's compiled forms: a file per signature and machine, stamped with its code.

    Numba's index misses edits to subroutines. It also numbers its files, so two processes
    that save different signatures at once can leave one under the other's name.
    """

    def __init__(self, compiled: Any) -> None:
        from numba.core.serialize import dumps

        self._kernel, self._dumps = compiled, dumps
        self._folder = Path(compiled.stats.cache_path)
        self._stem = f"{compiled.__module__.rpartition('.')[2]}.{compiled.__name__}"
        self._folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._folder).close()  # Numba does not check for a zip

    def _path_and_stamp(self, key: Any) -> tuple[Path, bytes]:
        signature, target, *_ = key
        machine = [target, REGISTER_BYTES, numba.__version__, sys.implementation.cache_tag]
        variant = [*_describe(_closure(self._kernel.py_func), set())]  # from a factory
        path = self._folder / f"{self._stem}-{_digest([signature, machine, variant])}.nbc"
        return path, _digest([key, *_describe((self._kernel, signature), set())]).encode()

    def load(self, key: Any) -> Any:
        path, stamp = self._path_and_stamp(key)
        with suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
            return pickle.load(file) if file.read(len(stamp)) == stamp else None

    def save(self, key: Any, compiled: Any) -> None:
        path, stamp = self._path_and_stamp(key)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):  # a full disk only costs the next process a compilation
            draft.write_bytes(stamp + self._dumps(compiled))
            os.replace(draft, path)

    def flush(self) -> None:
        for path in self._folder.glob(f"{self._stem}-*.nbc"):
            path.unlink(missing_ok=True)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _describe(value: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield all that compiled code takes from a value: its code, constants and fields.

    This reads the loaded code, not its files, which may be in a zip or edited meanwhile.
    """
    if isinstance(value, _TUPLES):
        yield from _describe(getattr(value, "instance_class", type(value)), seen)
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.tolist()
    elif not _is_jitted(value):
        lowering = lowerings.get(value) if isinstance(value, FunctionType) else None
        yield re.sub(r" at 0x\w+", "", repr(value)), getattr(value, "_fields", None), lowering
    elif value in seen:
        yield value.__module__, value.__name__
    else:
        seen.add(value)
        function = value.py_func
        used = _values_named(_names(function.__code__), function.__globals__, set())
        yield value.targetoptions
        parts = function.__code__, function.__defaults__, _closure(function), *used
        yield from _describe(parts, seen)


def _closure(function: FunctionType) -> tuple[Any, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())


def _names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]


def _values_named(names: list[str], scope: dict[str, Any], seen: set[Any]) -> Iterator[Any]:
    """Yield what the names stand for in a scope, and in the modules that they lead to."""
    for value in (scope[name] for name in names if name in scope):
        if not isinstance(value, ModuleType):
            yield value
        elif value not in seen and value is not np:  # NumPy's names are Numba's business
            seen.add(value)
            yield from _values_named(names, vars(value), seen)
