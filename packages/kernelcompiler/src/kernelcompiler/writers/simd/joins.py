"""Making one store of those that end both arms of a branch. It needs no mask, which many processors lack."""

from ... import ir

_MAX_DEPTH = 8


def join_stores(kernel: ir.Kernel) -> ir.Kernel:
    if not any(isinstance(node, ir.If) and all(map(_can_end, node.blocks)) for node in ir.walk(kernel.body)):
        return kernel
    return _Joiner().kernel(kernel)


def _last(block: ir.Block) -> ir.Node | None:
    """The last node that a store cannot be moved past."""
    return next((node for node in reversed(block) if not isinstance(node, ir.Op | ir.Read | ir.Assign)), None)


def _can_end(block: ir.Block) -> bool:
    return isinstance(_last(block), ir.Store | ir.If)


class _Joiner(ir.Rewriter):
    def node(self, node: ir.Node) -> ir.Node | None:
        branch = self.copy(node)
        if isinstance(branch, ir.If):
            inside = {inner for block in branch.blocks for inner in block}
            joined = []
            while pair := _pair(branch, inside):
                joined.append((pair[0], var := ir.Var(pair[0].type)))
                for block, store in zip(branch.blocks, pair):
                    block[block.index(store)] = ir.Assign(var, store.args[1])
            for store, var in reversed(joined):
                offset = self._outside(store.args[0], inside)
                self.builder.emit(ir.Store(store.buffer, offset, self.builder.read(var)))
        return branch

    def _outside(self, value: ir.Value, inside: set[ir.Node]) -> ir.Value:
        if value not in inside:
            return value
        return self.copy(value, tuple(self._outside(arg, inside) for arg in value.args))  # type: ignore[return-value]


def _pair(branch: ir.If, inside: set[ir.Node]) -> tuple[ir.Store, ir.Store] | None:
    a, b = map(_last, branch.blocks)
    if not (isinstance(a, ir.Store) and isinstance(b, ir.Store)):
        return None
    is_alike = a.buffer is b.buffer and a.type is b.type
    return (a, b) if is_alike and _equal(a.args[0], b.args[0], inside, _MAX_DEPTH) else None


def _equal(a: ir.Value, b: ir.Value, inside: set[ir.Node], depth: int) -> bool:
    """Whether both are the same operations on values from outside the branch, and promise nothing."""
    if a not in inside or b not in inside:
        return a is b
    if not (depth and isinstance(a, ir.Op) and isinstance(b, ir.Op)) or a.op == "within":
        return False
    return (a.op, a.type) == (b.op, b.type) and all(
        _equal(*pair, inside, depth - 1) for pair in zip(a.args, b.args)
    )
