"""Using a `Choice`: a value such as a number or None, whose very sort depends on the path taken."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import kernelinterface as ki

from .. import ir
from . import control
from .context import Context, Ended, NotStatic
from .values import (
    Array,
    Choice,
    Constant,
    Maybe,
    Mixed,
    Number,
    PyValue,
    Span,
    Tuple,
    descendants,
    describe,
    is_none,
    kind_of,
    now,
)


def among(*values: PyValue) -> bool:
    return Choice in map(type, values)


def _of(options: Sequence[Maybe]) -> PyValue:
    return Choice(tuple(options)) if options[1:] else options[0].value


def of_enum(cx: Context, value: PyValue) -> PyValue:
    """A joined number as what it is on each path, for uses that look at its type or its enum."""
    if isinstance(value, Mixed):
        return Choice(value.options)
    literals = value.literals if isinstance(value, Number) else None
    if not literals or not any(isinstance(found.value, enum.Enum) for found in literals.constants() or ()):
        return value
    assert isinstance(value, Number)
    members = {found.value: found for found in literals.constants(consult=True) or ()}
    if not all(isinstance(member, Constant) for member in members.values()):
        return value
    return _of([Maybe(member, cx.op("eq", value.value, int(key))) for key, member in members.items()])


def _holds_array(value: PyValue) -> bool:
    return isinstance(value, Choice) and any(isinstance(option.value, Array) for option in value.options)


def assuming(cx: Context, value: PyValue, condition: ir.Value, holds: bool) -> PyValue:
    """`value` with only the options that the outcome of a test such as `x is None` allows."""
    if not isinstance(value, Choice | Mixed):
        return value
    if isinstance(condition, ir.Op) and condition.op == "not":
        return assuming(cx, value, condition.args[0], not holds)
    verdicts = cx.verdicts.get(condition, {})
    kept = [option for option in value.options if verdicts.get(option.assigned, holds) == holds]
    if not 0 < len(kept) < len(value.options):
        return value
    if isinstance(value, Mixed) and kept[1:]:
        return dataclasses.replace(value, options=tuple(kept), birth=now())
    return _of(kept)


def narrow(
    cx: Context, value: Choice, fits: Callable[[PyValue], object], error: type[Exception], complaint: str
) -> PyValue:
    """The options that fit; the others make the item fail. If none fits, their use is to be refused."""
    kept = [option for option in value.options if fits(option.value)]
    for option in value.options if kept else ():
        if option not in kept:
            cx.check(cx.op("not", option.assigned), error, f"{describe(option.value)} {complaint}")
    return control.usable(cx, _of(kept)) if 0 < len(kept) < len(value.options) else value


def present(cx: Context, value: PyValue, deep: bool = False, arrays: bool = False) -> PyValue:
    """`value`, where None will not do. With `arrays`, nor will a number that stands in for an array."""
    if deep and isinstance(value, Tuple | Span):
        items = tuple(present(cx, item, deep, arrays) for item in value.items)
        return value if items == value.items else dataclasses.replace(value, items=items, birth=now())
    if not isinstance(value, Choice):
        return value
    arrays = arrays and _holds_array(value)
    fits = lambda option: not (is_none(option) or arrays and kind_of(option))  # noqa: E731
    value = narrow(cx, value, fits, TypeError, "cannot be used here")
    return present(cx, value, deep) if isinstance(value, Tuple | Span) else value


def each(cx: Context, run: Callable[..., PyValue], *values: PyValue) -> PyValue:
    """`run(*values)`, in a branch for each option."""
    choice = next((value for value in values if isinstance(value, Choice)), None)
    if choice is None:
        return run(*values)
    cx.step()
    verdicts: dict[ir.Value, bool] = {}

    def take(option: Maybe) -> PyValue:
        result = each(cx, run, *(control.usable(cx, option.value) if v is choice else v for v in values))
        if isinstance(result, Constant) and isinstance(result.value, bool):
            verdicts[option.assigned] = result.value
        return result

    def dispatch(first: Maybe, *rest: Maybe) -> PyValue:
        if not rest:
            return take(first)
        return control.branch_value(cx, first.assigned, lambda: take(first), lambda: dispatch(*rest))

    result = dispatch(*choice.options)
    if isinstance(result, Number) and isinstance(result.value, ir.Read):
        cx.verdicts[result.value] = verdicts
    return result


def apply(cx: Context, run: Callable[..., PyValue], *values: PyValue, deep: bool = False) -> PyValue:
    """As `each`, for an operation that None lacks, and that the 0 which starts a sum of arrays may lack."""

    def attempt(arrays: bool) -> Callable[[], PyValue]:
        return lambda: each(cx, run, *(present(cx, value, deep, arrays) for value in values))

    if not any(_holds_array(part) for value in values for part in descendants(value)):
        return attempt(False)()
    return or_else(cx, attempt(False), attempt(True), (ki.CompileError, NotStatic))


def or_else(
    cx: Context, first: Callable[[], PyValue], second: Callable[[], PyValue], errors: Any = ki.CompileError
) -> PyValue:
    """`first()`, unless it cannot be compiled."""
    undo, position, parent = control.checkpoint(cx), cx.builder.position, cx.builder.block
    try:
        with cx.builder.inside([]) as code:
            result = first()
    except Ended:
        parent += code
        raise
    except errors:
        undo()
        cx.builder.position = position
        return second()
    parent += code
    return result
