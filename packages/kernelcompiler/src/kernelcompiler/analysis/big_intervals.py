"""The interval of each of Python's ints, which decides how many words it takes. It never asks the launch.

It applies the transfer functions of `intervals` with no wrapping, and allows for the overflow checks that
`passes.integers` will make. A *pair* is two words.
"""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from .. import ir
from ..ir import I64, U64
from .demanded_bits import MAX_BITS, WORD, Demands, HighBits, Thing, is_shift, mask_width, under_shift
from .intervals import TRANSFER, Interval, clamp, hull, of_leaf, of_node, of_type

_MAX_STEPS = 1 << 52
"""More additions than one item can make: at a nanosecond each, they take 52 days."""
_PRODUCT = 1 << 100
"""Only a product gets this large, and it is kept in two words until it is shifted or reduced."""
_RUNGS = (0, 32, WORD - 1, WORD, MAX_BITS - 1, MAX_BITS)
_PATIENCE = 3
_RING = ("add", "sub", "mul")


class BigInterval(NamedTuple):
    low: int
    high: int
    large: bool = False
    """Whether it is meant to pass 2**63, as what comes from a 64-bit mask is. Others only might."""

    @property
    def fits(self) -> bool:
        return I64.min <= self.low and self.high <= I64.max

    @property
    def is_unsigned(self) -> bool:
        return 0 <= self.low and self.high <= U64.max

    @property
    def is_word(self) -> bool:
        """Whether the low word, read as signed or as unsigned, is taken for all of it."""
        return self.fits or (self.large and self.is_unsigned)

    @property
    def is_signed_pair(self) -> bool:
        return -(1 << MAX_BITS - 1) <= self.low and self.high < 1 << MAX_BITS - 1

    @property
    def is_pair(self) -> bool:
        return self.is_signed_pair or (0 <= self.low and self.high < 1 << MAX_BITS)

    def clamped(self, least: int, most: int) -> "BigInterval":
        return _bound(clamp(self[:2], least, most), self)

    @property
    def fitted(self) -> "BigInterval":
        """Once it has been checked to fit."""
        return self if self.fits else self.clamped(I64.min, I64.max)

    @property
    def usable(self) -> "BigInterval":
        """As an operand that must be one word."""
        return self.clamped(I64.min, U64.max) if self.large else self.fitted

    @property
    def paired(self) -> "BigInterval":
        """As an operand that must fit unless two words surely hold it."""
        return self if self.is_pair else self.fitted


_ANY = BigInterval(I64.min, I64.max)
_HUGE = BigInterval(-(1 << 2 * MAX_BITS), 1 << 2 * MAX_BITS)


def _bound(interval: Interval, *operands: BigInterval) -> BigInterval:
    bound = BigInterval(*interval)
    if bound.fits:
        return bound
    return bound._replace(large=any(each.large for each in operands)) if bound.is_pair else _HUGE


def _hull(*bounds: BigInterval) -> BigInterval:
    return _bound(hull(*(bound[:2] for bound in bounds)), *bounds)


def _transfer(op: str, *operands: BigInterval) -> BigInterval:
    return _bound(TRANSFER[op](*(each[:2] for each in operands)), *operands)


def _widened(bound: BigInterval) -> BigInterval:
    lows = (end for bits in _RUNGS if (end := -(1 << bits) if bits else 0) <= bound.low)
    highs = (end for bits in _RUNGS if (end := (1 << bits) - 1) >= bound.high)
    return _bound((next(lows, _HUGE.low), next(highs, _HUGE.high)), bound)


