"""The CPU core: Numba kernels and BLAS on a thread pool."""
