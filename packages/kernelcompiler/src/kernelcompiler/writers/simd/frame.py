"""The two functions that the thread pool calls, and what all the code in them shares."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ... import ir
from ...passes.simd.schedule import MAX_ITEMS, Schedule
from .. import chunks
from ..llvm import Module, Operand, constant
from .code import TRUE, StackSlot, VectorCode, int64
from .heap import Heap
from .items import unravel

if TYPE_CHECKING:
    from .privatisation import Tally

_WORD = 8
_SHORT_TRIP = 64
_ONE = constant(ir.I32, 1)
_ROOM = _WORD * MAX_ITEMS
"""The bytes that any value of a block fits in."""


class EntryPoint:
    """A function whose first parameter holds the kernel's arguments."""

    def __init__(self, module: Module, head: str, kernel: ir.Kernel, schedule: Schedule) -> None:
        self.code = code = VectorCode(module, head)
        self.kernel, self.schedule, self.nodes = kernel, schedule, list(ir.walk(kernel.body))
        self.arrays = arrays = [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.GLOBAL]
        self.pointers = {
            buffer: code.assign(f"load ptr, ptr {code.address('%arguments', slot, _WORD)}")
            for slot, buffer in enumerate(arrays)
        }
        self.params = {
            param: code.load(param.type, 0, code.address("%arguments", slot, _WORD))
            for slot, param in enumerate(ir.params(kernel), len(arrays))
        }

    def scalar(self, leaf: ir.Value) -> Operand:
        """A `Const` or a `Param`."""
        return constant(leaf.type, leaf.value) if isinstance(leaf, ir.Const) else self.params[leaf]  # type: ignore[index]

    def extents(self) -> list[Operand]:
        """One for each of the three axes."""
        given = [self.code.cast(self.scalar(extent), ir.I64) for extent in self.kernel.extents]
        return [*given, int64(1), int64(1)][:3]

    def span(self, buffer: ir.Buffer) -> tuple[Operand, Operand]:
        """The least offset into a buffer whose geometry is declared, and one more than the greatest."""
        code, low, stop = self.code, int64(0), int64(buffer.length or 1)
        for extent, stride in buffer.geometry:
            reach = code.op("mul", code.op("sub", self.scalar(extent), 1), self.scalar(stride))
            low = code.op("add", low, code.op("min", reach, 0))
            stop = code.op("add", stop, code.op("max", reach, 0))
        return low, stop


class PlanFunction(EntryPoint):
    """`@plan`."""

    def __init__(self, module: Module, kernel: ir.Kernel, schedule: Schedule) -> None:
        super().__init__(module, "void @plan(ptr %arguments, ptr %plan) nounwind", kernel, schedule)

    def finish(
        self, counts: Sequence[Operand], vectors: Operand, scratch: int, copies: Sequence[Operand]
    ) -> None:
        """`counts` are of chunks along each axis. Each has so many `vectors`. `copies` are the last words."""
        is_scalar = self.schedule.item_cycles and not self.schedule.layouts[0].lanes
        cycles = self.schedule.item_cycles if is_scalar else self.schedule.cycles
        cost = self.code.op("mul", vectors, int(min(2 + cycles, 1e12)))
        words = self.code.product(counts), cost, int64(scratch), int64(self.schedule.is_guess)
        number = self.schedule.atomic_scope
        scope = int64(0) if number is None else [*self.params.values()][number]
        for slot, word in enumerate((*words, scope, *copies)):
            self.code.store(word, self.code.address("%plan", slot, _WORD))
        self.code.terminate("ret void")


