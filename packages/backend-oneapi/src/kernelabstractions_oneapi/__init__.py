"""The oneAPI backend: SPIR-V on SYCL queues and unified shared memory, through dpctl."""

import kernelinterface as ki

from ._backend import OneAPIBackend

__all__ = ["OneAPIBackend"]


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(OneAPIBackend, 1)
