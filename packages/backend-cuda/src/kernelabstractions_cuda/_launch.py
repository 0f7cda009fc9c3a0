"""The driver's launch, called through ctypes with arguments made in advance: half the bindings' cost."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from kernelcompiler.lowered import Launch

from ._driver import OLDEST_VERSION, checked

# A CUlaunchConfig: the grid, the block, dynamic shared memory, the stream, and no attributes.
_CONFIGURATION = struct.Struct("7IPPI4x")
_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)  # CU_LAUNCH_PARAM_*


@functools.cache
def launch_kernel() -> Callable[..., int]:
    address = checked(driver.cuGetProcAddress, b"cuLaunchKernelEx", OLDEST_VERSION, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


class Calls:
    """One launch's calls of `launch_kernel`."""

    def __init__(self, function: Any, launch: Launch, dynamic_bytes: int, block_bytes: int) -> None:
        self._function, self._size = int(function), ctypes.c_size_t(block_bytes)
        self._shape = *launch.groups, *launch.group, dynamic_bytes
        self.by_stream: dict[int, tuple[Any, ...]] = {}
        """Where to put the kernel's arguments, and then the driver's own, which ctypes need not convert."""

    def add(self, stream: int) -> tuple[Any, ...]:
        block = ctypes.create_string_buffer(self._size.value)
        extra = _BUFFER_POINTER, ctypes.addressof(block), _BUFFER_SIZE, ctypes.addressof(self._size), _END
        configuration = ctypes.create_string_buffer(_CONFIGURATION.pack(*self._shape, stream, 0, 0))
        function, options = ctypes.c_void_p.from_param(self._function), (ctypes.c_size_t * 5)(*extra)
        place = memoryview(block).cast("B")
        self.by_stream[stream] = call = (
            place,
            ctypes.byref(configuration),
            function,
            None,
            ctypes.byref(options),
        )
        return call
