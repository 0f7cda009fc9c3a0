"""Ways to speed up a program's sums, once those are plain code or about to be."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.offsets import Offsets
from ...ir.launch_bounds import Bound, LaunchBounds, as_source, compute
from ...signature import Facts
from ..arrays.accumulators import carries_only_accumulators, operations
from ..programs.memory import paths
from ..programs.sizes import are_equal
from .code import (
    NO_TERM,
    ZERO,
    add_to,
    counting,
    each,
    fold,
    in_order,
    move,
    rewritten,
    substitute,
    temporary,
)
from .launches import Opened
from .tapes import rounded_up

_CPU_WORKERS, _GPU_WORKERS = 1 << 8, 1 << 14
_GAP = 4
_GPU_ITEMS = 1 << 16


class _Worker(ir.Renamer):
    """On a CPU each lane takes a worker, so its loops are plain. On a GPU a warp shares them."""

    def __init__(self, own: dict[ir.Buffer, ir.Buffer], builder: ir.Builder, is_gpu: bool) -> None:
        super().__init__(own, builder)
        self.own, self.is_gpu = own, is_gpu

    def place(self, offset: ir.Value) -> ir.Value:
        """With gaps, so that rows of even lengths fall in different banks of local memory."""
        return self.builder.op("add", offset, self.builder.op("shr", offset, _GAP)) if self.is_gpu else offset

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Load | ir.Store) and node.buffer in self.own:
            result: Any = self.copy(node, (self.place(self.value(node.args[0])), *self.values(node.args[1:])))
            result.buffer = self.own[node.buffer]
            return result
        return in_order(self, node) if isinstance(node, ir.Each) and not self.is_gpu else super().node(node)


def by_workers(
    loop: ir.Each, targets: dict[ir.Buffer, ir.Value], bounds: LaunchBounds, is_gpu: bool
) -> ir.Block:
    """For a long nest that adds to short arrays, of these lengths. Each worker sums its own trips."""
    builder, count = ir.Builder(), loop.args[1]
    builder.position, most = loop.position, _GPU_WORKERS if is_gpu else _CPU_WORKERS
    workers = builder.op("min", builder.op("max", count, 1), most)
    shares = {buffer: temporary(ir.TOTALS, buffer.element) for buffer in targets}
    own = {buffer: temporary(buffer.name, buffer.element) for buffer in targets}
    for buffer, length in targets.items():
        room = as_source(compute("mul", bounds.limit(length) or 0, most))
        builder.emit(ir.Allocate(shares[buffer], builder.op("mul", length, workers), room))
    with each(builder, workers, most) as worker:
        copier = _Worker(own, builder, is_gpu)
        for buffer, length in targets.items():
            longest = rounded_up(bounds.limit(length) or 0, bounds)
            longest += (longest >> _GAP) * is_gpu
            builder.emit(ir.Allocate(own[buffer], copier.place(length), as_source(longest)))
            with each(builder, length, bounds.limit(length)) as at:
                builder.emit(ir.Store(own[buffer], copier.place(at), ir.const(buffer.element, 0)))
        totals = {var: ir.Var(var.type, var.name) for var in operations(loop)}
        copier.mapped.update(totals.items())
        for total in totals.values():
            builder.assign(total, 0)
        rounds = builder.op("floordiv", builder.op("add", count, builder.op("sub", workers, 1)), workers)
        with counting(builder, ZERO, rounds) as round:
            copier.mapped[loop] = trip = builder.op("add", builder.op("mul", round, workers), worker)
            with builder.when(builder.op("lt", trip, count)):
                copier.block(loop.blocks[0])
        for var, total in totals.items():
            add_to(builder, var, builder.read(total))
        for buffer, length in targets.items():
            with each(builder, length, bounds.limit(length)) as at:
                place = builder.op("add", builder.op("mul", worker, length), at)
                move(builder, shares[buffer], place, own[buffer], copier.place(at))
    add_shares(builder, shares, targets, workers, most, bounds)
    return builder.block


def add_shares(
    builder: ir.Builder,
    shares: Mapping[ir.Buffer, ir.Buffer],
    lengths: Mapping[ir.Buffer, ir.Value],
    workers: ir.Value,
    most: Bound,
    bounds: LaunchBounds,
) -> None:
    """Add to some arrays their `shares`, which have a row for each worker."""
    for buffer, length in lengths.items():
        with each(builder, length, bounds.limit(length)) as at:
            builder.assign(total := ir.Var(buffer.element, "total"), 0)
            with each(builder, workers, most) as worker:
                place = builder.op("add", builder.op("mul", worker, length), at)
                add_to(builder, total, builder.emit(ir.Load(shares[buffer], place, buffer.element)))
            builder.emit(ir.Accumulate(buffer, at, builder.read(total)))


def most_items(launch: Opened, bounds: LaunchBounds) -> Bound | None:
    return bounds.limit(fold(ir.Builder(), "mul", launch.extents))


def has_few_items(launch: Opened, bounds: LaunchBounds) -> bool:
    """Whether much of a GPU would be idle."""
    most = as_source(most_items(launch, bounds))
    return most is not None and not bounds.facts.at_least(most, _GPU_ITEMS)


def open_sums(block: ir.Block, ordered: Collection[ir.Var], bounds: LaunchBounds) -> None:
    """Let a team share each loop that only sums, in place. The sums in `ordered` may be the user's."""
    liveness = Liveness(block)
    for holder in [block, *(nested for node in ir.walk(block) for nested in node.blocks)]:
        for position, loop in enumerate(holder):
            if type(loop) is not ir.For or loop.args[0] is not ZERO:
                continue
            shared, summary = ir.Each(loop.args[1], loop.blocks[0]), ir.summarise([loop])
            sums = operations(shared)
            is_free = sums and sums.keys().isdisjoint(ordered) and not (summary.written or summary.left)
            if is_free and carries_only_accumulators(loop, liveness):  # type: ignore[arg-type]
                shared.most, shared.position = as_source(bounds.limit(loop.args[1])), loop.position
                substitute(shared.blocks[0], {loop: shared})
                holder[position] = shared


