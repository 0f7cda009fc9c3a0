"""The OpenCL backend: kernels as SPIR-V, or as OpenCL C where a driver takes no IL."""

import kernelinterface as ki

from ._backend import OpenCLBackend

__all__ = ["OpenCLBackend"]


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(OpenCLBackend, 1)
