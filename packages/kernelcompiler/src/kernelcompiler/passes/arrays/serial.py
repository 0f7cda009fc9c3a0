"""Making plain loops of the `Each`es that one thread or lane runs."""

from collections import Counter
from collections.abc import Collection

from ... import ir
from ...signature import Facts
from .accumulators import Step, find_steps

_RUN = 32
"""So many terms are added in turn. The error of a sum is then that of one run, whatever its length."""


def make_loops(
    kernel: ir.Kernel, facts: Facts, extremes: Collection[ir.Type] = (), fuses: bool = False
) -> ir.Kernel:
    """An `Extreme` stays if its type is one of `extremes`. With `fuses`, a sum of products uses `fma`."""
    return _Loops(facts, extremes, fuses).kernel(kernel)


def extreme(builder: ir.Builder, op: str, total: ir.Value, term: ir.Value) -> ir.Value:
    beats = builder.op("lt", *((term, total) if op == "min" else (total, term)))
    return builder.select(builder.op("ne", term, term), term, builder.select(beats, term, total))


def _adds_product(step: Step) -> bool:
    return (
        step.op == "add"
        and isinstance(step.term, ir.Op)
        and step.term.op == "mul"
        and step.term.type.is_float
    )


class _Loops(ir.Rewriter):
    def __init__(self, facts: Facts, extremes: Collection[ir.Type], fuses: bool) -> None:
        super().__init__()
        self.facts, self.extremes, self.fuses = facts, extremes, fuses
        self._products: dict[ir.Node, Step] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Extreme) and node.type not in self.extremes:
            return extreme(self.builder, node.op, *self.values(node.args))
        if step := self._products.get(node):
            return self.builder.op("fma", *self.values(step.term.args), self.value(step.nodes[0]))  # type: ignore[arg-type]
        if not isinstance(node, ir.Each):
            return self.copy(node)
        steps = find_steps(node).items()
        self._products.update(
            (step.nodes[1], step) for _, step in steps if self.fuses and _adds_product(step)
        )
        sums = Counter(each.var for each, step in steps if step.op == "add" and each.var.type.is_float)
        run = max(_RUN // max(sums.values(), default=1), 1)
        if sums and not self._is_at_most(node, run):
            self._in_runs(node, list(sums), run)
        else:
            self._loop(node, *self.values(node.args))
        return None

    def _is_at_most(self, loop: ir.Each, count: int) -> bool:
        if isinstance(stop := self.value(loop.args[1]), ir.Const):
            return stop.value <= count
        return loop.most is not None and not self.facts.at_least(loop.most, count + 1)

    def _loop(self, loop: ir.Each, first: ir.Value, count: ir.Value) -> None:
        plain = self.builder.emit(ir.For(loop.args[0], count, []))
        with self.builder.inside(plain.blocks[0]):
            self.mapped[loop] = self.builder.op("add", plain, first)
            self.block(loop.blocks[0])

    def _in_runs(self, loop: ir.Each, sums: list[ir.Var], run: int) -> None:
        """As in Kahan's summation, what rounding drops goes into the next run."""
        builder, (zero, count) = self.builder, self.values(loop.args)
        shift, first = run.bit_length() - 1, zero
        run = 1 << shift
        if not (ir.is_leaf(count) or ir.summarise(loop.blocks[0]).effects.repeats):
            # Lengths that the data decides are mostly short, and then they need only this.
            self._loop(loop, zero, builder.op("min", count, run))
            first = ir.const(count.type, 1)
        with builder.when(builder.op("lt", run, count) if first is not zero else ir.TRUE):
            totals = {var: ir.Var(var.type, "earlier") for var in sums}
            for total in totals.values():
                builder.assign(total, -0.0)
            runs = builder.emit(
                ir.For(first, builder.op("shr", builder.op("add", count, run - 1), shift), [])
            )
            with builder.inside(runs.blocks[0]):
                for var, total in totals.items():
                    rounded, lost = _two_sum(builder, builder.read(total), builder.read(var))
                    is_finite = builder.op("lt", builder.op("abs", lost), float("inf"))
                    builder.assign(total, rounded)
                    builder.assign(var, builder.select(is_finite, lost, ir.const(var.type, 0)))
                start = builder.op("mul", runs, run)
                self._loop(loop, start, builder.op("min", builder.op("sub", count, start), run))
            for var, total in totals.items():
                builder.assign(var, builder.op("add", builder.read(total), builder.read(var)))


def _two_sum(builder: ir.Builder, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The rounded sum and its error. Not with `add`, which fastmath and some drivers rearrange."""

    def less(x: ir.Value, y: ir.Value) -> ir.Value:
        return builder.op("fma", y, -1.0, x)

    rounded = builder.op("fma", a, 1.0, b)
    b_part = less(rounded, a)
    return rounded, builder.op("add", less(a, less(rounded, b_part)), less(b, b_part))
