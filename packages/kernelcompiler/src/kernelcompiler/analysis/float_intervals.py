"""The intervals of floats: the transfer functions of `intervals`, with room for rounding, and for NaN."""

import math
import operator
from typing import NamedTuple

from .. import ir
from .intervals import TRANSFER, bounds, corners, hull

_MAX_DEPTH = 12
_ARITHMETIC = ("add", "sub", "mul", "div", "cast")
_ROUNDING = ("floor", "ceil", "trunc", "rint")
_SLACK = 2**-18
"""More than the relative error of any device's arithmetic."""


class FloatInterval(NamedTuple):
    """Holds a value, unless that is NaN."""

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = True

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and math.isfinite(self.high - self.low)


class FloatIntervals:
    def __init__(self) -> None:
        self._known: dict[ir.Value, FloatInterval] = {}

    def of(self, value: ir.Value, depth: int = _MAX_DEPTH) -> FloatInterval:
        if value not in self._known:
            self._known[value] = self._find(value, depth)
        return self._known[value]

    def _find(self, value: ir.Value, depth: int) -> FloatInterval:
        if isinstance(value, ir.Const) and value.value == value.value:
            return FloatInterval(value.value, value.value, False)
        if not value.type.is_float:
            return FloatInterval(*bounds(value), False)
        if not isinstance(value, ir.Op) or not depth:
            return FloatInterval()
        if value.op == "select":
            then, otherwise = (self._arm(value, holds, depth - 1) for holds in (True, False))
            return FloatInterval(*hull(then[:2], otherwise[:2]), then.may_be_nan or otherwise.may_be_nan)
        if value.op not in (*_ARITHMETIC, *_ROUNDING):
            return FloatInterval()
        operands = [self.of(arg, depth - 1) for arg in value.args]
        if not all(each.is_finite for each in operands) or (value.op == "div" and operands[1].low <= 1e-30):
            return FloatInterval()
        ends = [each[:2] for each in operands]
        if value.op in _ROUNDING:
            return FloatInterval(math.floor(ends[0][0]), math.ceil(ends[0][1]), False)
        low, high = corners(operator.truediv, *ends) if value.op == "div" else TRANSFER[value.op](*ends)
        error = _SLACK * max(-low, high) + 1e-30
        return FloatInterval(low - error, high + error, False) if error < 1e30 else FloatInterval()

    def _arm(self, select: ir.Op, holds: bool, depth: int) -> FloatInterval:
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
