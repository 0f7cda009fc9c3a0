"""Bounds on the IR's integers, which the host can work out at each launch."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from ..signature import Facts, Source, exact, fixed
from ..signature.operations import EXACT
from .core import Value
from .nodes import Const, For, Id, IdKind, Index, Op, Param
from .types import I64

Bound: TypeAlias = Source | int

_MAX_DEPTH = 12
_UNCHANGED = ("int_fit", "int_vouch", "int_wrap")


class Interval(NamedTuple):
    low: Bound
    high: Bound


def compute(op: str, a: Bound, b: Bound) -> Bound:
    """One of the `EXACT` operations."""
    if isinstance(a, int) and isinstance(b, int):
        return EXACT[op](a, b)
    if op in ("add", "mul") and isinstance(a, int):
        a, b = b, a
    if (op, b) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)) or (op in ("min", "max") and a == b):
        return a
    return 0 if (op, b) == ("mul", 0) or (op == "sub" and a == b) else exact(op, a, b)


def as_source(bound: Bound | None) -> Source | None:
    return fixed(bound) if isinstance(bound, int) else bound


def is_natural(bound: Bound) -> bool:
    if isinstance(bound, int):
        return bound >= 0
    is_product = (bound.kind, bound.key) == ("exact", "mul")
    return all(map(is_natural, bound.parents)) if is_product else bound.kind == "extent"


class LaunchBounds(NamedTuple):
    facts: Facts
    limits: Mapping[Value, Bound]
    """On some values that are never negative."""
    extent: Callable[[int], Value | None]
    """The number of items along an axis."""
    are_offsets: bool = False
    """Whether the values are those of offsets, which do not wrap."""

    def of(self, value: Value, depth: int = _MAX_DEPTH, may_wrap: bool = True) -> Interval | None:
        """They hold for every item. Where 64-bit arithmetic wraps, they hold for what it would give."""
        if value in self.limits:
            return Interval(0, self.limits[value])
        if not (depth and value.type.is_int):
            return None
        match value:
            case Const():
                return Interval(value.value, value.value)
            case Param():
                return Interval(source := self.facts.as_int(value.source), source)
            case Id(kind=IdKind.GLOBAL):
                return self._below(self.extent(value.axis), depth)
            case For():
                start, stop = (self.of(arg, depth - 1, False) for arg in value.args)
                return start and stop and Interval(start.low, compute("sub", stop.high, 1))
            case Index():
                return self._below(value.args[1], depth)
            case Op() if value.type is I64:
                return self._of_operation(value, depth - 1, may_wrap)
        return None

    def known(self, value: Value) -> Bound | None:
        """A value that is the same for all items, if the host can work it out."""
        found = self.of(value)
        return found.low if found and found.low == found.high else None

    def limit(self, value: Value) -> Bound | None:
        found = self.of(value)
        return found and found.high

    def _below(self, count: Value | None, depth: int) -> Interval | None:
        found = count and self.of(count, depth - 1, False)
        return Interval(0, compute("sub", found.high, 1)) if found else None

    def _of_lengths(self, product: Op, depth: int) -> Interval | None:
        """A product such as the rows of a reshaped array. A guard keeps it from wrapping."""
        a, b = (self.of(arg, depth, False) for arg in product.args)
        if not (a and b and all(each.low == each.high and is_natural(each.low) for each in (a, b))):
            return None
        size = compute("mul", a.low, b.low)
        return None if isinstance(size, int) or self.facts.at_least(size, 1 << 62) else Interval(size, size)

    def _of_operation(self, node: Op, depth: int, may_wrap: bool) -> Interval | None:
        first, op = node.args[0], node.op.removeprefix("int_")
        if node.op in _UNCHANGED or (op == "cast" and first.type.is_int and first.type.size < 8):
            return self.of(first, depth, may_wrap) if may_wrap or node.op != "int_wrap" else None
        if op == "within":
            low, high = (self.of(arg, depth, False) for arg in node.args[1:])
            return Interval(low.low, high.high) if low and high else None
        is_ring = op in ("add", "sub", "mul")
        wraps = is_ring and op == node.op and not (op == "add" and isinstance(node.args[1], Const))
        if not (is_ring or op in ("min", "max", "floordiv")):
            return None
        if wraps and not (may_wrap or self.are_offsets):
            return self._of_lengths(node, depth) if op == "mul" else None
        a, b = (self.of(arg, depth, may_wrap and is_ring) for arg in node.args)
        if not (a and b) or (op == "floordiv" and not (isinstance(b.low, int) and 0 < b.low == b.high)):
            return None
        if op == "sub":
            return Interval(compute(op, a.low, b.high), compute(op, a.high, b.low))
        if op != "mul" or (is_natural(a.low) and is_natural(b.low)):
            return Interval(compute(op, a.low, b.low), compute(op, a.high, b.high))
        corners = list(dict.fromkeys(compute(op, x, y) for x in a for y in b))
        return Interval(
            *(functools.reduce(functools.partial(compute, end), corners) for end in ("min", "max"))
        )