def start_from_zero(block: ir.Block, facts: Facts) -> None:
    """Where a nest adds to every element of an array just zeroed, it stores them instead. In place."""
    fills: dict[ir.Buffer, ir.Each] = {}
    for node in [*block]:
        if buffer := zeroed_by(node):
            fills[buffer] = node  # type: ignore[assignment]
            continue
        summary = ir.summarise([node])
        for buffer in [b for b in fills if b in summary.read or b in summary.written]:
            if (fill := fills.pop(buffer)) and _store_directly(node, buffer, fill.args[1], facts):
                block.remove(fill)
        for nested in node.blocks:
            start_from_zero(nested, facts)


def zeroed_by(node: ir.Node) -> ir.Buffer | None:
    match node.blocks[0] if isinstance(node, ir.Each) else None:
        case [ir.Store(args=(at, ir.Const(value=0))) as store] if at is node and store.buffer.is_temporary:
            return store.buffer
    return None


def _store_directly(top: ir.Node, buffer: ir.Buffer, count: ir.Value, facts: Facts) -> bool:
    found, offsets = [path for path in paths([top]) if buffer in path[-1][1].buffers_used], Offsets()
    nodes = [path[-1][1] for path in found]
    if not all(
        type(node) in (ir.Load, ir.Store) and offsets[node.args[0]] == offsets[nodes[0].args[0]]
        for node in nodes
    ):
        return False
    inside, nest = set(ir.walk([top])), list[ir.Node]()
    place, size = offsets[ZERO], offsets[ir.const(ir.I64, 1)]
    count = (
        count.args[2] if getattr(count, "op", "") == "select" else count
    )  # It is one that may be too large.
    for depth, (_, loop) in enumerate(found[0][:-1]):
        if (
            type(loop) is not ir.Each
            or loop.args[1] in inside
            or any(path[depth][1] is not loop for path in found)
        ):
            return False
        nest.append(loop)
        place, size = place * offsets[loop.args[1]] + offsets[loop], size * offsets[loop.args[1]]
        pairs = (place, offsets[nodes[0].args[0]]), (size, offsets[count])
        if all(are_equal(offsets, *pair, facts) for pair in pairs):
            _in_variable(nest, buffer)
            return True
    return False


def _in_variable(nest: Sequence[ir.Node], buffer: ir.Buffer) -> None:
    element = ir.Var(buffer.element, "total")

    class Promoter(ir.Rewriter):
        def node(self, node: ir.Node) -> ir.Node | None:
            if buffer not in node.buffers_used:
                return self.copy(node)
            if isinstance(node, ir.Load):
                return self.builder.read(element)
            return self.builder.assign(element, self.value(node.args[1]))  # type: ignore[func-returns-value]

    promoter, offset = Promoter(), ZERO
    builder, body = promoter.builder, nest[-1].blocks[0]
    builder.assign(element, NO_TERM if any(buffer in node.buffers_written for node in body) else 0)
    rewritten(promoter, body)
    for loop in nest:
        offset = builder.op("add", builder.op("mul", offset, loop.args[1]), loop)  # type: ignore[arg-type]
    builder.emit(ir.Store(buffer, offset, builder.read(element)))
    body[:] = builder.block
