"""The manual's rule for totals: one that starts as a Python int is an int64 once a NumPy integer is added."""

import functools

from . import cases, convert, ints, kinds, mixed, operators
from .context import Context
from .values import PyValue, kind_of


def add(cx: Context, name: str, side: int, *operands: PyValue) -> PyValue | None:
    """A sum or difference whose operand at `side` is a total. None where the rule does not apply."""
    sides = list(operands)
    if kinds.INT not in mixed.kinds_of(sides[side]) or not _is_numpy_integer(sides[1 - side]):
        return None
    sides[side] = cases.each(cx, functools.partial(_widened, cx), sides[side])
    if mixed.kinds_of(sides[side]) == [kinds.INT64]:
        if total := ints.add_to_total(cx, name, side, *map(mixed.merged, sides)):
            return total
    return operators.binary(cx, name, *sides)


def _is_numpy_integer(value: PyValue) -> bool:
    """On some path, and something that an int64 can be added to on the others."""
    found = mixed.kinds_of(value)
    has_one = any(kind.sort == "i" and not kind.weak for kind in found)
    return has_one and all(kind.sort in "bi" and kind is not kinds.UINT64 for kind in found)


def _widened(cx: Context, value: PyValue) -> PyValue:
    return convert.promote(cx, value, kinds.INT64) if kind_of(value) is kinds.INT else value
