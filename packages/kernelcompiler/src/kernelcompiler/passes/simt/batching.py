"""Starting the loads of several trips together, in loops whose branches keep a compiler from doing that.

A neighbour list's trip loads an index, then what that leads to, and then branches on the distance. Alone, it
waits for memory twice.
"""

from ... import ir
from .state import SimtState
from .tuning import work

_FEW_TRIPS = 16
_MAX_WORK = 150
_MAX_WORDS = 24
"""The 32-bit registers in which a batch's values may wait for their trips."""


def batch_loads(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    loops = (node for node in ir.walk(kernel.body, closed=ir.Unlikely) if type(node) is ir.For)
    heads = {loop: head for loop in loops if (head := _head(loop, state.read_only))}
    return _Batcher(heads).kernel(kernel) if heads else kernel


def _branches(node: ir.Node) -> bool:
    """An exact quotient or root has a slow path of its own."""
    return isinstance(node, ir.If) or getattr(node, "op", None) in ("div", "sqrt")


def _head(loop: ir.For, read_only: frozenset[ir.Buffer]) -> ir.Block:
    """The part of a trip that is sure to run and depends on no other trip, if that is worth moving."""
    (start, stop), body = loop.args, loop.blocks[0]
    summary, inside = ir.summarise(body), set(ir.walk(body))
    effects = summary.effects
    if effects.repeats or effects.convergent or effects.stops or not summary.left <= inside:
        return []
    is_short = (
        isinstance(start, ir.Const) and isinstance(stop, ir.Const) and stop.value - start.value <= _FEW_TRIPS
    )
    if is_short or work(body) > _MAX_WORK or not any(map(_branches, inside)):
        return []
    head: dict[ir.Node, None] = {}
    for node in body:
        is_load = isinstance(node, ir.Load) and node.buffer in read_only
        is_free = is_load or (node.effects.pure and not _branches(node))
        if is_free and all(arg in head or arg not in inside for arg in node.args):
            head[node] = None
    loads = any(isinstance(node, ir.Load) for node in head)
    return [*head] if loads and _trips(loop, [*head]) > 1 else []


def _trips(loop: ir.For, head: ir.Block) -> int:
    early = set(head)
    rest = (node for node in ir.walk(loop.blocks[0]) if node not in early)
    kept = {arg for node in rest for arg in node.args if arg in early}
    words = sum(-(-value.type.size // 4) for value in kept if value.type is not ir.BOOL)
    return next((trips for trips in (4, 2) if trips * words <= _MAX_WORDS), 1)


class _Batcher(ir.Rewriter):
    def __init__(self, heads: dict[ir.For, ir.Block]) -> None:
        super().__init__()
        self.heads = heads

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.For) or node not in self.heads:
            return self.copy(node)
        builder, head, (start, stop) = self.builder, self.heads[node], self.values(node.args)
        trips, rest = _trips(node, head), [each for each in node.blocks[0] if each not in head]
        count = builder.cast(builder.op("sub", builder.op("max", stop, start), start), node.type.unsigned)
        batches = builder.cast(builder.op("shr", count, trips.bit_length() - 1), node.type)
        batch = builder.emit(ir.Rolled(ir.const(node.type, 0), batches, []))
        with builder.inside(batch.blocks[0]):
            first, started = builder.op("add", start, builder.op("mul", batch, trips)), []
            for trip in range(trips):
                self.mapped[node] = builder.op("add", first, trip)
                self.block(head)
                started.append({each: self.mapped[each] for each in (node, *head)})
            for values in started:
                self.mapped.update(values.items())
                self.block(rest)
        done = builder.op("add", start, builder.op("mul", batches, trips))
        remainder = self.mapped[node] = builder.emit(ir.Rolled(done, stop, []))
        with builder.inside(remainder.blocks[0]):
            self.block(node.blocks[0])
        return None
