"""The interface's intrinsics for ids, memory and values, and the library's primitives."""

import ast
import functools
from typing import Any

import kernelinterface as ki

from ... import ir
from ...library import primitives
from ...recovery.sources import is_ours
from .. import (
    arrays,
    calls,
    cases,
    convert,
    copying,
    host,
    indexing,
    kinds,
    launch,
    leaves,
    operators,
    sequences,
    small,
    static,
)
from ..context import Context
from ..values import (
    NONE,
    Array,
    Constant,
    Number,
    PyValue,
    Records,
    Tuple,
    describe,
    i64,
    is_none,
    kind_of,
    tuple_of,
)
from . import implements


def _dim3(values: Any) -> PyValue:
    return tuple_of((Number(kinds.INT, (value,)) for value in values), ki.Dim3)


def _ids(kind: ir.IdKind, cx: Context) -> PyValue:
    return _dim3(launch.id_of(cx, kind, axis) for axis in range(3))


implements(ki.get_global_id)(functools.partial(_ids, ir.IdKind.GLOBAL))
implements(ki.get_local_id)(functools.partial(_ids, ir.IdKind.LOCAL))
implements(ki.get_group_id)(functools.partial(_ids, ir.IdKind.GROUP))
implements(ki.get_context)(launch.context)
implements(ki.get_capabilities)(lambda cx: Constant(cx.capabilities))
implements(ki.is_compiled)(lambda cx: Constant(True))
implements(ki.derivative_order)(lambda cx: Constant(len(cx.levels)))
implements(primitives.is_fastmath)(lambda cx: Constant(cx.options.fastmath))


def _extents(cx: Context) -> tuple[ir.Value, ...]:
    return (*launch.extents(cx), i64(1), i64(1))[:3]


@implements(ki.get_global_size)
def _global_size(cx: Context) -> PyValue:
    return _dim3(_extents(cx))


@implements(ki.get_local_size)
def _local_size(cx: Context) -> PyValue:
    return tuple_of(map(Constant, launch.group(cx)), ki.Dim3)


@implements(ki.get_num_groups)
def _num_groups(cx: Context) -> PyValue:
    pairs = zip(_extents(cx), launch.group(cx))
    return _dim3(cx.op("floordiv", cx.op("add", extent, size - 1), size) for extent, size in pairs)


def _allocate(cx: Context, space: ir.Space, shape: PyValue, dtype: PyValue) -> Array | Records:
    sizes = static.to_shape(cx, shape, f"the shape of a {space.value} array")
    return arrays.allocate(cx, space, sizes, static.to_dtype(cx, dtype), f"<{space.value} array>")


@implements(ki.private)
def _private(cx: Context, shape: PyValue, dtype: PyValue, fill: PyValue = NONE) -> PyValue:
    array = _allocate(cx, ir.Space.PRIVATE, shape, dtype)
    if is_none(fill):
        leave_unwritten(cx, array)
    else:
        copying.assign(cx, array, fill)
    return array


@implements(ki.localmem)
def _localmem(cx: Context, shape: PyValue, dtype: PyValue, fill: PyValue = NONE) -> PyValue:
    launch.group(cx)
    array = _allocate(cx, ir.Space.LOCAL, shape, dtype)
    cx.localmem_at.append(cx.builder.position)
    if not is_none(fill):
        fill_local(cx, array, fill, once=cx.loop_depth == 0)
    elif cx.loop_depth or not is_ours(cx.frame.host.function.__globals__.get("__name__")):
        # Our own algorithms write their scratch before they read it.
        leave_unwritten(cx, array)
    return array


def leave_unwritten(cx: Context, array: Array | Records) -> None:
    for part in arrays.plain_arrays(array):
        cx.builder.emit(ir.Renew(part.places[0].buffer))


