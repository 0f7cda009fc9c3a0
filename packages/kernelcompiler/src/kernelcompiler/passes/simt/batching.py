"""Keeping a loop's checks from holding up its loads.

No load can start before the branch on a check ahead of it. So a loop that only reads runs a few iterations at
a time with no branch: a check that fails just turns off the loads after it. Such a batch is then undone, and
the original loop, which also runs the iterations that are left over, fails as it should.
"""

from ... import ir

_BATCH = 4
_MAX_NODES = 80


def batch_checked_loops(kernel: ir.Kernel) -> ir.Kernel:
    """Run it after `branch_on_checks`, and before `write_reports`."""
    is_worth_it = any(map(_is_worth_batching, ir.walk(kernel.body)))
    return _Batcher(kernel.inbounds).kernel(kernel) if is_worth_it else kernel


def _is_check(node: ir.Node) -> bool:
    if not isinstance(node, ir.If) or node.blocks[1] or not ir.ends(node.blocks[0]):
        return False
    return any(isinstance(step, ir.Report) and step.site.error for step in node.blocks[0])


def _is_worth_batching(node: ir.Node) -> bool:
    if not isinstance(node, ir.For) or len(body := node.blocks[0]) > _MAX_NODES:
        return False
    rest = [step for step in body if not _is_check(step)]
    only_reads = all(step.effects.in_registers or isinstance(step, ir.Load) for step in rest)
    return only_reads and len(rest) < len(body) and any(isinstance(step, ir.Load) for step in rest)


class _Batcher(ir.Rewriter):
    def __init__(self, inbounds: bool) -> None:
        super().__init__()
        self.inbounds = inbounds

    def node(self, node: ir.Node) -> ir.Node | None:
        if not _is_worth_batching(node):
            return self.copy(node)
        builder, (start, stop) = self.builder, self.values(node.args)
        reached = ir.Var(start.type, "reached")
        builder.assign(reached, start)
        batches = builder.emit(ir.Loop([]))
        with builder.inside(batches.blocks[0]):
            first = builder.read(reached)
            left = builder.cast(builder.op("sub", stop, first), start.type.unsigned)
            with builder.when(
                builder.op("or", builder.op("le", stop, first), builder.op("lt", left, _BATCH))
            ):
                builder.emit(ir.Leave(batches))
            self._batch(node, first, batches)
            builder.assign(reached, builder.op("add", first, _BATCH))
        rest = self.mapped[node] = builder.emit(ir.Rolled(builder.read(reached), stop, []))
        with builder.inside(rest.blocks[0]):
            self.block(node.blocks[0])
        return None

    def _batch(self, loop: ir.Node, first: ir.Value, batches: ir.Loop) -> None:
        builder, body = self.builder, loop.blocks[0]
        saved = {node.var: builder.read(node.var) for node in body if isinstance(node, ir.Assign)}
        # With no index checks, any load may rely on the checks of earlier iterations.
        carried: set[ir.Node] = set(body if self.inbounds else ())
        for node in body:
            if (isinstance(node, ir.Read) and node.var in saved) or not carried.isdisjoint(node.args):
                carried.add(node)
        passed: ir.Value = ir.TRUE
        for step in range(_BATCH):
            self.mapped[loop] = builder.op("add", first, step)
            passed = builder.op("and", passed, self._iteration(body, carried, passed))
        with builder.when(builder.op("not", passed), ir.Unlikely):
            for var, value in saved.items():
                builder.assign(var, value)
            builder.emit(ir.Leave(batches))

    def _iteration(self, body: ir.Block, carried: set[ir.Node], earlier: ir.Value) -> ir.Value:
        """Whether its checks passed. What is `carried` in is only sound if the earlier ones did."""
        builder = self.builder
        passed: ir.Value = ir.TRUE
        for node in body:
            if node in carried and isinstance(node, ir.Load | ir.If):
                passed = builder.op("and", passed, earlier)
            if isinstance(node, ir.If):
                passed = builder.op("and", passed, builder.op("not", self.value(node.args[0])))
            elif isinstance(node, ir.Load):
                loaded = ir.Var(node.type, "loaded")
                builder.assign(loaded, 0)
                with builder.when(passed):
                    builder.assign(loaded, builder.emit(ir.clone(node, self.values(node.args))))
                self.mapped[node] = builder.read(loaded)
            else:
                self.block([node])
        return passed
