"""Recording a call of a plan: its launches as the driver gets them, with the branches and loops between them.

The executor's own work is done as it is met. The longest start of the plan that needs no wait is recorded,
and the rest is left to the plain executor. Nothing is launched.
"""

import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import kernelinterface as ki

from ... import ir
from ...lowered.arguments import REPORTS, TICKET
from ...signature import ARGS, Source
from ..dispatch import Version, arguments_for
from ..memory import Memory
from ..report_buffer import PART
from .executor import MAY_STOP, Action, Frame, PlainExecutor

__kernel_library__ = True

_MAX_LAUNCHES = 4096
_UNROLLED, _CHUNK = 256, 48
"""In launches: a loop is unrolled whole up to the first, and else in chunks of the second."""


class Unrecordable(Exception):
    """The work needs the host."""


class Field(NamedTuple):
    """Part of a launch's block that holds a call's value of `base`, plus `addend`."""

    offset: int
    type: ir.Type
    base: object
    """An argument's position or a `Block`, for its address; or a plan's `Param`, `REPORTS` or `TICKET`."""
    addend: int = 0


class Dispatch(NamedTuple):
    program: Any
    launch: Any
    """What the program's `prepare` made."""
    block: bytes
    fields: list[Field]


class Packed(NamedTuple):
    """A launch as a backend's driver takes it."""

    launches: list[tuple[Any, bytes]]
    arrays: Sequence[int]
    params: dict[ir.Param, int]
    """Where these two are in each block."""
    fields: list[Field]
    before: Callable[[], None] = lambda: None


class Cell(NamedTuple):
    block: "Block"
    offset: int


class Branch(NamedTuple):
    test: Cell
    blocks: "tuple[list[Item], ...]"


class While(NamedTuple):
    ends: Cell
    """Tested before each trip."""
    body: "list[Item]"


class Repeat(NamedTuple):
    """The counter goes from 0 by `step`, while it is below `stop`, and is left at 0."""

    counter: Cell
    step: int
    stop: int
    body: "list[Item]"


Item: TypeAlias = Dispatch | Branch | While | Repeat


class Block(NamedTuple):
    """Memory from the pool. Those that it gave in turn at one address are one."""

    address: int
    size: int


@dataclass(eq=False)
class Recording:
    items: list[Item] = field(default_factory=list)
    parts: list[Any] = field(default_factory=list)
    """The `PreparedLaunch`es that may report."""
    ranges: dict[ir.Param, tuple[int, int]] = field(default_factory=dict)
    """For the ints that are only passed on: the values for which it holds."""
    stopped: Cell | None = None
    frame: Frame = field(default_factory=list)
    done: int = 0
    """How many of the plan's first nodes it stands for. They leave the `frame`."""
    count: int = 0

    @property
    def prints(self) -> bool:
        return any(part.prints for part in self.parts)


