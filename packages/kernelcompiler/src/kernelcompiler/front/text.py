"""Values as the host will see them: in printed text, in messages and in the debugger."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import kernelinterface as ki

from .. import ir
from . import choices, classes, control, convert, indexing, mixed, small, stand_ins, structs
from .context import Context, NotStatic
from .values import (
    Array,
    Captured,
    Choice,
    Constant,
    Function,
    Invalid,
    Maybe,
    Mixed,
    Number,
    Records,
    Span,
    Struct,
    Text,
    Tuple,
    Value,
    descendants,
    describe,
    i64,
    python_type,
)

Numbers: TypeAlias = Iterator[ir.Number]
_UNASSIGNED = object()


class Snapshot(NamedTuple):
    values: tuple[ir.Value, ...]
    rebuild: Callable[[Numbers, Any], Any]
    """From the numbers that `values` had, and the debug backend's `view`."""


def is_text(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Constant) and isinstance(value.value, str))


def _together(parts: Sequence[Snapshot], make: Callable[..., Any]) -> Snapshot:
    values = tuple(value for part in parts for value in part.values)
    return Snapshot(values, lambda numbers, view: make(*[part.rebuild(numbers, view) for part in parts]))


def _fixed(thing: Any) -> Snapshot:
    get = stand_ins.constant(thing)
    return Snapshot((), lambda numbers, view: get())


def _raw(value: ir.Value) -> Snapshot:
    return (
        _fixed(value.value)
        if isinstance(value, ir.Const)
        else Snapshot((value,), lambda numbers, view: next(numbers))
    )


def snapshot(cx: Context, value: Value, views: bool = False) -> Snapshot:
    """With `views`, arrays are described by their addresses; otherwise their elements are loaded."""

    def each(items: Any) -> list[Snapshot]:
        return [snapshot(cx, item, views) for item in items]

    match value:
        case Constant():
            return _fixed(value.value)
        case Captured():
            return snapshot(cx, convert.cast(cx, value, convert.require_kind(cx, value)))
        case Mixed():
            # With no option assigned, as where `result_of` asks for the one type, it is the merged value.
            return _together(
                each([*value.options, mixed.merged(value)]),
                lambda *found: next(x for x in found if x is not _UNASSIGNED),
            )
        case Number(kind=kind):
            return _together(
                [*map(_raw, value.parts)], lambda *p: kind.python_type(complex(*p) if p[1:] else p[0])
            )
        case Tuple():
            get = stand_ins.structure(value.cls)
            return _together(
                each(value.items),
                lambda *items: list(items) if get() is list else tuple.__new__(get(), items),
            )
        case Span():
            return _together(each(value.items), value.cls)
        case Text():
            render = value.render
            return Snapshot(value.values, lambda numbers, view: render(numbers))
        case Struct() if dataclasses.is_dataclass(value.cls):
            fields, get = structs.fields(cx, value), stand_ins.structure(value.cls)
            names = list(fields)
            return _together(
                each(fields.values()), lambda *items: _make_struct(get(), dict(zip(names, items)))
            )
        case Maybe():
            return _together(
                [_raw(value.assigned), *each([value.value])],
                lambda assigned, x: x if assigned else _UNASSIGNED,
            )
        case Choice():
            if not views and _may_lack_array(value):
                raise NotStatic(
                    cx.error(f"cannot format what may be {describe(value)}", "Print it by itself.")
                )
            return _together(
                each(value.options), lambda *found: next((x for x in found if x is not _UNASSIGNED), None)
            )
        case Array() if views:
            return _view(value)
        case Array(dtype=dtype):
            grid = small.grid_of(cx, value)
            return _together(each(grid.flat), lambda *items: np.array(items, dtype).reshape(grid.shape))
        case Records():
            items = value.items if views else [indexing.element(cx, item, []) for item in value.items]
            return _together(each(items), lambda *fields: _make_records(value, fields))
        case Invalid() if value.join and not views:
            control.usable(cx, value)
        case Function() if not value.parent:
            return _fixed(value.host.function)
    return _fixed(_Label(value.message if isinstance(value, Invalid) else describe(value)))


def _may_lack_array(value: Value) -> bool:
    """The elements of an array that is absent must not be loaded."""
    return isinstance(value, Choice) and any(isinstance(part, Array) for part in descendants(value))


