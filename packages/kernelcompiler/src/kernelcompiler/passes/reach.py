"""Which other items come to a point that this item has come to, as far as their ids decide it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from .. import ir
from .uniformity import Level, Uniformity

_State: TypeAlias = tuple[ir.Value, dict[ir.Var, ir.Value]]
_PLACING_IDS = (ir.IdKind.GLOBAL, ir.IdKind.LOCAL, ir.IdKind.GROUP)


def raising_returns(kernel: ir.Kernel) -> set[ir.Node]:
    """The `Return`s that only end a block after a check that always fails."""
    blocks = [kernel.body, *(block for node in ir.walk(kernel.body) for block in node.blocks)]
    return {
        block[-1]
        for block in blocks
        if len(block) > 1 and isinstance(block[-1], ir.Return)
        if isinstance(block[-2], ir.Check) and block[-2].args[0] is ir.FALSE
    }


class Reach:
    """Runs the kernel up to `point` for an item whose ids are symbols, and which loads nothing."""

    def __init__(self, kernel: ir.Kernel, uniformity: Uniformity, point: ir.Node) -> None:
        self._kernel, self._uniformity, self._raising = kernel, uniformity, raising_returns(kernel)
        self._builder = ir.Builder()
        self.condition: ir.Value = ir.TRUE
        """If it holds, that item comes here in the same iteration, or fails. If not, it still may."""
        self.is_first_trip = False
        """Whether that iteration is the first of a loop that items leave one by one, and not the present."""
        self._variables: dict[ir.Var, ir.Value] = {}
        self._known: dict[ir.Node, ir.Value | None] = {}
        self._leaving: dict[ir.Node, list[_State]] = defaultdict(list)
        self._losses = 0
        """How many constructs the item could not be followed through."""
        self._follow(kernel.body, point)

    def emit(self, rewriter: ir.Rewriter, global_id: Sequence[ir.Value]) -> ir.Value:
        """Emit `condition` for the item with this id, while `rewriter` is at the point."""
        needed: set[ir.Node] = {self.condition}
        for node in reversed(self._builder.block):
            needed.update(node.args if node in needed else ())
        copy = ir.Rewriter(rewriter.builder)
        for node in (self.condition, *(arg for op in self._builder.block for arg in op.args)):
            if node in needed and isinstance(node, ir.Id) and node.axis < len(global_id):
                copy.mapped[node] = self._id(rewriter.builder, node, global_id[node.axis])
            elif isinstance(node, ir.For):
                copy.mapped[node] = rewriter.value(node)
        copy.block([node for node in self._builder.block if node in needed])
        return copy.value(self.condition)

    def _id(self, builder: ir.Builder, id: ir.Id, at: ir.Value) -> ir.Value:
        if id.kind is not ir.IdKind.GLOBAL:
            assert self._kernel.group is not None
            at = builder.op(
                "mod" if id.kind is ir.IdKind.LOCAL else "floordiv", at, self._kernel.group[id.axis]
            )
        return builder.cast(at, id.type)

    # The way that this item has come. What all items do alike along it, the other has done too, unless
    # the two are in different iterations.

    def _follow(self, block: ir.Block, point: ir.Node) -> None:
        for node in block:
            if node is point:
                return
            for k, nested in enumerate(node.blocks):
                if point in ir.walk(nested):
                    self._enter(node, k)
                    self._follow(nested, point)
                    return
            if node.blocks and not self.is_first_trip and self._exits(node) and not self._thins(node):
                self._forget(node)
            else:
                self._step(node)

    def _enter(self, node: ir.Node, k: int) -> None:
        builder = self._builder
        taken: ir.Value = ir.TRUE
        may_differ = self.is_first_trip or self._uniformity.diverges(node, Level.LAUNCH)
        if isinstance(node, ir.If) and may_differ:
            holds = self._value(node.args[0])
            taken = ir.FALSE if holds is None else builder.op("not", holds) if k else holds
        elif isinstance(node, ir.Loop | ir.For) and (may_differ or self._thins(node)):
            self.is_first_trip = True
            if isinstance(node, ir.For):
                start, stop = map(self._value, node.args)
                self._known[node] = start
                taken = builder.op("lt", start, stop) if start and stop else ir.FALSE
        elif isinstance(node, ir.Loop | ir.For):
            self._forget(node)
            if isinstance(node, ir.For):
                self._known[node] = node
        self.condition = builder.op("and", self.condition, taken)

    def _exits(self, construct: ir.Node) -> set[ir.Node]:
        inside = set(ir.walk([construct]))
        return {
            node
            for node in inside - self._raising
            if isinstance(node, ir.Return) or (isinstance(node, ir.Leave) and node.target not in inside)
        }

    def _thins(self, construct: ir.Node) -> bool:
        """Whether some of the items that enter it may jump out of it, and others not."""
        exits = self._exits(construct)
        return any(
            self._uniformity.diverges(node, Level.LAUNCH) and not exits.isdisjoint(ir.walk([node]))
            for node in ir.walk([construct])
            if node.blocks
        )

    def _forget(self, construct: ir.Node) -> None:
        liveness = self._uniformity.liveness
        for assigned in liveness.assigned[construct]:
            for var in liveness.variables(assigned):
                self._variables.pop(var, None)

    # Any way that the other item may go.

    def _value(self, value: ir.Value) -> ir.Value | None:
        if isinstance(value, ir.Id):
            return value if value.kind in _PLACING_IDS else None
        return value if ir.is_leaf(value) else self._known.get(value)

    def _step(self, node: ir.Node) -> None:
        if isinstance(node, ir.Op):
            self._known[node] = self._op(node)
        elif isinstance(node, ir.Read):
            self._known[node] = self._variables.get(node.var)
        elif isinstance(node, ir.Assign):
            self._variables.pop(node.var, None)
            if value := self._value(node.args[0]):
                self._variables[node.var] = value
        elif isinstance(node, ir.Leave | ir.Return) and node not in self._raising:
            if isinstance(node, ir.Leave):
                self._leaving[node.target].append((self.condition, dict(self._variables)))
            self.condition = ir.FALSE
        elif node.blocks:
            self._construct(node)

    def _op(self, node: ir.Op) -> ir.Value | None:
        if node.op == "within":  # The promise is for the items that get to it.
            return self._value(node.args[0])
        args = [value for arg in node.args if (value := self._value(arg))]
        # A copy of a computation in floats might be rounded otherwise.
        is_known = len(args) == len(node.args) and not node.type.is_float
        return self._builder.op(node.op, *args, type=node.type) if is_known else None

    def _construct(self, node: ir.Node) -> None:
        builder, entered, variables, losses = self._builder, self.condition, self._variables, self._losses
        ends: list[_State] = []
        if isinstance(node, ir.Scope):
            ends = [self._run(node.blocks[0], (entered, variables)), *self._leaving[node]]
        elif isinstance(node, ir.If) and (holds := self._value(node.args[0])):
            for block, taken in zip(node.blocks, (holds, builder.op("not", holds))):
                ends.append(self._run(block, (builder.op("and", entered, taken), variables)))
        else:
            self._losses += 1
        self._join(ends)
        if not self._exits(node):  # Whichever way the item went, it comes out.
            self.condition = entered
            if self._losses > losses:
                self._variables, self._losses = variables, losses
                self._forget(node)

    def _run(self, block: ir.Block, start: _State) -> _State:
        self.condition, self._variables = start[0], dict(start[1])
        for node in block:
            self._step(node)
        return self.condition, self._variables

    def _join(self, states: list[_State]) -> None:
        builder, states = self._builder, [state for state in states if state[0] is not ir.FALSE]
        self.condition, self._variables = states.pop() if states else (ir.FALSE, {})
        for condition, variables in states:
            self.condition = builder.op("or", self.condition, condition)
            self._variables = {
                var: builder.select(condition, variables[var], value)
                for var, value in self._variables.items()
                if var in variables
            }