class Recorder(PlainExecutor):
    """One for each recording."""

    def __init__(self, plain: PlainExecutor, loose: Sequence[ir.Param], steers: bool) -> None:
        self.recording, self._loose = Recording(), set(loose)
        self._items, self._arguments = self.recording.items, dict[int, int]()
        self._first_serial = Memory(None, 0, 0).serial
        self._tests = {part for node in ir.walk(plain.kernel.body) for part in _tests(node)}
        self._steers = steers
        self._cells = next((b for b in ir.buffers(plain.kernel) if b.name == ir.CELLS), None)
        self._thread = threading.get_ident()
        super().__init__(plain.backend, plain.kernel, plain)

    def record(self, objects: Sequence[Any], numbers: Sequence[Any]) -> Recording:
        recording, frame = self.recording, self.frame(objects, numbers)
        for position, array in enumerate(objects):
            if isinstance(array, ki.DeviceArray):
                self._arguments.setdefault(array.memory.serial, position)
        with ki.intercept(self._intercept):
            for position, (node, action) in enumerate(zip(self.kernel.body, self.actions)):
                if not (
                    _tests(node) or (isinstance(node, ir.Op) and node in self._tests)
                ):  # They need the load.
                    recording.done, recording.frame, count = position, frame.copy(), len(recording.items)
                try:
                    action(frame)
                except Exception:  # If the program is at fault, the plain executor will say so in its turn.
                    del recording.items[count:]
                    break
            else:
                recording.done, recording.frame = len(self.actions), frame
        return recording

    def base_of(self, memory: Memory) -> object:
        """The position of an argument, or a `Block`."""
        if memory.serial in self._arguments:
            return self._arguments[memory.serial]
        if memory.serial > self._first_serial and memory.is_temporary(self.backend.pool):
            return Block(memory.address, memory.size)
        raise Unrecordable

    def place(self, array: Any) -> tuple[object, int]:
        """A `Field`'s base and addend."""
        return self.base_of(array.memory), array.offset

    def address_of(self, array: Any) -> int:
        return array.memory.address

    # Launches

    def _intercept(self, proceed: Callable[[], None], backend: ki.Backend, call: ki.Call) -> None:
        if threading.get_ident() != self._thread:
            return proceed()
        if call.geometry.items:
            self._add(self.backend.compile(call), call, ())

    def _launch(self, node: ir.Launch) -> Action:
        step = self.step_of(node)
        passed = [*node.buffers, *node.args[step.head :]]
        head, args = self.getter(node.args[: step.head]), self.getter(passed)

        def launch(frame: Frame) -> None:
            if geometry := step.geometry(*head(frame)):
                call = ki.Call(step.function, args(frame), geometry, step.compiled.options)
                self._add(step.launcher.find(*call[:3]), call, passed)

        return launch

    def _add(self, version: Version[Any], call: ki.Call, passed: Sequence[Any]) -> None:
        program, (arrays, numbers) = version.program, arguments_for(version, *call[:3])
        self.recording.count += 1
        if self.recording.count > _MAX_LAUNCHES:
            raise Unrecordable
        packed = self.pack(program, len(arrays), numbers, call.geometry)
        fields = [Field(at, ir.U64, *self.place(array)) for at, array in zip(packed.arrays, arrays)]
        for position, given in enumerate(passed):
            if given in self._loose:
                fields += self._patches(
                    version, packed.params, ARGS.item(position), given, call.args[position]
                )
        for launch, block in packed.launches:
            packed.before()
            self._items.append(Dispatch(program, launch, block, [*packed.fields, *fields]))

    def pack(self, program: Any, count: int, numbers: Sequence[Any], geometry: ki.Geometry) -> Packed:
        """For a `QueuedProgram`, with `count` arrays."""
        layout, prepared, fields = program.lowered.arguments, program.prepared(geometry), list[Field]()
        if layout.indirect:
            raise Unrecordable
        heap, before = self.open_heap(program, prepared) if program.lowered.heap else (None, lambda: None)
        if prepared.sites:
            self.recording.parts.append(prepared)
            start = 8 * len(prepared.launches[0][0])
            fields += (
                Field(start, ir.U64, REPORTS),
                Field(start + 8, ir.U32, TICKET, PART * len(self.recording.parts)),
            )
        in_heap = [
            Field(b.field, ir.U64, *self.place(heap)) for at, b in layout.buffers.items() if at.is_unsized
        ]
        places = [binding.field for buffer, binding in layout.buffers.items() if buffer.source]
        rest = *[0] * (2 + count + len(in_heap)), *program.converted(numbers)
        blocks = [
            (launch, struct.pack(layout.format, *origin, *rest)) for origin, launch, _ in prepared.launches
        ]
        return Packed(blocks, places, layout.params, fields + in_heap, before)

    def open_heap(self, program: Any, prepared: Any) -> tuple[Any, Callable[[], None]]:
        """The memory, and what records its start. Its size would suit only the memory that is free now."""
        raise Unrecordable

    def _patches(
        self, version: Version[Any], params: dict[ir.Param, int], source: Source, given: ir.Param, number: Any
    ) -> Iterator[Field]:
        """It also narrows the range in which an int may lie, to what the version's guards allow."""
        yield from (Field(offset, p.type, given) for p, offset in params.items() if p.source == source)
        if given.type.is_int:
            low, high = self.recording.ranges.get(given, (given.type.min, given.type.max))
            for other, bounds in (
                *((p.source, None) for p in params),
                *((g.source, g.expected) for g in version.guards),
            ):
                if other == source and bounds:
                    low, high = max(low, bounds[0]), min(high, bounds[1])
                elif other != source and _mentions(other, source):
                    low = high = number
            self.recording.ranges[given] = low, high

    def _host_call(self, node: ir.HostCall) -> Action:
        """What a user's function captures has no guards here, and Python would have to see a float."""
        has_functions = node.sources or any(arg.type.is_float for arg in node.args)
        return _refuse if has_functions else super()._host_call(node)

    def _result(self, node: ir.Result) -> Action:
        return _refuse

    def _clear_cells(self, node: ir.ClearCells) -> Action:
        def record(frame: Frame) -> None:
            self.clear(cells := frame[self.register(node.buffer)])
            frame[MAY_STOP] = node.may_stop
            self.recording.stopped = self.cell(cells, 0) if node.may_stop else None

        return record

    def clear(self, cells: Any) -> None:
        cells.fill(0)

    # Control

    def cell(self, cells: Any, position: int) -> Cell:
        block, offset = self.place(cells)
        return Cell(block, offset + position * cells.itemsize)  # type: ignore[arg-type]

    def _cell(self, frame: Frame, position: int) -> Cell:
        return self.cell(frame[self.register(self._cells)], position)

    def repeat(self, cells: Any, cell: int, step: int, stop: int, body: list[Item]) -> None:
        self._items.append(Repeat(self.cell(cells, cell), step, stop, body))

    def action(self, node: ir.Node) -> Action:
        return (lambda frame: None) if self._steers and node in self._tests else super().action(node)

    def _load(self, node: ir.Load) -> Action:
        return _refuse

    def _recorded(self, run: Action, frame: Frame) -> list[Item]:
        outer, self._items = self._items, []
        try:
            if run(frame) is not None:
                raise Unrecordable
            return self._items
        finally:
            self._items = outer

    def _allocations(self, node: ir.Node) -> Action:
        """Made ahead of a construct of the device's, since one branch may read what another allocates."""
        found = [
            each for each in ir.walk([node]) if isinstance(each, ir.Allocate | ir.HostCall | ir.Exchange)
        ]
        is_plain = all(
            ir.is_leaf(n.args[0]) if isinstance(n, ir.Allocate) else not getattr(n, "made", True)
            for n in found
        )
        return self.block([each for each in found if isinstance(each, ir.Allocate)]) if is_plain else _refuse

    def _if(self, node: ir.If) -> Action:
        if not (tests := _tests(node)):
            return super()._if(node)
        allocate, blocks = self._allocations(node), [*map(self.block, node.blocks)]

        def record(frame: Frame) -> None:
            allocate(frame)
            recorded = tuple(self._recorded(block, frame) for block in blocks)
            self._items.append(Branch(self._cell(frame, tests[0].args[0].value), recorded))  # type: ignore[attr-defined]

        return record

    def _loop(self, node: ir.Loop) -> Action:
        """The nodes up to its exit are recorded twice: ahead of it, and at the end of each trip."""
        body = node.blocks[0]
        exits = [k for k, each in enumerate(body) if _tests(each) and node in ir.summarise([each]).left]
        if not exits or [[type(each) for each in block] for block in body[exits[0]].blocks] != [
            [ir.Leave],
            [],
        ]:
            return super()._loop(node)
        allocate, head = self._allocations(node), self.block(body[: exits[0]])
        trip, place = (
            self.block([*body[exits[0] + 1 :], *body[: exits[0]]]),
            _tests(body[exits[0]])[0].args[0],
        )

        def record(frame: Frame) -> None:
            allocate(frame)
            self._items += self._recorded(head, frame)
            self._items.append(While(self._cell(frame, place.value), self._recorded(trip, frame)))  # type: ignore[attr-defined]

        return record

    def _counted(self, node: ir.Counted) -> Action:
        """When the executor's state has come round, whole rounds are recorded, for the device to repeat."""
        counter, ends, body = self.register(node), self.getter(node.args), self.block(node.blocks[0])
        summary = ir.summarise([node])
        variables, buffers = self.getter([*summary.assigned]), self.getter([*summary.read | summary.written])
        is_even = all(isinstance(each, ir.Launch) for each in ir.walk([node]) if node in each.args)

        def trips(first: int, count: int) -> Action:
            def run(frame: Frame) -> None:
                for trip in range(first, first + count):
                    frame[counter] = trip
                    if body(frame) is not None:
                        raise Unrecordable

            return run

        def record(frame: Frame) -> None:
            (at, stop), seen = ends(frame), dict[object, tuple[int, int]]()
            while at < stop:
                state = (
                    variables(frame),
                    *(array is not None and self.address_of(array) for array in buffers(frame)),
                )
                then, count = seen.setdefault(state, (at, self.recording.count))
                each = (self.recording.count - count) / max(at - then, 1)
                if then < at and is_even and (stop - at) * each > _UNROLLED:
                    step = (at - then) * max(int(_CHUNK / (each * (at - then))), 1)
                    if (span := (stop - at) // step * step) > step:
                        round = self._recorded(trips(at, step), frame)
                        self.repeat(frame[self.register(self._cells)], node.cell, step, span, round)
                        at += span
                    break
                if then < at and not each:  # It launches nothing.
                    at += (stop - at) // (at - then) * (at - then)
                    break
                trips(at, 1)(frame)
                at += 1
            trips(at, stop - at)(frame)

        return record


def _tests(node: ir.Node | None) -> tuple[ir.Node, ...]:
    """For a branch on a cell: the load, and the comparison."""
    match node:
        case ir.If(args=(ir.Op(op="ne", args=(ir.Load() as load, ir.Const(value=0))) as test,)):
            return load, test
    return ()


def _mentions(source: Source, part: Source) -> bool:
    return source == part or any(_mentions(parent, part) for parent in source.parents)


def _refuse(frame: Frame) -> None:
    raise Unrecordable


def copy_by_kernel(dst: Any, src: Any) -> None:
    """`Backend.copy` between two device arrays, as a launch."""
    size = math.gcd(dst.nbytes, dst.offset, src.offset, 8)
    words = [array.restride((dst.nbytes // size,), (size,), 0, f"u{size}") for array in (dst, src)]
    ki.launch(dst.backend, _copy, *words, ndrange=len(words[0]))


def _copy(dst: Any, src: Any) -> None:
    if (at := ki.get_global_id().x) < len(dst):
        dst[at] = src[at]
