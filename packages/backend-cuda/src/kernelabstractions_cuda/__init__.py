"""The CUDA backend: kernels compiled to PTX, and run through NVIDIA's driver."""

import kernelinterface as ki

from ._backend import CudaBackend

__all__ = ["CudaBackend"]


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(CudaBackend, 1)
