"""The torch core: plain torch for any device, and Triton kernels for CUDA."""
