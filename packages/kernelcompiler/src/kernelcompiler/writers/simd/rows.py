"""Loops in which each item walks along a row of its own.

Every trip would gather or scatter. Instead the loop runs in strips: each item's next few elements are loaded
at once, and transposed into a private array, where the trips find them side by side. Stores go the other way.
"""

from collections.abc import Iterator

from ... import ir
from .flow import has_effect
from .geometries import Alone, step_of
from .machine import Machine
from .survey import Survey, accessed_type, is_near, trips

_FEW_TRIPS = 8
_Access = ir.Load | ir.Store


class Transfer(ir.Node):
    """Copies elements that follow each other in `rows` to a private array, or back.

    args: the offset of the first, and their number.
    """

    __slots__ = ("buffer", "is_back", "rows")

    def __init__(self, buffer: ir.Buffer, access: _Access, offset: ir.Value, count: ir.Value) -> None:
        super().__init__((offset, count))
        self.buffer, self.rows, self.is_back = buffer, access.buffer, isinstance(access, ir.Store)


def in_strips(
    kernel: ir.Kernel, survey: Survey, machine: Machine, lanes: int, has_geometries: bool
) -> ir.Kernel:
    accesses = {
        loop: _movable(loop, list(_along_rows(loop, survey, machine)), has_geometries)
        for loop in survey.loops
        if lanes >= 4 and isinstance(loop, ir.For) and _runs_through(loop)
    }
    return _Strips(accesses, min(lanes, 16)).kernel(kernel) if any(accesses.values()) else kernel


def _runs_through(loop: ir.For) -> bool:
    """Whether each item makes all its trips, with nothing that others could watch."""
    inside = set(ir.walk(loop.blocks[0]))
    obstacles = ir.Leave | ir.Return | ir.Check | ir.Index | ir.Fence | ir.SubGroupCollective
    is_plain = all(getattr(node, "target", None) in inside for node in inside if isinstance(node, obstacles))
    return is_plain and loop.type.size >= 4 and (trips(loop) or _FEW_TRIPS) >= _FEW_TRIPS


def _along_rows(loop: ir.For, survey: Survey, machine: Machine) -> Iterator[_Access]:
    inside = set(ir.walk(loop.blocks[0]))
    for node in loop.blocks[0]:
        if isinstance(node, _Access) and node.buffer.space is not ir.Space.PRIVATE and node.buffer.aligned:
            type, offset = accessed_type(node), node.args[0]
            if type is node.buffer.element and machine.masks(type) and not is_near(survey.slopes(offset)[0]):
                yield from [node] if step_of(offset, loop, inside) == 1 else ()


def _movable(loop: ir.For, along_rows: list[_Access], has_geometries: bool) -> list[_Access]:
    """The loads that can be made early and the stores that can be made late, if their buffers are `Alone`."""
    nodes = [node for node in ir.walk(loop.blocks[0]) if isinstance(node, _Access | ir.Atomic)]

    def can_wait(store: _Access) -> bool:
        """Each trip may also load the element that it then stores, but no other of that buffer."""
        *before, last = (node for node in nodes if node.buffer is store.buffer)
        is_same = (isinstance(node, ir.Load) and node.args[0] is store.args[0] for node in before)
        fits = all(node.type is store.buffer.element for node in before if isinstance(node, ir.Load))
        return (
            has_geometries
            and store.buffer.space is ir.Space.GLOBAL
            and last is store
            and all(is_same)
            and fits
        )

    stores = [node for node in along_rows if isinstance(node, ir.Store) and can_wait(node)]
    changed = {node.buffer.space for node in nodes if has_effect(node) and node not in stores}
    loads = [node for node in along_rows if isinstance(node, ir.Load) and node.buffer.space not in changed]
    return [*loads, *stores]


class _Strips(ir.Rewriter):
    def __init__(self, accesses: dict[ir.For, list[_Access]], length: int) -> None:
        super().__init__()
        self.accesses, self.length = accesses, length
        self.moved: dict[ir.Node, tuple[ir.Buffer, ir.Value]] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if node in self.moved:
            copy, position = self.moved.pop(node)
            if isinstance(node, ir.Load):
                return builder.emit(ir.Load(copy, position, copy.element))
            return builder.emit(ir.Store(copy, position, self.value(node.args[1])))
        if not isinstance(node, ir.For) or not self.accesses.get(node):
            return self.copy(node)
        is_safe: ir.Value = ir.TRUE
        for store in self.accesses[node]:
            is_safe = (
                builder.op("and", is_safe, Alone(store.buffer)) if isinstance(store, ir.Store) else is_safe
            )
        if is_safe is ir.TRUE:
            self._strips(node)
            return None
        with builder.when(is_safe) as branch:
            self._strips(node)
        with builder.inside(branch.blocks[1]):
            self.copy(node)
        return None

    def _strips(self, loop: ir.For) -> None:
        builder, (start, stop) = self.builder, self.values(loop.args)
        with builder.when(builder.op("lt", start, stop)):
            # The trips are at different elements of one array, so their number cannot overflow.
            last = builder.op("add", builder.op("sub", stop, start), -1)
            count = builder.op("add", builder.op("shr", last, self.length.bit_length() - 1), 1)
            strips = builder.emit(ir.For(ir.const(count.type, 0), count, []))
            with builder.inside(strips.blocks[0]):
                self._strip(loop, builder.op("add", start, builder.op("mul", strips, self.length)), stop)

    def _strip(self, loop: ir.For, first: ir.Value, stop: ir.Value) -> None:
        builder, inside = self.builder, set(ir.walk(loop.blocks[0]))
        count = builder.op("min", builder.op("sub", stop, first), self.length)
        inner = ir.For(ir.const(count.type, 0), count, [])

        def at_first(value: ir.Value) -> ir.Value:
            if value not in inside:
                return first if value is loop else self.value(value)
            return self.copy(value, tuple(map(at_first, value.args)))  # type: ignore[return-value]

        transfers = []
        for access in self.accesses[loop]:
            copy = ir.Buffer("", ir.Space.PRIVATE, access.buffer.element, self.length)
            transfers.append(Transfer(copy, access, at_first(access.args[0]), count))
            self.moved[access] = copy, inner
        builder.block += (transfer for transfer in transfers if not transfer.is_back)
        with builder.inside(builder.emit(inner).blocks[0]):
            self.mapped[loop] = builder.op("add", first, inner)
            self.block(loop.blocks[0])
        builder.block += (transfer for transfer in transfers if transfer.is_back)
