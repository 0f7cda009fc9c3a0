"""32-bit index arithmetic.

Sums, products and bitwise operations have the same low 32 bits whatever their width, so they need no proof.
Only where a whole value matters, as in a comparison or an offset, must it be proved to fit.
"""

import dataclasses
from collections import defaultdict
from typing import TypeVar

from .. import ir
from ..analysis.intervals import least
from ..analysis.polynomials import RING
from ..analysis.ranges import LIMIT, NOTHING, Assumptions, Polynomial, Proof, RangeAnalysis, both, cost, holds
from ..ir import I32, I64
from ..signature import Facts, Source, exact
from .division import at_least, exact_int
from .pipeline import Pass
from .simplify import DCE

_Reporter = TypeVar("_Reporter", bound=ir.Check | ir.Index | ir.Report)
_MODULAR = frozenset(("add", "sub", "mul", "neg", "and", "or", "xor", "not", "select"))
_WHOLE = frozenset(("floordiv", "mod", "min", "max", "abs", *ir.ops.COMPARISONS))


def narrow(kernel: ir.Kernel, facts: Facts, may_assume: bool = True) -> ir.Kernel:
    """Turn I64 arithmetic, ids, loops, variables, params and offsets into I32 where they are proved to fit.

    With `may_assume`, what holds for this launch counts too, and becomes guards of `facts`.
    Run it before `lockstep` and `lower_integers`. Params, extents and ids may come out as I32 or I64.
    """
    assumptions = Assumptions(facts, may_assume)
    widths = _Widths(kernel, assumptions)
    widths.run()
    widths.settle()
    result = _Narrower(widths).kernel(kernel)
    assumptions.add_guards()
    return result


NARROW = Pass("narrow", narrow, optional=True, cleanup=[DCE])


def _is_shift(node: ir.Op, op: str) -> bool:
    return node.op == op and isinstance(node.args[1], ir.Const) and 0 <= node.args[1].value < I32.bits


def _unwidened(value: ir.Value) -> ir.Value:
    is_cast = isinstance(value, ir.Op) and value.op == "cast" and value.type is I64
    return value.args[0] if is_cast and value.args[0].type is I32 else value


def _negates(node: ir.Node) -> bool:
    """Whether the least I32 can give a result that is no I32."""
    return isinstance(node, ir.Op) and node.op in ("floordiv", "abs")


def _whole_operands(node: ir.Node) -> tuple[ir.Value, ...]:
    """The I64 operands which, if they all fit, let the node work in I32."""
    if not node.args or node.args[0].type is not I64:
        return ()
    if isinstance(node, ir.Op):
        whole = node.op in _WHOLE or _is_shift(node, "shr") or (node.op == "cast" and node.type.is_float)
        return node.args if whole else ()
    if isinstance(node, ir.Index | ir.For):
        return node.args[:2]
    return node.args if isinstance(node, ir.Assign) else ()


