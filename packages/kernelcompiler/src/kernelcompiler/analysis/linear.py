"""Integers as sums of multiples of other values, by which offsets can be compared."""

from typing import NamedTuple

from .. import ir

_MAX_DEPTH = 8


class Sum(NamedTuple):
    """Equal to the value, but for wrapping."""

    terms: frozenset[tuple[ir.Value, int]]
    constant: int

    def factor(self, value: ir.Value) -> int:
        return dict(self.terms).get(value, 0)


def sum_of(value: ir.Value) -> Sum:
    terms: dict[ir.Value, int] = {}
    constant = _collect(value, 1, terms, _MAX_DEPTH)
    return Sum(frozenset(term for term in terms.items() if term[1]), value.type.signed.wrap(constant))


def at_trip(
    rewriter: ir.Rewriter, offset: ir.Value, loop: ir.For, inside: set[ir.Node], counter: ir.Value
) -> ir.Value:
    """Emit, outside a loop, what an offset that is linear in its counter comes to for the given one."""
    if offset is loop:
        return counter
    if offset not in inside:
        return rewriter.value(offset)
    if not isinstance(offset, ir.Op):  # It cancels out of the sum.
        return ir.const(offset.type, 0)
    args = (at_trip(rewriter, arg, loop, inside, counter) for arg in offset.args)
    return next(args) if offset.op == "within" else rewriter.builder.op(offset.op, *args, type=offset.type)


def _collect(value: ir.Value, factor: int, terms: dict[ir.Value, int], depth: int) -> int:
    match value:
        case ir.Const(value=number):
            return factor * number
        case ir.Op(op="add" | "sub" as op, args=(a, b)) if depth:
            sign = 1 if op == "add" else -1
            return _collect(a, factor, terms, depth - 1) + _collect(b, sign * factor, terms, depth - 1)
        case ir.Op(op="mul", args=(a, ir.Const(value=number))) if depth:
            return _collect(a, factor * number, terms, depth - 1)
        case ir.Op(op="neg" | "within" as op, args=(a, *_)) if depth:
            return _collect(a, -factor if op == "neg" else factor, terms, depth - 1)
    terms[value] = terms.get(value, 0) + factor
    return 0