def fill_local(cx: Context, array: Array | Records, fill: PyValue, once: bool) -> None:
    """With `once`, a constant fill moves to the kernel's start, where every item is sure to be."""
    if isinstance(array, Records):
        for position, field in enumerate(array.items):
            matches = isinstance(fill, Tuple) and len(fill.items) == len(array.items)
            fill_local(cx, field, fill.items[position] if matches else fill, once)  # type: ignore[attr-defined]
        return
    parts = arrays.stored_parts(cx, fill, array.kind)
    builder = (
        cx.prologue if once and all(isinstance(part, ir.Const | ir.Param) for part in parts) else cx.builder
    )
    builder.position = cx.builder.position
    builder.emit(ir.Fill(array.places[0].buffer, parts))


@implements(ki.barrier)
def _barrier(cx: Context) -> PyValue:
    launch.group(cx)
    cx.builder.emit(ir.Barrier())
    return NONE


@implements(ki.fence)
def _fence(cx: Context) -> PyValue:
    if cx.backend and not cx.backend.target.fences:
        raise cx.error(
            "this device has no fence that reaches beyond a group",
            "Within a group, use ka.barrier(). Between groups, end the kernel and launch another.",
        )
    cx.builder.emit(ir.Fence())
    return NONE


def _atomic(cx: Context, name: str, array: PyValue, index: PyValue, *operands: PyValue) -> PyValue:
    if not isinstance(array, Array):
        raise cx.error(
            f"atomic_{name} needs an array, an index and a value, but got {describe(array)} for the array"
        )
    kind = array.kind
    if kind.dtype not in cx.capabilities.atomics:
        supported = ", ".join(sorted(map(str, cx.capabilities.atomics))) or "none"
        raise cx.error(
            f"this device has no atomic operations on {kind.dtype}", f"It has them on: {supported}."
        )
    if name in ("and", "or", "xor") and kind.sort == "f":
        raise cx.error(f"atomic_{name} needs an array of integers, not of {kind.dtype}")
    if any(place.buffer.space is ir.Space.PRIVATE for place in array.places):
        raise cx.error(
            "atomics work on global and local arrays", "No other item sees this one: use plain operations."
        )
    if not all(place.buffer.aligned for place in array.places):
        raise cx.error(
            f"atomics need aligned elements, and those of `{array.name}` are not",
            "Use align=True in its dtype.",
        )
    if name != "load":
        arrays.require_writeable(cx, array)
    element, _ = indexing.select(cx, array, index)
    assert isinstance(element, Array)
    kind_of_operand = small.kind_of_array if element.shape else convert.require_kind
    if (
        kind.sort == "i"
        and name not in ("swap", "store")
        and any(kind_of_operand(cx, x).sort == "f" for x in operands)
    ):
        raise cx.error(f"atomic_{name} on {kind.dtype} needs an integer", "Convert the value with int().")
    if element.shape:
        return _on_row(cx, name, element, operands)
    values = [convert.for_store(cx, operand, kind).value for operand in operands]
    op, values = ("add", [cx.op("neg", values[0])]) if name == "sub" else (name, values)
    (old,) = arrays.at_place(
        cx, element, lambda p: [cx.builder.emit(ir.Atomic(op, p.buffer, p.offset, values, kind.type))]
    )
    return NONE if name == "store" else Number(kind, (old,))


def _on_row(cx: Context, name: str, row: Array, operands: tuple[PyValue, ...]) -> PyValue:
    read = [place.buffer for x in operands if isinstance(x, Array) for place in x.places]
    overlaps = any(copying.may_overlap(cx, place.buffer, other) for place in row.places for other in read)
    flags = {"is_wanted": Constant(name != "store" and not _is_statement(cx)), "overlaps": Constant(overlaps)}
    atomic = host.lift(cx, getattr(ki, f"atomic_{name}"))
    return calls.call_library(cx, "atomics", "on_row", atomic, row, *operands, **flags)