class _Widths(RangeAnalysis):
    """Decides what is narrowed."""

    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        super().__init__(kernel, assumptions)
        self.narrowed: set[ir.Node | ir.Var | ir.Buffer] = set()
        self.axes: set[int] = {0, 1, 2}
        self._fitting: dict[ir.Node, list[tuple[ir.Value, Proof]]] = {}
        self._uniform: dict[ir.Node, bool] = {}

    def visit(self, node: ir.Node) -> None:
        if operands := _whole_operands(node):
            self._fitting[node] = [(operand, self._fits(node, operand)) for operand in operands]
            self._uniform[node] = isinstance(node, ir.Op) and all(
                self.form(operand).polynomial.is_uniform for operand in operands
            )

    def _fits(self, node: ir.Node, operand: ir.Value) -> Proof:
        # What was widened from 32 bits needs no margin.
        polynomial, needs, _ = self.form(operand)
        low, high = polynomial.interval()
        if I32.min + _negates(node) <= low and high <= I32.max:
            return needs
        if not holds(proof := self.fits(operand, -LIMIT, LIMIT)) and self.induction.mixes_int32:
            whole = self.fits(operand, I32.min + _negates(node), I32.max)
            return whole if whole is not None and not cost(whole) else proof
        return proof

    def settle(self) -> None:
        assumptions = self.assumptions
        for axis, extent in enumerate(self.kernel.extents):
            if not assumptions.insist(self.fits(extent, 0, LIMIT)):
                self.axes.remove(axis)
        self.narrowed.update(b for b in ir.buffers(self.kernel) if assumptions.insist(self._spans_little(b)))
        assignments: defaultdict[ir.Var, Proof] = defaultdict(frozenset)
        for node, ((_, proof), *_) in self._fitting.items():
            if isinstance(node, ir.Assign):
                assignments[node.var] = both(assignments[node.var], proof)
        self.narrowed.update(var for var, proof in assignments.items() if assumptions.accept(proof))
        # Work that is the same for all items is not worth a guard: its operands may be seeds.
        for node in sorted(self._fitting, key=self._uniform.__getitem__):
            rely = assumptions.implies if self._uniform[node] else assumptions.accept
            if not isinstance(node, ir.Assign) and rely(self._all_fit(node)):
                self.narrowed.add(node)

    def _all_fit(self, node: ir.Node) -> Proof:
        total: Proof = NOTHING
        for operand, proof in self._fitting[node]:
            if _negates(node) or not (isinstance(operand, ir.Read) and operand.var in self.narrowed):
                total = both(total, proof)
        return total

    def _spans_little(self, buffer: ir.Buffer) -> Proof:
        """A proof that every offset into the buffer fits."""
        if buffer.space is not ir.Space.GLOBAL:
            return NOTHING if buffer.length <= LIMIT else None
        if not buffer.geometry or not all(
            isinstance(v, ir.Param | ir.Const) for a in buffer.geometry for v in a
        ):
            return None
        span = Polynomial.of(0)
        for extent, stride in buffer.geometry:
            span += self.form(extent).polynomial * self._size(stride)
        if span.is_constant or len(span.atoms) == 1:
            return self.prove(-span + LIMIT)
        return self.assumptions.suppose(-span + LIMIT)

    def _size(self, stride: ir.Value) -> Polynomial:
        if isinstance(stride, ir.Const):
            return Polynomial.of(abs(stride.value))
        assert isinstance(stride, ir.Param)
        source = exact_int(stride.source)
        return Polynomial.of(
            self.assumptions.derived(0, -I64.min, exact("max", source, exact("sub", 0, source)))
        )

    def param_fits(self, param: ir.Param) -> bool:
        low, high = self.assumptions.interval(self.assumptions.atom(param))
        return -LIMIT <= low and high <= LIMIT


