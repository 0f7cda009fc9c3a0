"""`u = step(u)` carries an array round a loop by a copy into its own temporary. Here the two swap memory."""

from collections import Counter
from collections.abc import Collection

from kernelinterface import Capabilities

from ... import ir
from ...signature import Facts
from .memory import Path, paths
from .sizes import Sizes


def exchange_copies(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities) -> ir.Kernel:
    """For large copies from a dead temporary. No later `Allocate` may find the memory too small."""
    sizes, touches = Sizes(kernel.body, facts, capabilities), dict[ir.Buffer, list[Path]]()
    for path in paths(kernel.body):
        for buffer in path[-1][1].buffers_used:
            touches.setdefault(buffer, []).append(path)
    moves = {loop: move for loop in sizes.large if (move := _move(loop, touches))}
    counts = Counter(start.buffer for _, start in moves.values())
    whole = {
        b for b, n in counts.items() if n == sum(isinstance(path[-1][1], ir.Allocate) for path in touches[b])
    }
    is_roomy = lambda old, new: sizes.bounds.get(old) == sizes.bounds[new]  # noqa: E731
    moves = {
        loop: (old, start)
        for loop, (old, start) in moves.items()
        if start.buffer in whole or is_roomy(old, start.buffer)
    }
    return _Exchanger(moves).kernel(kernel) if moves else kernel


def _move(loop: ir.Node, touches: dict[ir.Buffer, list[Path]]) -> tuple[ir.Buffer, ir.Allocate] | None:
    """The source of such a copy, and the `Allocate` of its target."""
    match loop.blocks[0]:
        case [ir.Load(buffer=old) as load, ir.Store(buffer=new) as store] if store.args == (loop, load):
            if load.args != (loop,) or old is new or not (old.is_temporary and new.is_temporary):
                return None
        case _:
            return None
    (block, first), last = touches[old][0][-1], touches[old][-1]
    starts = isinstance(first, ir.Allocate) or old in getattr(first, "made", ())
    if (
        not starts
        or last[-1][1] is not load
        or not all(any(b is block for b, _ in path) for path in touches[old])
    ):
        return None
    if any(node.effects.repeats for _, node in last[len(touches[old][0]) - 1 : -2]):
        return None
    position = next(k for k, path in enumerate(touches[new]) if path[-1][1] is store)
    block, start = touches[new][position - 1][-1]
    is_whole = (
        position and isinstance(start, ir.Allocate) and start.args == loop.args[1:] and block is last[-2][0]
    )
    return (old, start) if is_whole else None  # type: ignore[return-value]


class _Exchanger(ir.Rewriter):
    def __init__(self, moves: dict[ir.Node, tuple[ir.Buffer, ir.Allocate]]) -> None:
        super().__init__()
        self.moves, self.starts = moves, {start for _, start in moves.values()}

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.moves:
            old, start = self.moves[node]
            return self.builder.emit(ir.Exchange((old, start.buffer), self.value(node.args[1]), start.most))
        return None if node in self.starts else self.copy(node)


def restore_copies(kernel: ir.Kernel, targets: Collection[ir.Buffer]) -> ir.Kernel:
    """For a loop that the device decides, whose launches must have the same arrays in every trip."""
    return _Restorer(targets).kernel(kernel)


class _Restorer(ir.Rewriter):
    def __init__(self, targets: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.targets = targets

    def node(self, node: ir.Node) -> ir.Node | None:
        if not (isinstance(node, ir.Exchange) and node.buffers[1] in self.targets):
            return self.copy(node)
        builder, (old, new), count = self.builder, node.buffers, self.value(node.args[0])
        builder.emit(ir.Allocate(new, count, node.most))
        with builder.inside((loop := builder.emit(ir.Each(count, [], node.most))).blocks[0]):
            builder.emit(ir.Store(new, loop, builder.emit(ir.Load(old, loop, old.element))))
        return None
