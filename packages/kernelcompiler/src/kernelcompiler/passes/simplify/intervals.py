"""Bounds on floats, which settle most checks on storing a clamped value or a sum of bytes as an integer."""

import itertools
import math
import operator
from typing import NamedTuple

from ... import ir

_MAX_DEPTH = 12
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_ROUNDING = ("floor", "ceil", "trunc", "rint")
_SLACK = 2**-18
"""More than the relative error of any device's arithmetic."""


class Interval(NamedTuple):
    """Holds a value, unless that is NaN."""

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = True

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and math.isfinite(self.high - self.low)


class Intervals:
    def __init__(self) -> None:
        self._known: dict[ir.Value, Interval] = {}

    def decide(self, builder: ir.Builder, op: str, a: ir.Value, b: ir.Value) -> ir.Value | None:
        """Something simpler than a comparison of floats, if their bounds allow."""
        if a is b:
            return ir.const(ir.BOOL, op != "ne") if op in ("eq", "ne") and not self.of(a).may_be_nan else None
        if op not in ("lt", "le") or not (isinstance(a, ir.Const) or isinstance(b, ir.Const)):
            return None
        left, right = self.of(a), self.of(b)
        if left.low > right.high:
            return ir.FALSE
        if left.high >= right.low:
            return None
        unsure = [value for value, interval in ((a, left), (b, right)) if interval.may_be_nan]
        return builder.op("eq", unsure[0], unsure[0]) if len(unsure) == 1 else None if unsure else ir.TRUE

    def of(self, value: ir.Value, depth: int = _MAX_DEPTH) -> Interval:
        if value not in self._known:
            self._known[value] = self._find(value, depth)
        return self._known[value]

    def _find(self, value: ir.Value, depth: int) -> Interval:
        if isinstance(value, ir.Const) and value.value == value.value:
            return Interval(value.value, value.value, False)
        if not value.type.is_float:
            return _of_integer(value)
        if not isinstance(value, ir.Op) or not depth:
            return Interval()
        if value.op == "select":
            then, otherwise = (self._arm(value, holds, depth - 1) for holds in (True, False))
            low, high = min(then.low, otherwise.low), max(then.high, otherwise.high)
            return Interval(low, high, then.may_be_nan or otherwise.may_be_nan)
        if value.op not in (*_ARITHMETIC, *_ROUNDING, "cast"):
            return Interval()
        first, last = (self.of(arg, depth - 1) for arg in (value.args[0], value.args[-1]))
        if not (first.is_finite and last.is_finite) or (value.op == "div" and last.low <= 1e-30):
            return Interval()
        if value.op in _ROUNDING:
            return Interval(math.floor(first.low), math.ceil(first.high), False)
        combine = _ARITHMETIC.get(value.op, lambda a, _: a)
        corners = list(itertools.starmap(combine, itertools.product(first[:2], last[:2])))
        error = _SLACK * max(map(abs, corners)) + 1e-30
        return Interval(min(corners) - error, max(corners) + error, False) if error < 1e30 else Interval()

    def _arm(self, select: ir.Op, holds: bool, depth: int) -> Interval:
        """An arm's bounds, narrowed by the condition, as `min` and `max` have it."""
        condition, arm = select.args[0], select.args[2 - holds]
        own = self.of(arm, depth)
        if not isinstance(condition, ir.Op) or condition.op not in ("lt", "le") or arm not in condition.args:
            return own
        is_left = arm is condition.args[0]
        other = self.of(condition.args[is_left], depth)
        if other.may_be_nan and not holds:
            return own
        own = own._replace(may_be_nan=own.may_be_nan and not holds)
        if is_left == holds:
            return own._replace(high=min(own.high, other.high))
        return own._replace(low=max(own.low, other.low))


def adds_needless_zero(a: ir.Value, b: ir.Value) -> bool:
    """Adding a zero changes only -0.0, which no sum with a square in it is."""
    if not (isinstance(b, ir.Const) and b.type.is_float and b.value == 0):
        return False
    while isinstance(a, ir.Op) and a.op == "add":
        a = a.args[0]
    return isinstance(a, ir.Op) and a.op == "mul" and a.args[0] is a.args[1]


def _of_integer(value: ir.Value) -> Interval:
    low, high = value.type.min, value.type.max
    if isinstance(value, ir.Op) and value.op == "cast" and (source := value.args[0].type).is_int:
        if low <= source.min and source.max <= high:
            low, high = source.min, source.max
    return Interval(low, high, False)
