"""Offsets as polynomials in the IR's own values, so that two which differ only in spelling compare equal.

An offset is *affine* in a value if it is a constant times that value, plus terms that are free of it.
Unlike `ranges`, this proves nothing about size. It needs no walk of the kernel, and no launch.
"""

from collections import Counter
from collections.abc import Callable, Container

from .. import ir
from .polynomials import RING, Atom, Polynomial, is_ring

_MAX_TERMS = _MAX_DEGREE = 24
_MAX_DEPTH = 8


class Offsets:
    """Equal polynomials of one type are equal values, since wrapping respects sums and products."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Polynomial] = {}
        self._atoms: dict[object, Atom] = {}
        self.values: dict[Atom, ir.Value] = {}
        """What each atom stands for."""

    def __getitem__(self, value: ir.Value) -> Polynomial:
        pending = [value]  # A chain of sums can be longer than Python's stack.
        while value not in self._known:
            if missing := [arg for arg in _operands(pending[-1]) if arg not in self._known]:
                pending += missing
            elif (top := pending.pop()) not in self._known:
                self._known[top] = self._expanded(top) or self._atom(top)
        return self._known[value]

    def identify(self, value: ir.Value, other: ir.Value) -> None:
        """Take a value that has not been asked about for another."""
        self._known[value] = self[other]

    def coefficients(self, offset: ir.Value) -> dict[ir.Value, int]:
        """Of the values that the offset is affine in."""
        terms = self[offset].terms
        counts = Counter(atom for monomial in terms for atom in monomial)
        return {self.values[atom]: terms[atom,] for atom in counts if counts[atom] == 1 and (atom,) in terms}

    def step(self, offset: ir.Value, loop: ir.For, inside: Container[ir.Node]) -> int:
        """What each trip adds to the offset, if that is a constant. Else 0. `inside` has the loop's nodes."""
        step = 0
        for monomial, factor in self[offset].terms.items():
            values = [self.values[atom] for atom in monomial]
            if len(values) == 1 and _is_counter(values[0], loop):
                step += factor
            elif not all(_is_invariant(value, loop, inside, _MAX_DEPTH) for value in values):
                return 0
        return step

    def emit(
        self,
        builder: ir.Builder,
        polynomial: Polynomial,
        mapped: Callable[[ir.Value], ir.Value] = lambda v: v,
    ) -> ir.Value:
        """As an I64. `mapped` gives what stands there for each atom's value."""
        total: ir.Value = ir.const(ir.I64, 0)
        for monomial, factor in polynomial.terms.items():
            term: ir.Value = ir.const(ir.I64, factor)
            for atom in monomial:
                term = builder.op("mul", builder.cast(mapped(self.values[atom]), ir.I64), term)
            total = builder.op("add", total, term)
        return total

    def _expanded(self, value: ir.Value) -> Polynomial | None:
        if isinstance(value, ir.Const):
            return Polynomial.of(value.type.signed.wrap(value.value))
        if not isinstance(value, ir.Op) or not (
            operands := [*map(self._known.__getitem__, _operands(value))]
        ):
            return None
        result = operands[0] if value.op == "within" else RING[value.op](*operands)
        return result.wrapped(value.type) if result.is_small(_MAX_TERMS, _MAX_DEGREE) else None

    def _atom(self, value: ir.Value) -> Polynomial:
        key = (value.kind, value.axis, value.type) if isinstance(value, ir.Id) else value
        atom = self._atoms.setdefault(key, Atom(value.type.min, value.type.max))
        self.values.setdefault(atom, value)
        return Polynomial.of(atom)


def at_trip(
    rewriter: ir.Rewriter, offset: ir.Value, loop: ir.For, inside: Container[ir.Node], counter: ir.Value
) -> ir.Value:
    """Emit, outside a loop, what an offset that has a `step` comes to for the given counter."""
    if offset is loop:
        return counter
    if offset not in inside:
        return rewriter.value(offset)
    if not isinstance(offset, ir.Op):  # It cancels out of the polynomial.
        return ir.const(offset.type, 0)
    args = (at_trip(rewriter, arg, loop, inside, counter) for arg in offset.args)
    return next(args) if offset.op == "within" else rewriter.builder.op(offset.op, *args, type=offset.type)


def _operands(value: ir.Value) -> tuple[ir.Value, ...]:
    if not isinstance(value, ir.Op):
        return ()
    return value.args if is_ring(value) else value.args[: value.op == "within"]


def _is_counter(value: ir.Value, loop: ir.For) -> bool:
    is_resized = isinstance(value, ir.Op) and value.op == "cast" and value.type in (ir.I32, ir.I64)
    return (value.args[0] if is_resized else value) is loop


def _is_invariant(value: ir.Value, loop: ir.For, inside: Container[ir.Node], depth: int) -> bool:
    if value not in inside:
        return value is not loop
    is_pure = isinstance(value, ir.Op) and depth > 0
    return is_pure and all(_is_invariant(arg, loop, inside, depth - 1) for arg in value.args)
