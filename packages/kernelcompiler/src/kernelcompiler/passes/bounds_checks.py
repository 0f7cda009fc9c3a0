"""Bounds-check elimination, and whatever else the ranges of integers settle: overflow tests and signs."""

import itertools
from typing import NamedTuple

from .. import ir
from ..analysis.ranges import Assumptions, Polynomial, Proof, RangeAnalysis, both, holds, source_of
from ..signature import Facts, Source, exact
from .division import at_least, host_value

_IMMENSE = 1 << 52
_MAX_COMPARED = 32


def eliminate_checks(kernel: ir.Kernel, facts: Facts, may_assume: bool) -> ir.Kernel:
    """Remove the checks, and decide the comparisons, whose outcome the ranges of integers settle.

    With `may_assume`, what holds for this launch counts too, and becomes guards of `facts`.
    Run it on simplified code, before `lockstep`, and simplify afterwards: it leaves dead code.
    """
    kernel = _pin(kernel, facts)
    assumptions = Assumptions(facts, may_assume)
    prover = _CheckProver(kernel, assumptions)
    prover.run()
    result = _Remover(prover).kernel(kernel)
    assumptions.add_guards()
    return result


def _pin(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Params that the kernel is specialised on anyway become constants."""
    rewriter = ir.Rewriter()
    for param in ir.params(kernel):
        if facts.is_pinned(param.source):
            rewriter.mapped[param] = ir.const(param.type, facts.peek(param.source))
    return rewriter.kernel(kernel) if rewriter.mapped else kernel


class _DivisionProofs(NamedTuple):
    natural: Proof
    """That the dividend is not negative."""
    positive: Proof
    """That the divisor is positive."""
    smaller: Proof
    """That the dividend is below the divisor, and not negative."""
    costly: bool
    """Whether it is worth a guard to make it cheaper."""
    divisor: Source | None
    """How the host can compute a divisor that the kernel computes from params."""
    above: Proof
    """That the dividend is no less than the negated divisor."""
    below: list[Proof]
    """That it is below once, twice and three times the divisor, as a periodic index is."""


class _CheckProver(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        super().__init__(kernel, assumptions)
        self.checks: dict[ir.Node, Proof] = {}
        self.divisions: dict[ir.Node, _DivisionProofs] = {}
        self.equals: dict[ir.Node, list[tuple[ir.Value, Proof]]] = {}
        """Simpler values that a node may be equal to."""
        self.factors: dict[ir.Node, tuple[ir.Value, Source, Proof]] = {}
        """Of a `mul_fits`: one operand, how the host computes the other, and that the other is positive."""
        self.lengths: dict[ir.Node, Polynomial] = {}
        """Of each `Index`, if the host knows it."""

    def visit(self, node: ir.Node) -> None:
        if isinstance(node, ir.Check):
            self.checks[node] = self.decide(node.args[0], True)
        elif isinstance(node, ir.Index) and isinstance(node.args[1], ir.Param | ir.Const):
            self.lengths[node] = self.form(node.args[1]).polynomial
        elif isinstance(node, ir.Op) and node.op == "select" and node.type.is_int:
            # A Python int and an int32 that meet have the same sums until the int32's wrap.
            a, b = map(self.form, node.args[1:])
            self.equals[node] = [(node.args[1], a.needs | b.needs)] * (a.polynomial == b.polynomial)
        elif isinstance(node, ir.Op) and node.args[0].type.is_int:
            if node.op in ("floordiv", "mod"):
                self.divisions[node] = self._division(*node.args)
            elif node.op == "mul_fits":
                for value, factor in (node.args, node.args[::-1]):
                    size = self.form(factor).polynomial
                    if size.is_uniform and not size.is_constant:
                        source = exact("min", exact("max", source_of(size), 1), ir.I64.max)
                        self.factors[node] = value, source, self.fits(factor, 1, ir.I64.max)
            elif node.op in ir.ops.COMPARISONS or node.op in ("min", "max"):
                with self.briefly():
                    self.equals[node] = self._outcomes(node)

    def _outcomes(self, node: ir.Op) -> list[tuple[ir.Value, Proof]]:
        if node.op in ir.ops.COMPARISONS:
            return [(truth, self.decide(node, truth.value)) for truth in (ir.TRUE, ir.FALSE)]
        a, b = node.args if node.op == "min" else node.args[::-1]
        return [(node.args[0], self._ordered(a, b)), (node.args[1], self._ordered(b, a))]

    def _ordered(self, small: ir.Value, large: ir.Value, gap: int = 0) -> Proof:
        a, b = self.exact(small), self.exact(large)
        return both(self.prove(b.polynomial - a.polynomial - gap), a.needs | b.needs)

    def _division(self, a: ir.Value, b: ir.Value) -> _DivisionProofs:
        natural, positive = self.fits(a, 0, a.type.max), self.fits(b, 1, b.type.max)
        divisor, source = self.form(b).polynomial, None
        shifts = isinstance(b, ir.Const) and b.value.bit_count() == 1
        costly = not shifts and not (divisor.is_uniform and self.form(a).polynomial.is_uniform)
        if costly and divisor.is_uniform and not divisor.is_constant and not host_value(b):
            # Clamped, because the host also computes it for launches that never get here.
            source = exact("min", exact("max", source_of(divisor), 1), min(b.type.max, ir.I64.max))
            positive = both(positive, self.fits(b, 1, min(b.type.max, ir.I64.max)))
        smaller = both(natural, self._ordered(a, b, 1)) if holds(natural) else None
        above, below = None, []
        if costly and divisor.is_uniform and holds(positive) and a.type.is_signed:
            with self.briefly():
                x, y = self.exact(a), self.exact(b)
                above = both(self.prove(x.polynomial + y.polynomial), x.needs | y.needs)
                below = [self.prove(y.polynomial * k - x.polynomial - 1) for k in (1, 2, 3) if holds(above)]
        return _DivisionProofs(natural, positive, smaller, costly, source, both(above, positive), below)


class _Remover(ir.Rewriter):
    def __init__(self, prover: _CheckProver) -> None:
        super().__init__()
        self.prover, self.assumptions = prover, prover.assumptions
        self.params: dict[tuple[ir.Type, Source], ir.Param] = {}
        self.checked: dict[tuple[ir.Value, Polynomial], ir.Value] = {}
        """The result for each index and length that have been checked on the way here."""
        # Checks are worth guards, so they go first. The rest mostly makes do with what those imply.
        insist = self.assumptions.insist
        self.inside = {node for node, proofs in prover.indices.items() if insist(proofs.inside)}
        self.from_end = {node for node, proofs in prover.indices.items() if insist(proofs.from_end)}
        self.passing = {node for node, proof in prover.checks.items() if insist(proof)}

    def block(self, block: ir.Block) -> None:
        count = len(self.checked)
        super().block(block)
        while len(self.checked) > count:
            self.checked.popitem()

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.passing:
            return None
        if isinstance(node, ir.Index) and node in self.prover.indices:
            return self._index(node)
        if isinstance(node, ir.Op):
            if self.assumptions.accept(self.prover.overflow_tests.get(node)):
                return ir.TRUE
            if (factor := self.prover.factors.get(node)) and self.assumptions.accept(factor[2]):
                return self._product_fits(self.value(factor[0]), factor[1])
            # A test against an immense number guards code that hardly any launch needs.
            is_remote = any(isinstance(arg, ir.Const) and abs(arg.value) >= _IMMENSE for arg in node.args)
            for simpler, proof in self.prover.equals.get(node, ()):
                if (self.assumptions.accept if is_remote else self.assumptions.implies)(proof):
                    return self.value(simpler)
            if node in self.prover.divisions:
                return self._divide(node, self.prover.divisions[node])
        return self.copy(node)

    def _param(self, type: ir.Type, source: Source) -> ir.Param:
        return self.params.setdefault((type, source), ir.Param(type, source))

    def _product_fits(self, value: ir.Value, factor: Source) -> ir.Value:
        """Against limits that the host works out, since vector units lack the high half of a product."""
        ends = exact("add", exact("sub", factor, 1), ir.I64.min), ir.I64.max
        low, high = (self._param(ir.I64, exact("floordiv", end, factor)) for end in ends)
        return self.builder.op("and", self.builder.op("le", low, value), self.builder.op("le", value, high))

    def _index(self, node: ir.Index) -> ir.Node | None:
        index, length, *values = self.values(node.args)
        if node in self.from_end:
            return self.builder.op("add", index, length)
        if node in self.inside:
            return index
        builder, proofs, size = self.builder, self.prover.indices[node], self.prover.lengths.get(node)
        if size is not None and (earlier := self._as_earlier(index, size)):
            return earlier
        if self.assumptions.accept(proofs.either):
            wrapped = builder.select(builder.op("lt", index, 0), builder.op("add", index, length), index)
            result = at_least(builder, wrapped, 0)
        elif self.assumptions.accept(proofs.not_negative):
            builder.emit(ir.Check(builder.op("lt", index, length), node.site, values))
            result = index
        else:
            result = builder.emit(ir.clone(node, (index, length, *values)))
        if size is not None:
            self.checked[index, size] = result
        return result

    def _as_earlier(self, index: ir.Value, size: Polynomial) -> ir.Value | None:
        """Arrays that share an index mostly have one length, and then one check serves them all."""
        suppose = self.assumptions.suppose
        for (other, length), result in itertools.islice(reversed(self.checked.items()), _MAX_COMPARED):
            if other is index and not (gap := length - size).is_constant:
                if holds(equal := both(suppose(gap), suppose(-gap))) and self.assumptions.accept(equal):
                    return result
        return None

    def _divide(self, node: ir.Op, division: _DivisionProofs) -> ir.Value:
        a, b = self.values(node.args)
        if self.assumptions.implies(division.smaller):
            return a if node.op == "mod" else ir.const(node.type, 0)
        for count, below in enumerate(division.below if node.op == "mod" else ()):
            if self.assumptions.accept(both(division.above, below)):
                return self._wrap(a, b, count, self.assumptions.accept(division.natural))
        rely = self.assumptions.accept if division.costly else self.assumptions.implies
        if rely(division.natural):
            a = at_least(self.builder, a, 0)
        if rely(division.positive):
            if division.divisor:
                b = self._param(b.type, division.divisor)
            b = at_least(self.builder, b, 1)
        return self.builder.op(node.op, a, b)

    def _wrap(self, a: ir.Value, b: ir.Value, count: int, is_natural: bool) -> ir.Value:
        builder = self.builder
        for _ in range(count):
            a = builder.select(builder.op("lt", a, b), a, builder.op("sub", a, b))
        if not is_natural:
            a = builder.select(builder.op("lt", a, 0), builder.op("add", a, b), a)
        return at_least(builder, a, 0)
