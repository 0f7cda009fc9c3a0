"""Proving that a loop ends by its own counter, so that it needs no live item to end it.

Counters have 32 bits or more, and are taken not to overflow: a loop whose counter did would not end with
live items either.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum

from ... import ir
from ..lower import least

_FEW = 64


class Trips(Enum):
    FEW = "few"
    FINITE = "finite"
    UNKNOWN = "unknown"


def of_for(loop: ir.Node) -> Trips:
    start, stop = loop.args
    is_short = isinstance(start, ir.Const) and isinstance(stop, ir.Const) and stop.value - start.value <= _FEW
    return Trips.FEW if is_short else Trips.FINITE


def of_loop(
    loop: ir.Node, is_exit: Callable[[ir.Node], bool], assignments: Mapping[ir.Var, Sequence[ir.Assign]]
) -> Trips:
    """How long `loop` can run, given which nodes are exits that dead items take too."""
    counters = _Counters(loop, assignments)
    for node in loop.blocks[0]:
        if not isinstance(node, ir.If):
            continue
        for goes_on, block in zip((False, True), node.blocks):
            if block and is_exit(block[-1]):
                for comparison in _comparisons(node.args[0], goes_on):
                    if (trips := counters.trips(*comparison)) is not Trips.UNKNOWN:
                        return trips
    return Trips.UNKNOWN


def _comparisons(condition: ir.Value, holds: bool) -> Iterator[tuple[str, ir.Value, ir.Value]]:
    """The lt, le and ne between integers that follow from `condition` being `holds`."""
    if not isinstance(condition, ir.Op):
        return
    if condition.op == "not":
        yield from _comparisons(condition.args[0], not holds)
    elif condition.op == ("and" if holds else "or"):
        for arg in condition.args:
            yield from _comparisons(arg, holds)
    elif condition.op in _OPPOSITE and condition.args[0].type.is_int:
        a, b = map(_bare, condition.args)
        if holds:
            yield condition.op, a, b
        else:
            yield (_OPPOSITE[condition.op], *((a, b) if condition.op == "eq" else (b, a)))


_OPPOSITE = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}


def _bare(value: ir.Value) -> ir.Value:
    """`value` without the promises and changes of width that other passes wrap it in."""
    while isinstance(value, ir.Op) and value.op in ("within", "cast"):
        if not all(type.is_signed and type.bits >= 32 for type in (value.type, value.args[0].type)):
            break
        value = value.args[0]
    return value


def _with_constant(value: ir.Value) -> tuple[str, ir.Value, int]:
    """`value` as an operation on a value and a constant."""
    if isinstance(value, ir.Op) and len(value.args) == 2:
        first, last = map(_bare, value.args)
        if isinstance(last, ir.Const):
            return value.op, first, value.type.signed.wrap(last.value)
        if value.op == "add" and first is last:
            return "mul", first, 2
    return "", value, 0


class _Counters:
    def __init__(self, loop: ir.Node, assignments: Mapping[ir.Var, Sequence[ir.Assign]]) -> None:
        self.assignments = assignments
        self.every_trip = set(loop.blocks[0])
        self.changing: set[ir.Node] = set()
        self.inside = set(nodes := list(ir.walk(loop.blocks[0])))
        assigned = {node.var for node in nodes if isinstance(node, ir.Assign)}
        for node in nodes:
            if isinstance(node, ir.Op) and not any(arg in self.changing for arg in node.args):
                continue
            if not isinstance(node, ir.Read) or node.var in assigned:
                self.changing.add(node)

    def trips(self, op: str, low: ir.Value, high: ir.Value) -> Trips:
        """For a loop that goes on only while `low op high`."""
        if op in ("lt", "le") and high not in self.changing:
            return self._rising(low)
        if op in ("lt", "le") and low not in self.changing:
            return self._falling(high, least(low) + (op == "lt"))
        if op == "ne" and isinstance(high, ir.Const) and high.value == 0:
            step, _, start = self._step(low)
            return Trips.FEW if step == "halve" and start >= 0 else Trips.UNKNOWN
        return Trips.UNKNOWN

    def _rising(self, value: ir.Value) -> Trips:
        op, inner, _ = _with_constant(value)
        step, by, start = self._step(inner if op == "add" else value)
        if step == "double" and start > 0:
            return Trips.FEW
        return Trips.FINITE if step == "add" and by > 0 else Trips.UNKNOWN

    def _falling(self, value: ir.Value, lowest: int) -> Trips:
        step, by, _ = self._step(value)
        if (step == "halve" and lowest > 0) or (step == "halve up" and lowest > 1):
            return Trips.FEW
        is_finite = step == "add" and by < 0 and (value.type.is_signed or lowest >= -by)
        return Trips.FINITE if is_finite else Trips.UNKNOWN

    def _step(self, value: ir.Value) -> tuple[str, int, int]:
        """If `value` reads a counter: what each trip does to it, by how much, and its least first value."""
        if not isinstance(value, ir.Read) or value not in self.inside or value.type.bits < 32:
            return "", 0, 0
        steps = [assign for assign in self.assignments.get(value.var, ()) if assign in self.inside]
        if len(steps) != 1 or steps[0] not in self.every_trip:
            return "", 0, 0
        others = (assign for assign in self.assignments[value.var] if assign not in self.inside)
        start = min((least(assign.args[0]) for assign in others), default=0)
        op, old, by = _with_constant(_bare(steps[0].args[0]))
        if op in ("floordiv", "quot", "shr") and by >= 2 - (op == "shr"):
            op, (inner_op, inner, added) = "halve", _with_constant(old)
            if (inner_op, added) == ("add", 1):
                op, old = "halve up", inner
        elif op in ("mul", "shl") and by >= 2 - (op == "shl"):
            op = "double"
        is_counter = isinstance(old, ir.Read) and old.var is value.var and old in self.inside
        return (op if is_counter else ""), by, start
