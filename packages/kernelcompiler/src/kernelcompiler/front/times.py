"""datetime64 and timedelta64: numbers whose kinds have units, and which `library.times` computes with."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .. import ir
from ..library import constants
from ..signature import Pinned
from . import arithmetic, calls, choices, control, convert, host, kinds, mixed, static
from .context import Context
from .kinds import Kind
from .values import NONE, Choice, Constant, Mixed, Number, Origin, PyValue, Tuple, describe, kind_of, tuple_of

_DAY = Fraction(86400)
_YEAR = _DAY * 146097 / 400
_SECONDS: dict[str, Fraction] = {
    **{"Y": _YEAR, "M": _YEAR / 12, "W": 7 * _DAY, "D": _DAY, "h": _DAY / 24, "m": Fraction(60)},
    **{unit: Fraction(1, 1000**k) for k, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))},
}
_CALENDAR = "Y", "M"
_HINT = "Divide a timedelta by np.timedelta64(1, 's') for seconds, or take .astype(np.int64) for its count."


def among(*values: PyValue) -> bool:
    return any(kind.is_time for value in values if (kind := kind_of(value)))


def wrap(cx: Context, thing: Any, kind: Kind, origin: Origin) -> Number:
    """A scalar of the host's. Its type does not say its unit."""
    host.guard(cx, origin, "type", Pinned(type(thing)))
    host.attribute(cx, origin, "dtype")
    path = origin.source.through(constants.count_of)
    if not origin.static:
        return Number(kind, (cx.param(path, ir.I64),))
    host.guard(cx, origin.to(path), "equals", Pinned(count := constants.count_of(thing)))
    return Number(kind, (ir.const(ir.I64, count),))


def construct(
    scalar_type: Any, cx: Context, value: PyValue | None = None, unit: PyValue = NONE, /
) -> PyValue:
    """`np.datetime64(value, unit)`."""
    units = [] if (found := static.to_object(cx, unit, "a unit")) is None else [found]
    try:
        if value is None or isinstance(value, Constant):
            given = [value.value] if value else []
            if given and str(given[0]).lower() in ("now", "today"):
                raise cx.error("a kernel cannot read the clock", "Pass the time as an argument.")
            return host.lift(cx, scalar_type(*given, *units))
        dtype = scalar_type(convert.require_kind(cx, value).scalar(0), *units).dtype
    except (TypeError, ValueError, OverflowError) as error:
        raise cx.error(f"np.{scalar_type.__name__}: {error}") from None
    return convert.for_store(cx, value, kinds.strong(dtype))


def _count(value: PyValue) -> PyValue:
    return Number(kinds.INT64, value.parts) if isinstance(value, Number) and value.kind.is_time else value


def _typed(cx: Context, value: PyValue, kind: Kind) -> Number:
    return Number(kind, convert.cast(cx, value, kinds.INT64 if kind.is_time else kind).parts)


def cast(cx: Context, value: PyValue, kind: Kind) -> Number:
    """Where either side is a time. Only `explicit` makes a number of one."""
    source = convert.require_kind(cx, value)
    if kind.sort == "b":
        return convert.cast(cx, _count(value), kind)
    if source.sort in "bi":
        return _typed(cx, value, kind)
    if source.sort == "f":
        return _typed(cx, calls.call_library(cx, "times", "of_float", value), kind)
    if source.sort != kind.sort or (source.unit and not kind.unit):
        raise _refusal(cx, source, kind)
    return _typed(cx, _in_unit(cx, _count(value), source, kind) if source.unit else _count(value), kind)


def for_store(cx: Context, value: PyValue, kind: Kind) -> Number:
    source = convert.require_kind(cx, value)
    if source.sort not in "bi" and kind.sort != "b":
        if source.sort != kind.sort or not np.can_cast(source.dtype, kind.dtype, "same_kind"):
            raise _refusal(cx, source, kind)
    return convert.cast(cx, value, kind)


def explicit(cx: Context, value: PyValue, kind: Kind) -> Number:
    return convert.cast(cx, value if kind.is_time else _count(value), kind)


def of_options(cx: Context, conversion: Callable[..., Number], value: Mixed, kind: Kind) -> Number:
    """A conversion of what is a time on some paths, and on others one in another unit, or a sum's first 0."""
    if conversion is convert.cast and kind is value.kind:
        return Number(kind, value.parts)
    control.dry_run(cx, lambda: conversion(cx, mixed.merged(value), kind))  # It may be refused at once.

    def take(option: PyValue) -> PyValue:
        message = f"cannot convert {describe(option)} to {kind}"
        return choices.or_else(cx, lambda: conversion(cx, option, kind), lambda: cx.fail(TypeError, message))

    result = choices.each(cx, take, Choice(value.options))
    assert isinstance(result, Number)
    return result


def _refusal(cx: Context, source: Kind, kind: Kind) -> Exception:
    return cx.error(f"cannot convert {source} to {kind}", "Use astype." if kind.is_time else _HINT)


def _in_unit(cx: Context, count: PyValue, source: Kind, kind: Kind) -> PyValue:
    """It rounds down. A month of a datetime is the calendar's, and that of a timedelta is the mean one."""
    old, new = (_SECONDS[each.unit] * np.datetime_data(each.dtype)[1] for each in (source, kind))
    before, calendar, after = old / new, NONE, Fraction(1)
    if kind.sort == "M" and (source.unit in _CALENDAR) != (kind.unit in _CALENDAR):
        ends, name = ("MD", "first_day_of") if source.unit in _CALENDAR else ("DM", "month_of")
        before, after = old / _SECONDS[ends[0]], _SECONDS[ends[1]] / new
        calendar = calls.library(cx, "times", name)  # type: ignore[assignment]
    ratios = before.as_integer_ratio(), after.as_integer_ratio()
    if max(*ratios[0], *ratios[1]) > ir.I64.max:
        raise cx.error(f"the units of {source} and {kind} are too far apart to convert")
    first, last = (tuple_of(map(Constant, ratio)) for ratio in ratios)
    return calls.call_library(cx, "times", "in_unit", count, first, calendar, last)


def ufunc(cx: Context, function: np.ufunc, args: Sequence[PyValue]) -> PyValue:
    name = function.__name__
    try:
        loop = arithmetic.resolve(function, tuple(convert.require_kind(cx, arg) for arg in args)) or ()
    except OverflowError as error:  # The units are too far apart.
        raise cx.error(str(error)) from None
    inputs, outputs = loop[: len(args)], loop[len(args) :]
    suffix = "" if all(kind.is_time for kind in inputs) else "_by_number"
    if not loop or not (routine := calls.library(cx, "times", name + suffix)):
        raise cx.error(
            f"{name.replace('_', ' ')} is not defined for {' and '.join(map(describe, args))}", _HINT
        )
    operands = sorted(map(convert.promote, [cx] * len(args), args, inputs), key=lambda x: not x.kind.is_time)
    result = calls.call(cx, routine, [*map(_count, operands)])
    if isinstance(result, Tuple):
        return tuple_of(_typed(cx, *pair) for pair in zip(result.items, outputs))
    return _typed(cx, result, outputs[0])
