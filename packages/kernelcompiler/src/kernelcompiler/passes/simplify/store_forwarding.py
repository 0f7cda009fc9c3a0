"""Store forwarding, and all else that one walk can do by carrying what is known forwards.

That is constant and copy propagation through variables, common subexpression elimination (CSE) of operations,
loads and checks, if-conversion of cheap branches, and full unrolling of short loops.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ... import ir
from ...analysis.float_intervals import FloatIntervals
from . import control_flow
from .available import AvailableElements
from .floats import adds_needless_zero, decide

# Unrolling may add this many nodes, and as many again for each that the kernel has.
_GROWTH, _GROWTH_PER_NODE = 16384, 4


def forward_stores(kernel: ir.Kernel) -> ir.Kernel:
    """It leaves dead code behind, and drops `Trace`s."""
    return _Forwarder(kernel).kernel(kernel)


class _Forwarder(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.summaries, self.memory = ir.Summaries(), AvailableElements(kernel.distinct)
        self.intervals = None if kernel.fastmath else FloatIntervals()
        self.known: dict[object, ir.Value | None] = {}
        """A variable's value, a condition's truth, or the result for a checked (index, length)."""
        self.trail: list[tuple[object, ir.Value | None]] = []
        self.targets: dict[ir.Node, ir.Scope | ir.Loop | ir.For] = {}
        self.last_in: dict[ir.Node, ir.Scope] = {}
        self.left: set[ir.Node] = set()
        self.only_values: dict[ir.Var, ir.Value | None] = {}
        self.used: set[ir.Node] = set()
        self.room = _GROWTH
        self._scan(kernel)
        self.handlers: dict[type, Callable[[Any], ir.Node | None]] = {
            ir.Op: self._op,
            ir.Read: lambda node: self._read(node.var),
            ir.Assign: lambda node: self._assign(node.var, self.value(node.args[0])),
            ir.Load: self._load,
            ir.Store: self._store,
            ir.Check: lambda node: self._check(node, self.values(node.args)),
            ir.Index: self._index,
            ir.If: self._if,
            ir.Scope: self._scope,
            ir.Loop: self._loop,
            ir.For: self._for,
            ir.Leave: self._leave,
            ir.Trace: lambda node: None,
            ir.Node: self._other,
        }

    def _scan(self, kernel: ir.Kernel) -> None:
        """Give equal ids one object, and find the variables that only ever get one constant or parameter."""
        ids: dict[object, ir.Id] = {}
        for node in ir.walk(kernel.body):
            self.room += _GROWTH_PER_NODE
            self.used.update(node.args)
            for arg in node.args:
                if isinstance(arg, ir.Id):
                    self.mapped[arg] = ids.setdefault((arg.kind, arg.axis, arg.type), arg)
            if isinstance(node, ir.Assign):
                value = node.args[0]
                is_only = ir.is_leaf(value) and self.only_values.get(node.var, value) is value
                self.only_values[node.var] = self.value(value) if is_only else None

    def node(self, node: ir.Node) -> ir.Node | None:
        handlers, kind = self.handlers, type(node)
        return (handlers.get(kind) or next(filter(None, map(handlers.get, kind.__mro__))))(node)

    def _other(self, node: ir.Node) -> ir.Node | None:
        if node.blocks:
            ir.refuse(node, "store forwarding")
        self.memory.forget(node.buffers_written)
        # An atomic whose result goes unused tells the item nothing about other items' writes.
        if node.effects.synchronises and (node in self.used or not isinstance(node, ir.Atomic)):
            self.memory.forget_shared()
        return self.copy(node)

    def value(self, value: ir.Value) -> ir.Value:
        value = self.mapped.get(value, value)
        return self.known.get(value) or value

    # Knowledge, which ends with the block that it was gained in.

    def _learn(self, key: object, value: ir.Value | None) -> None:
        self.trail.append((key, self.known.get(key)))
        self.known[key] = value

    def _learn_truth(self, condition: ir.Value, holds: bool) -> None:
        pending = [(condition, holds)]
        while pending:
            condition, holds = pending.pop()
            if isinstance(condition, ir.Const) or self.known.get(condition):
                continue
            self._learn(condition, ir.TRUE if holds else ir.FALSE)
            if isinstance(condition, ir.Op) and condition.op in ("not", "and" if holds else "or"):
                pending += ((arg, holds ^ (condition.op == "not")) for arg in condition.args)

    @contextlib.contextmanager
    def _inside(self, block: ir.Block) -> Iterator[ir.Block]:
        mark, memory, position = len(self.trail), self.memory, self.builder.position
        self.memory = memory.copy()
        with self.builder.inside(block):
            yield block
        self.memory, self.builder.position = memory, position
        while len(self.trail) > mark:
            key, self.known[key] = self.trail.pop()

    def _forget(self, summary: ir.Summary) -> None:
        for var in summary.assigned:
            self._learn(var, None)
        self.memory.forget(summary.written)
        if summary.effects.synchronises:
            self.memory.forget_shared()

    # Straight-line code

    def _op(self, node: ir.Op) -> ir.Value:
        args = self.values(node.args)
        if self.intervals and node.op in ir.ops.COMPARISONS and args[0].type.is_float:
            if simpler := decide(self.intervals, self.builder, node.op, *args):
                return self.known.get(simpler) or simpler
        for a, b in (args, args[::-1]) if node.op == "add" else ():
            if adds_needless_zero(a, b):
                return a
        return self.builder.op(node.op, *args, type=node.type)

    def _read(self, var: ir.Var) -> ir.Value:
        value = self.known.get(var) or self.only_values.get(var)
        if value is None:
            self._learn(var, value := self.builder.read(var))
        return value

    def _assign(self, var: ir.Var, value: ir.Value) -> None:
        if self.known.get(var) is not value:
            self.builder.assign(var, value)
            self._learn(var, value)

    def _load(self, node: ir.Load) -> ir.Value:
        offset = self.value(node.args[0])
        value = self.memory.recall(node.buffer, offset, node.type)
        if value is None:
            value = self.builder.emit(ir.Load(node.buffer, offset, node.type))
            self.memory.note_load(node.buffer, offset, value)
        return value

    def _store(self, node: ir.Store) -> None:
        offset, value = self.values(node.args)
        self.builder.emit(ir.Store(node.buffer, offset, value))
        self.memory.note_store(node.buffer, offset, value)

    def _check(self, node: ir.Node, args: tuple[ir.Value, ...]) -> None:
        if args[0] is not ir.TRUE:
            self.builder.emit(ir.clone(node, args))
            self._learn_truth(args[0], True)

    def _index(self, node: ir.Index) -> ir.Value:
        args = self.values(node.args)
        index, length = args[:2]
        if checked := self.known.get((index, length)):
            return checked
        if isinstance(index, ir.Const) and isinstance(length, ir.Const):
            if -length.value <= index.value < length.value:
                return ir.const(index.type, index.value % length.value)
        result: ir.Value = self.builder.emit(ir.clone(node, args))
        if isinstance(index, ir.Const) and index.value >= 0:
            result = index
        self._learn((index, length), result)
        self._learn((result, length), result)
        return result

    # Branches

    def _if(self, node: ir.If) -> None:
        builder, condition = self.builder, self.value(node.args[0])
        then, otherwise = node.blocks
        if isinstance(condition, ir.Const):
            self.block(then if condition.value else otherwise)
        elif ir.ends(then) or ir.ends(otherwise):
            # What follows a branch that jumps away need not be nested.
            holds = ir.ends(then)
            exit, _ = self._branch(then if holds else otherwise, condition, holds)
            self._emit_branches(condition if holds else builder.op("not", condition), exit, [])
            self._learn_truth(condition, not holds)
            self.block(otherwise if holds else then)
        else:
            self._joining_if(node, condition)

    def _branch(
        self, block: ir.Block, condition: ir.Value, holds: bool, watched: tuple[ir.Var, ...] = ()
    ) -> tuple[ir.Block, list[ir.Value | None]]:
        """The new block, and what is known at its end of the `watched` variables."""
        with self._inside([]) as result:
            self._learn_truth(condition, holds)
            self.block(block)
            return result, [self.known.get(var) for var in watched]

    def _joining_if(self, node: ir.If, condition: ir.Value) -> None:
        summary = self.summaries.of(node)
        variables = tuple(summary.assigned)
        then, if_true = self._branch(node.blocks[0], condition, True, variables)
        otherwise, if_false = self._branch(node.blocks[1], condition, False, variables)
        if control_flow.is_cheap_and_pure(then + otherwise):
            self._select(condition, then, otherwise)
            return
        if control_flow.are_alike(then, otherwise):
            self.block(then)
            return
        self._emit_branches(condition, then, otherwise)
        self._forget(summary)
        for var, a, b in zip(variables, if_true, if_false):
            if a is b:
                self._learn(var, a)

    def _emit_branches(self, condition: ir.Value, then: ir.Block, otherwise: ir.Block) -> None:
        builder = self.builder
        if not then and not otherwise:
            return
        if not then:
            condition, then, otherwise = builder.op("not", condition), otherwise, then
        *before, last = then[: len(then) - (len(then) > 1 and isinstance(then[-1], ir.Return))]
        only_raises = isinstance(last, ir.Check) and last.args[0] is ir.FALSE and not otherwise
        if only_raises and not isinstance(condition, ir.Rule) and control_flow.is_cheap_and_pure(before):
            self._speculate(before)
            builder.position = last.position
            self._check(last, (builder.op("not", condition), *self.values(last.args[1:])))
        else:
            builder.emit(ir.If(condition, then, otherwise))

    def _select(self, condition: ir.Value, then: ir.Block, otherwise: ir.Block) -> None:
        if_true, if_false = self._speculate(then), self._speculate(otherwise)
        values = {
            var: self.builder.select(
                condition, *(side.get(var) or self._read(var) for side in (if_true, if_false))
            )
            for var in if_true | if_false
        }
        for var, value in values.items():
            self._assign(var, value)

    def _speculate(self, pure: ir.Block) -> dict[ir.Var, ir.Value]:
        """Compute here what a new block does, and give its assignments instead of making them."""
        assigned: dict[ir.Var, ir.Value] = {}
        position = self.builder.position
        for node in pure:
            self.builder.position = node.position
            if isinstance(node, ir.Assign):
                assigned[node.var] = self.value(node.args[0])
            elif isinstance(node, ir.Read):
                self.mapped[node] = assigned.get(node.var) or self._read(node.var)
            else:
                self.mapped[node] = self.node(node)
        self.builder.position = position
        return assigned

    # Scopes and loops

    def _leave(self, node: ir.Leave) -> None:
        self.left.add(self.builder.emit(ir.Leave(self.targets[node.target])).target)

    def _scope(self, node: ir.Scope) -> None:
        body = control_flow.without_final_leaves(node.blocks[0], node)
        ends_in_loop = bool(body) and isinstance(body[-1], ir.Loop)
        if ends_in_loop:  # Leaving the loop comes to the same.
            self.last_in[body[-1]] = node
        if node not in self.summaries.of_nodes(body[: len(body) - ends_in_loop]).left:
            self.block(body)
        else:
            with self._leavable(node):
                self.block(body)

    @contextlib.contextmanager
    def _leavable(self, node: ir.Node) -> Iterator[None]:
        scope = self.targets[node] = ir.Scope([])
        with self._inside(scope.blocks[0]):
            yield
        if scope in self.left:
            self.builder.emit(scope)
        else:
            self.builder.block.extend(scope.blocks[0])
        self._forget(self.summaries.of(node))

    def _loop(self, node: ir.Loop | ir.For) -> None:
        self._forget(self.summaries.of(node))
        loop = self.builder.emit(ir.clone(node, self.values(node.args)))
        self.mapped[node] = self.targets[node] = self.targets[self.last_in.get(node, node)] = loop
        with self._inside(loop.blocks[0]):
            self.block(node.blocks[0])

    def _for(self, node: ir.For) -> None:
        start, stop = self.values(node.args)
        if not (isinstance(start, ir.Const) and isinstance(stop, ir.Const)):
            self._loop(node)
            return
        trips, summary = max(stop.value - start.value, 0), self.summaries.of(node)
        if trips * summary.size > self.room or not control_flow.is_worth_unrolling(
            node, trips, self.summaries
        ):
            self._loop(node)
            return
        self.room -= trips * summary.size
        with self._leavable(node) if node in summary.left else contextlib.nullcontext():
            for count in range(start.value, stop.value):
                self.mapped[node] = ir.const(node.type, count)
                self.block(node.blocks[0])
