"""Names launches in PyTorch's profilers, and so in NVTX under its `emit_nvtx`. PyTorch is never imported.

It offers no notice of a profiler's start, and to ask at each launch would slow them all. So the function that
sets the flag which its own compiled kernels ask is wrapped.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import kernelinterface as ki

_interception = contextlib.ExitStack()
_is_watching = False


def watch() -> None:
    """Call it now and then: it acts the first time that it finds PyTorch."""
    global _is_watching
    profiler: Any = sys.modules.get("torch.autograd.profiler")
    if _is_watching or not hasattr(profiler, "_set_is_profiler_enabled"):
        return
    _is_watching, set_flag = True, profiler._set_is_profiler_enabled

    @functools.wraps(set_flag)
    def switch(enable: bool) -> None:
        set_flag(enable)
        _interception.close()
        if enable:
            _interception.enter_context(ki.intercept(_name_launch))

    profiler._set_is_profiler_enabled = switch
    switch(profiler._is_profiler_enabled)


def _name_launch(proceed: Callable[[], None], backend: ki.Backend, call: ki.Call) -> None:
    kernel = getattr(backend.compile(call), "name", None)
    if not isinstance(kernel, ki.KernelName):
        kernel = ki.KernelName.of(backend, call.function, call.args)
    with sys.modules["torch"]._C._profiler._RecordFunctionFast(kernel.name):
        proceed()
