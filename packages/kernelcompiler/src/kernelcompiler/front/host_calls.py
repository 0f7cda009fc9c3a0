"""What a program hands to Python: its result, and the calls of functions that are not compiled."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from .. import ir
from ..ir import templates
from ..library.lists import RunTimeList
from ..signature import Source
from . import arrays, calls, control, convert, extents, namespaces, source, structs, temporaries, text
from .context import Context, Draft, Frame, bind
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Maybe,
    Partial,
    Place,
    Pullback,
    PyFunction,
    PyValue,
    Records,
    Struct,
    Tuple,
    descendants,
    describe,
    i64,
    is_none,
    kind_of,
)


def give(cx: Context, value: PyValue) -> None:
    template, args, buffers, sources = _bound(_draft(cx, value, "return"))
    cx.builder.emit(ir.Result(template, args, buffers, sources))


def host_call(
    cx: Context, function: PyValue, like: PyValue, written: PyValue, /, *args: PyValue, **keywords: PyValue
) -> PyValue:
    return call(cx, function, args, keywords, lambda: calls.call(cx, like, []), [written])


def call(
    cx: Context,
    function: PyValue,
    args: Sequence[PyValue],
    keywords: Mapping[str, PyValue],
    like: Callable[[], PyValue] = lambda: NONE,
    written: Sequence[PyValue] = (),
) -> PyValue:
    """As `ki.host_call`."""
    code: ir.Block = []

    def run() -> PyValue:
        with cx.builder.inside(code), cx.for_elements():
            return like()

    example = control.dry_run(cx, run) or like()  # If it always fails, so does the program.
    given = [_draft(cx, value, "pass on") for value in (function, *args, *keywords.values())]
    parts, dropped = [*leaves(cx, example)], set(ir.walk(code))
    made = tuple(temporaries.new_buffer(cx, "<array>", _kind(cx, part).stored) for part in parts)
    dtypes = (
        "tuple",
        *(("tuple", templates.constant(_kind(cx, p).dtype), len(getattr(p, "shape", ()))) for p in parts),
    )
    template, numbers, buffers, sources = _bound(
        ("tuple", ("call", given[0], ("tuple", *keywords), *given[1:]), dtypes)
    )
    closures = [value for arg in (*args, *keywords.values()) for value in _captures(cx, arg)]
    for array in (part for value in written for part in descendants(value) if isinstance(part, Array)):
        arrays.require_writeable(cx, array)
    if any(isinstance(part, Records) and _is_by_fields(part) for x in written for part in descendants(x)):
        raise cx.error(
            "this cannot write to a structured array that the program has made", "Pass its fields."
        )
    changed = tuple(dict.fromkeys(_buffers([*written, *closures])))
    name = (
        getattr(function.value, "__name__", "") if isinstance(function, Constant) else calls.name_of(function)
    )
    cx.builder.emit(ir.HostCall(name.strip("_"), template, numbers, buffers, sources, changed, made))
    results = (_received(cx, part, buffer, dropped) for part, buffer in zip(parts, made))
    return rebuilt(cx, example, lambda _: next(results))


def _again(cx: Context, value: ir.Value, dropped: set[ir.Node]) -> ir.Value | None:
    """A value of code that has been dropped, if it follows from what was known before."""
    if value not in dropped:
        return value
    args = [_again(cx, arg, dropped) for arg in value.args] if isinstance(value, ir.Op) else [None]
    return None if None in args else cx.builder.apply(value.op, value.type, tuple(args))  # type: ignore[attr-defined, arg-type]


def _kind(cx: Context, value: PyValue) -> Any:
    return value.kind if isinstance(value, Array) else convert.require_kind(cx, value)


def _received(cx: Context, like: PyValue, buffer: ir.Buffer, dropped: set[ir.Node]) -> PyValue:
    kind, shape = _kind(cx, like), list[ir.Value]()
    for axis, length in enumerate(getattr(like, "shape", ())):
        shape.append(_again(cx, length, dropped) or cx.builder.emit(ir.Length(buffer, axis)))
        if extents.interval(cx, shape[-1]) is None and (most := extents.limit(cx, length)) is not None:
            cx.limits[shape[-1]] = most
    steps = [arrays.size_of(cx, [*shape[axis:], i64(kind.width)]) for axis in range(len(shape) + 1)]
    cx.builder.assign(count := cx.temporaries[buffer][0], steps[0])
    cx.temporaries[buffer] = count, extents.limit(cx, steps[0])
    array = Array("<array>", kind, tuple(shape), (Place(buffer, i64(0), tuple(steps[1:])),))
    return array if isinstance(like, Array) else arrays.load(cx, array, ())


def leaves(cx: Context, value: PyValue) -> Iterator[PyValue]:
    found: list[PyValue] = []
    rebuilt(cx, value, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return iter(found)


def rebuilt(cx: Context, value: PyValue, change: Callable[[PyValue], PyValue]) -> PyValue:
    """A tuple or struct, with `change` of each number and array in it."""
    if isinstance(value, Array) or kind_of(value):
        return change(value)
    if isinstance(value, Tuple):
        return Tuple(tuple(rebuilt(cx, item, change) for item in value.items), value.cls)
    if isinstance(value, Struct) and dataclasses.is_dataclass(value.cls):
        fields = structs.fields(cx, value)
        return Struct(value.cls, {name: rebuilt(cx, item, change) for name, item in fields.items()})
    if is_none(value) or (isinstance(value, Constant) and isinstance(value.value, str)):
        return value
    raise cx.error(f"in a program, this takes numbers and arrays of numbers, not {describe(value)}")


def _buffers(values: Sequence[PyValue]) -> Iterator[ir.Buffer]:
    found = (part for value in values for part in descendants(value) if isinstance(part, Array))
    return (place.buffer for array in found if not array.const for place in array.places)


def _bound(draft: Draft) -> tuple[ir.Template, tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]:
    """The template, and its numbers, buffers and sources."""
    draft, numbers = bind(draft)
    draft, buffers = bind(draft, ir.Buffer, "buffer")
    template, sources = bind(draft, Source, "buffer", len(buffers))
    return template, numbers, buffers, sources


def _draft(cx: Context, value: PyValue, verb: str) -> Draft:
    """How Python makes a value. The host's own objects are passed on as they are."""
    value = value if isinstance(value, Maybe) else control.usable(cx, value)

    def each(items: Any) -> list[Draft]:
        return [_draft(cx, item, verb) for item in items]

    match value:
        case Pullback() if verb == "return":
            return value.export(cx)
        case Array() | Records() if path := _argument(cx, value, verb == "return"):
            return path  # type: ignore[return-value]
        case Array():
            return _view(cx, value)
        case Records(ndim=ndim) if ndim and _is_by_fields(value):
            return "records", templates.constant(value.dtype), ndim, *each(value.items)
        case Records(ndim=ndim) if ndim:
            field: Any = value
            before = 0
            while isinstance(field, Records):
                field, before = field.items[0], before + field.dtype.fields[field.dtype.names[0]][1]
            return _strided(cx, field, value.dtype, ndim, before)
        case Struct(origin=origin) | PyFunction(parent=None, host=(_, origin)) if origin:
            return origin.source  # type: ignore[return-value]
        case PyFunction():
            return _closure(cx, value, each)
        case Partial():
            given = each([value.function, *value.args, *value.keywords.values()])
            return "call", templates.constant(functools.partial), ("tuple", *value.keywords), *given
        case Choice():
            return "first assigned", *each(value.options)
        case Maybe():
            return "if assigned", text.raw(value.assigned), _draft(cx, value.value, verb)
        case Struct() if value.cls is RunTimeList:
            numbers, are_pythons = (structs.field(cx, value, name) for name in ("numbers", "are_pythons"))
            return "listed", *each([numbers, are_pythons])
        case Tuple() | Struct() if text.is_structure(value):
            return text.structure(cx, value, each)
    draft = text.snapshot(cx, value)
    if isinstance(draft, tuple) and draft[0] == "label":
        raise cx.error(
            f"a program cannot {verb} {describe(value)}", "Use arrays, numbers, tuples or structs."
        )
    return draft


