"""Trip counts: how long a loop goes on by its own counter, with no live item to end it.

A *counter* is an induction variable: each trip adds to it, multiplies it or halves it. Given facts, a
parameter counts as small if it is so in this launch, and that becomes a guard.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum

from .. import ir
from ..signature import Facts, Source
from .intervals import least

_FEW = 64
_SMALL = 1 << 20


class Trips(Enum):
    FEW = "few"
    """Proved, whatever values dead items have."""
    SIZED = "sized"
    """Set by the sizes of the arrays and of the range, or by small numbers."""
    COUNTED = "counted"
    """Likely to end, but the bound may be huge, the counter may wrap, or a promise may fail in dead items."""
    UNKNOWN = "unknown"


def of_for(loop: ir.Node, facts: Facts | None) -> Trips:
    start, stop = loop.args
    if isinstance(start, ir.Const) and isinstance(stop, ir.Const):
        if (count := stop.value - start.value) <= _SMALL:
            return Trips.FEW if count <= _FEW else Trips.SIZED
    return Trips.SIZED if start.type.bits <= 32 and _come_from_sizes(loop.args, facts) else Trips.COUNTED


def _come_from_sizes(values: Sequence[ir.Value], facts: Facts | None) -> bool:
    pending, seen = list(values), set(values)
    while pending:
        match value := pending.pop():
            case ir.Op(op="within"):
                operands = value.args[:1]
            case ir.Op(op="select"):  # The length of a range has a constant for when it overflows.
                operands = tuple(arg for arg in value.args[1:] if not isinstance(arg, ir.Const))
            case ir.Op() | ir.For() | ir.Id():
                operands = value.args
            case ir.Param() if _is_size(value.source):
                continue
            case _ if _is_within(value, -_SMALL, _SMALL, facts):
                continue
            case _:
                return False
        pending += set(operands) - seen
        seen.update(operands)
    return True


def _is_size(source: Source) -> bool:
    if source.kind == "exact":
        return all(parent.kind == "fixed" or _is_size(parent) for parent in source.parents)
    return source.kind in ("extent", "geometry") or (source.kind == "item" and _is_size(source.parents[0]))


def of_loop(
    loop: ir.Node,
    is_exit: Callable[[ir.Node], bool],
    assignments: Mapping[ir.Var, Sequence[ir.Assign]],
    facts: Facts | None,
) -> Trips:
    """How long `loop` can run, given which nodes are exits that dead items take too."""
    counters = _Counters(loop, assignments, facts)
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


def _is_within(value: ir.Value, low: int, high: int, facts: Facts | None) -> bool:
    """Only a leaf will do: what other passes promise of a value holds in live items alone."""
    if isinstance(value, ir.Const):
        return low <= value.value <= high
    if not (facts and isinstance(value, ir.Param) and value.type.is_int):
        return False
    source = facts.as_int(value.source)
    low, high = max(low, value.type.min), min(high, value.type.max, ir.I64.max)
    if not low <= facts.peek(source) <= high:
        return facts.prefers(source, low, high)
    facts.require(source, low, high)
    return True


class _Counters:
    def __init__(
        self, loop: ir.Node, assignments: Mapping[ir.Var, Sequence[ir.Assign]], facts: Facts | None
    ) -> None:
        self.assignments, self.facts = assignments, facts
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
            return self._rising(low, high)
        if op in ("lt", "le") and low not in self.changing:
            return self._falling(high, low, least(low) + (op == "lt"))
        if op == "ne" and isinstance(high, ir.Const) and high.value == 0:
            step, _, starts = self._step(low)
            if step == "halve" and all(least(start) >= 0 for start in starts):
                return Trips.FEW if self._are_within(starts, 0, ir.I32.max) else Trips.COUNTED
        return Trips.UNKNOWN

    def _rising(self, value: ir.Value, high: ir.Value) -> Trips:
        op, inner, added = _with_constant(value)
        step, by, starts = self._step(inner if op == "add" else value)
        if step == "multiply" and all(least(start) > 0 for start in starts):
            room = ir.I32.max // by - abs(added)
            return Trips.FEW if self._are_within([*starts, high], 1, room) else Trips.COUNTED
        if step == "add" and by > 0:
            is_small = by + abs(added) <= _SMALL and self._are_within([*starts, high], -_SMALL, _SMALL)
            return Trips.SIZED if is_small else Trips.COUNTED
        return Trips.UNKNOWN

    def _falling(self, value: ir.Value, low: ir.Value, lowest: int) -> Trips:
        step, by, starts = self._step(value)
        if (step == "halve" and lowest > 0) or (step == "halve up" and lowest > 1):
            return Trips.FEW if isinstance(low, ir.Const) else Trips.COUNTED
        if step == "add" and by < 0:
            is_small = value.type.is_signed and self._are_within([*starts, low], -_SMALL, _SMALL)
            return Trips.SIZED if is_small and -by <= _SMALL else Trips.COUNTED
        return Trips.UNKNOWN

    def _are_within(self, values: Sequence[ir.Value], low: int, high: int) -> bool:
        return all(_is_within(_bare(value), low, high, self.facts) for value in values)

    def _step(self, value: ir.Value) -> tuple[str, int, list[ir.Value]]:
        """If `value` reads a counter: what each trip does to it, by how much, and its first values."""
        if not isinstance(value, ir.Read) or value not in self.inside or value.type.bits < 32:
            return "", 0, []
        steps = [assign for assign in self.assignments.get(value.var, ()) if assign in self.inside]
        if len(steps) != 1 or steps[0] not in self.every_trip:
            return "", 0, []
        starts = [assign.args[0] for assign in self.assignments[value.var] if assign not in self.inside]
        op, old, by = _with_constant(_bare(steps[0].args[0]))
        if op in ("floordiv", "quot", "shr") and by >= 2 - (op == "shr"):
            op, (inner_op, inner, added) = "halve", _with_constant(old)
            if (inner_op, added) == ("add", 1):
                op, old = "halve up", inner
        elif (op == "mul" and by >= 2) or (op == "shl" and 1 <= by < value.type.bits):
            op, by = "multiply", by if op == "mul" else 1 << by
        is_counter = isinstance(old, ir.Read) and old.var is value.var and old in self.inside
        return (op if is_counter else ""), by, starts
