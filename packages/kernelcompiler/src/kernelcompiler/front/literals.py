"""The type of a variable that holds different numbers on different paths."""

import functools
from collections.abc import Hashable, Sequence

from .. import ir
from . import kinds
from .context import Context
from .kinds import Kind
from .values import FALSE, TRUE, Captured, Constant, Number, PyValue, kind_of


class Literals:
    """The values that flow into a joined Python number. A loop adds those of its back edge afterwards."""

    def __init__(self, values: Sequence[PyValue]) -> None:
        self.values = list(values)
        self.consulted = False

    def constants(self, consult: bool = False) -> list[Constant | Captured] | None:
        """All that it may be, or None if some path computes it."""
        found: list[Constant | Captured] = []
        stack, seen = [self], {self}
        while stack:
            node = stack.pop()
            node.consulted |= consult
            for value in node.values:
                if isinstance(value, Constant | Captured):
                    found.append(value)
                elif kind_of(value) is kinds.BOOL:
                    found += FALSE, TRUE
                elif not isinstance(value, Number) or value.literals is None:
                    return None
                elif value.literals not in seen:
                    seen.add(value.literals)
                    stack.append(value.literals)
        return found

    def summary(self) -> frozenset[Hashable] | None:
        constants = self.constants()
        return None if constants is None else frozenset(map(name_of, constants))


def name_of(value: PyValue) -> Hashable:
    """What tells one constant from another. None for any other number, and for a bool."""
    if not isinstance(value, Constant | Captured) or type(value.value) is bool:
        return None
    if isinstance(value, Captured):
        return value.source
    return type(value.value).__qualname__, value.value if isinstance(value.value, int) else repr(value.value)


def constants_of(*values: PyValue) -> list[Constant | Captured] | None:
    """All that these may be, or None. A loop is compiled again if that turns out to be more."""
    return Literals(values).constants(consult=True)


def fits(cx: Context, constant: Constant | Captured, type: ir.Type) -> bool:
    result = bool(type.min <= constant.value <= type.max)
    if isinstance(constant, Captured):
        if result:
            cx.example.guard("between", constant.source, (type.min, type.max))
        elif type.max < 2**63 <= constant.value < 2**64:  # Seeds and hashes, each of which is new.
            cx.example.guard("between", constant.source, (2**63, 2**64 - 1))
        else:
            cx.example.pin(constant.source)
    return result


def common_kind(cx: Context, values: Sequence[PyValue]) -> Kind | None:
    """The one type that these numbers take, or None if there is none."""
    found = list(dict.fromkeys(kind for value in values if (kind := kind_of(value))))
    if any(kinds.mixes_signs(a, b) for a in found for b in found):
        return None
    if any(kind.is_time for kind in found):
        return _common_time(found)
    result = functools.reduce(kinds.promote, sorted(found, key=lambda kind: kind.weak))
    if result.sort != "i" or result is kinds.INT or kinds.INT not in found:
        return result
    constants = constants_of(*(value for value in values if kind_of(value) is kinds.INT))
    if constants is not None and all(fits(cx, constant, result.type) for constant in constants):
        return result
    return kinds.INT64


def _common_time(found: Sequence[Kind]) -> Kind | None:
    """Times meet in the finer unit. A timedelta also meets Python's numbers, since sums start from 0."""
    timed = [kind for kind in found if kind.is_time or not kind.weak or kind.sort == "c"]
    if {kind.sort for kind in timed} != {"m"} and {kind.sort for kind in found} != {"M"}:
        return None
    try:
        return functools.reduce(kinds.promote, timed)
    except (TypeError, OverflowError):
        return None
