"""The driver's launch, called through ctypes with arguments made in advance: half the bindings' cost."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from kernelcompiler.lowered import Launch

from ._driver import raw_function

# A CUlaunchConfig: the grid, the block, dynamic shared memory, the stream, and no attributes.
_CONFIGURATION = struct.Struct("7IPPI4x")
END, BUFFER_POINTER, BUFFER_SIZE = range(3)  # CU_LAUNCH_PARAM_*


def extra(address: int, size: ctypes.c_size_t) -> bytes:
    """The driver's list of extra parameters, for a block of arguments. It points to `size` too."""
    return struct.pack("5P", BUFFER_POINTER, address, BUFFER_SIZE, ctypes.addressof(size), END)


class Blocks:
    """For each stream, the memory from which the driver reads a kernel's arguments."""

    def __init__(self, function: Any, block_bytes: int) -> None:
        self.function, self._size = ctypes.c_void_p.from_param(int(function)), ctypes.c_size_t(block_bytes)
        self.address = int(function)
        self._by_stream: dict[int, tuple[memoryview, bytes]] = {}

    def of(self, stream: int) -> tuple[memoryview, bytes]:
        """With its `extra`."""
        if stream not in self._by_stream:
            block = ctypes.create_string_buffer(self._size.value)
            self._by_stream[stream] = memoryview(block).cast("B"), extra(ctypes.addressof(block), self._size)
        return self._by_stream[stream]


class Calls:
    """One of the driver's launches. Its calls are valid only while it lives."""

    def __init__(self, blocks: Blocks, launch: Launch, dynamic_bytes: int) -> None:
        self._blocks, self.function = blocks, blocks.address
        self.shape = *launch.groups, *launch.group, dynamic_bytes
        self.by_stream: dict[int, tuple[memoryview, Callable[[], int]]] = {}
        """Where to put the kernel's arguments, and the call that queues it."""

    def add(self, stream: int) -> tuple[memoryview, Callable[[], int]]:
        (block, words), configuration = (
            self._blocks.of(stream),
            _CONFIGURATION.pack(*self.shape, stream, 0, 0),
        )
        launch = raw_function("cuLaunchKernelEx")
        call = functools.partial(launch, configuration, self._blocks.function, None, words)
        self.by_stream[stream] = both = block, call
        return both
