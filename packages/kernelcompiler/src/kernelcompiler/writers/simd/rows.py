"""Loops in which each item walks along a row of its own.

Every trip would be a gather. Instead each item's next few elements are loaded at once, and transposed into
a private array, where the trips find them side by side.
"""

from collections.abc import Iterator

from ... import ir
from .flow import has_effect
from .machine import Machine
from .survey import Survey, is_near, trips

_FEW_TRIPS = 8


class Fetch(ir.Node):
    """Copies elements that follow each other into a private array. args: the first's offset, their number."""

    __slots__ = ("buffer", "source")

    def __init__(self, buffer: ir.Buffer, source: ir.Buffer, offset: ir.Value, count: ir.Value) -> None:
        super().__init__((offset, count))
        self.buffer, self.source = buffer, source


def fetch_rows(kernel: ir.Kernel, survey: Survey, machine: Machine, lanes: int) -> ir.Kernel:
    loads = {loop: list(_row_loads(loop, survey, machine)) for loop in survey.loops if lanes >= 4}
    if not any(loads.values()):
        return kernel
    return _Strips(loads, min(lanes, 16)).kernel(kernel)


def _row_loads(loop: ir.Node, survey: Survey, machine: Machine) -> Iterator[ir.Load]:
    """The loads that every trip is sure to make, of elements that no trip changes."""
    if not isinstance(loop, ir.For) or loop.type.size < 4 or (trips(loop) or _FEW_TRIPS) < _FEW_TRIPS:
        return
    inside = set(ir.walk(loop.blocks[0]))
    exits = (node for node in inside if isinstance(node, ir.Leave | ir.Return | ir.Check | ir.Index))
    if any(getattr(node, "target", None) not in inside for node in exits):
        return
    changed = {node.buffer.space if hasattr(node, "buffer") else None for node in inside if has_effect(node)}
    if None in changed or any(isinstance(node, ir.SubGroupCollective) for node in inside):
        return
    for node in loop.blocks[0]:
        if isinstance(node, ir.Load) and node.buffer.space not in {ir.Space.PRIVATE, *changed}:
            is_plain = node.type is node.buffer.element and node.buffer.aligned and machine.masks(node.type)
            if (
                is_plain
                and not is_near(survey.slopes(node.args[0])[0])
                and _step(node.args[0], loop, inside) == 1
            ):
                yield node


def _step(value: ir.Value, loop: ir.For, inside: set[ir.Node], depth: int = 8) -> int | None:
    """What each trip adds to an integer, if it is a sum of the counter and of values from outside."""
    if value not in inside:
        return int(value is loop)
    if not isinstance(value, ir.Op) or not depth:
        return None
    steps = [_step(arg, loop, inside, depth - 1) for arg in value.args]
    if None in steps:
        return None
    is_widened_counter = value.op == "cast" and value.args[0] is loop and value.type is ir.I64
    return sum(steps) if value.op in ("add", "within") or is_widened_counter or not any(steps) else None  # type: ignore[arg-type]


class _Strips(ir.Rewriter):
    def __init__(self, loads: dict[ir.Node, list[ir.Load]], length: int) -> None:
        super().__init__()
        self.loads, self.length = loads, length
        self.fetched: dict[ir.Node, tuple[ir.Buffer, ir.Value]] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.fetched:
            buffer, position = self.fetched[node]
            return self.builder.emit(ir.Load(buffer, position, buffer.element))
        if not self.loads.get(node):
            return self.copy(node)
        builder, (start, stop) = self.builder, self.values(node.args)
        with builder.when(builder.op("lt", start, stop)):
            # The trips are at different elements of one array, so their number cannot overflow.
            last = builder.op("add", builder.op("sub", stop, start), -1)
            count = builder.op("add", builder.op("shr", last, self.length.bit_length() - 1), 1)
            strips = builder.emit(ir.For(ir.const(count.type, 0), count, []))
            with builder.inside(strips.blocks[0]):
                self._strip(node, builder.op("add", start, builder.op("mul", strips, self.length)), stop)
        return None

    def _strip(self, loop: ir.Node, first: ir.Value, stop: ir.Value) -> None:
        builder, inside = self.builder, set(ir.walk(loop.blocks[0]))
        count = builder.op("min", builder.op("sub", stop, first), self.length)
        inner = ir.For(ir.const(count.type, 0), count, [])

        def at_first(value: ir.Value) -> ir.Value:
            if value not in inside:
                return first if value is loop else self.value(value)
            return self.copy(value, tuple(map(at_first, value.args)))  # type: ignore[return-value]

        for load in self.loads[loop]:
            copy = ir.Buffer("", ir.Space.PRIVATE, load.type, self.length)
            builder.emit(Fetch(copy, load.buffer, at_first(load.args[0]), count))
            self.fetched[load] = copy, inner
        with builder.inside(builder.emit(inner).blocks[0]):
            self.mapped[loop] = builder.op("add", first, inner)
            self.block(loop.blocks[0])
