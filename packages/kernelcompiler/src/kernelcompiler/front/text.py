"""Values as the host will see them: in printed text, in messages and in the debugger."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import kernelinterface as ki

from .. import ir
from ..ir import templates
from ..signature import fixed
from . import choices, classes, control, convert, dicts, indexing, kinds, mixed, small, structs
from .context import Context, Draft, NotStatic, bind
from .values import (
    Array,
    Captured,
    Choice,
    Constant,
    Formatted,
    Invalid,
    Maybe,
    Mixed,
    Number,
    PyFunction,
    PyValue,
    Records,
    Span,
    Struct,
    Tuple,
    descendants,
    describe,
    i64,
    python_type,
)


def is_text(value: PyValue) -> bool:
    return isinstance(value, Formatted) or (isinstance(value, Constant) and isinstance(value.value, str))


def raw(value: ir.Value) -> Draft:
    return templates.constant(value.value) if isinstance(value, ir.Const) else value


def snapshot(cx: Context, value: PyValue, views: bool = False) -> Draft:
    """With `views`, arrays are described by their addresses; otherwise their elements are loaded."""

    def each(items: Iterable[PyValue]) -> list[Draft]:
        return [snapshot(cx, item, views) for item in items]

    match value:
        case Constant():
            return templates.constant(value.value)
        case Captured():
            return snapshot(cx, convert.cast(cx, value, convert.require_kind(cx, value)))
        case Mixed():
            # With no option assigned, as where `result_of` asks for the one type, it is the merged value.
            return "first assigned", *each([*value.options, mixed.merged(value)])
        case Number(kind=kind) if kind.is_time:
            count = raw(value.value) if kind.unit or kind.sort == "m" else ir.I64.min  # It can only be NaT.
            whole = "scalar", templates.constant(kinds.INT64.dtype), count
            return "method", "view", ("tuple",), whole, templates.constant(kind.dtype)
        case Number(kind=kind):
            number = ("complex", *map(raw, value.parts)) if kind.sort == "c" else raw(value.value)
            if kind.weak:
                return kind.python_type.__name__, number
            return "scalar", templates.constant(kind.dtype), number
        case _ if is_structure(value):
            return structure(cx, value, each)
        case Formatted():
            return templates.fill(value.template, value.values)
        case Struct() if dicts.is_dict(value) and not views:
            raise cx.error(f"a {describe(value)} cannot be formatted in a kernel", "Format its items.")
        case Maybe():
            return "if assigned", raw(value.assigned), *each([value.value])
        case Choice():
            if not views and _may_lack_array(value):
                raise NotStatic(
                    cx.error(f"cannot format what may be {describe(value)}", "Print it by itself.")
                )
            return "first assigned", *each(value.options)
        case Array() if views:
            return _view(value)
        case Array():
            grid = small.grid_of(cx, value)
            return "array", templates.constant(value.dtype), ("tuple", *grid.shape), *each(grid.flat)
        case Records():
            items = value.items if views else [indexing.element(cx, item, []) for item in value.items]
            return "records", templates.constant(value.dtype), value.ndim, *each(items)
        case Invalid() if value.join and not views:
            control.usable(cx, value)
        case PyFunction() if not value.parent:
            return templates.constant(value.host.function)
    return "label", value.message if isinstance(value, Invalid) else describe(value)


def is_structure(value: PyValue) -> bool:
    return isinstance(value, Tuple | Span) or (
        isinstance(value, Struct) and dataclasses.is_dataclass(value.cls)
    )


def structure(cx: Context, value: Any, each: Callable[[Iterable[PyValue]], list[Draft]]) -> Draft:
    if isinstance(value, Struct):
        fields = structs.fields(cx, value)
        return "struct", templates.structure_class(value.cls), *_pairs(fields, each(fields.values()))
    if isinstance(value, Tuple) and value.cls not in (tuple, list):
        return "instance", templates.structure_class(value.cls), ("tuple", *each(value.items))
    return value.cls.__name__, *each(value.items)


def _pairs(names: Iterable[str], items: Iterable[Draft]) -> list[Draft]:
    return [("tuple", *pair) for pair in zip(names, items)]


def _may_lack_array(value: PyValue) -> bool:
    """The elements of an array that is absent must not be loaded."""
    return isinstance(value, Choice) and any(isinstance(part, Array) for part in descendants(value))


def place(buffer: ir.Buffer, offset: ir.Value, strides: Sequence[ir.Value]) -> Draft:
    return "tuple", buffer, buffer.element.size, *map(raw, (offset, *strides))


def _view(array: Array) -> Draft:
    selector, shape = raw(array.selector or i64(0)), ("tuple", *map(raw, array.shape))
    places = (place(*each) for each in array.places)
    return "view", describe(array), templates.constant(array.dtype), selector, shape, *places


def combine(cx: Context, form: str, *values: PyValue) -> PyValue:
    """The string that a form of `templates` makes of the values on the host."""
    if choice := next(filter(_may_lack_array, values), None):
        return choices.each(
            cx, lambda option: combine(cx, form, *(option if v is choice else v for v in values)), choice
        )
    template, numbers = bind((form, *(snapshot(cx, choices.of_enum(cx, value)) for value in values)))
    for part in () if numbers else (part for value in values for part in descendants(value)):
        for name in ("__format__", "__str__", "__repr__"):  # The text is made only once.
            classes.member(cx, python_type(part), name)
    try:  # With ones for the numbers, so that a bad format is found now.
        if numbers:
            templates.evaluate(template, [1] * len(numbers))
        else:  # It may come from a user's own methods, or depend on NumPy's print options.
            sample = cx.example.note(fixed(template).through(templates.evaluate))
    except (TypeError, ValueError, LookupError) as error:
        raise cx.error(f"this cannot be formatted: {error}") from None
    return Formatted(template, numbers) if numbers else Constant(sample)


def message(cx: Context, value: PyValue) -> Draft:
    """`str(value)`, for a site."""
    return snapshot(cx, combine(cx, "str", value))


def exception(cx: Context, cls: type, args: Sequence[PyValue], keywords: dict[str, PyValue]) -> Draft:
    """As `message`, for `cls(*args, **keywords)`. The host calls the class once an item has failed."""
    given = (snapshot(cx, value) for value in (*args, *keywords.values()))
    return "exception", templates.constant(cls), ("tuple", *keywords), *given


def trace(cx: Context, stop: bool = False) -> None:
    frames, frame = [], cx.frame
    while frame:
        frames.append(frame)
        frame = frame.parent  # type: ignore[assignment]
    found = {
        name: value
        for frame in reversed(frames)
        for name in sorted(frame.names)
        if (value := cx.env.get((frame, name)))
    }
    pairs = _pairs(found, [_traced(cx, value) for value in found.values()])
    draft, buffers = bind(("variables", *pairs), ir.Buffer, "buffer")
    variables, numbers = bind(draft)
    cx.builder.emit(ir.Trace(numbers, variables, buffers, cx.frame.user_depth, stop))


def _traced(cx: Context, value: PyValue) -> Draft:
    try:
        return snapshot(cx, value, views=True)
    except (ki.CompileError, TypeError):  # A field that the kernel never uses may be of any type.
        return "label", describe(value)
