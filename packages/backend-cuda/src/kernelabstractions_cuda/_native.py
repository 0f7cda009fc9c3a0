"""The backend's functions of a `kernelcompiler.runtime.routines.interpreter.Script`, as native code."""

from kernelcompiler.runtime.native.errors import call_python
from kernelcompiler.runtime.native.language import WORD, Pointer, Record, call, low_half, stack

from ._launch import BUFFER_POINTER, BUFFER_SIZE, END


class Driver(Record):
    """Each field that is named as one of the driver's functions is its address."""

    primary_context: int
    raise_status: int  # A Python function.
    was_captured: int
    cuCtxGetCurrent: int
    cuCtxPushCurrent: int
    cuCtxPopCurrent: int
    cuLaunchKernel: int
    cuMemcpyDtoHAsync: int
    cuStreamIsCapturing: int
    cuStreamSynchronize: int


def _error(driver: Driver, status: int) -> int:
    return call_python(driver.raise_status, low_half(status)) if low_half(status) else 0


def enter(driver: Driver, stream: int) -> int:
    """Whether it has pushed the context."""
    word = Pointer(stack(WORD))
    call(driver.cuCtxGetCurrent, word)
    is_pushed = word[0] != driver.primary_context
    if is_pushed:
        call(driver.cuCtxPushCurrent, driver.primary_context)
    word[0] = 0
    if stream:
        call(driver.cuStreamIsCapturing, stream, word)
    driver.was_captured |= word[0]
    return is_pushed


def leave(driver: Driver, is_pushed: int) -> None:
    if is_pushed:
        call(driver.cuCtxPopCurrent, stack(WORD))


def dispatch(driver: Driver, stream: int, goal: Pointer, block: int, size: int) -> int:
    """The goal holds the function, the groups, the group and the bytes of dynamic local memory."""
    extra = Pointer(stack(6 * WORD))
    extra[0] = BUFFER_POINTER
    extra[1] = block
    extra[2] = BUFFER_SIZE
    extra[3] = extra + 5 * WORD
    extra[4] = END
    extra[5] = size
    g = goal
    status = call(driver.cuLaunchKernel, g[0], g[1], g[2], g[3], g[4], g[5], g[6], g[7], stream, 0, extra)
    return _error(driver, status)


def fetch(driver: Driver, stream: int, word: int, place: int, size: int) -> int:
    error = _error(driver, call(driver.cuMemcpyDtoHAsync, word, place, size, stream))
    return error if error else settle(driver, stream)


def settle(driver: Driver, stream: int) -> int:
    return _error(driver, call(driver.cuStreamSynchronize, stream))
