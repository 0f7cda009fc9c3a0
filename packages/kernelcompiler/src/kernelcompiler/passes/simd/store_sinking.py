"""Moving stores later: out of both arms of a branch, and next to the other stores to their buffer."""

from collections import Counter

from ... import ir
from ...analysis.offsets import Offsets
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout
from .speculation import prevents_restart

_MAX_DEPTH = 8
_MAX_WAITING = 64


def sink_stores(kernel: ir.Kernel) -> ir.Kernel:
    """Make one store of those that end both arms of a branch. That needs no masked store."""
    if not any(isinstance(node, ir.If) and all(map(_can_end, node.blocks)) for node in ir.walk(kernel.body)):
        return kernel
    return _Sinker().kernel(kernel)


def _last(block: ir.Block) -> ir.Node | None:
    """The last node that a store cannot be moved past."""
    return next((node for node in reversed(block) if not node.effects.in_registers), None)


def _can_end(block: ir.Block) -> bool:
    return isinstance(_last(block), ir.Store | ir.If)


class _Sinker(ir.Rewriter):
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


def cluster_stores(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    """Bring each buffer's stores together, to make whole vectors. In speculative code they pass checks."""

    def cluster(region: ir.Kernel, _: VectorLayout, is_speculative: bool) -> ir.Kernel:
        stores = Counter(node.buffer for node in ir.walk(region.body) if isinstance(node, ir.Store))
        most = stores.total() if is_speculative else max(stores.values(), default=0)
        return _Clusterer(region, is_speculative).kernel(region) if most > 1 else region

    return rewrite_regions(kernel, schedule, cluster)


class _Clusterer(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, is_speculative: bool) -> None:
        super().__init__()
        self.distinct, self.restartable = kernel.distinct, kernel.body if is_speculative else None
        self.offsets = Offsets()

    def block(self, block: ir.Block) -> None:
        order: ir.Block = []
        waiting: list[ir.Store] = []
        passes_checks = block is self.restartable
        later = {node.buffer: node for node in block if isinstance(node, ir.Store)}
        for node in block:
            is_check = isinstance(node, ir.Check | ir.Index)
            if waiting and not (passes_checks if is_check else self._can_pass(waiting, node)):
                order += _by_buffer(waiting)
                waiting, passes_checks = [], False
            if isinstance(node, ir.Store) and node.buffer.space is not ir.Space.PRIVATE:
                waiting.append(node)
                if all(later[store.buffer] in waiting for store in waiting) and not passes_checks:
                    order += _by_buffer(waiting)
                    waiting = []
            else:
                order.append(node)
                passes_checks &= not prevents_restart([node])
        super().block([*order, *_by_buffer(waiting)])

    def _can_pass(self, waiting: list[ir.Store], node: ir.Node) -> bool:
        if isinstance(node, ir.If):  # As in `out[i, k] = a[i, k] if wanted else 0`.
            inside = (inner for block in node.blocks for inner in block)
            return all(not isinstance(inner, ir.Store) and self._can_pass(waiting, inner) for inner in inside)
        if not isinstance(node, ir.Load | ir.Store):
            return node.effects.in_registers
        return len(waiting) < _MAX_WAITING and not any(self._may_conflict(store, node) for store in waiting)

    def _may_conflict(self, store: ir.Store, other: ir.Load | ir.Store) -> bool:
        if store.buffer is not other.buffer:
            return not self.distinct and store.buffer.space is other.buffer.space is ir.Space.GLOBAL
        if isinstance(other, ir.Store):  # They keep their order.
            return False
        gap = self.offsets[store.args[0]] - self.offsets[other.args[0]]
        size = max(store.type.size, other.type.size)
        return not gap.is_constant or abs(gap.constant) * store.buffer.element.size < size


def _by_buffer(stores: list[ir.Store]) -> list[ir.Store]:
    buffers = list(dict.fromkeys(store.buffer for store in stores))
    return sorted(stores, key=lambda store: buffers.index(store.buffer))
