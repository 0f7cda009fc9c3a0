"""`value[key]`, on every sort of value."""

import enum

import numpy as np

from .. import ir
from . import calls, choices, control, convert, host, indexing, joins, sequences, static, structs
from .context import Context, NotStatic
from .literals import common_kind
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Flat,
    Invalid,
    PyValue,
    Records,
    Span,
    Struct,
    Tuple,
    descendants,
    describe,
    i64,
    integer,
    kind_of,
)


def get(cx: Context, value: PyValue, key: PyValue) -> PyValue:
    if isinstance(value, Choice):
        return choices.apply(cx, lambda option: get(cx, option, key), value)
    if cx.choosing and not isinstance(value, Struct):
        key = choices.present(cx, key, deep=True)
    if isinstance(value, Array | Records | Flat):
        return indexing.get(cx, value, key)
    if method := structs.user_method(cx, value, "__getitem__"):
        return calls.call(cx, method, [key])
    if isinstance(value, Tuple):
        if isinstance(key, Span) and key.cls is slice:
            picked = static.to_object(cx, key, "a slice of a tuple")
            if picked.step == 0 or not all(
                p is None or hasattr(p, "__index__") for p in (picked.start, picked.stop, picked.step)
            ):
                raise cx.error("a slice needs integers, and a step that is not zero")
            return Tuple(value.items[picked], list if value.cls is list else tuple)
        return _tuple_item(cx, value, key)
    if isinstance(value, Span) and value.cls is range:
        sequence = sequences.indexed(cx, value)
        if isinstance(key, Span) and key.cls is slice:
            return calls.call_library(cx, "sequences", "range_slice", value, key)
        index = convert.index(cx, key)
        message = "range index ", index, " out of range"
        return sequence.get(integer(indexing.checked_index(cx, index, sequence.length, *message)))
    if isinstance(value, Constant) and (value.value is np.mgrid or value.value is np.ogrid):
        return calls.call_library(cx, "creation", "mgrid" if value.value is np.mgrid else "ogrid", key)
    if isinstance(value, Constant) and isinstance(value.value, str | np.dtype | enum.EnumType):
        try:
            return host.lift(cx, value.value[static.to_object(cx, key, "this subscript")])
        except (LookupError, TypeError) as error:
            raise cx.error(f"bad subscript of {describe(value)}: {error}") from None
    hint = "Only arrays, tuples, ranges and objects with __getitem__ can."
    raise cx.error(f"{describe(value)} cannot be subscripted", hint)


def _tuple_item(cx: Context, value: Tuple, key: PyValue) -> PyValue:
    count, name = len(value.items), value.cls.__name__
    index, complaint = convert.index(cx, key), f" is out of range for a {name} of {count}"
    if not count:
        cx.fail(IndexError, "index ", index, complaint)
    if not isinstance(index, ir.Const) and not _has_one_type(cx, value.items):
        known = static.peek(cx, index)
        if known is None:
            raise NotStatic(
                cx.error(
                    "a tuple that is subscripted at run time needs items of one type",
                    "Loop over the tuple itself, or over ka.unroll(range(len(...))).",
                )
            )
        index = i64(static.pin(cx, known))
    index = indexing.checked_index(cx, index, i64(count), "index ", index, complaint)
    if isinstance(index, ir.Const):
        return control.usable(cx, value.items[index.value])
    number = joins.select(cx, lambda k: cx.op("lt", index, k), value.items)
    return number or _pick(cx, index, value.items, 0)


def _has_one_type(cx: Context, items: tuple[PyValue, ...]) -> bool:
    if all(map(kind_of, items)):
        return common_kind(cx, items) is not None
    try:
        picked = control.dry_run(cx, lambda: _pick(cx, ir.Id(ir.IdKind.GLOBAL), items, 0))
    except NotStatic:
        return False
    return picked is None or not any(isinstance(part, Invalid | Choice) for part in descendants(picked))


def _pick(cx: Context, index: ir.Value, items: tuple[PyValue, ...], first: int) -> PyValue:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    low, high = _pick(cx, index, items[:half], first), _pick(cx, index, items[half:], first + half)
    return control.choose(cx, cx.op("lt", index, first + half), low, high)


def put(cx: Context, target: PyValue, key: PyValue, value: PyValue) -> None:
    if cx.choosing and isinstance(target, Array | Records | Flat):
        key, value = (choices.present(cx, part, deep=True) for part in (key, value))
    if choices.among(target, value) and not isinstance(target, Struct):
        choices.apply(cx, lambda a, b: put(cx, a, key, b) or NONE, target, value)  # type: ignore[func-returns-value]
    elif isinstance(target, Array | Records | Flat):
        indexing.put(cx, target, key, value)
    elif method := structs.user_method(cx, target, "__setitem__"):
        calls.call(cx, method, [key, value])
    else:
        hint = "Use np.array([...]), or ka.private(shape, dtype)." if isinstance(target, Tuple) else ""
        raise cx.error(f"the items of {describe(target)} cannot be assigned in a kernel", hint)
