"""The driver's launch, called through ctypes with arguments made in advance: half the bindings' cost."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from kernelcompiler.passes import simt

from ._driver import OLDEST_VERSION, checked

# A CUlaunchConfig: the grid, the block, dynamic shared memory, the stream, and no attributes.
_CONFIGURATION = struct.Struct("7IPPI4x")
_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)  # CU_LAUNCH_PARAM_*


@functools.cache
def _launch_kernel() -> Any:
    address = checked(driver.cuGetProcAddress, b"cuLaunchKernelEx", OLDEST_VERSION, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


class Calls(dict[int, tuple[memoryview, Callable[[], int], object]]):
    """For each stream: where to put the kernel's arguments, the call that queues it, and their size."""

    def __init__(self, function: Any, launch: simt.Launch, dynamic_bytes: int, argument_bytes: int) -> None:
        self._function, self._argument_bytes = int(function), argument_bytes
        self._shape = *launch.groups, *launch.group, dynamic_bytes

    def __missing__(self, stream: int) -> tuple[memoryview, Callable[[], int], object]:
        arguments, size = (
            ctypes.create_string_buffer(self._argument_bytes),
            ctypes.c_size_t(self._argument_bytes),
        )
        extra = struct.pack(
            "5P", _BUFFER_POINTER, ctypes.addressof(arguments), _BUFFER_SIZE, ctypes.addressof(size), _END
        )
        configuration = _CONFIGURATION.pack(*self._shape, stream, 0, 0)
        call = functools.partial(
            _launch_kernel(), configuration, ctypes.c_void_p(self._function), None, extra
        )
        self[stream] = memoryview(arguments).cast("B"), call, size
        return self[stream]
