"""The usual stride of each value along each axis, and the axes that it depends on. See `variation`.

The strides are estimates, for choosing layouts: they ignore control flow, and look through a clamp or a
remainder. The axes are certain as far as data flow goes. A client adds control dependence, with `vary`.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .. import ir
from .variation import IRREGULAR, Propagation, Stride, stride_of

AXES = 0b111
"""A set of axes has a bit for each, x lowest."""

_PIECEWISE = frozenset(("min", "max", "mod", "abs", "select", "xor", "and"))
_SMOOTH = frozenset(("add", "sub", "neg", "mul", "min", "max", "cast", "select"))


class Variation(NamedTuple):
    strides: tuple[Stride, ...] = (0, 0, 0)
    axes: int = 0
    is_smooth: bool = True
    """Whether it is affine in a few long pieces, so that neighbours mostly agree on a comparison of it."""


_UNIFORM, _UNKNOWN = Variation(), Variation((IRREGULAR,) * 3, AXES, False)


class Strides(Propagation[Variation]):
    """Of a block. Values from outside it count as uniform."""

    def __init__(self, body: ir.Block) -> None:
        super().__init__()
        self._results: dict[tuple[object, ...], Variation] = {}
        for node in ir.walk(body):
            self._enter(node)
        self._settle()

    def __getitem__(self, thing: ir.Value | ir.Var) -> Variation:
        return self._fact(thing)

    def vary(self, var: ir.Var, axes: int) -> bool:
        """Note that items along these axes may assign a variable differently. Gives whether that is news."""
        known = self._fact(var)
        self._learn(var, Variation(axes=axes, is_smooth=False))
        self._settle()
        return self._fact(var) != known

    def _initial(self, thing: ir.Value | ir.Var) -> Variation:
        if not isinstance(thing, ir.Id):
            return _UNIFORM
        moves = thing.kind not in (ir.IdKind.GROUP, ir.IdKind.SUB_GROUP)
        axes = AXES if thing.kind in (ir.IdKind.SUB_GROUP, ir.IdKind.LANE) else 1 << thing.axis
        return Variation(tuple(int(moves and axis == thing.axis) for axis in range(3)), axes)

    def _visit(self, node: ir.Node) -> None:
        if isinstance(node, ir.Value):
            self._learn(node, self._fact(node.var) if isinstance(node, ir.Read) else self._value(node))
        elif isinstance(node, ir.Assign):
            self._learn(node.var, self._fact(node.args[0]))

    def _join(self, a: Variation, b: Variation) -> Variation:
        return Variation(
            tuple(map(_either, a.strides, b.strides)), a.axes | b.axes, a.is_smooth & b.is_smooth
        )

    def _value(self, node: ir.Value) -> Variation:
        is_shared = isinstance(node, ir.Load) and node.buffer.space is not ir.Space.PRIVATE
        if not (is_shared or isinstance(node, (ir.Op, ir.For, ir.Index))):
            return _UNIFORM if isinstance(node, ir.Leader) else _UNKNOWN
        operands = [*map(self._fact, node.args)]
        if not isinstance(node, ir.Op):
            return _combined(node, operands)
        # Most nodes come here, with few different keys.
        key: tuple[object, ...] = node.op, node.type, node.args[-1].type, *operands
        if node.op in ("mul", "shl") and node.type.is_int:
            key += tuple([isinstance(arg, ir.Const) and arg for arg in node.args])
        if (found := self._results.get(key)) is None:
            found = self._results[key] = _combined(node, operands)
        return found


def _combined(node: ir.Value, operands: Sequence[Variation]) -> Variation:
    if not (axes := [each.axes for each in operands if each.axes]):
        return _UNIFORM
    if isinstance(node, ir.For | ir.Index):
        strides = operands[0].strides
    else:
        strides = tuple([_usual(node, along) for along in zip(*[each.strides for each in operands])])
    is_smooth = _is_smooth(node, len(axes)) and all(each.is_smooth for each in operands)
    return Variation(strides, functools.reduce(int.__or__, axes), is_smooth)


def _either(a: Stride, b: Stride) -> Stride:
    """The join of two estimates. A piece that is constant, as at a clamp, or reflected, is the exception."""
    if a == 0:
        return b
    return a if b == 0 or abs(a) == abs(b) else IRREGULAR


def _usual(node: ir.Value, strides: Sequence[Stride]) -> Stride:
    if not any(strides):
        return 0
    if not isinstance(node, ir.Op) or not node.type.is_int or node.args[-1].type.is_float:
        return IRREGULAR
    first, last = strides[node.op == "select"], strides[-1]
    if node.op in _PIECEWISE:
        return _either(first, last) if first or last else IRREGULAR
    if node.op in ("floordiv", "shr") and not last and abs(first) <= 1:
        return first / 2
    return stride_of(node, strides)


def _is_smooth(node: ir.Value, varying_operands: int) -> bool:
    if not isinstance(node, ir.Op) or (node.op == "mul" and varying_operands > 1):
        return False
    return node.type is ir.BOOL or (node.op in _SMOOTH and node.type in (ir.I32, ir.I64))
