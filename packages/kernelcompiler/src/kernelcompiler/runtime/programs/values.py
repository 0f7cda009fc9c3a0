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
from ...signature.pins import Watched
from .. import reports
from ..plans import ROOTS, PlanBuilder
from ..plans.executor import generate
from .pullbacks import Pullback

_RESULTS = np.ndarray, ki.DeviceArray, np.generic, int, float, complex


def maker(template: ir.Template) -> Callable[[Sequence[Any], Sequence[Any]], tuple[Any]]:
    """A function of a template's numbers and objects, which gives a tuple of its value."""
    plan = PlanBuilder()

    def build(part: Any) -> Any:
        match part:
            case ("slot" | "buffer" as form, int(k)):
                return plan.step("item", ROOTS[form == "buffer"], k)
            case ("if assigned", *_) | ("object" | "dataclass" | "tuple class", *_):
                return plan.effect("call", templates.evaluate, part, *ROOTS[:2])
            case ("tuple", *operands):
                return plan.step("tuple", *map(build, operands))
            case ("pullback", *operands):
                return plan.effect("call", Pullback, *map(build, operands))
            case ("dtype" | "none", *_):
                return templates.evaluate(part)
            case (form, *operands):
                return plan.effect("call", templates.FORMS[form], *map(build, operands))
            case Watched():
                return plan.step("call", part.reference)
        return templates.evaluate(part)

    result = plan.register(build(template))
    return generate(plan.plan(result=result), ())  # type: ignore[return-value]


def caller(backend: ki.Backend, node: ir.HostCall) -> Callable[[Sequence[Any], Sequence[Any]], list[Any]]:
    """The function gives an array for each of `node.made`, which nothing else refers to."""
    make = maker(node.template)

    def call(numbers: Sequence[Any], objects: Sequence[Any]) -> list[Any]:
        try:
            ((result, dtypes),) = make(numbers, objects)
            parts = [part for part in structures.walk(result) if isinstance(part, _RESULTS)] if dtypes else []
            return [
                _owned(backend, part, dtype, rank, objects)
                for part, (dtype, rank) in zip(parts, dtypes, strict=True)
            ]
        except Exception as error:
            error.add_note(f"in a program\n{traceback_text(node.position)}")
            raise

    return call


def _owned(backend: ki.Backend, part: Any, dtype: np.dtype[Any], rank: int, given: Sequence[Any]) -> Any:
    if np.ndim(part) != rank or not np.can_cast(np.result_type(part), dtype, "same_kind"):
        found = f"{np.ndim(part)} axes of {np.result_type(part)}"
        raise TypeError(f"this call gave {found}, but the program was compiled for {rank} of {dtype}")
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
    geometry = ONE_ITEM._replace(context=site.position or reports.NO_LINE)
    raise reports.failure(site, numbers, ki.Dim3(0, 0, 0), geometry)


def allocated(node: ir.Allocate, allocator: Callable[[int], Callable[[], Any]], count: int) -> Any:
    try:
        if count < ir.UNSIZED:
            return allocator(max(count, 1))()
    except MemoryError:
        pass
    fail(node.no_room(), [count])
