"""A slow, simple backend that runs kernels in Python, finds their races and stops in pdb."""

import kernelinterface as ki

from ._backend import DebugBackend
from ._findings import UnwrittenReadError
from ._reference import interpret, with_passes

__all__ = ["DebugBackend", "UnwrittenReadError", "interpret", "with_passes"]


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(DebugBackend, 1)
