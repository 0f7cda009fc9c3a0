"""Taking a value apart into its numbers, and putting one together again."""

import dataclasses
import enum
from collections.abc import Iterator

from . import convert, mixed, small, structs
from .context import Context, NotStatic
from .kinds import Kind
from .values import (
    Array,
    Choice,
    Constant,
    Mixed,
    PyValue,
    Records,
    Span,
    Struct,
    Tuple,
    describe,
    kind_of,
    now,
)


def flatten(cx: Context, value: PyValue) -> list[PyValue]:
    if isinstance(value, Mixed):
        return [mixed.in_one_type(cx, value)]
    if _is_number(value):
        return [value]
    if isinstance(value, Choice):
        hint = "Use numbers in its place, such as -1 or math.inf for None."
        raise NotStatic(cx.error(f"this needs a value of one type, not {describe(value)}", hint))
    if isinstance(value, Array):
        return list(small.grid_of(cx, value).flat)
    items = structs.fields(cx, value).values() if isinstance(value, Struct) else getattr(value, "items", ())
    return [leaf for item in items for leaf in flatten(cx, item)]


def rebuild(cx: Context, like: PyValue, numbers: Iterator[PyValue], keep_kinds: bool = False) -> PyValue:
    """A value with the structure of `like`. The numbers take the kinds that it has, unless `keep_kinds`."""

    def take(kind: Kind) -> PyValue:
        return next(numbers) if keep_kinds else convert.cast(cx, next(numbers), kind)

    def visit(part: PyValue) -> PyValue:
        match part:
            case Array():
                return small.new(cx, small.build(small.shape_of(cx, part), lambda _: take(part.kind)))
            case Struct():
                return Struct(part.cls, {key: visit(item) for key, item in structs.fields(cx, part).items()})
            case Tuple() | Records() | Span():
                return dataclasses.replace(part, items=tuple(map(visit, part.items)), birth=now())  # type: ignore[arg-type]
            case Mixed():
                return take(mixed.one_kind(part))
        return take(convert.require_kind(cx, part)) if _is_number(part) else part

    return visit(like)


def _is_number(value: PyValue) -> bool:
    return kind_of(value) is not None and not (
        isinstance(value, Constant) and isinstance(value.value, enum.Enum)
    )