class BigIntervals:
    """Intervals, found by iteration with widening. Conditions are left to `ranges`, which comes later."""

    def __init__(self, nodes: list[ir.Node], demands: Demands) -> None:
        self.demands = demands
        self._found: dict[Thing, BigInterval] = {}
        self._growths: Counter[ir.Var] = Counter()
        self._nodes = [
            node
            for node in nodes
            if isinstance(thing := node.var if isinstance(node, ir.Assign) else node, ir.Value | ir.Var)
            and thing.type is I64
        ]
        self._read: set[ir.Var] = set()
        self._carried: set[ir.Var] = set()
        """The variables at the heads of loops."""
        self._counters = functools.cache(self._counter)
        changed: set[Thing] | None = None
        while changed is None or changed:
            changed = self._round(changed)

    def __getitem__(self, value: ir.Value) -> BigInterval:
        if value not in self._found:
            self._found[value] = _of_leaf(value)
        return self._found[value]

    def assigned(self, var: ir.Var) -> BigInterval:
        """Of all that is assigned to a variable."""
        return self._found.get(var, BigInterval(0, 0))

    def must_fit(self, var: ir.Var, value: ir.Value) -> bool:
        """Whether a value is checked as it is assigned, so that the variable needs no high word for it."""
        bound, need = self[value], self.demands[var].need
        is_product = need is HighBits.WIDE and bound.is_pair and max(-bound.low, bound.high) > _PRODUCT
        return need >= HighBits.WIDE and not (bound.large or is_product)

    def decide(self, comparison: ir.Op) -> bool | None:
        """Its outcome, if the bounds settle that."""
        a, b = (self[arg] for arg in comparison.args)
        if not (a.is_pair and b.is_pair):
            return None
        op = comparison.op
        if a.high < b.low or (a.high == b.low and op == "le"):
            return op != "eq"
        return op == "ne" if b.high < a.low or (b.high == a.low and op == "lt") else None

    def factors(self, value: ir.Value) -> tuple[ir.Value, ...]:
        """Those of a product that two words may not hold. It can still be shifted if each is a word."""
        while isinstance(value, ir.Op) and value.op == "int_vouch":
            value = value.args[0]
        is_product = isinstance(value, ir.Op) and value.op == "int_mul"
        return value.args if is_product and not self[value].is_pair else ()

    def short_factors(self, value: ir.Value) -> tuple[ir.Value, ...]:
        """Its `factors`, if each is sure to be no more than a word and a sign."""
        factors = self.factors(value)
        is_short = all(~U64.max <= self[each].low and self[each].high <= U64.max for each in factors)
        return factors if is_short and any(self[each].large for each in factors) else ()

    def is_masking(self, node: ir.Op) -> bool:
        """Whether an `int_and` fits only if one operand does and is not negative, or both do."""
        a, b = (self[arg] for arg in node.args)
        if a.is_unsigned or b.is_unsigned or mask_width(node) is not None:
            return False
        is_exact = (a.fits and b.fits) or (a.is_pair and b.is_pair and (a.large or b.large))
        return not is_exact and not (isinstance(node.args[1], ir.Const) and b.is_pair)

    def _round(self, earlier: set[Thing] | None) -> set[Thing]:
        """Go over what depends on the variables that changed last time. Gives those that change now."""
        stale, grown = set(earlier or ()), set[Thing]()
        for node in self._nodes:
            if earlier is None and isinstance(node, ir.Read):
                self._read.add(node.var)
            if isinstance(node, ir.Assign):
                if earlier is None and node.var in self._read:
                    self._carried.add(node.var)
                if self._assign(node.var, node.args[0]):
                    stale.add(node.var)
                    grown.add(node.var)
            elif earlier is None or not stale.isdisjoint(
                (node.var,) if isinstance(node, ir.Read) else node.args
            ):
                assert isinstance(node, ir.Value)
                if (bound := self._of_node(node)) != self._found.get(node):
                    self._found[node] = bound
                    stale.add(node)
        return grown

    def _assign(self, var: ir.Var, value: ir.Value) -> bool:
        old, bound = self._found.get(var), self[value].fitted if self.must_fit(var, value) else self[value]
        new = _hull(old, bound) if old else bound
        if new != old and var in self._carried and (counted := self._counted(var)):
            new = _hull(old or counted, counted)
        if new == old:
            return False
        self._growths[var] += 1
        is_restless = self._growths[var] > _PATIENCE + len(self.demands.assigned[var])
        self._found[var] = _widened(new) if is_restless else new
        return True

    def _counted(self, var: ir.Var) -> BigInterval | None:
        """Of a variable that a loop only adds to."""
        starts, steps = self._counters(var)
        parts = [*starts, *(value for value, _ in steps)]
        if not steps or not all(value in self._found or ir.is_leaf(value) for value in parts):
            return None
        start, added = _hull(*map(self.__getitem__, starts)), [(self[value], sign) for value, sign in steps]
        ends = [0, *(end * sign * _MAX_STEPS for bound, sign in added for end in bound[:2])]
        total = _bound((start.low + min(ends), start.high + max(ends)), start, *(bound for bound, _ in added))
        return total if total.fits or total.large else None

    def _counter(self, var: ir.Var) -> tuple[list[ir.Value], list[tuple[ir.Value, int]]]:
        """The values that a variable starts from, and those that are added on its way round a loop."""
        derived: set[Thing] = {var}
        for node in self._nodes:
            if isinstance(node, ir.Assign):
                derived.update([node.var] * (node.args[0] in derived))
            elif isinstance(node, ir.Value) and not derived.isdisjoint(self._carriers(node)):
                derived.add(node)
        starts, steps, pending, seen = [], [], list[Thing]([var]), set()
        while pending:
            if (thing := pending.pop()) in seen:
                continue
            seen.add(thing)
            if isinstance(thing, ir.Value) and thing not in derived:
                starts.append(thing)
            elif isinstance(thing, ir.Op) and thing.op in ("int_add", "int_sub"):
                total, step = thing.args if thing.args[0] in derived else thing.args[::-1]
                steps.append((step, 1 if thing.op == "int_add" else -1))
                pending.append(total)
            else:
                pending += self._carriers(thing)
        return starts, steps

    def _carriers(self, thing: Thing) -> Iterable[Thing]:
        """The operands that a result is one of, but for what is added."""
        if isinstance(thing, ir.Var):
            return self.demands.assigned[thing]
        if isinstance(thing, ir.Read):
            return (thing.var,)
        op = thing.op if isinstance(thing, ir.Op) else None
        if op in ("int_add", "min", "max", "select"):
            return thing.args[-2:]
        return thing.args[:1] if op in ("int_sub", "int_vouch", "int_fit") else ()

    def _of_node(self, node: ir.Value) -> BigInterval:
        if isinstance(node, ir.Read):
            return self.assigned(node.var)
        if isinstance(node, ir.For):
            return BigInterval(*of_node(node, [self[arg].fitted[:2] for arg in node.args]))
        if isinstance(node, ir.Index):
            return BigInterval(*of_node(node, [_ANY[:2]] * 2))
        if not isinstance(node, ir.Op):
            return _ANY
        if node.op == "cast":
            source = node.args[0].type
            return _ANY if source.is_float or source.bits == WORD else BigInterval(*of_type(source))
        if node.op == "select":
            return _hull(self[node.args[1]], self[node.args[2]])
        if node.op in ir.ops.UNBOUNDED:
            return self._of_unbounded(node, self[node.args[0]], self[node.args[-1]])
        return self._of_plain(node) if node.args[0].type is I64 else _ANY

    def _of_plain(self, node: ir.Op) -> BigInterval:
        a, b = self[node.args[0]], self[node.args[-1]]
        if node.op in ("min", "max"):
            a, b = (a.paired, b.paired) if a.large or b.large else (a.fitted, b.fitted)
            return _transfer(node.op, a, b)
        if node.op == "within":
            return _transfer("within", _ANY, self[node.args[1]].fitted, b.fitted)
        return BigInterval(*of_node(node, (a.fitted[:2], b.fitted[:2]))) if node.op in _RING else _ANY

    def _of_unbounded(self, node: ir.Op, a: BigInterval, b: BigInterval) -> BigInterval:
        op = node.op.removeprefix("int_")
        if op in ("mul", "shl"):
            product = _transfer(op, a, b if op == "mul" else b.clamped(0, 2 * MAX_BITS))
            # Two halves of a word are being put together, or multiplied.
            is_halves = max(a.high, b.high if op == "mul" else 0) <= 1 << 32 and product.is_unsigned
            return product._replace(large=True) if is_halves and not product.fits else product
        if op in _RING:
            return _transfer(op, a, b)
        if is_shift(node):
            need, factors = under_shift(node, self.demands[node]).need, list[BigInterval]()
            if need >= HighBits.WIDE:
                factors = [self[factor].usable for factor in self.factors(node.args[0])]
            elif need:
                factors = [self[factor] for factor in self.short_factors(node.args[0])]
            if not a.is_pair and need < HighBits.WIDE and not factors:
                return _HUGE
            if factors:
                x, y = factors
                a = BigInterval(*TRANSFER["mul"](x[:2], y[:2]), x.large or y.large)
            else:
                a = a.paired
            return _transfer(op, a, b if op == "floordiv" else b.clamped(0, 2 * MAX_BITS))
        if op == "and" and self.is_masking(node):
            checked = _transfer(op, *(bound if bound.large else _ANY for bound in (a, b)))
            return checked if self.demands[node].need >= HighBits.WIDE else _HUGE
        if op in ("or", "xor") and self.demands[node].need >= HighBits.WIDE:
            a, b = a.paired, b.paired
        return _transfer(op, a, b) if op in ("and", "or", "xor") else _of_rest(op, a, b)


def _of_leaf(value: ir.Value) -> BigInterval:
    bound = BigInterval(*of_leaf(value))
    return bound._replace(large=bound.is_pair and not bound.fits)


def _of_rest(op: str, a: BigInterval, b: BigInterval) -> BigInterval:
    if op == "unsigned":
        return a if a.low >= 0 else BigInterval(0, U64.max, True)
    if op == "vouch":
        return a
    if op in ("wrap", "fit"):
        return a.fitted if op == "fit" or a.fits else _ANY
    if op == "abs":
        return _transfer(op, a if a.large else a.usable)
    a, b = a.usable, b.usable
    return _bound(TRANSFER[op](a[:2], b[:2]), b if op == "mod" else a)
