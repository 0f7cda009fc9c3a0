"""Making a launch's order of items fit to differentiate: by fixing it, making it moot, or storing it."""

from ... import ir
from ...diagnostics import compile_error
from ...ir.launch_bounds import as_source
from ..atomics import combine
from ..programs.memory import paths
from .code import ZERO, Copier, each, fill_zeros, fold, in_order, move, rewritten, temporary
from .launches import Opened, close_launch
from .lives import Lives
from .spans import Ahead
from .updates import Meetings


def in_turn(opened: Opened, position: ir.Position | None, hint: str = "") -> ir.Block:
    """The items as trips of the program's own loops. `position` is that of the reason."""
    ids = (arg for node in ir.walk(opened.body) for arg in node.args if isinstance(arg, ir.Id))
    if opened.has_group or any(id.kind in (ir.IdKind.SUB_GROUP, ir.IdKind.LANE) for id in ids):
        raise compile_error(
            "this depends on the order of items, which cannot be replayed where groups work together",
            position,
            f"Move it to a kernel with no barrier, local memory or group operation.{hint}",
        )
    copier = _InTurn(opened)
    builder = copier.builder
    builder.position, outermost = opened.launch.position, builder.block
    for extent in opened.extents[::-1]:
        copier.counters.insert(0, loop := builder.emit(ir.For(ZERO, extent, [])))
        builder.block = loop.blocks[0]
    builder.emit(copier.item)
    builder.block = copier.item.blocks[0]
    copier.block(opened.body)
    return outermost


class _InTurn(ir.Rewriter):
    def __init__(self, opened: Opened) -> None:
        super().__init__()
        self.group, self.item, self.counters = opened.launch.step.kernel.group, ir.Scope([]), list[ir.Value]()

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id):
            return super().value(value)
        counter = self.counters[value.axis]
        if value.kind is ir.IdKind.GLOBAL or not self.group:
            return counter
        return self.builder.op(
            "mod" if value.kind is ir.IdKind.LOCAL else "floordiv", counter, self.group[value.axis]
        )

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Return):
            return builder.emit(ir.Leave(self.item))
        if isinstance(node, ir.Renew):
            fill_zeros(builder, node.buffer, ir.const(ir.I64, node.buffer.length), node.buffer.length)
        if isinstance(node, ir.Atomic):
            offset, *operands = self.values(node.args)
            old = builder.emit(ir.Load(node.buffer, offset, node.type))
            if operands:
                builder.emit(ir.Store(node.buffer, offset, combine(builder, node.op, old, operands)))
            return old
        if isinstance(node, ir.Fence | ir.Renew):
            return None
        if isinstance(node, ir.Each) and ir.summarise([node]).effects.atomic:
            return in_order(self, node)
        if isinstance(result := self.copy(node), ir.Scope):
            result.is_update = False
        return result


def can_foresee(meetings: Meetings, buffers: set[ir.Buffer]) -> bool:
    """Whether a launch can find its extremes ahead, with no other effect, and then round just as it did."""
    opened = meetings.opened
    shared = {buffer for buffer in ir.summarise(opened.body).written if buffer not in opened.own}
    is_read = any(isinstance(node, ir.Load) and node.buffer in shared for node in ir.walk(opened.body))
    may_differ = opened.launch.step.kernel.fastmath or any(
        isinstance(n, ir.Each) for n in ir.walk(opened.body)
    )
    return buffers <= meetings.extremes & shared and not (is_read or may_differ or meetings.results)


def foreseen(opened: Opened, buffers: list[ir.Buffer], lives: Lives) -> ir.Block:
    """One launch finds the extremes. In a second, an item whose operand is one simply stores it."""
    builder, launch = ir.Builder(), opened.launch
    builder.position, head = launch.position, launch.args[: launch.step.head]
    copies: dict[ir.Buffer, list[ir.Buffer]] = {}
    for buffer in buffers:
        count, lowest = lives.count(builder, buffer), lives.lowest(builder, buffer)
        copies[buffer], most = (
            [temporary("<extremes>", buffer.element) for _ in "ab"],
            lives.bounds().limit(count),
        )
        for copy in copies[buffer]:
            builder.emit(ir.Allocate(copy, count, as_source(most)))
            with each(builder, count, most) as at:
                move(builder, copy, at, buffer, builder.op("add", at, lowest))
    for is_first in (True, False):
        copier = _Foreseer(opened, copies, lives, is_first)
        body = rewritten(copier, opened.body)
        builder.block.append(close_launch(launch, head, body, set(copier.buffers.values())))
    return builder.block


