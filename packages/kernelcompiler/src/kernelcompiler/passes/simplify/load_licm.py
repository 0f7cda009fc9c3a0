"""Loop-invariant code motion (LICM) of loads, such as `pos[i]` in `pos[i] - pos[j]`.

Only loads that differ between items are worth it. On a CPU they are gathers, which LLVM leaves in place.
"""

import dataclasses
import itertools
from collections.abc import Iterator

from ... import ir
from ...analysis.ranges import Assumptions, RangeAnalysis
from ...analysis.uniformity import analyse

_MAX_LOADS, _MAX_TERMS = 16, 64


def hoist_loads(kernel: ir.Kernel, assumptions: Assumptions | None = None) -> ir.Kernel:
    """Run it after `licm`, which puts the offsets outside their loops.

    With `assumptions`, a load that the launch shows to be safe in every item needs no test.
    """
    summaries = ir.Summaries()
    written = summaries.of_nodes(kernel.body).written
    found: dict[ir.Node, dict[ir.Load, bool]] = {}
    for node in ir.walk(kernel.body):
        if not node.effects.repeats:
            continue
        if not (summary := summaries.of(node)).effects.synchronises:
            if kernel.distinct or all(b.space is not ir.Space.GLOBAL for b in summary.written):
                found[node] = dict(_invariant_loads(node, summary.written, written))
        elif kernel.team > 1 and kernel.distinct and not summary.effects.atomic:  # Only the team waits.
            found[node] = dict(_invariant_loads(node, written, written))
    if not any(found.values()):
        return kernel
    uniformity = analyse(kernel)
    for loop, loads in found.items():
        found[loop] = {load: is_sure for load, is_sure in loads.items() if not uniformity.is_uniform(load)}
    if not any(found.values()):
        return kernel
    steady = [load for each in found.values() for load in each if load.buffer not in written]
    return _LoadHoister(found, _safe_loads(kernel, steady, assumptions) if assumptions else set()).kernel(
        kernel
    )


def _safe_loads(kernel: ir.Kernel, loads: list[ir.Load], assumptions: Assumptions) -> set[ir.Load]:
    """Those whose offsets depend on ids and params alone, and are proved to lie in their buffers' spans."""
    loader = EarlyLoader()
    tests = {
        load: loader.is_in_span(load.buffer, loader.without_promises(load.args[0]))
        for load in loads
        if _can_be_tested(load) and all(isinstance(x, ir.Op) or ir.is_leaf(x) for x in _terms(load.args[0]))
    }
    if not tests:
        return set()
    analysis = RangeAnalysis(dataclasses.replace(kernel, body=loader.builder.block), assumptions)
    analysis.run()
    safe = {load for load, test in tests.items() if assumptions.accept(analysis.decide(test, True))}
    assumptions.add_guards()
    return safe


def sure_nodes(loop: ir.Node) -> set[ir.Node]:
    """Those that the first trip is sure to get to."""
    before = itertools.takewhile(lambda node: not node.effects.exits, ir.walk(loop.blocks[0]))
    return set(loop.blocks[0]).intersection(before)


def _invariant_loads(
    loop: ir.Node, written_here: set[ir.Buffer], written: set[ir.Buffer]
) -> Iterator[tuple[ir.Load, bool]]:
    """Each with whether it is one of `sure_nodes`."""
    nodes = list(ir.walk(loop.blocks[0]))
    inside, sure = {loop, *nodes}, sure_nodes(loop)
    for node in nodes:
        if not isinstance(node, ir.Load) or node.buffer.space is not ir.Space.GLOBAL:
            continue
        if node.args[0] in inside or node.buffer in written_here:
            continue
        if node in sure or (node.buffer not in written and _can_be_tested(node)):
            yield node, node in sure