class RunFunction(EntryPoint):
    """`@run`. All local and private memory is in the scratch area, since a thread's stack may be small."""

    first, stop = Operand(ir.I64, 0, "%first"), Operand(ir.I64, 0, "%stop")

    def __init__(self, module: Module, kernel: ir.Kernel, schedule: Schedule) -> None:
        self.machine = machine = schedule.machine
        # LLVM makes gather instructions only for the processors that it knows to be good at them.
        tuning = ' "tune-cpu"="skylake"' * (machine.gather_cycles < 2 and not machine.mask_registers)
        head = (
            "void @run(ptr noalias %arguments, i64 %first, i64 %stop, ptr noalias %scratch, ptr %thread) "
            f'nounwind "prefer-vector-width"="{8 * machine.register_bytes}"{tuning}'
        )
        super().__init__(module, head, kernel, schedule)
        self.code.mask_bytes = 0 if machine.mask_registers else machine.register_bytes
        self.sites = {site: number for number, site in enumerate(ir.sites(kernel))}
        self.punned = {
            node.buffer
            for node in self.nodes
            if isinstance(node, ir.Load | ir.Store) and node.type.size != node.buffer.element.size
        }
        """The buffers that are accessed in other sizes than their elements'."""
        self.lookups = {self.nodes[number]: length for number, length in schedule.lookups.items()}
        self.butterflies = {self.nodes[number] for number in schedule.butterflies}
        self.prefetched_in_loops = {self.nodes[number] for number in schedule.prefetched_in_loops}
        self.looked_ahead: dict[ir.Node, Any] = {
            self.nodes[a]: self.nodes[b] for a, b in schedule.looked_ahead.items()
        }
        self.scratch_bytes = 0
        self.has_streamed = False
        self.unpacked = 0
        """How many lanes of gathers have become scalar loads."""
        self.privatised: dict[ir.Buffer, Tally] = {}
        self.alone = StackSlot(self.code, int64(0))
        """The first word at `%thread`."""
        self._ask_if_alone()
        self.at_exit: list[Callable[[], None]] = []
        self.heap = Heap(self.code) if any(buffer.is_unsized for buffer in ir.buffers(kernel)) else None
        if self.heap:
            self.at_exit.append(self.heap.close)
        self.hints: dict[ir.Var, int] = {}
        """What each variable has been seen to add from one item to the next along x."""
        self.families: dict[ir.Buffer | None, int] = {}
        """Numbers for the buffers that overlap no other, and under None one for all the rest."""
        self._places: dict[object, int] = {}
        self._countdown = StackSlot(self.code, constant(ir.I32, chunks.POLL_INTERVAL))
        self._exit = self.code.new_label("exit")
        # They are declared with their attributes.
        module.lines += [chunks.DECLARATIONS, *[chunks.WHOLE_PIPELINE] * schedule.vectorises_loops]
        module.declarations.update(dict.fromkeys(("ka_fail", "ka_print", "ka_poll"), ""))

    def _ask_if_alone(self) -> None:
        if self.schedule.atomic_scope is not None:
            self.alone.set(Operand(ir.I64, 0, self.code.assign("load volatile i64, ptr %thread")))

    def finish(self) -> None:
        self.code.start(self._exit)
        for action in self.at_exit:
            action()
        if self.has_streamed:
            self.code.call("void", "llvm.x86.sse.sfence")
        self.code.terminate("ret void")

    @contextlib.contextmanager
    def each_chunk(self, counts: Sequence[Operand]) -> Iterator[list[Operand]]:
        """A loop over the batch. It gives each chunk's position along the axes, the fastest first."""
        code = self.code
        slots = [StackSlot(code, at) for at in unravel(code, self.first, counts)]
        with code.count(self.first, self.stop):
            position = [int64(0) if count.number == 1 else slot.get() for slot, count in zip(slots, counts)]
            yield position
            carry = TRUE
            for slot, at, count in zip(slots, position, counts):
                following = code.op("add", at, code.cast(carry, ir.I64))
                carry = code.op("eq", following, count)
                slot.set(code.op("select", carry, int64(0), following))

    def scratch(self, owner: object, size: int = _ROOM) -> str:
        """The address of the memory that is set aside for `owner`."""
        if owner not in self._places:
            self._places[owner] = self.scratch_bytes
            self.scratch_bytes += -(-size // 64) * 64
        return self.code.address("%scratch", self._places[owner])

    def pointer(self, buffer: ir.Buffer, sharers: int) -> str:
        """Where offset 0 is. `sharers` is the number of items whose private arrays lie together."""
        if buffer.space is ir.Space.GLOBAL:
            return self.pointers[buffer]
        if self.heap and buffer.is_unsized:
            return self.heap.pointer
        copies = sharers if buffer.space is ir.Space.PRIVATE else 1
        # A last vector may be read and written back whole.
        return self.scratch(buffer, buffer.length * buffer.element.size * copies + _ROOM)

    def poll_weight(self, work: int) -> int:
        """How many of the shortest trips one of so many operations counts for."""
        return min(work // _SHORT_TRIP + 1, chunks.POLL_INTERVAL)

    def poll(self, work: int, trips: Operand = _ONE) -> None:
        """Count trips of so many operations, and now and then let the host end the launch."""
        code = self.code
        weight = code.op("mul", trips, self.poll_weight(work))
        # As a borrow, which LLVM keeps as one subtraction and a branch.
        pair = code.call("{i32, i1}", "llvm.usub.with.overflow.i32", self._countdown.get(), weight)
        self._countdown.set(code.value(ir.I32, 0, f"extractvalue {{i32, i1}} {pair}, 0"))
        with code.when(code.value(ir.BOOL, 0, f"extractvalue {{i32, i1}} {pair}, 1"), likely=False):
            self._countdown.set(constant(ir.I32, chunks.POLL_INTERVAL))
            verdict = Operand(ir.I64, 0, code.call("i64", "ka_poll", "ptr %thread"))
            self._ask_if_alone()
            code.unless(code.op("eq", verdict, 0), self._exit)

    def report(self, site: ir.Site, values: Sequence[Operand], item: Sequence[Operand]) -> None:
        """Pass on one item's failure, with its global id, or its `print`."""
        code, words = self.code, self.scratch("report", _WORD * ir.MAX_SITE_VALUES)
        for slot, value in enumerate(values):
            # At the slot's low end. LLVM takes cubic time over one extension with many such uses.
            code.store(
                code.cast(value, ir.U8) if value.type is ir.BOOL else value, code.address(words, slot, _WORD)
            )
        head = "ptr %thread", int64(self.sites[site]), f"ptr {words}", int64(len(values))
        ids = [item[axis] for axis in self.schedule.axes] if site.error else ()
        if ids and self.kernel.team > 1:
            ids = [code.quotient(ids[0], self.kernel.team), *ids[1:]]
        code.call("void", "ka_fail" if site.error else "ka_print", *head, *ids)
        if not site.error:
            self._ask_if_alone()
