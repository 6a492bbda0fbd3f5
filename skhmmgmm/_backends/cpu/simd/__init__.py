"""SIMD vectors as values in Numba kernels."""

from skhmmgmm._backends.cpu.simd import llvm  # noqa: F401  (teaches Numba `lanes`)
