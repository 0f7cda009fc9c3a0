"""Interval arithmetic: the one abstract domain for bounds on numbers, and its transfer functions.

An *interval* is the least and the greatest that a number can be. A *transfer function* gives an operation's
interval from those of its operands. `bounds` applies them to a value as it is spelled. `float_intervals`
adds rounding and NaN, `big_intervals` Python's ints and loops, and `ranges` conditions and the launch.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from .. import ir

Interval: TypeAlias = tuple[int, int]
_N = TypeVar("_N", int, float)

MAX_EXTENT = 1 << 62
"""No range has more items along an axis."""
UNBOUNDED = (-(1 << 256), 1 << 256)

_MAX_LOCAL_ID = 1 << 20
_MAX_DEPTH = 12


def hull(*intervals: tuple[_N, _N]) -> tuple[_N, _N]:
    """The join: the least interval that holds them all."""
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def clamp(interval: Interval, low: int, high: int) -> Interval:
    """The meet, but never empty: a number that cannot exist may have any interval."""
    return min(max(interval[0], low), high), min(max(interval[1], low), high)


def corners(function: Callable[[_N, _N], _N], a: tuple[_N, _N], b: tuple[_N, _N]) -> tuple[_N, _N]:
    """The transfer function of anything that is monotonic in each operand."""
    ends = function(a[0], b[0]), function(a[0], b[1]), function(a[1], b[0]), function(a[1], b[1])
    return min(ends), max(ends)


def _floordiv(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return -(size := max(-a[0], a[1])), size
    return corners(operator.floordiv, a, (max(b[0], 1), max(b[1], 1)))


def _xor(a: Interval, b: Interval) -> Interval:
    """No bitwise operation gives more bits than an operand has."""
    size = 1 << max((~end if end < 0 else end).bit_length() for end in (*a, *b))
    return -size if min(a[0], b[0]) < 0 else 0, size - 1


def _and(a: Interval, b: Interval) -> Interval:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _xor(a, b)


TRANSFER: dict[str, Callable[..., tuple[Any, Any]]] = {
    **{op: functools.partial(corners, getattr(operator, op)) for op in ("add", "sub", "mul")},
    "min": functools.partial(corners, min),
    "max": functools.partial(corners, max),
    "shl": functools.partial(corners, operator.lshift),
    "shr": functools.partial(corners, operator.rshift),
    "neg": lambda a: (-a[1], -a[0]),
    "not": lambda a: (~a[1], ~a[0]),
    "abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "floordiv": _floordiv,
    "mod": lambda a, b: (min(b[0] + 1, 0), max(b[1] - 1, 0)),
    "and": _and,
    "or": lambda a, b: (min(a[0], b[0], 0), _xor(a, b)[1]),  # Setting bits takes no number below that.
    "xor": _xor,
    "cast": lambda a: a,
    "select": lambda condition, a, b: hull(a, b),
    "within": lambda a, low, high: clamp(a, low[0], max(low[0], high[1])),
}
"""As if nothing wrapped or rounded, and for operands where the operation is defined. The caller must clamp
the count of a shift."""


def of_type(type: ir.Type) -> Interval:
    return type.min, type.max


def of_leaf(value: ir.Value) -> Interval:
    """Of a `Const`, `Param` or `Id`, for any launch. Any other value gets that of its type.

    Of a source it sees only the kind, which is all that the keys of code caches hold.
    """
    if isinstance(value, ir.Const):
        return value.value, value.value
    if isinstance(value, ir.Id):
        is_local = value.kind not in (ir.IdKind.GLOBAL, ir.IdKind.GROUP)
        return 0, min(_MAX_LOCAL_ID if is_local else MAX_EXTENT, value.type.max)
    is_extent = isinstance(value, ir.Param) and value.source.kind == "extent"
    return 0 if is_extent else value.type.min, value.type.max


def widens(value: ir.Value) -> bool:
    """Whether it is a cast between integers that changes no number."""
    if not (isinstance(value, ir.Op) and value.op == "cast" and value.type.is_int):
        return False
    source = value.args[0].type
    return source.is_int and value.type.min <= source.min and source.max <= value.type.max


def operands_of(node: ir.Value) -> tuple[ir.Value, ...]:
    """Those whose intervals `of_node` needs. There are none if it has no rule for the node."""
    has_rule = isinstance(node, ir.Op) and node.op in TRANSFER and not node.args[0].type.is_float
    if has_rule and node.type.is_int:
        return node.args
    return node.args[:2] if isinstance(node, ir.For | ir.Index) else ()


def of_node(node: ir.Value, operands: Sequence[Interval]) -> Interval:
    """Of an integer of the machine, which may be anything in its type once it may have wrapped."""
    type = node.type
    if isinstance(node, ir.For):
        return operands[0][0], max(operands[0][0], operands[1][1] - 1)
    if isinstance(node, ir.Index):
        return 0, max(operands[1][1] - 1, 0)
    if not isinstance(node, ir.Op):
        return of_leaf(node)
    if not operands:
        return (0, type.bits) if node.op in ("popcount", "clz") else of_type(type)
    if node.op in ("shl", "shr"):
        operands = operands[0], clamp(operands[1], 0, type.bits - 1)
    low, high = TRANSFER[node.op](*operands)
    return (low, high) if type.min <= low and high <= type.max else of_type(type)


def bounds(value: ir.Value) -> Interval:
    """Of an integer in a live item, from how it is spelled. What other passes know, they spell `within`."""
    return _bounds(value, _MAX_DEPTH, {})


def least(value: ir.Value) -> int:
    return bounds(value)[0]


def _bounds(value: ir.Value, depth: int, known: dict[ir.Value, Interval]) -> Interval:
    if not depth:
        return of_leaf(value)
    if value not in known:
        known[value] = of_node(value, [_bounds(arg, depth - 1, known) for arg in operands_of(value)])
    return known[value]
