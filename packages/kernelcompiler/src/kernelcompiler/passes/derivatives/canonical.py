"""The form in which code is differentiated.

- No jump is left but `if flag: leave`, at the end of the loop that it leaves.
- An `Each` carries only sums. A maximum has the derivative of its first largest term, or needs none.
- A loop or a rule reads no variable that it does not assign.
"""

import dataclasses
from collections.abc import Collection

from ... import ir
from ...analysis.liveness import Liveness
from ..arrays.accumulators import carries_only_accumulators, find_steps
from ..exits import ExitFlags
from .code import Copier, each, in_order, rewritten, rule_of, temporary
from .stabilisers import only_stabilises

_NO_TERM = ir.Site(IndexError)
"""Of an `Index` that cannot fail, and only shows its range."""
_NOWHERE = ir.const(ir.I64, ir.I64.max)


def canonical(block: ir.Block, level: int, is_forward: bool, kept: Collection[ir.Buffer]) -> ir.Block:
    """It keeps the order of the launches. The code around the block uses the `kept` temporaries."""
    block = rewritten(_Folds(block, level, kept), block)
    return block if is_forward else hoist_reads(structured(block))


def hoist_reads(block: ir.Block) -> ir.Block:
    return rewritten(_Reads(), block)


def structured(block: ir.Block) -> ir.Block:
    targets = [node.target for node in ir.walk(block) if isinstance(node, ir.Leave)]
    return rewritten(_Exits(targets), block) if targets else block


def exit_of(loop: ir.Node) -> ir.Node | None:
    """The branch that ends a loop's block, if it has one."""
    last = loop.blocks[0][-1:]
    is_exit = last and isinstance(last[0], ir.If) and ir.ends(then := last[0].blocks[0])
    return last[0] if is_exit and isinstance(then[-1], ir.Leave) else None


class _Exits(ExitFlags):
    def loop(self, node: ir.Node) -> ir.Node | None:
        builder, flags = self.builder, self.escapes(node.blocks[0])
        self.mapped[node] = loop = builder.emit(ir.clone(node, self.values(node.args)))
        with builder.inside(loop.blocks[0]):
            self.block(node.blocks[0])
            if flags and not ir.ends(builder.block):
                with builder.when(self.any_of(flags)):
                    builder.emit(ir.Leave(loop))  # type: ignore[arg-type]
        return loop


class _Reads(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.summaries, self.held = ir.Summaries(), dict[ir.Var, ir.Value]()

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Read) and node.var in self.held:
            return self.held[node.var]
        if not (node.blocks and (node.effects.repeats or rule_of(node))):
            return self.copy(node)
        summary, before = self.summaries.of(node), self.held
        reads = (each.var for each in ir.walk([node]) if isinstance(each, ir.Read))
        steady = [var for var in dict.fromkeys(reads) if var not in summary.assigned and var not in before]
        self.held = before | {var: self.builder.read(var) for var in steady}
        result = self.copy(node)
        self.held = before
        return result


