"""Numbers whose type depends on the path taken: `Mixed`. `joins` makes them, and `cases` computes with them.

Such a number is carried twice. Its options are what Python would have. Its *merged value* is the same number
in one type, and serves every use that cannot tell the difference. Whichever goes unused is dead code.
The type is that of the manual's table, but a Python int in place of an int64 that might not hold an option.
So integers are always merged exactly, and only floats may be rounded.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .. import ir
from ..library.constants import is_exact
from . import choices, convert, kinds, literals, times
from .context import Context
from .kinds import Kind
from .values import Choice, Constant, Maybe, Mixed, Number, PyValue, kind_of


def options(value: PyValue) -> Sequence[Maybe]:
    return value.options if isinstance(value, Mixed) else (Maybe(value, ir.TRUE),)


def kinds_of(value: PyValue) -> list[Kind]:
    found = [option.value for option in value.options] if isinstance(value, Mixed) else [value]
    return [kind for each in found if (kind := kind_of(each))]


def merged(value: PyValue) -> PyValue:
    return Number(value.kind, value.parts, value.literals) if isinstance(value, Mixed) else value


def one_kind(value: Mixed) -> Kind:
    """By the manual's table."""
    is_int64 = value.kind is kinds.INT and not all(kind.weak for kind in kinds_of(value))
    return kinds.INT64 if is_int64 else value.kind


def in_one_type(cx: Context, value: PyValue) -> PyValue:
    return convert.promote(cx, value, one_kind(value)) if isinstance(value, Mixed) else value


def make(number: Number, found: Sequence[Maybe]) -> Number:
    """The number whose merged value is `number`."""
    if all(kind_of(option.value) is number.kind for option in found):
        return number
    return Mixed(number.kind, number.parts, number.literals, options=tuple(found))


def is_held(option: Kind, kind: Kind) -> bool:
    """Whether an option is had back from a merged value of this kind, so that it needs no variable."""
    return kind.sort in "bi" or option.dtype == kind.dtype


def with_merged(cx: Context, value: PyValue, number: Number) -> Number:
    """An integer or a bool, given a better way to compute its merged value."""

    def renew(option: PyValue) -> PyValue:
        return convert.cast(cx, number, option.kind) if isinstance(option, Number) else option

    found = value.options if isinstance(value, Mixed) else ()
    return make(number, [Maybe(renew(option.value), option.assigned) for option in found])


def converted(
    cx: Context, function: Callable[[Context, PyValue, Kind], Number], value: Mixed, kind: Kind
) -> Number:
    """One of the conversions of `convert`, of whichever option is taken."""
    if value.kind.is_time:
        return times.of_options(cx, function, value, kind)

    def agrees(option: PyValue) -> bool:
        own = convert.require_kind(cx, option)
        if own.sort == "i" and kind.sort == "i":  # Floats do not wrap.
            if not (isinstance(option, Constant) and literals.fits(cx, option, kind.type)):
                return False
        if isinstance(option, Constant):
            return is_exact(option.value, value.kind.part.dtype)
        return own.type not in (ir.I64, ir.U64) and np.can_cast(own.dtype, value.kind.dtype)

    is_merged = value.kind.sort in "bi" or kind.dtype == value.kind.dtype
    if is_merged or all(agrees(option.value) for option in value.options):
        has_int = function is convert.promote and kind.sort == "i" and kinds.INT in kinds_of(value)
        return (convert.for_store if has_int and not kind.weak else function)(cx, merged(value), kind)
    result = choices.each(cx, lambda option: function(cx, option, kind), Choice(value.options))
    assert isinstance(result, Number)
    return result