def _is_statement(cx: Context) -> bool:
    """Whether the call being compiled stands alone, so that its result needs no memory."""
    if cx.frame.library or not (at := cx.builder.position):
        return False
    dropped = (node.value for node in ast.walk(cx.frame.definition.node) if isinstance(node, ast.Expr))
    return any(
        isinstance(call, ast.Call)
        and (call.lineno, call.col_offset) == (at.line, at.column)
        # In `atomic_add(...).sum()`, two calls start at one place.
        and not any(isinstance(part, ast.Call) for part in ast.walk(call.func))
        for call in dropped
    )


def _update(name: str, cx: Context, array: PyValue, index: PyValue, value: PyValue) -> PyValue:
    return _atomic(cx, name, array, index, value)


for _name in ("add", "sub", "min", "max", "and", "or", "xor", "swap", "store"):
    implements(getattr(ki, f"atomic_{_name}"))(functools.partial(_update, _name))
implements(ki.atomic_load)(lambda cx, array, index: _atomic(cx, "load", array, index))
implements(ki.atomic_cas)(
    lambda cx, array, index, expected, new: _atomic(cx, "cas", array, index, expected, new)
)


@implements(ki.unroll)
def _unroll(cx: Context, iterable: PyValue) -> PyValue:
    return sequences.unroll(cx, sequences.indexed(cx, iterable))


@implements(ki.fma)
def fma(cx: Context, a: PyValue, b: PyValue, c: PyValue) -> PyValue:
    def fused(*args: PyValue) -> PyValue:
        kind = functools.reduce(
            kinds.promote, sorted((convert.require_kind(cx, x, "fma") for x in args), key=lambda k: k.weak)
        )
        if kind.sort == "c":
            raise cx.error("fma needs real numbers")
        if kind.sort != "f":
            return operators.binary(cx, "add", operators.binary(cx, "mul", *args[:2]), args[2])
        return Number(kind, (cx.op("fma", *(convert.promote(cx, arg, kind).value for arg in args)),))

    return small.elementwise(cx, functools.partial(cases.each, cx, fused), a, b, c)


@implements(ki.static)
def _static(cx: Context, value: PyValue) -> PyValue:
    return static.frozen(cx, value, "this value")


implements(ki.leaves)(lambda cx, value: tuple_of(leaves.flatten(cx, value)))


@implements(ki.rebuild)
def _rebuild(cx: Context, like: PyValue, numbers: PyValue) -> PyValue:
    given = sequences.items(cx, numbers)
    with cx.builder.inside([]):
        expected = len(leaves.flatten(cx, like))
    if len(given) != expected:
        raise cx.error(f"rebuild needs {expected} numbers for {describe(like)}, not {len(given)}")
    return leaves.rebuild(cx, like, iter(given))


@implements(primitives.op)
def _op(cx: Context, name: Constant, *operands: PyValue) -> PyValue:
    kind = next(
        kind for operand in operands[name.value == "select" :] if (kind := kind_of(operand)) and not kind.weak
    )
    values = [
        x.value if isinstance(x, Number) and not x.kind.weak else convert.cast(cx, x, kind).value
        for x in operands
    ]
    if name.value == "select":
        values[0] = operators.truth(cx, operands[0])
    result = cx.op(name.value, *values)
    return Number(kinds.strong(result.type.dtype), (result,))


@implements(primitives.truncate)
def _truncate(cx: Context, x: Number, dtype: PyValue) -> PyValue:
    kind = kinds.strong(static.to_dtype(cx, dtype))
    return Number(kind, (cx.builder.cast(x.value, kind.type),))


@implements(primitives.make_complex)
def _make_complex(cx: Context, real: PyValue, imag: PyValue) -> PyValue:
    part = kinds.promote(convert.require_kind(cx, real), convert.require_kind(cx, imag)).wide
    return Number(
        kinds.promote(part, kinds.COMPLEX), tuple(convert.cast(cx, x, part).value for x in (real, imag))
    )
