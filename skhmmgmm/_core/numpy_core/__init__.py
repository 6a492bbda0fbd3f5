"""The CPU core: Numba kernels and BLAS on a thread pool."""

from skhmmgmm._core.numpy_core import lanes_llvm  # noqa: F401  (teaches Numba `lanes`)
