"""Calling NVIDIA's driver: its errors as exceptions, and one device's primary context."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

import kernelinterface as ki

OLDEST_VERSION = 12000
_FIX = "Install NVIDIA's driver (the CUDA toolkit is not needed), and check that nvidia-smi lists a GPU"


def checked(function: Callable[..., Any], *args: Any) -> Any:
    """Call the driver, and return the first result, if there is one."""
    status, *results = function(*args)
    if status:
        raise failure(status, function.__name__)
    return results[0] if results else None


def failure(status: Any, action: str) -> Exception:
    text = driver.cuGetErrorString(status)[1] or b"unknown error"
    message = f"{action} failed: {text.decode()} ({status.name})"
    return (MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else ki.BackendError)(message)


def device_count() -> int:
    """Start the driver, or say why that is impossible."""
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise ki.BackendError(f"the NVIDIA driver (libcuda) is not installed. {_FIX}") from error
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise ki.BackendError(
            "the NVIDIA driver was started before this process was forked, and does not survive that. "
            'Use multiprocessing.get_context("spawn")'
        )
    if status:
        raise ki.BackendError(f"the NVIDIA driver has no usable GPU: {failure(status, 'cuInit')}. {_FIX}")
    if checked(driver.cuDriverGetVersion) < OLDEST_VERSION:
        raise ki.BackendError(f"the NVIDIA driver supports CUDA {version()}, but 12 is needed. Upgrade it")
    return checked(driver.cuDeviceGetCount)


def version() -> str:
    major, minor = divmod(checked(driver.cuDriverGetVersion), 1000)
    return f"{major}.{minor // 10}"


@functools.cache
def raw_function(name: str, version: int = OLDEST_VERSION) -> Callable[..., int]:
    """One of the driver's, without the bindings. It takes ctypes' values, and returns the status."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(function_address(name, version))


@functools.cache
def function_address(name: str, version: int = OLDEST_VERSION) -> int:
    return int(checked(driver.cuGetProcAddress, name.encode(), version, 0))


def device_holding(address: int) -> int | None:
    """None if the driver does not know the address. It takes no context."""
    ordinal, device = int(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), ctypes.c_int()
    # cuda-bindings 13.2 to 13.4 give 0 for every device.
    status = raw_function("cuPointerGetAttribute")(ctypes.byref(device), ordinal, ctypes.c_uint64(address))
    return None if status else device.value


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread make the calls that a capture forbids, for work that is no part of the graph."""
    exchange = driver.cuThreadExchangeStreamCaptureMode
    mode = checked(exchange, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        checked(exchange, mode)


class Marker:
    """A recorded event, which is recycled when nothing refers to it."""

    __slots__ = ("_spare", "event")

    def __init__(self, event: Any, spare: list[Any]) -> None:
        self.event, self._spare = event, spare

    def __del__(self) -> None:
        self._spare.append(self.event)


class DeviceContext:
    """The primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device = checked(driver.cuDeviceGet, ordinal)
        self.handle = checked(driver.cuDevicePrimaryCtxRetain, self.device)
        self._address = int(self.handle)
        self.graph_alarm: Any = (0,)
        """`graph_alarm[0]` is true once a replay of a CUDA graph has reported an error."""
        self.default_user: Any = None
        """The last of our streams to have worked as if on the default stream."""

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(driver.cuDeviceGetAttribute, attribute, self.device)

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the driver in this context. Other libraries take the thread's own for its current device."""
        current = int(checked(driver.cuCtxGetCurrent))
        if current == self._address:
            return function(*args)
        if not current and not self.ordinal:  # To them, no context means device 0 already.
            checked(driver.cuCtxSetCurrent, self.handle)
            return function(*args)
        checked(driver.cuCtxPushCurrent, self.handle)
        try:
            return function(*args)
        finally:
            driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        if int(driver.cuCtxGetCurrent()[1] or 0) != self._address:
            return self.attempt(checked, function, *args)
        results = function(*args)  # The usual case, in half the time.
        if results[0]:
            raise failure(results[0], function.__name__)
        return results[1] if len(results) > 1 else None

    def is_complete(self, query: Callable[[Any], Any], subject: Any) -> bool:
        is_current = int(driver.cuCtxGetCurrent()[1] or 0) == self._address
        (status,) = query(subject) if is_current else self.attempt(query, subject)
        if status and status != driver.CUresult.CUDA_ERROR_NOT_READY:
            raise failure(status, "work on the GPU")
        return not status
