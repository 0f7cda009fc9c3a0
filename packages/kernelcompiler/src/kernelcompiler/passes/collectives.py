"""Spelling collectives with plain barriers, and dropping the barriers that order nothing."""

import math

from .. import ir
from .pipeline import Pass, run

_ZERO = ir.const(ir.I32, 0)


def linear_local_id(builder: ir.Builder, kernel: ir.Kernel) -> ir.Value:
    """The item's position in its group, x fastest, as an I32."""
    assert kernel.group is not None
    result: ir.Value = _ZERO
    for axis in reversed(range(3)):
        if kernel.group[axis] > 1:
            scaled = builder.op("mul", result, kernel.group[axis])
            result = builder.op("add", scaled, ir.Id(ir.IdKind.LOCAL, axis, ir.I32))
    return result


def sees_sub_groups(block: ir.Block) -> bool:
    """Whether the code can tell which sub-group an item is in."""
    nodes = list(ir.walk(block))
    kinds = {arg.kind for node in nodes for arg in node.args if isinstance(arg, ir.Id)}
    has_id = ir.IdKind.SUB_GROUP in kinds or ir.IdKind.LANE in kinds
    return has_id or any(node.effects.waits_for_sub_group for node in nodes)


def lower_fills(kernel: ir.Kernel) -> ir.Kernel:
    """After `lockstep`: turn each `Fill` into stores that the items share out, between two barriers."""
    return run([LOWER_FILLS], kernel)


class _FillLowerer(ir.Rewriter):
    def __init__(self, source: ir.Kernel) -> None:
        super().__init__()
        self.source = source
        self.filled: list[ir.Buffer] = []
        """The buffers that have been filled since the barrier that ends the block, with nothing between."""
        self.closing: ir.Node | None = None

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Fill):
            return self.copy(node)
        builder = self.builder
        values = self.values(node.args)
        if builder.block and builder.block[-1] is self.closing and node.buffer not in self.filled:
            builder.block.pop()  # Fills in a row share their barriers.
        else:
            self.filled = []
            builder.emit(ir.Barrier())
        self._stores(node.buffer, values)
        self.filled.append(node.buffer)
        self.closing = builder.emit(ir.Barrier())
        return None

    def _stores(self, buffer: ir.Buffer, values: tuple[ir.Value, ...]) -> None:
        assert self.source.group is not None
        builder, size = self.builder, math.prod(self.source.group)
        item = linear_local_id(builder, self.source)
        rounds, rest = divmod(buffer.length // len(values), size)

        def store(round: ir.Value) -> None:
            first = builder.op("mul", builder.op("add", builder.op("mul", round, size), item), len(values))
            for k, value in enumerate(values):
                builder.emit(ir.Store(buffer, builder.op("add", first, k), value))

        if rounds == 1:
            store(_ZERO)
        elif rounds:
            loop = builder.emit(ir.For(_ZERO, ir.const(ir.I32, rounds), []))
            with builder.inside(loop.blocks[0]):
                store(loop)
        if rest:
            with builder.when(builder.op("lt", item, rest)):
                store(ir.const(ir.I32, rounds))


def lower_counts(kernel: ir.Kernel) -> ir.Kernel:
    """After `lockstep`: turn each `Count` into an atomic add on 8 bytes of local memory, and one barrier."""
    return run([LOWER_COUNTS], kernel)


class _CountLowerer(ir.Rewriter):
    """Two running totals take turns, so that one is added to only after every item has read it."""

    def __init__(self, source: ir.Kernel) -> None:
        super().__init__()
        builder = self.builder
        self.totals = ir.Buffer("votes", ir.Space.LOCAL, ir.I32, 2, shape=(2,))
        self.turn, self.seen, self.seen_next = (ir.Var(ir.I32, name) for name in ("turn", "seen", "seen"))
        for var in (self.turn, self.seen, self.seen_next):
            builder.assign(var, 0)
        with builder.when(builder.op("eq", linear_local_id(builder, source), 0)):
            for offset in range(2):
                builder.emit(ir.Store(self.totals, ir.const(ir.I32, offset), _ZERO))
        builder.emit(ir.Barrier())

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Count):
            return self.copy(node)
        builder = self.builder
        turn, seen = builder.read(self.turn), builder.read(self.seen)
        with builder.when(self.value(node.args[0])):
            builder.emit(ir.Atomic("add", self.totals, turn, [ir.const(ir.I32, 1)], ir.I32))
        builder.emit(ir.Barrier())
        total = builder.emit(ir.Load(self.totals, turn, ir.I32))
        builder.assign(self.turn, builder.op("xor", turn, 1))
        builder.assign(self.seen, builder.read(self.seen_next))
        builder.assign(self.seen_next, total)
        return builder.op("sub", total, seen)


def drop_redundant_barriers(kernel: ir.Kernel) -> ir.Kernel:
    """Drop each `Barrier` that has no shared access between it and another, or an end of the kernel."""
    redundant = set(_redundant(kernel.body, is_body=True))
    for node in ir.walk(kernel.body):
        for block in node.blocks:
            redundant.update(_redundant(block, is_body=False))
    return _NodeDropper(redundant).kernel(kernel) if redundant else kernel


def _redundant(block: ir.Block, is_body: bool) -> list[ir.Node]:
    """`last` is a barrier with only private work since, which the next one can stand for."""
    redundant: list[ir.Node] = []
    if not any(isinstance(node, ir.Barrier) for node in block):
        return redundant
    is_synchronised, last = is_body, None
    for node in block:
        if isinstance(node, ir.Barrier) and is_synchronised:
            redundant.append(node)
        elif isinstance(node, ir.Barrier | ir.Count | ir.Fill):
            redundant += [last] if last else []
            is_synchronised, last = True, node if isinstance(node, ir.Barrier) else None
        elif not all(map(_is_private, ir.walk([node]))):
            is_synchronised, last = False, None
    return [*redundant, last] if last and is_body else redundant


def _is_private(node: ir.Node) -> bool:
    """Whether other items cannot tell that `node` has run, and the item is sure to go on."""
    if isinstance(node, ir.Load | ir.Store):
        return node.buffer.space is ir.Space.PRIVATE
    return node.effects.in_registers or (node.effects.nests and not node.effects.may_hang)


class _NodeDropper(ir.Rewriter):
    def __init__(self, dropped: set[ir.Node]) -> None:
        super().__init__()
        self.dropped = dropped

    def node(self, node: ir.Node) -> ir.Node | None:
        return None if node in self.dropped else self.copy(node)


def _holds(kind: type[ir.Node], kernel: ir.Kernel) -> bool:
    return any(isinstance(node, kind) for node in ir.walk(kernel.body))


DROP_BARRIERS = Pass("redundant-barriers", drop_redundant_barriers, optional=True)
LOWER_FILLS = Pass(
    "lower-fills",
    lambda kernel: _FillLowerer(kernel).kernel(kernel) if _holds(ir.Fill, kernel) else kernel,
    cleanup=[DROP_BARRIERS],
)
LOWER_COUNTS = Pass(
    "lower-counts",
    lambda kernel: _CountLowerer(kernel).kernel(kernel) if _holds(ir.Count, kernel) else kernel,
)
