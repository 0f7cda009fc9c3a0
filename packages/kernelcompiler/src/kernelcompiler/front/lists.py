"""Lists that are too long to unroll, or whose length depends on the data. They hold numbers of one type."""

import ast
import contextlib
from typing import TypeGuard

import numpy as np

from .. import ir
from ..library.lists import RunTimeList
from . import calls, control, sequences, static
from .context import Context, NotStatic
from .values import (
    NONE,
    SMALL,
    Constant,
    GenExpr,
    Items,
    Mixed,
    Native,
    PyValue,
    Struct,
    integer,
    kind_of,
    tuple_of,
)


def is_run_time(value: PyValue) -> TypeGuard[Struct]:
    return isinstance(value, Struct) and value.cls is RunTimeList


def for_its_type(value: PyValue) -> PyValue:
    """What `type` and `isinstance` are to see."""
    return tuple_of((), list) if is_run_time(value) else value


def is_filtered(iterable: PyValue) -> bool:
    if not isinstance(iterable, GenExpr):
        return False
    return bool(iterable.node.generators[0].ifs) or is_filtered(iterable.first)


def numbers_of(value: PyValue) -> PyValue:
    """The array behind such a list. Any other value is given back."""
    return value.fields["numbers"] if is_run_time(value) else value


def _most(cx: Context, iterable: PyValue) -> ir.Value | None:
    """A bound on its number of items. It is not used up."""
    if isinstance(iterable, GenExpr):
        return _most(cx, iterable.first) if len(iterable.node.generators) == 1 else None
    return iterable.length if isinstance(iterable, Items) else sequences.indexed(cx, iterable).length


def is_long(cx: Context, iterable: PyValue, limit: int) -> bool:
    """Whether it may have more items than that. Nothing is specialised, since either answer is safe."""
    most = _most(cx, iterable)
    known = most and static.peek(cx, most)
    return most is not None and not (known and known.const.value <= limit)


def collected(cx: Context, iterable: PyValue) -> PyValue | None:
    """None unless its items are numbers of one type."""
    seen: list[PyValue] = []

    def note(cx: Context, item: PyValue) -> PyValue:
        seen.append(item)
        return NONE

    if (most := _most(cx, iterable)) is None:
        return None
    control.dry_run(cx, lambda: calls.call_library(cx, "lists", "visit", iterable, Native("note", note)))
    kind, *others = {None if isinstance(item, Mixed) else kind_of(item) for item in seen} or {None}
    if kind is None or others:
        return None
    options = integer(most), Constant(is_filtered(iterable)), Constant(kind.dtype), Constant(kind.weak)
    return calls.call_library(cx, "lists", "collect", iterable, *options)


def makes_array(function: PyValue, node: ast.Call) -> bool:
    """Whether the call is like `np.array([... for ...])`."""
    is_maker = isinstance(function, Constant) and (function.value is np.array or function.value is np.asarray)
    return is_maker and bool(node.args) and isinstance(node.args[0], ast.ListComp)


def comprehension(cx: Context, node: ast.ListComp, first: PyValue, is_for_array: bool) -> PyValue:
    """Unrolling gives a list that can do more, so a loop is the last resort unless it is for an array."""
    generator = GenExpr(node, cx.frame, first)
    if is_for_array and is_long(cx, generator, SMALL) and (found := collected(cx, generator)):
        return found
    undo, attempt = control.checkpoint(cx), list[ir.Node]()
    may_loop = cx.choosing or is_for_array
    try:
        with cx.builder.inside(attempt) if may_loop else contextlib.nullcontext():
            return tuple_of(sequences.comprehend(cx, node, cx.frame, first), list)
    except NotStatic:
        cx.could_choose = True
        if not may_loop:
            raise
        undo()
        attempt.clear()
        if found := collected(cx, generator):
            return found
        raise
    finally:
        cx.builder.block += attempt
