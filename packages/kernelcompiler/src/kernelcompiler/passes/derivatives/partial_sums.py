"""Two ways to spare a program's nests the traffic of their sums, once those are plain code or about to be."""

from collections.abc import Sequence

from ... import ir
from ...analysis.offsets import Offsets
from ...ir.launch_bounds import LaunchBounds, as_source, compute
from ..arrays.accumulators import operations
from ..programs.memory import paths
from .code import ZERO, add_to, counting, each, rewritten, temporary

_CPU_WORKERS, _GPU_WORKERS = 1 << 8, 1 << 14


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
        for buffer, length in targets.items():
            builder.emit(ir.Allocate(own[buffer], length, as_source(bounds.limit(length))))
            with each(builder, length, bounds.limit(length)) as at:
                builder.emit(ir.Store(own[buffer], at, ir.const(buffer.element, 0)))
        copier = ir.Renamer(own, builder)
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
                builder.emit(
                    ir.Store(shares[buffer], place, builder.emit(ir.Load(own[buffer], at, buffer.element)))
                )
    for buffer, length in targets.items():
        with each(builder, length, bounds.limit(length)) as at:
            builder.assign(total := ir.Var(buffer.element, "total"), 0)
            with each(builder, workers, most) as worker:
                place = builder.op("add", builder.op("mul", worker, length), at)
                add_to(builder, total, builder.emit(ir.Load(shares[buffer], place, buffer.element)))
            builder.emit(ir.Accumulate(buffer, at, builder.read(total)))
    return builder.block


def start_from_zero(block: ir.Block) -> None:
    """Where a nest adds to every element of an array just zeroed, it stores them instead. In place."""
    fills: dict[ir.Buffer, ir.Each] = {}
    for node in [*block]:
        if buffer := _zeroed(node):
            fills[buffer] = node  # type: ignore[assignment]
            continue
        summary = ir.summarise([node])
        for buffer in [b for b in fills if b in summary.read or b in summary.written]:
            if (fill := fills.pop(buffer)) and _store_directly(node, buffer, fill.args[1]):
                block.remove(fill)
        for nested in node.blocks:
            start_from_zero(nested)


def _zeroed(node: ir.Node) -> ir.Buffer | None:
    match node.blocks[0] if isinstance(node, ir.Each) else None:
        case [ir.Store(args=(at, ir.Const(value=0))) as store] if at is node and store.buffer.is_temporary:
            return store.buffer
    return None


def _store_directly(top: ir.Node, buffer: ir.Buffer, count: ir.Value) -> bool:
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
        if place == offsets[nodes[0].args[0]] and size == offsets[count]:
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
    builder.assign(element, 0)
    rewritten(promoter, body)
    for loop in nest:
        offset = builder.op("add", builder.op("mul", offset, loop.args[1]), loop)  # type: ignore[arg-type]
    builder.emit(ir.Store(buffer, offset, builder.read(element)))
    body[:] = builder.block