class _Foreseer(Copier):
    def __init__(
        self, opened: Opened, copies: dict[ir.Buffer, list[ir.Buffer]], lives: Lives, is_first: bool
    ) -> None:
        super().__init__(opened.body, opened.own)
        self.copies, self.lives, self.is_first = copies, lives, is_first

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if not (isinstance(node, ir.Atomic) and node.buffer in self.copies):
            is_shared = not self.buffers.keys() >= set(ir.summarise([node]).written)
            is_update = isinstance(node, ir.Scope) and node.is_update
            is_effect = isinstance(node, ir.Report) or (is_shared and (is_update or not node.blocks))
            return None if self.is_first and is_effect else super().node(node)
        (offset, operand), (before, after) = self.values(node.args), self.copies[node.buffer]
        at = builder.op("sub", offset, self.lives.lowest(builder, node.buffer))
        if self.is_first:
            return builder.emit(ir.Atomic(node.op, after, at, [operand], node.type))
        old, new = (builder.emit(ir.Load(copy, at, node.type)) for copy in (before, after))
        is_winner = builder.op("and", builder.op("eq", operand, new), builder.op("ne", old, new))
        with builder.when(is_winner):
            builder.emit(ir.Atomic("store", node.buffer, offset, [operand], node.type))
        return None


def recorded(meetings: Meetings, lives: Lives) -> tuple[ir.Block, Opened, list[ir.Buffer]] | None:
    """Code that also stores the atomics' results, the launch as it is replayed from them, and where they are.

    None if nothing bounds their number.
    """
    opened, builder = meetings.opened, ir.Builder()
    launch, ahead = opened.launch, Ahead(builder, set(ir.walk(opened.body)), opened.extents)
    builder.position = launch.position
    axes = [(ir.Id(ir.IdKind.GLOBAL, k), builder.op("max", n, 0)) for k, n in enumerate(opened.extents)]
    records: dict[ir.Node, _Record] = {}
    for path in paths(opened.body):
        if (node := path[-1][1]) in meetings.results:
            loops = [(loop, ahead.most_trips(loop)) for _, loop in path if loop.effects.repeats]
            if any(count is None for _, count in loops):
                return None
            records[node] = temporary("<stored results of atomics>", node.type), [*loops, *axes[::-1]]  # type: ignore[list-item]
            count = fold(builder, "mul", [count for _, count in records[node][1]])
            builder.emit(ir.Allocate(records[node][0], count, as_source(lives.bounds().limit(count))))
    body = rewritten(_Recorder(records, False), opened.body)
    builder.block.append(launch := close_launch(launch, launch.args[: launch.step.head], body, opened.own))
    replay = Opened(launch, rewritten(_Recorder(records, True), opened.body), opened.own)
    return builder.block, replay, [buffer for buffer, _ in records.values()]


_Record = tuple[ir.Buffer, list[tuple[ir.Value, ir.Value]]]
"""A buffer, and the counter and the length of each of its axes."""


class _Recorder(ir.Rewriter):
    def __init__(self, records: dict[ir.Node, _Record], replays: bool) -> None:
        super().__init__()
        self.records, self.replays = records, replays

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.records:
            return self.copy(node)
        assert isinstance(node, ir.Atomic)
        builder, (buffer, axes), at = self.builder, self.records[node], ZERO
        for counter, count in axes:
            index = builder.op(
                "sub", self.value(counter), self.value(counter.args[0]) if counter.args else ZERO
            )
            at = builder.op("add", builder.op("mul", at, count), builder.cast(index, ir.I64))
        if self.replays and node.op == "add" and node.type.is_float:
            builder.emit(ir.Accumulate(node.buffer, *self.values(node.args)))
        elif node.op != "load" or not self.replays:
            result = self.copy(node)
        if self.replays:
            return builder.emit(ir.Load(buffer, at, node.type))
        builder.emit(ir.Store(buffer, at, result))  # type: ignore[arg-type]
        return result