def _is_by_fields(records: Records) -> bool:
    """Whether the program has made it, so that each field has a buffer of its own."""
    return not all(place.buffer.source for field in arrays.plain_arrays(records) for place in field.places)


def _view(cx: Context, array: Array) -> Draft:
    (buffer, offset, strides), shape = array.places[0], ("tuple", *map(text.raw, array.shape))
    dense = [arrays.size_of(cx, array.shape[axis + 1 :][::-1]) for axis in range(len(strides))]
    is_plain = array.selector is None and not buffer.source and buffer.element.dtype == array.dtype
    if is_plain and (offset, *strides) == (i64(0), *dense):
        return "dense", buffer, shape
    return _strided(cx, array, array.dtype, len(strides), 0)


def _strided(cx: Context, array: Array, dtype: Any, ndim: int, before: int) -> Draft:
    """Of its first axes, with elements that start `before` bytes ahead of its own."""
    places: list[Draft] = []
    for buffer, offset, strides in array.places:
        start = cx.op("sub", offset, i64(before // buffer.element.size))
        places.append(text.place(buffer, start, strides[:ndim]))
    chosen = "item", ("tuple", *places), text.raw(array.selector or i64(0))
    return "strided", templates.constant(dtype), ("tuple", *map(text.raw, array.shape[:ndim])), chosen


def _argument(cx: Context, array: Array | Records, is_result: bool) -> Source | None:
    """The host's object that it is. Other calls get views, so that passes see which memory they use."""
    if not (is_result or isinstance(array, Records)):
        return None
    return next((origin.source for origin, value in cx.wrapped.items() if value is array), None)


def _closure(cx: Context, function: PyFunction, each: Callable[[Any], list[Draft]]) -> Draft:
    """A function that the program has defined, made again from its code and what it captures."""
    outermost, origin = function.host
    path, code = _find_code(function, outermost.__code__, ())
    cells = each(_variable(cx, function, name) for name in code.co_freevars)
    defaults = (
        "tuple",
        *(("tuple", *pair) for pair in zip(function.defaults, each(function.defaults.values()))),
    )
    return "closure", origin.source, ("tuple", *path), defaults, *cells


def _find_code(function: PyFunction, outer: CodeType, path: tuple[int, ...]) -> Any:
    node = function.definition.node
    for position, code in enumerate(outer.co_consts):
        if not isinstance(code, CodeType):
            continue
        if code.co_name == function.definition.name:
            cells = tuple(CellType() for _ in code.co_freevars)
            found = source.definition_of(
                FunctionType(code, function.host.function.__globals__, closure=cells), False
            )
            if (found.node.lineno, found.node.col_offset) == (node.lineno, node.col_offset):
                return (*path, position), code
        if inner := _find_code(function, code, (*path, position)):
            return inner
    return None


def _variable(cx: Context, function: PyFunction, name: str) -> PyValue:
    frame: Frame | None = function.parent
    while frame and name not in frame.names:
        frame = frame.parent
    found = cx.env.get((frame, name)) if frame else namespaces.free_variable(cx, function.host, name)
    if found is None:
        raise cx.error(f"`{name}` must be assigned before a function that uses it is passed on")
    return found


def _captures(cx: Context, value: PyValue) -> Iterator[PyValue]:
    """What the functions in a value can reach of the program's own."""
    for part in descendants(value):
        if isinstance(part, PyFunction) and part.parent:
            for name in _find_code(part, part.host.function.__code__, ())[1].co_freevars:
                yield (found := _variable(cx, part, name))
                yield from () if found is part else _captures(cx, found)