class _Narrower(ir.Rewriter):
    """Emits modular operations in both widths, and leaves the unused one to be removed."""

    def __init__(self, widths: _Widths) -> None:
        super().__init__()
        self.widths = widths
        self.whole: dict[ir.Value, ir.Value | None] = {}
        """The I32 values that old I64 ones are equal to."""
        self.lows: dict[ir.Value, ir.Value] = {}
        self.leaves: dict[Source | tuple[ir.IdKind, int], ir.Value] = {}
        self.sites: dict[tuple[ir.Site, tuple[ir.Type, ...]], ir.Site] = {}
        self.variables = {old: ir.Var(I32, old.name) for old in widths.narrowed if isinstance(old, ir.Var)}

    def kernel(self, kernel: ir.Kernel) -> ir.Kernel:
        self.block(kernel.body)
        extents = tuple(self._whole(extent) or extent for extent in kernel.extents)
        return dataclasses.replace(kernel, body=self.builder.block, extents=extents)

    def _whole(self, value: ir.Value) -> ir.Value | None:
        if value not in self.whole:
            self.whole[value] = self._leaf(value) if value.type is I64 else None
        return self.whole[value]

    def _leaf(self, value: ir.Value) -> ir.Value | None:
        if isinstance(value, ir.Const) and abs(value.value) <= LIMIT:
            return ir.const(I32, value.value)
        if isinstance(value, ir.Param) and self.widths.param_fits(value):
            return self.leaves.setdefault(value.source, ir.Param(I32, value.source))
        if isinstance(value, ir.Id):
            if value.axis in self.widths.axes or value.kind not in (ir.IdKind.GLOBAL, ir.IdKind.GROUP):
                return self.leaves.setdefault((value.kind, value.axis), ir.Id(value.kind, value.axis, I32))
        return None

    def value(self, value: ir.Value) -> ir.Value:
        whole = self._whole(value)
        return self.builder.cast(whole, I64) if whole else super().value(value)

    def low(self, value: ir.Value) -> ir.Value:
        if value.type is not I64:
            return self.value(value)
        return self._whole(value) or self.lows.get(value) or self.builder.cast(self.value(value), I32)

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.widths.narrowed:
            return self._narrow(node)
        if isinstance(node, ir.Op):
            return self._operation(node)
        if isinstance(node, ir.Read) and node.var in self.variables:
            self.whole[node] = self.builder.read(self.variables[node.var])
        elif isinstance(node, ir.Assign) and node.var in self.variables:
            self.builder.assign(self.variables[node.var], self.low(node.args[0]))
        elif isinstance(node, ir.Access) and node.buffer in self.widths.narrowed:
            return self.copy(node, (self.low(node.args[0]), *self.values(node.args[1:])))
        elif isinstance(node, ir.Check | ir.Report):
            return self._reporting(node, self.values(node.args))
        else:
            return self.copy(node)
        return None

    def _reporting(self, node: _Reporter, args: tuple[ir.Value, ...]) -> _Reporter:
        """A message's numbers need not be widened for the host."""
        count = len(args) - len(node.site.types)
        values = [_unwidened(value) for value in args[count:]]
        if (key := (node.site, tuple(value.type for value in values))) not in self.sites:
            self.sites[key] = dataclasses.replace(node.site, types=key[1])
        result = self.builder.emit(ir.clone(node, (*args[:count], *values)))
        result.site = self.sites[key]
        return result

    def _operation(self, node: ir.Op) -> ir.Node | None:
        first = node.args[0]
        if node.op == "cast" and first.type is I64 and node.type.is_int and node.type.bits <= I32.bits:
            return self.builder.cast(self.low(first), node.type)
        if node.type is I64:
            if node.op == "within":
                self.lows[node] = self.low(first)
            elif node.op in _MODULAR or _is_shift(node, "shl"):
                self.lows[node] = self.builder.op(node.op, *map(self.low, node.args))
        return self.copy(node)

    def _narrow(self, node: ir.Node) -> ir.Node | None:
        builder, count = self.builder, len(_whole_operands(node))
        args = [self.low(arg) for arg in node.args[:count]]
        if isinstance(node, ir.For):
            loop = self.mapped[node] = self.whole[node] = builder.emit(type(node)(args[0], args[1], []))
            with builder.inside(loop.blocks[0]):
                self.block(node.blocks[0])
            return None
        if isinstance(node, ir.Index):
            index = ir.Index(args[0], args[1], node.site, ())
            self.whole[node] = self._reporting(index, (*args, *self.values(node.args[2:])))
            return None
        assert isinstance(node, ir.Op)
        if node.op in ("floordiv", "mod"):
            lows = (min(least(arg), 1) for arg in node.args)
            args = [at_least(builder, arg, low) if low >= 0 else arg for arg, low in zip(args, lows)]
        result = builder.op(node.op, *args, type=node.type if node.op == "cast" else None)
        if node.type is not I64:
            return result
        self.whole[node] = result
        return None


def exact_ops(kernel: ir.Kernel, facts: Facts) -> set[ir.Op]:
    """The I32 sums and products in offsets that never overflow, for a live item.

    Drivers only see that such offsets are consecutive if they are told. It may add guards. Run it last.
    """
    assumptions = Assumptions(facts, allowed=True)
    analysis = _Overflows(kernel, assumptions)
    analysis.run()
    result = {node for node, proof in analysis.proofs.items() if assumptions.accept(proof)}
    assumptions.add_guards()
    return result


class _Overflows(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        super().__init__(kernel, assumptions)
        self.proofs: dict[ir.Op, Proof] = {}
        self.wanted: set[ir.Node] = set()
        for node in reversed(list(ir.walk(kernel.body))):
            if isinstance(node, ir.Access):
                self.wanted.add(node.args[0])
            elif node in self.wanted and isinstance(node, ir.Op):
                self.wanted.update(node.args)

    def visit(self, node: ir.Node) -> None:
        if node in self.wanted and isinstance(node, ir.Op) and node.type is I32:
            if node.op in ("add", "sub", "mul") or _is_shift(node, "shl"):
                (a, a_needs, _), (b, b_needs, _) = map(self.exact, node.args)
                result = RING[node.op](a, b)
                self.proofs[node] = both(self.between(result, I32.min, I32.max), a_needs | b_needs)