class _Label(str):
    def __repr__(self) -> str:
        return f"<{str(self)}>"


def _make_struct(cls: type, fields: dict[str, Any]) -> Any:
    struct: Any = object.__new__(cls)
    for name, item in fields.items():
        object.__setattr__(struct, name, item)
    return struct


def _make_records(value: Records, fields: Sequence[Any]) -> Any:
    records = np.zeros(np.shape(fields[0])[: value.ndim], value.dtype)
    for name, field in zip(value.dtype.names or (), fields):
        records[name] = field
    return records[()]


def _view(array: Array) -> Snapshot:
    rank = len(array.shape)
    addresses = [value for place in array.places for value in (place.offset, *place.strides)]
    raw = _together(
        [*map(_raw, (array.selector or i64(0), *array.shape, *addresses))], lambda *numbers: numbers
    )

    def rebuild(numbers: Numbers, view: Any) -> Any:
        choice, *rest = raw.rebuild(numbers, view)
        choice = min(
            max(choice, 0), len(array.places) - 1
        )  # It is arbitrary while the variable is unassigned.
        buffer = array.places[choice].buffer
        offset, *strides = (n * buffer.element.size for n in rest[rank + choice * (rank + 1) :][: rank + 1])
        try:
            return view(buffer, offset, tuple(rest[:rank]), tuple(strides), array.dtype)
        except (ValueError, TypeError, KeyError):
            return _Label(describe(array))

    return Snapshot(raw.values, rebuild)


def combine(cx: Context, function: Callable[..., str], *values: Value) -> Value:
    """The string that `function` makes of the values on the host."""
    if choice := next(filter(_may_lack_array, values), None):
        return choices.each(
            cx, lambda option: combine(cx, function, *(option if v is choice else v for v in values)), choice
        )
    whole = _together([snapshot(cx, choices.of_enum(cx, value)) for value in values], function)
    for part in () if whole.values else (part for value in values for part in descendants(value)):
        for name in ("__format__", "__str__", "__repr__"):  # The text is made only once.
            classes.member(cx, python_type(part), name)
    try:  # With ones for the numbers, so that a bad format is found now.
        sample = whole.rebuild(iter([1] * len(whole.values)), None)
    except (TypeError, ValueError, LookupError) as error:
        raise cx.error(f"this cannot be formatted: {error}") from None
    return (
        Text(whole.values, lambda numbers: whole.rebuild(numbers, None)) if whole.values else Constant(sample)
    )


def message(cx: Context, value: Value) -> tuple[Callable[..., str], tuple[ir.Value, ...]]:
    """A site's message, and its values."""
    whole = snapshot(cx, combine(cx, str, value))
    return lambda *numbers: whole.rebuild(iter(numbers), None), whole.values


class Described(str):
    """The text of an exception that the user's own class has made, with the fields that it set."""

    fields: dict[str, Any]


def exception(
    cx: Context, cls: type[BaseException], args: Sequence[Value], keywords: dict[str, Value]
) -> tuple[Callable[..., str], tuple[ir.Value, ...]]:
    """As `message`, for `cls(*args, **keywords)`. The host calls the class once an item has failed."""

    get, count, names = stand_ins.constant(cls), len(args), list(keywords)

    def make(*given: Any) -> str:
        try:
            error = get()(*given[:count], **dict(zip(names, given[count:])))
            text = Described(error)
        except Exception as problem:  # The item's failure must still be reported.
            return f"{given} (making the exception raised {problem!r})"
        text.fields = vars(error)
        return text

    whole = _together([snapshot(cx, value) for value in (*args, *keywords.values())], make)
    return lambda *numbers: whole.rebuild(iter(numbers), None), whole.values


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
    names = list(found)
    whole = _together(
        [_traced(cx, value) for value in found.values()], lambda *items: dict(zip(names, items))
    )

    def variables(numbers: Sequence[ir.Number], view: Any) -> dict[str, Any]:
        return {
            name: item for name, item in whole.rebuild(iter(numbers), view).items() if item is not _UNASSIGNED
        }

    cx.builder.emit(ir.Trace(whole.values, variables, cx.frame.user_depth, stop))


def _traced(cx: Context, value: Value) -> Snapshot:
    try:
        return snapshot(cx, value, views=True)
    except (ki.CompileError, TypeError):  # A field that the kernel never uses may be of any type.
        return _fixed(_Label(describe(value)))
