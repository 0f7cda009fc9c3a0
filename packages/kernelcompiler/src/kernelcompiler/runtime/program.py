"""Launching a lowered kernel: the path that every launch on a queued backend takes."""

import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..lowered import Launch, Lowered
from ..lowered.grid import HEAP_UNIT
from ..passes.remarks import Remark
from .dispatch import Measuring
from .memory import Memory
from .plans import PlanBuilder
from .sampling import Sampler, Samplers
from .staging import stage

if TYPE_CHECKING:
    from .backend import QueuedBackend
    from .explanation import Survey

_MAX_PREPARED = 2048
_SHRINKING = 8
_observers = ki.Observer.active


@dataclass(eq=False, slots=True)
class PreparedLaunch:
    """How one program is launched over one geometry."""

    geometry: ki.Geometry
    sites: list[ir.Site]
    prints: bool
    launches: list[tuple[tuple[int, ...], Any, Sampler]]
    """The origin for the block, what `prepare` made, and a sampler, for each of the driver's launches."""


class QueuedProgram(Measuring):
    """A `Program` over `passes.simt`. A backend loads the code, and implements `enqueue` and `inspect`."""

    intervenes: Callable[[], object] | None = None
    """For a subclass that overrides `run`: whether a launch stub must leave the launch to that.

    Where the launch has memory with a `resume`, that is asked instead.
    """

    def __init__(self, backend: "QueuedBackend[Any]", lowered: Lowered) -> None:
        self.backend, self.lowered, self.kernel = backend, lowered, lowered.kernel
        arguments = lowered.arguments
        self._pack = struct.Struct(arguments.format).pack
        written = ir.written_buffers(self.kernel)
        self.writes = [buffer in written for buffer in ir.buffers(self.kernel) if buffer.source]
        """For each array, whether the kernel may change it."""
        self._unusual = arguments.indirect or 0 < arguments.handles < len(arguments.buffers)
        self._heap_buffers = sum(buffer.is_unsized for buffer in arguments.buffers)
        self._prints = any(site.error is None for site in lowered.sites)
        self._prepared: dict[int, PreparedLaunch] = {}
        self._samplers = Samplers(ki.KernelName(self.kernel.name, backend))

    @abstractmethod
    def enqueue(self, queue: Any, launch: Any, memories: list[Memory], block: Any) -> None:
        """Queue one of the driver's launches. Any thread may call this, with its own queue.

        `launch` is what `prepare` gave. With plain buffers, `memories` has one for each handle. `block`
        is bytes or, if `Arguments.indirect`, the `Memory` that holds them.
        """

    @abstractmethod
    def inspect(self, stage: ki.Stage) -> str:
        """The "llvm" or "native" code."""

    def findings(self, survey: "Survey") -> Iterable[Remark]:
        """For `explain`."""
        from .explanation import simt

        return simt.find(survey, self.lowered)

    def measure_as(self, name: ki.KernelName) -> None:
        self._samplers.kernel = name

    def prepare(self, launch: Launch) -> Any:
        """The launch in the form that suits `enqueue` best. It is kept for the geometry's next launch."""
        return launch

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        queue, afterwards = self.backend.threads.queue, []
        reports = queue.reports
        if reports.alarm[0]:
            reports.collect()
            reports.deliver()
        for array, written in zip(arrays, self.writes):
            memory = array.allocation.memory
            if memory is None or memory.queue is not queue:
                afterwards.append(self.backend.use(array, written))
        self.submit(queue, arrays, numbers, geometry)
        if afterwards:
            conclude(afterwards)

    def submit(
        self, queue: Any, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry
    ) -> None:
        """Queue a launch on arrays that are ready for it."""
        prepared = self._prepared.get(id(geometry)) or self.prepared(geometry)
        memories, places, sender = [], [], [prepared]
        for array, written in zip(arrays, self.writes):
            memory = array.allocation.memory
            memories.append(memory)
            places.append(memory.address + array.offset)
            if written:
                sender.append(memory.identity)
        heap = self._open_heap(prepared) if self.lowered.heap else None
        if heap:
            memories += [heap] * self._heap_buffers
            places += [heap.address] * self._heap_buffers
        address = ticket = 0
        if prepared.sites:
            reports, key = queue.reports, tuple(sender)
            ticket = reports.tickets.get(key) or reports.expect(key)
            address = reports.memory.address
            memories.insert(0, reports.memory)
        copy_back = stage(self, queue, arrays, memories, places) if self._unusual else None
        for origin, launch, sampler in prepared.launches:
            try:
                block: Any = self._pack(*origin, address, ticket, *places, *numbers)
            except (struct.error, OverflowError, TypeError):
                block = self._pack(*origin, address, ticket, *places, *self.converted(numbers))
            if self._unusual and self.lowered.arguments.indirect:
                block = self.backend.upload(block)
            if heap:
                header = np.array([1, heap.size // HEAP_UNIT], np.uint64).view(np.uint8)
                queue.hold((header, queue.write(heap, 0, header)))
            stop_timer = sampler.enter(queue) if _observers else None
            self.enqueue(queue, launch, memories, block)
            if stop_timer:
                stop_timer()
        if copy_back:
            copy_back()

    def heap_bytes(self, prepared: PreparedLaunch) -> tuple[int, int]:
        """For the items of one of the driver's launches: what they need, and what only the data can size."""
        lowered, heap = self.lowered, self.lowered.heap
        assert heap is not None and lowered.device.max_launch is not None
        count = min(prepared.geometry.items, lowered.device.max_launch // lowered.kernel.team)
        return HEAP_UNIT + count * heap.per_item, heap.spare

    def _open_heap(self, prepared: PreparedLaunch) -> Memory:
        """Where memory is short, there is less to spare."""
        needed, spare = self.heap_bytes(prepared)
        while True:
            try:
                return self.backend.scratch(needed + spare)
            except MemoryError as error:
                if not (spare := spare // _SHRINKING):
                    raise MemoryError(
                        f"{error}. They are for {self.lowered.heap and self.lowered.heap.user}"
                    ) from None

    def plan_enqueue(
        self, plan: PlanBuilder, queue: int, launch: Any, memories: list[Any], fields: list[Any]
    ) -> None:
        """End a launch stub: pack the block from the registers `fields`, `commit`, and `enqueue` it.

        A backend may add quicker steps.
        """
        block = plan.step("call", self._pack, *fields)
        plan.commit()
        plan.step("call", self.enqueue, queue, launch, plan.step("list", *memories), block)

    def is_routine(self, arrays: Sequence[Any]) -> bool:
        """Whether `run`, called again, would do no more than pack one block and `enqueue` it."""
        queue, memories = self.backend.threads.queue, [array.memory for array in arrays]
        for visit in {memory.visit for memory in memories} - {None}:
            queue = visit(self.backend)
        if self._unusual or self.lowered.split or self.lowered.heap or not queue:
            return False
        return all(m.visit or (m.sharer if m.resume else m.queue) is queue.peer for m in memories)

    def prepared(self, geometry: ki.Geometry) -> PreparedLaunch:
        """The result holds the geometry, so that its id stays its own."""
        lowered = self.lowered
        launches = [
            (one.origin[: 3 * lowered.split], self.prepare(one), self._samplers.of(one))
            for one in lowered.launches(geometry)
        ]
        if len(self._prepared) >= _MAX_PREPARED:
            self._prepared.clear()
        self._prepared[id(geometry)] = prepared = PreparedLaunch(
            geometry, lowered.sites, self._prints, launches
        )
        return prepared

    def converted(self, numbers: tuple[Any, ...]) -> list[ir.Number]:
        """For what `struct` refuses: a NumPy bool, or a float that rounds to infinity."""
        with np.errstate(over="ignore"):
            return [p.type.dtype.type(n).item() for p, n in zip(self.lowered.arguments.params, numbers)]


def conclude(afterwards: Sequence[Callable[[], None] | None]) -> None:
    """Call what `Memory.enter` returned, and equal ones only once."""
    for action in dict.fromkeys(afterwards):
        if action is not None:
            action()