class _Folds(ir.Rewriter):
    def __init__(self, block: ir.Block, level: int, kept: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.body, self.liveness, self.level, self.kept = block, Liveness(block), level, kept

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Each):
            return self.copy(node)
        lasting = set(self.liveness.variables(self.liveness.entering[node][0]))
        steps = [(n.var, step.op) for n, step in find_steps(node).items() if n.var in lasting]
        others = {var: op for var, op in steps if var.type.is_float and op != "add"}
        summary, own = ir.summarise([node]), _own_buffers(node)
        is_apart = carries_only_accumulators(node, self.liveness) and summary.left <= set(ir.walk([node]))
        can_repeat = summary.written <= own and not summary.effects.reports and len(steps) == 1
        if not is_apart or "mul" in others.values() or len(steps) > len(dict(steps)) and others:
            return in_order(self, node)
        if not others:
            return self.copy(node)
        first, *more = others
        if not more and only_stabilises(node, first, self.body, self.liveness, self.kept):
            self._detached(node, first)
        elif can_repeat:
            self._extreme(node, *others)
        else:
            self._split(node, others)
        return None

    def _detached(self, node: ir.Each, var: ir.Var) -> None:
        builder, outer = self.builder, self.variable(var)
        self.mapped[var] = best = dataclasses.replace(var)  # Then it is not active.
        builder.assign(best, builder.read(outer))
        self.copy(node)
        self.mapped[var] = outer
        builder.assign(outer, builder.emit(ir.Follows(self.level, builder.read(best), ir.const(var.type, 0))))

    def _split(self, node: ir.Each, ops: dict[ir.Var, str]) -> None:
        """The loop stores the terms of these, and each gets a loop of its own."""
        builder, count = self.builder, self.value(node.args[1])
        stores = {var: temporary("<terms>", var.type) for var in ops}
        builder.block += (ir.Allocate(terms, count, node.most) for terms in stores.values())
        loop = self.copy(node)
        assert isinstance(loop, ir.Each)
        for var, terms in stores.items():
            trip, term = _trip(loop, self.variable(var))
            loop.blocks[0][:] = *trip, ir.Store(terms, loop, term)
            with each(own := ir.Builder(), count, node.most) as at:
                term = own.emit(ir.Load(terms, at, var.type))
                own.assign(var, ir.folded(own, ops[var], own.read(var), term))
            self._extreme(at, var)  # type: ignore[arg-type]

    def _extreme(self, node: ir.Each, var: ir.Var) -> None:
        """One loop finds it, and a second the first term that equals it. That trip gives the derivative."""
        builder, count, outer = self.builder, self.value(node.args[1]), self.variable(var)
        start = builder.read(outer)
        self.mapped[var] = best = dataclasses.replace(var)  # Then it is not active.
        builder.assign(best, start)
        with builder.inside([]) as code:
            loop = self.copy(node)
        assert isinstance(loop, ir.Each)
        self.mapped[var] = outer
        trip, term = _trip(loop, best)
        terms = None
        loaded = term.args[0] if isinstance(term, ir.Op) and term.op == "cast" else term
        if not isinstance(loaded, ir.Load):  # Computed again, it might be rounded otherwise.
            builder.emit(ir.Allocate(terms := temporary("<terms>", var.type), count, loop.most))
            loop.blocks[0].append(ir.Store(terms, loop, term))
        builder.block += code
        found, first, chosen = builder.read(best), ir.Var(ir.I64, "first"), ir.Var(var.type, "chosen")

        def is_found(value: ir.Value) -> ir.Value:
            return builder.op("or", builder.op("eq", value, found), builder.op("ne", value, value))

        def again(at: ir.Value) -> ir.Value:
            copier = Copier(trip, _own_buffers(loop), builder)
            copier.mapped[loop] = at
            copier.block(trip)
            return copier.value(term)

        builder.assign(first, builder.select(is_found(start), ir.const(ir.I64, -1), _NOWHERE))
        with each(builder, count, loop.most) as at:
            value = builder.emit(ir.Load(terms, at, var.type)) if terms else again(at)
            place = builder.select(is_found(value), at, _NOWHERE)
            builder.assign(first, builder.op("min", builder.read(first), place))
        place = builder.read(first)
        builder.assign(chosen, start)
        with builder.when(builder.op("and", builder.op("le", 0, place), builder.op("lt", place, count))):
            builder.assign(chosen, again(builder.emit(ir.Index(place, count, _NO_TERM, ()))))
        builder.assign(outer, builder.emit(ir.Follows(self.level, found, builder.read(chosen))))


def _trip(loop: ir.Each, var: ir.Var) -> tuple[ir.Block, ir.Value]:
    """A loop's block without the step of an accumulator, and that step's term."""
    ((assign, step),) = (pair for pair in find_steps(loop).items() if pair[0].var is var)
    return [node for node in loop.blocks[0] if node not in (assign, *step.nodes)], step.term


def _own_buffers(loop: ir.Node) -> set[ir.Buffer]:
    return {node.buffer for node in ir.walk([loop]) if isinstance(node, ir.Allocate | ir.Renew)}
