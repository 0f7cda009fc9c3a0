"""What can be said of a value that depends on memory, with no memory to look at."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ... import ir
from ...ir.fold import fold

_CHOOSING = ("min", "max", "and", "or")
_ARITHMETIC = ("add", "sub", "mul", "div", "fma", "neg", "cast")


class Unknown(NamedTuple):
    loads: frozenset[Any] = frozenset()
    """Those that it is sure to depend on."""
    copies: frozenset[Hashable] | None = frozenset()
    """The elements that it may be a mere copy of. None stands for any."""
    is_mask: bool = False
    """Whether it may be there to be 0 or 1: it is a bool or a byte."""
    may_vanish: bool = False
    """Whether it may be 0 by design, as a masked term is."""


Number: TypeAlias = ir.Const | Unknown
ANYTHING = Unknown(copies=None)


def unknown(number: Number) -> Unknown:
    if isinstance(number, Unknown):
        return number
    return Unknown(is_mask=number.value in (0, 1), may_vanish=number.value == 0)


def operate(node: ir.Op, args: Sequence[Number]) -> Number:
    known = [arg for arg in args if isinstance(arg, ir.Const)]
    if node.op == "select" and isinstance(args[0], ir.Const):
        return args[1 if args[0].value else 2]
    if len(known) == len(args):
        return fold(node.op, node.type, known) or Unknown()
    if node.op in ("within", "cast"):
        return args[0]
    if node.op == "mul" and known and not known[0].value:
        return known[0]
    result = _operate(node.op, *map(unknown, args))
    return result._replace(is_mask=True, may_vanish=True) if node.type is ir.BOOL else result


def _operate(op: str, *args: Unknown) -> Unknown:
    a, b, loads = args[0], args[-1], frozenset[Any]().union(*(arg.loads for arg in args))
    if op == "select":
        test, a, b = args
        return Unknown(
            test.loads | (a.loads & b.loads),
            _either(a, b),
            a.is_mask and b.is_mask,
            a.may_vanish or b.may_vanish,
        )
    if op == "mul" and a.is_mask != b.is_mask:
        mask, term = (a, b) if a.is_mask else (b, a)
        return Unknown(mask.loads, term.copies, may_vanish=True)
    if op in ("mul", "div", "neg"):
        return Unknown(loads, is_mask=a.is_mask and b.is_mask, may_vanish=a.may_vanish or b.may_vanish)
    if op in ("add", "sub", "xor"):
        kept = [x for x, other in ((a, b), (b, a))[: 1 if op == "sub" else 2] if other.may_vanish]
        return Unknown(
            loads, _either(*kept), op == "sub" and a.is_mask and b.is_mask, a.may_vanish and b.may_vanish
        )
    # A bool is loaded as a byte that is compared with 0.
    return Unknown(loads, _either(*args) if op in _CHOOSING or (op == "ne" and b.may_vanish) else frozenset())


def _either(*values: Unknown) -> frozenset[Hashable] | None:
    known = [value.copies for value in values if value.copies is not None]
    return frozenset[Hashable]().union(*known) if len(known) == len(values) else None


def totals_in(nodes: Sequence[ir.Node]) -> set[ir.Var]:
    """The variables that these nodes, in order, only ever compute from their own earlier values."""
    sources: dict[ir.Node, frozenset[ir.Var]] = {}
    assigned: dict[ir.Var, frozenset[ir.Var]] = {}
    for node in nodes:
        args = [sources.get(arg, frozenset()) for arg in node.args]
        if isinstance(node, ir.Read):
            sources[node] = assigned.get(node.var, frozenset()) | {node.var}
        elif isinstance(node, ir.Op) and node.op == "select":
            sources[node] = args[1] & args[2]
        elif isinstance(node, ir.Op) and node.op in _ARITHMETIC:
            sources[node] = frozenset[ir.Var]().union(*args)
        elif isinstance(node, ir.Assign):
            assigned[node.var] = assigned.get(node.var, args[0]) & args[0]
    return {var for var, earlier in assigned.items() if var in earlier}
