"""The cpu backend: kernels vectorised across work-items and run by a pool of threads, on NumPy arrays."""

import kernelinterface as ki

from ._backend import CpuBackend

__all__ = ["CpuBackend"]


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(CpuBackend, 1)
