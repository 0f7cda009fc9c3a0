"""Group and sub-group operations: their primitives. The algorithms are in `library.groups`."""

import functools
import math
import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...library import primitives
from .. import arrays, calls, control, convert, kinds, launch, leaves, operators, static
from ..context import Context
from ..values import NONE, Constant, Number, PyValue, describe, tuple_of
from . import Handler, from_library, implements
from .intrinsics import fill_local

_MAX_WIDENINGS = 4
_ROUNDED = np.add, np.multiply, operator.add, operator.mul


def _width(cx: Context) -> int:
    width = cx.capabilities.sub_group_size
    if width is None:
        raise cx.error(
            "this device has no sub-groups of a fixed width",
            "Use ka.group_reduce, ka.group_scan or local memory.",
        )
    launch.group(cx)
    return width


def _id(kind: ir.IdKind, cx: Context) -> PyValue:
    _width(cx)
    return Number(kinds.INT, (launch.id_of(cx, kind),))


implements(ki.get_sub_group_size)(lambda cx: Constant(_width(cx)))
implements(ki.get_num_sub_groups)(lambda cx: Constant(-(-math.prod(launch.group(cx)) // _width(cx))))
implements(ki.get_sub_group_id)(functools.partial(_id, ir.IdKind.SUB_GROUP))
implements(ki.get_sub_group_local_id)(functools.partial(_id, ir.IdKind.LANE))


def _folding(name: str) -> Handler:
    """Sums and products of 16-bit floats are rounded once, as those of arrays are."""
    fold = from_library("groups", name)

    def handler(cx: Context, op: PyValue, value: PyValue) -> PyValue:
        is_rounded = isinstance(op, Constant) and any(op.value is each for each in _ROUNDED)
        if not (is_rounded and type(value) is Number and value.kind.type.is_short_float):
            return fold(cx, op, value)
        return convert.cast(cx, fold(cx, op, convert.cast(cx, value, value.kind.wide)), value.kind)

    return handler


for _name in ("group_reduce", "group_scan", "sub_group_reduce", "sub_group_scan"):
    implements(getattr(ki, _name))(_folding(_name))
for _name in ("sub_group_any", "sub_group_all", "shfl", "shfl_down", "shfl_up", "shfl_xor"):
    implements(getattr(ki, _name))(from_library("groups", _name))


@implements(ki.sub_group_barrier)
def _barrier(cx: Context) -> PyValue:
    _width(cx)
    cx.builder.emit(ir.SubGroupBarrier())
    return NONE


@implements(ki.sub_group_ballot)
def _ballot(cx: Context, predicate: PyValue) -> PyValue:
    _width(cx)
    return Number(kinds.UINT64, (cx.builder.emit(ir.Ballot(operators.truth(cx, predicate))),))


@implements(primitives.shuffle)
def _shuffle(cx: Context, value: PyValue, lane: PyValue) -> PyValue:
    builder = cx.builder
    source = builder.cast(convert.index(cx, lane, "a lane"), ir.I32)

    def exchange(part: ir.Value) -> ir.Value:
        wide = builder.cast(part, ir.U32) if part.type.wide.size < 4 else part
        return builder.cast(builder.emit(ir.Shuffle(wide, source)), part.type)

    numbers = [convert.cast(cx, leaf, convert.require_kind(cx, leaf)) for leaf in leaves.flatten(cx, value)]
    return leaves.rebuild(cx, value, (Number(n.kind, tuple(map(exchange, n.parts))) for n in numbers))


@implements(primitives.settle)
def _settle(cx: Context, op: PyValue, value: PyValue) -> PyValue:
    for _ in range(_MAX_WIDENINGS):
        numbers = [
            convert.cast(cx, leaf, convert.require_kind(cx, leaf)) for leaf in leaves.flatten(cx, value)
        ]
        result, found = _probe(cx, op, value, numbers)
        if len(found) != len(numbers) or not numbers:
            raise cx.error(
                f"the function gives {describe(result)}, but it must fold values like {describe(value)}"
            )
        wider = [convert.cast(cx, n, kinds.promote(n.kind, kind)) for n, kind in zip(numbers, found)]
        value = leaves.rebuild(cx, value, iter(wider), keep_kinds=True)
        if all(new is old for new, old in zip(wider, numbers)):
            break
    return value


def _unknown(cx: Context, like: PyValue) -> PyValue:
    """A value of this type, for code that is only compiled to be looked at."""
    found = (convert.require_kind(cx, leaf) for leaf in leaves.flatten(cx, like))
    numbers = [Number(k, tuple(cx.builder.read(ir.Var(k.type)) for _ in range(k.width))) for k in found]
    return leaves.rebuild(cx, like, iter(numbers))


def _probe(
    cx: Context, op: PyValue, like: PyValue, numbers: list[Number]
) -> tuple[PyValue, list[kinds.Kind]]:
    """What `op` gives for two values of this type, and the kinds of its numbers."""
    found = [number.kind for number in numbers]

    def run() -> PyValue:
        result = calls.call(cx, op, [_unknown(cx, like), _unknown(cx, like)])
        found[:] = [convert.require_kind(cx, leaf) for leaf in leaves.flatten(cx, result)]
        return result

    return control.dry_run(cx, run) or like, found


@implements(ki.commutes)
def _commutes(cx: Context, op: PyValue, like: PyValue) -> PyValue:
    def run() -> PyValue:
        a, b = _unknown(cx, like), _unknown(cx, like)
        with cx.builder.inside([]) as code:
            one, other = (leaves.flatten(cx, calls.call(cx, op, pair)) for pair in ([a, b], [b, a]))
        if not all(isinstance(node, ir.Op) for node in code):
            return Constant(False)
        forms: dict[Any, int] = {}
        names: dict[ir.Node, Any] = {}
        for node in code:
            operands = [names.get(arg, id(arg)) for arg in node.args]
            name: Any = getattr(node, "op", None), getattr(node, "type", None)
            key = name, *(sorted(operands) if name[0] in ir.ops.COMMUTATIVE else operands)
            names[node] = forms.setdefault(key, len(forms))
        parts = [
            [names.get(p, p) for x in result for p in getattr(x, "parts", [x])] for result in (one, other)
        ]
        return Constant(parts[0] == parts[1])

    return control.dry_run(cx, run) or Constant(False)


def _scratch_array(cx: Context, key: Any, count: int, kind: kinds.Kind) -> PyValue:
    key = key, count, kind.dtype
    if key not in cx.scratch:
        cx.scratch[key] = arrays.allocate(cx, ir.Space.LOCAL, (count,), kind.dtype, "group operation")
    return cx.scratch[key]


@implements(primitives.scratch)
def _scratch(cx: Context, purpose: Constant, like: PyValue, count: PyValue) -> PyValue:
    length = static.to_int(cx, count, "the length")
    with cx.builder.inside([]):
        found = [convert.require_kind(cx, leaf) for leaf in leaves.flatten(cx, like)]
    return tuple_of(_scratch_array(cx, (purpose.value, k), length, kind) for k, kind in enumerate(found))


@implements(primitives.cleared_flags)
def _cleared_flags(cx: Context, count: PyValue) -> PyValue:
    launch.group(cx)
    flags: Any = _scratch_array(cx, "flags", static.to_int(cx, count, "the length"), kinds.strong("i4"))
    flags.places[0].buffer.is_roll = True
    fill_local(cx, flags, Constant(0), once=False)
    return flags
