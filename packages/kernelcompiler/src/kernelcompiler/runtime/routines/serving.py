"""Puts routines where XLA's handlers find them. They stay for good: XLA does not say when it is done."""

import ctypes
import functools
import threading
import traceback
from typing import Any

from ..native import loading
from ..native.language import position
from . import xla
from .routine import NativeRoutine

_lock = threading.Lock()
_NONE_SERVED = (
    "this KernelAbstractions operator was not compiled by this process, or not for this device. "
    "Trace and compile the function that calls it here"
)


def _describe(error: BaseException | None) -> bytes:
    text = "".join(traceback.format_exception_only(error)) if error else _NONE_SERVED
    return text.rstrip().encode(errors="replace")


@functools.cache
def _loaded() -> tuple[dict[str, int], Any]:
    functions = loading.load(xla.handle, xla.handle_recordable, xla.registry, level=1)
    address = ctypes.CFUNCTYPE(ctypes.c_int64)(functions["registry"])()
    head = xla.Registry.create(describe=id(loading.forever(_describe)), no_error=id(None))
    ctypes.memmove(address, head, xla.Registry.SIZE)
    return functions, (ctypes.c_int64 * xla.BUCKETS).from_address(address + xla.Registry.SIZE)


def serve(routine: NativeRoutine, key: int) -> tuple[int, bool]:
    with _lock:
        (functions, buckets), bucket = _loaded(), key % xla.BUCKETS
        served = xla.Served.create(
            next_served=buckets[bucket],
            served_key=key,
            script=routine.script,
            address_count=routine.address_count,
            bound_bytes=routine.bound_bytes,
            **routine.watch(),
        )
        buckets[bucket] = routine.keep(served)
        loading.forever((routine.kept, routine.captured))
    is_recordable = not (served[position("settle")] or routine.waits)
    return functions["handle_recordable" if is_recordable else "handle"], is_recordable
