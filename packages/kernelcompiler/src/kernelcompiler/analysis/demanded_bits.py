"""How much of each integer its uses depend on: demanded bits, found backwards from the effects."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from .. import ir

Thing: TypeAlias = ir.Value | ir.Var

WORD = 64
MAX_BITS = 2 * WORD

_MODULAR = frozenset(("int_add", "int_sub", "int_mul", "int_or", "int_xor", "int_vouch"))


class HighBits(IntEnum):
    """What is needed of a value besides its low bits."""

    NOTHING = 0
    FLAG = 1
    """To know whether it fits. It need not, if it meets a mask that turns out not to be negative."""
    WIDE = 2
    """All of it, but the use can take two words."""
    WHOLE = 3


class Demand(NamedTuple):
    bits: int = WORD
    need: HighBits = HighBits.NOTHING


UNUSED, _WIDE, _WHOLE = Demand(0), Demand(need=HighBits.WIDE), Demand(need=HighBits.WHOLE)


def shift_count(node: ir.Op) -> int | None:
    """The constant by which it shifts right, as `>> 3` and `// 8` do."""
    last = node.args[-1]
    if not isinstance(last, ir.Const):
        return None
    if node.op == "int_floordiv" and last.value > 0 and last.value.bit_count() == 1:
        return last.value.bit_length() - 1
    return last.value if node.op == "int_shr" and last.value >= 0 else None


def is_shift(node: ir.Op) -> bool:
    return node.op == "int_shr" or shift_count(node) is not None


def mask_width(node: ir.Op) -> int | None:
    """How many low bits of its first operand it keeps at most, as `& 7` and `% 8` do."""
    last = node.args[-1]
    if not isinstance(last, ir.Const) or not 0 <= last.value < 1 << MAX_BITS:
        return None
    if node.op == "int_mod" and last.value.bit_count() == 1:
        return last.value.bit_length() - 1
    return last.value.bit_length() if node.op == "int_and" else None


def under_shift(node: ir.Op, demand: Demand) -> Demand:
    """What a right shift demands of the number that it shifts."""
    count = shift_count(node)
    if count is None or demand.need > HighBits.FLAG or demand.bits + count > MAX_BITS:
        return _WIDE
    return Demand(demand.bits + count, demand.need)


class Demands:
    def __init__(self, nodes: list[ir.Node]) -> None:
        self.assigned: defaultdict[ir.Var, list[ir.Value]] = defaultdict(list)
        self._found: dict[Thing, Demand] = {}
        pending: list[tuple[Thing, Demand]] = []
        for node in nodes:
            if isinstance(node, ir.Assign):
                self.assigned[node.var].append(node.args[0])
            elif not isinstance(node, ir.Op):
                # Looking at a variable in the debugger must not raise.
                pending += ((arg, Demand() if isinstance(node, ir.Trace) else _WHOLE) for arg in node.args)
        while pending:
            thing, demand = pending.pop()
            old = self[thing]
            if demand.bits > old.bits or demand.need > old.need:
                demand = self._found[thing] = Demand(max(demand.bits, old.bits), max(demand.need, old.need))
                pending += self._passed_on(thing, demand)

    def __getitem__(self, thing: Thing) -> Demand:
        return self._found.get(thing, UNUSED)

    def _passed_on(self, thing: Thing, demand: Demand) -> Iterator[tuple[Thing, Demand]]:
        if isinstance(thing, ir.Var):
            yield from ((value, demand) for value in self.assigned[thing])
        elif isinstance(thing, ir.Read):
            yield thing.var, demand
        elif isinstance(thing, ir.Op):
            yield from zip(thing.args, _of_operands(thing, demand))


def _of_operands(node: ir.Op, demand: Demand) -> tuple[Demand, ...]:
    op, first = node.op, node.args[0]
    if op in _MODULAR:
        return demand, demand
    if op == "select":
        return _WHOLE, demand, demand
    if op == "int_shl":
        return demand, _WHOLE
    if op == "int_wrap":
        return (Demand(min(demand.bits, WORD)),)
    if op == "cast" and node.type.is_int and isinstance(first, ir.Op) and first.op == "int_wrap":
        return (Demand(node.type.bits),)
    if op not in ir.ops.UNBOUNDED:
        return (_WHOLE,) * len(node.args)
    if (width := mask_width(node)) is not None:
        return (Demand(width if demand.need else min(width, demand.bits)),)
    if op == "int_and":
        is_constant = isinstance(node.args[1], ir.Const)
        return (demand if is_constant else Demand(demand.bits, min(demand.need, HighBits.FLAG)),) * 2
    if is_shift(node):
        return under_shift(node, demand), _WHOLE
    return _WIDE if op == "int_mod" else _WHOLE, _WHOLE