def _can_be_tested(load: ir.Load) -> bool:
    """Whether comparing the offset with the buffer's span makes the load safe anywhere."""
    is_simple = len(list(itertools.islice(_terms(load.args[0]), _MAX_TERMS + 1))) <= _MAX_TERMS
    return is_simple and bool(load.buffer.geometry) and load.type.size == load.buffer.element.size


def _terms(value: ir.Value) -> Iterator[ir.Value]:
    yield value
    for arg in value.args if isinstance(value, ir.Op) else ():
        yield from _terms(arg)


class EarlyLoader(ir.Rewriter):
    def load_early(self, loop: ir.Node, load: ir.Load, is_sure: bool) -> ir.Value:
        """Ahead of a loop, what a load in it gives, if it is reached. Its offset stands outside."""
        self.builder.position = load.position
        if is_sure:
            return load_if(self.builder, self.runs(loop), load, self.value(load.args[0]))
        offset = self.without_promises(load.args[0])
        return load_if(self.builder, self.is_in_span(load.buffer, offset), load, offset)

    def runs(self, loop: ir.Node) -> ir.Value:
        return self.builder.op("lt", *self.values(loop.args)) if loop.args else ir.TRUE

    def without_promises(self, value: ir.Value) -> ir.Value:
        """A promise may hold only where the load stood, and would let the comparison be folded away."""
        if not isinstance(value, ir.Op):
            return self.value(value)
        args = [self.without_promises(arg) for arg in value.args]
        return args[0] if value.op == "within" else self.builder.op(value.op, *args, type=value.type)

    def is_in_span(self, buffer: ir.Buffer, offset: ir.Value) -> ir.Value:
        op, offset = self.builder.op, self.builder.cast(offset, ir.I64)
        low, high = span(self.builder, buffer)
        is_between = op("and", op("le", low, offset), op("le", offset, high))
        return op("and", has_elements(self.builder, buffer), is_between)


def span(builder: ir.Builder, buffer: ir.Buffer) -> tuple[ir.Value, ir.Value]:
    """The least and the greatest offset into a global buffer that has elements."""
    op = builder.op
    low: ir.Value = ir.const(ir.I64, 0)
    high = low
    for extent, stride in buffer.geometry:
        reach = op("mul", op("sub", extent, 1), stride)
        if isinstance(stride, ir.Const) and stride.value >= 0:
            high = op("add", high, reach)
        else:
            low, high = op("add", low, op("min", reach, 0)), op("add", high, op("max", reach, 0))
    return low, high


def has_elements(builder: ir.Builder, buffer: ir.Buffer) -> ir.Value:
    result: ir.Value = ir.TRUE
    for extent, _ in buffer.geometry:
        result = builder.op("and", result, builder.op("lt", 0, extent))
    return result


def load_if(builder: ir.Builder, condition: ir.Value, load: ir.Load, offset: ir.Value) -> ir.Value:
    """A load at a new offset, or else 0."""
    copy = ir.clone(load, (offset,))
    if condition is ir.TRUE:
        return builder.emit(copy)
    builder.assign(var := ir.Var(load.type), 0)
    with builder.when(condition):
        builder.assign(var, builder.emit(copy))
    return builder.read(var)


class _LoadHoister(EarlyLoader):
    def __init__(self, found: dict[ir.Node, dict[ir.Load, bool]], safe: set[ir.Load]) -> None:
        super().__init__()
        self.found, self.safe = found, safe

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Load) and node in self.mapped:
            return None
        loads = [load for load in self.found.get(node, ()) if load not in self.mapped]
        chosen = [*dict.fromkeys((load.buffer, load.args[0]) for load in loads)][:_MAX_LOADS]
        for load in (load for load in loads if (load.buffer, load.args[0]) in chosen):
            if load in self.safe:
                self.builder.position = load.position
                self.mapped[load] = self.copy(load, (self.without_promises(load.args[0]),))
            else:
                self.mapped[load] = self.load_early(node, load, self.found[node][load])
            self.builder.position = node.position
        return self.copy(node)
