"""Betting that `int(x)` is small. A block that loses restarts, in code that keeps all 64 bits."""

from typing import NamedTuple

from ... import ir
from .survey import has_effect

_BET = 1 << 28
_LIMIT = 1 << 30
_NO_LARGER = ("min", "max", "abs", "neg", "select", "floordiv", "mod")
"""The operations whose result is no larger in size than some operand."""


class _Short(NamedTuple):
    """An I32 that equals an I64, and a bound on its size."""

    value: ir.Value
    size: int


def shorten(kernel: ir.Kernel) -> ir.Kernel:
    """For a body whose checks restart it until its first effect, as with `Flow`'s `may_restart`."""
    floats, has_site = set[ir.Value](), False
    for node in kernel.body:
        if any(map(has_effect, ir.walk([node]))):
            break
        has_site |= isinstance(node, ir.Check)
        if _truncates(node) and has_site:
            floats.add(node.args[0])
    return _Shortener(floats).kernel(kernel) if floats else kernel


def _truncates(node: ir.Node) -> bool:
    return isinstance(node, ir.Op) and (node.op, node.type) == ("cast", ir.I64) and node.args[0].type.is_float


class _Shortener(ir.Rewriter):
    """Each wide value is still made, and goes unused unless something needs it."""

    def __init__(self, floats: set[ir.Value]) -> None:
        super().__init__()
        self.floats, self.top = floats, self.builder.block
        self.shorts: dict[ir.Value, _Short] = {}
        self.bets: set[ir.Value] = set()
        self.site: ir.Site | None = None
        """That of an earlier check. A bet needs one, though it never reports."""
        self.may_bet = True

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        self.may_bet = self.may_bet and not any(map(has_effect, ir.walk([node])))
        if isinstance(node, ir.Check) and self._can_bet():
            self.site = node.site
            if (subject := self._tested_float(node.args[0])) is not None:
                self._bet_on(self.value(subject))
                return None
        if _truncates(node) and node.args[0] in self.floats and self._can_bet():
            self._bet_on(number := self.value(node.args[0]))
            return self._widen(node, _Short(builder.cast(number, ir.I32), _BET))
        operands = node.args[:2] if isinstance(node, ir.Index) else node.args
        if not isinstance(node, ir.Op | ir.Index) or self.shorts.keys().isdisjoint(operands):
            return self.copy(node)
        if isinstance(node, ir.Op) and node.op == "within" and node.args[0] in self.shorts:
            return self._widen(node, self.shorts[node.args[0]])
        shorts = [short for arg in operands if (short := self._short(arg))]
        if len(shorts) < len(operands):
            return self.copy(node)
        args, sizes = zip(*shorts)
        if isinstance(node, ir.Index):
            index = builder.emit(ir.Index(args[0], args[1], node.site, self.values(node.args[2:])))
            return self._widen(node, _Short(index, sizes[1]))
        if node.op == "cast":
            return builder.cast(args[0], node.type)
        if node.op in ir.ops.COMPARISONS:
            return builder.op(node.op, *args)
        size = max(sizes) if node.op in _NO_LARGER else sum(sizes)
        if node.op not in ("add", "sub", *_NO_LARGER) or size > _LIMIT:
            return self.copy(node)
        return self._widen(node, _Short(builder.op(node.op, *args), size))

    def _can_bet(self) -> bool:
        return self.may_bet and self.builder.block is self.top

    def _tested_float(self, condition: ir.Value) -> ir.Value | None:
        """The float in a check that a bet on it would make needless: that it is no NaN, or fits 64 bits."""
        match condition:
            case ir.Op(op="eq", args=(x, y)) if x is y and x in self.floats:
                return x
            case ir.Op(op="and", args=(ir.Op(op="le", args=(low, x)), ir.Op(op="lt", args=(y, high)))):
                if isinstance(low, ir.Const) and isinstance(high, ir.Const) and x is y and x in self.floats:
                    return x if low.value <= -_BET and high.value >= _BET else None
        return None

    def _bet_on(self, value: ir.Value) -> None:
        builder = self.builder
        assert self.site
        if value not in self.bets:
            self.bets.add(value)
            if value.type.is_float:
                is_small = builder.op("lt", builder.op("abs", value), _BET)
            else:
                is_small = builder.op("lt", builder.cast(builder.op("add", value, _BET), ir.U64), 2 * _BET)
            builder.emit(ir.Check(is_small, self.site, ()))

    def _short(self, value: ir.Value) -> _Short | None:
        if value in self.shorts:
            return self.shorts[value]
        if value.type is ir.BOOL:
            return _Short(self.value(value), 0)
        if isinstance(value, ir.Const):
            size = abs(value.value)
            return _Short(ir.const(ir.I32, value.value), size) if size <= _LIMIT else None
        if self._can_bet() and _is_launch_wide(value):
            self._bet_on(wide := self.value(value))
            return _Short(self.builder.cast(wide, ir.I32), _BET)
        return None

    def _widen(self, node: ir.Node, short: _Short) -> ir.Value:
        assert isinstance(node, ir.Value)
        self.shorts[node] = short
        return self.builder.cast(short.value, ir.I64)


def _is_launch_wide(value: ir.Value, depth: int = 4) -> bool:
    if isinstance(value, ir.Op):
        return depth > 0 and all(_is_launch_wide(arg, depth - 1) for arg in value.args)
    return isinstance(value, ir.Param | ir.Const)
