"""Code that works out, ahead of a construct, what its integers are or between what they lie."""

from collections.abc import Container, Sequence
from typing import TypeAlias

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from .code import ONE, ZERO, fold

Span: TypeAlias = tuple[ir.Value, ir.Value]
"""The least and the greatest value, as I64."""

_MAX_DEPTH = 24


class Ahead:
    """It emits with `builder`, which stands before the nodes of `inside`. `extents` are a launch's."""

    def __init__(
        self, builder: ir.Builder, inside: Container[ir.Node], extents: Sequence[ir.Value] | None = None
    ) -> None:
        self.builder, self.inside, self.extents = builder, inside, extents
        self._values: dict[ir.Value, ir.Value | None] = {}
        self._spans: dict[ir.Value, Span | None] = {}

    def value(self, value: ir.Value) -> ir.Value | None:
        """None unless it is the same throughout."""
        if value not in self.inside:
            return None if isinstance(value, ir.Id) and self.extents else value
        if value not in self._values:
            self._values[value] = self._computed(value)
        return self._values[value]

    def _computed(self, node: ir.Value) -> ir.Value | None:
        if not isinstance(node, ir.Op | ir.Index) or any(arg.type.is_float for arg in node.args):
            return None
        builder, args = self.builder, list[ir.Value]()
        for arg in node.args[: 2 if isinstance(node, ir.Index) else None]:
            if (found := self.value(arg)) is None:
                return None
            args.append(found)
        if isinstance(node, ir.Index):  # The code inside still checks it.
            return builder.select(builder.op("lt", args[0], 0), builder.op("add", *args), args[0])
        assert isinstance(node, ir.Op)  # A promise may hold only where it stands.
        return args[0] if node.op == "within" else builder.apply(node.op, node.type, tuple(args))

    def span(self, value: ir.Value, depth: int = _MAX_DEPTH) -> Span | None:
        """Wherever the code gets to it. Sums and products of offsets are taken not to wrap."""
        if (steady := self.value(value)) is not None:
            return (self.builder.cast(steady, ir.I64),) * 2
        if value not in self._spans:
            self._spans[value] = self._span(value, depth - 1) if depth else None
        return self._spans[value]

    def _span(self, value: ir.Value, depth: int) -> Span | None:
        builder = self.builder
        if value.type is ir.BOOL:
            return ZERO, ONE
        if isinstance(value, ir.Id):
            is_global = value.kind is ir.IdKind.GLOBAL and self.extents
            return (ZERO, builder.op("sub", self.extents[value.axis], 1)) if is_global else None  # type: ignore[index]
        if isinstance(value, ir.Index):
            length = self.span(value.args[1], depth)
            return length and (ZERO, builder.op("sub", length[1], 1))
        op = "for" if isinstance(value, ir.For) else getattr(value, "op", "")
        if op not in ("for", "within", "select", "mod", "floordiv", "min", "max", "cast"):
            return None
        if op == "cast":
            source = value.args[0].type
            is_wider = source is ir.BOOL or (source.is_int and source.size < value.type.size)
            return self.span(value.args[0], depth) if is_wider and value.type.is_signed else None
        a, b = (self.span_of(arg, depth) for arg in value.args[-2:])
        if op == "mod" and b:
            return builder.op("min", builder.op("add", b[0], 1), 0), builder.op(
                "max", builder.op("sub", b[1], 1), 0
            )
        if not (a and b):
            return None
        if op == "floordiv":
            is_positive = isinstance(b[0], ir.Const) and b[0] is b[1] and b[0].value > 0
            return (builder.op(op, a[0], b[0]), builder.op(op, a[1], b[0])) if is_positive else None
        if op in ("for", "within"):
            return a[0], builder.op("sub", b[1], int(op == "for"))
        low, high = ("min", "max") if op == "select" else (op, op)
        return builder.op(low, a[0], b[0]), builder.op(high, a[1], b[1])

    def span_of(self, value: ir.Value, depth: int = _MAX_DEPTH) -> Span | None:
        """As `span`, but like terms cancel first."""
        if getattr(value, "op", "") == "within" and (promised := self.span(value, depth)):
            return promised
        offsets = Offsets()
        return self.span_of_terms(offsets[value], offsets, depth)

    def span_of_terms(self, polynomial: Polynomial, offsets: Offsets, depth: int = _MAX_DEPTH) -> Span | None:
        builder, low, high = self.builder, ZERO, ZERO
        for monomial, factor in polynomial.terms.items():
            term: Span = (ir.const(ir.I64, factor),) * 2
            for atom in monomial:
                if (found := self.span(offsets.values[atom], depth)) is None:
                    return None
                corners = [builder.op("mul", a, b) for a in dict.fromkeys(term) for b in dict.fromkeys(found)]
                term = fold(builder, "min", corners), fold(builder, "max", corners)
            low, high = builder.op("add", low, term[0]), builder.op("add", high, term[1])
        return low, high

    def trips(self, loop: ir.Node) -> Span | None:
        if not isinstance(loop, ir.For):
            return None
        offsets = Offsets()
        return self.span_of_terms(offsets[loop.args[1]] - offsets[loop.args[0]], offsets)

    def most_trips(self, loop: ir.Node) -> ir.Value | None:
        return self.builder.op("max", found[1], 0) if (found := self.trips(loop)) else None


def is_steady(value: ir.Value, inside: Container[ir.Node], has_ids: bool = False) -> bool:
    """Whether `Ahead.value` gives it."""
    return Ahead(ir.Builder(), inside, [ONE] if has_ids else None).value(value) is not None
