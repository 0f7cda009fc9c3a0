"""Unrolling the loops over barriers that constants steer, such as a sorting network's halving strides."""

from ... import ir

_MAX_NODES = 2000


def unroll_constant_loops(kernel: ir.Kernel) -> ir.Kernel:
    """Compilers do this for one such loop, but not for one inside another."""
    nested = any(_waits(loop) and any(map(_waits, ir.walk(loop.blocks[0]))) for loop in ir.walk(kernel.body))
    return _BarrierLoopUnroller().kernel(kernel) if nested else kernel


def _waits(node: ir.Node) -> bool:
    return isinstance(node, ir.Loop) and ir.summarise([node]).effects.waits_for_group


class _BarrierLoopUnroller(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[ir.Var, ir.Const] = {}
        self.work = 0
        """The nodes visited since the outermost attempt began."""
        self.depth = 0

    def node(self, node: ir.Node) -> ir.Node | None:
        self.work += 1
        if isinstance(node, ir.Read) and node.var in self.known:
            return self.known[node.var]
        if isinstance(node, ir.Assign):
            self.known.pop(node.var, None)
            if isinstance(value := self.value(node.args[0]), ir.Const):
                self.known[node.var] = value
        if not node.blocks or (isinstance(node, ir.If) and isinstance(self.value(node.args[0]), ir.Const)):
            return self.copy(node)
        assigned = ir.summarise([node]).assigned
        lasting = {var: value for var, value in self.known.items() if var not in assigned}
        if len(lasting) == len(self.known) or not _waits(node) or not self._unroll(node):
            result = self.mapped[node] = self.builder.emit(ir.clone(node, self.values(node.args)))
            for old, new in zip(node.blocks, result.blocks):
                self.known = dict(lasting)
                with self.builder.inside(new):
                    self.block(old)
        self.known = lasting
        return None

    def _unroll(self, loop: ir.Node) -> bool:
        """Emit iterations until one is sure to be the last. False, with none emitted, if too many."""
        scope = self.mapped[loop] = ir.Scope([])
        self.work, self.depth = self.work if self.depth else 0, self.depth + 1
        with self.builder.inside(scope.blocks[0]) as block:
            while not ir.ends(block) and self.work < _MAX_NODES:
                self.block(loop.blocks[0])
        self.depth -= 1
        if finished := ir.ends(block) and self.work < _MAX_NODES:
            self.builder.emit(scope)
        return finished
