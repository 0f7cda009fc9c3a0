"""What Python does for every executor: a `HostCall`, a `Result`, and a failed check."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

from ... import ir
from ...diagnostics import traceback_text
from ...ir import templates
from ...signature import ONE_ITEM
from .. import reports

_RESULTS = np.ndarray, ki.DeviceArray, np.generic, int, float, complex


def call(backend: ki.Backend, node: ir.HostCall, numbers: Sequence[Any], objects: Sequence[Any]) -> list[Any]:
    """An array for each of `node.made`, which nothing else refers to."""
    try:
        result, dtypes = templates.evaluate(node.template, numbers, objects)
        parts = [part for part in structures.walk(result) if isinstance(part, _RESULTS)] if dtypes else []
        return [_owned(backend, part, dtype, objects) for part, dtype in zip(parts, dtypes, strict=True)]
    except Exception as error:
        error.add_note(f"in a program\n{traceback_text(node.position)}")
        raise


def _owned(backend: ki.Backend, part: Any, dtype: np.dtype[Any], given: Sequence[Any]) -> Any:
    if not isinstance(part, np.ndarray | ki.DeviceArray):
        return ki.asarray(backend, np.array(part, dtype))
    is_dense = (
        part.flags.c_contiguous and part.flags.aligned and part.flags.writeable
        if isinstance(part, np.ndarray)
        else part.is_contiguous and part.writeable
    )
    arrays = (each for each in given if isinstance(each, type(part)))
    if is_dense and part.dtype == dtype and not any(ki.layouts.may_overlap(part, each) for each in arrays):
        return part
    copy = ki.allocate(backend, part.shape, dtype)
    copy[...] = part
    return copy


def flat(array: Any, element: ir.Type) -> Any:
    """A dense array, as a temporary's memory."""
    if not array.size:
        return ki.allocate(ki.get_backend(array), 1, element.dtype)
    if isinstance(array, np.ndarray):
        return array.reshape(-1).view(element.dtype)
    return array.restride((array.nbytes // element.size,), (element.size,), 0, element.dtype)


def fail(site: ir.Site, numbers: Sequence[ir.Number]) -> NoReturn:
    geometry = ONE_ITEM._replace(context=site.position)
    raise reports.failure(site, numbers, ki.Dim3(0, 0, 0), geometry)


def allocated(node: ir.Allocate, allocator: Callable[[int], Callable[[], Any]], count: int) -> Any:
    try:
        if count < ir.UNSIZED:
            return allocator(max(count, 1))()
    except MemoryError:
        pass
    fail(node.no_room(), [count])
