"""Loops in which each item walks along a row of its own.

Every trip would gather or scatter. Instead the loop runs in strips: each item's next few elements are loaded
at once, and transposed into a private array, where the trips find them side by side. Stores go the other way.
"""

from collections.abc import Iterator

from ... import ir
from ...analysis.offsets import Offsets, at_trip
from ...ir import Transfer as Transfer
from ...passes.alias_versioning import has_no_aliases
from .machine import Machine
from .survey import Survey, has_effect, is_near, trips

_FEW_TRIPS = 8
_Access = ir.Load | ir.Store


def in_strips(kernel: ir.Kernel, survey: Survey, machine: Machine, lanes: int) -> ir.Kernel:
    accesses = {
        loop: _movable(kernel, loop, list(_along_rows(loop, survey, machine)))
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
    inside, offsets = set(ir.walk(loop.blocks[0])), Offsets()
    steps = (1,) if any(map(survey.varies, loop.args)) else (1, -1)
    for node in loop.blocks[0]:
        if isinstance(node, _Access) and can_transfer(node, machine):
            offset = node.args[0]
            if not is_near(survey.slopes(offset)[0]) and offsets.step(offset, loop, inside) in steps:
                yield node


def can_transfer(node: _Access, machine: Machine) -> bool:
    buffer = node.buffer
    is_plain = buffer.aligned and node.type is buffer.element
    return is_plain and buffer.space is not ir.Space.PRIVATE and machine.masks(buffer.element)


def _movable(kernel: ir.Kernel, loop: ir.For, along_rows: list[_Access]) -> list[_Access]:
    """The loads that can be made early, and the stores that can be made late."""
    nodes = [node for node in ir.walk(loop.blocks[0]) if isinstance(node, _Access | ir.Atomic)]
    is_apart = has_no_aliases(kernel, loop.blocks[0])

    def can_wait(store: _Access) -> bool:
        """Each trip may also load the element that it then stores, but no other of that buffer."""
        *before, last = (node for node in nodes if node.buffer is store.buffer)
        is_same = (isinstance(node, ir.Load) and node.args[0] is store.args[0] for node in before)
        fits = all(node.type is store.buffer.element for node in before if isinstance(node, ir.Load))
        return is_apart and store.buffer.space is ir.Space.GLOBAL and last is store and all(is_same) and fits

    def family(node: _Access | ir.Atomic) -> object:
        return node.buffer if is_apart else node.buffer.space

    stores = [node for node in along_rows if isinstance(node, ir.Store) and can_wait(node)]
    changed = {family(node) for node in nodes if has_effect(node) and node not in stores}
    return [
        *(node for node in along_rows if isinstance(node, ir.Load) and family(node) not in changed),
        *stores,
    ]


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
        self._strips(node)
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
        transfers, last = [], builder.op("add", count, -1)
        is_backward = {
            access: Offsets().step(access.args[0], loop, inside) < 0 for access in self.accesses[loop]
        }
        for access, backward in is_backward.items():
            copy = ir.Buffer("", ir.Space.PRIVATE, access.buffer.element, self.length)
            counter = builder.op("add", first, last) if backward else first
            lowest = at_trip(self, access.args[0], loop, inside, counter)
            transfers.append(Transfer(copy, access, lowest, count))
        builder.block += (transfer for transfer in transfers if not transfer.is_back)
        with builder.inside(builder.emit(inner).blocks[0]):
            for transfer, (access, backward) in zip(transfers, is_backward.items()):
                self.moved[access] = transfer.buffer, builder.op("sub", last, inner) if backward else inner
            self.mapped[loop] = builder.op("add", first, inner)
            self.block(loop.blocks[0])
        builder.block += (transfer for transfer in transfers if transfer.is_back)
