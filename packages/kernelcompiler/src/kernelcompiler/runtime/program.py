"""Launching a lowered kernel: the path that every launch on a queued backend takes."""

import itertools
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import ir
from ..passes import simt
from .inbox import Sender
from .memory import Memory
from .staging import stage

if TYPE_CHECKING:
    from .backend import QueuedBackend

_MAX_PLANS = 256
_tickets = itertools.count()


class Plan(NamedTuple):
    ticket: int
    sender: Sender
    launches: list[tuple[tuple[int, ...], Any]]
    """The origin for the block, and what `prepare` made, for each of the driver's launches."""


class QueuedProgram(ABC):
    """A `Program` over `passes.simt`. A backend loads the code, and implements `enqueue` and `inspect`."""

    def __init__(self, backend: "QueuedBackend[Any]", lowered: simt.Lowered) -> None:
        self.backend, self.lowered, self.kernel = backend, lowered, lowered.kernel
        arguments = lowered.arguments
        self._pack = struct.Struct(arguments.format).pack
        self._reports = bool(lowered.sites)
        self._unusual = arguments.indirect or 0 < arguments.handles < len(arguments.buffers)
        self._plans: dict[int, Plan] = {}

    @abstractmethod
    def enqueue(self, queue: Any, launch: Any, memories: list[Memory], block: Any) -> None:
        """Queue one of the driver's launches. Any thread may call this, with its own queue.

        `launch` is what `prepare` gave. With plain buffers, `memories` has one for each handle. `block`
        is bytes or, if `Arguments.indirect`, the `Memory` that holds them.
        """

    @abstractmethod
    def inspect(self, stage: ki.Stage) -> str:
        """The "llvm" or "native" code."""

    def prepare(self, launch: simt.Launch) -> Any:
        """The launch in the form that suits `enqueue` best. It is kept for the geometry's next launch."""
        return launch

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        queue = self.backend.threads.queue
        ticket, sender, launches = self._plans.get(id(geometry)) or self.plan(geometry)
        memories, places, afterwards = [], [], []
        reports = 0
        if self._reports:
            memory = queue.inbox.expect(ticket, sender)
            reports = memory.address
            memories.append(memory)
        for array in arrays:
            memory = array.allocation.memory
            if memory is None or memory.queue is not queue:
                afterwards.append(array.memory.enter(queue))
            memories.append(memory)
            places.append(memory.address + array.offset)
        if self._unusual:
            afterwards.insert(0, stage(self, queue, arrays, memories, places))
        for origin, launch in launches:
            try:
                block: Any = self._pack(*origin, reports, ticket, *places, *numbers)
            except (struct.error, OverflowError, TypeError):
                block = self._pack(*origin, reports, ticket, *places, *self._converted(numbers))
            if self._unusual and self.lowered.arguments.indirect:
                block = self.backend.upload(block)
            self.enqueue(queue, launch, memories, block)
        if afterwards:
            conclude(afterwards)

    def replay_code(
        self, launch: Any, fields: str, memories: list[str], constant: Callable[[object], str]
    ) -> tuple[list[str], list[str]]:
        """Python's lines that pack the block from `fields`, and those that then `enqueue` it on `queue`.

        A backend may write quicker ones. `constant` gives a name for an object.
        """
        enqueue = f"{constant(self.enqueue)}(queue, {constant(launch)}, [{', '.join(memories)}], block)"
        return [f"block = {constant(self._pack)}({fields})"], [enqueue]

    def can_replay(self, arrays: Sequence[Any]) -> bool:
        """Whether `run`, called again, would do no more than pack one block and `enqueue` it."""
        queue = self.backend.threads.queue
        plain = not (self._unusual or self.lowered.split)
        memories = (array.memory for array in arrays)
        return plain and all(m.queue is queue or (m.is_ready and queue in m.users) for m in memories)

    def plan(self, geometry: ki.Geometry) -> Plan:
        """The plan holds the geometry, so that its id stays its own."""
        lowered = self.lowered
        launches = [
            (one.origin[: 3 * lowered.split], self.prepare(one)) for one in lowered.launches(geometry)
        ]
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        plan = Plan(next(_tickets) % ir.U32.max, Sender(lowered.sites, geometry), launches)
        self._plans[id(geometry)] = plan
        return plan

    def _converted(self, numbers: tuple[Any, ...]) -> list[ir.Number]:
        """For what `struct` refuses: a NumPy bool, or a float that rounds to infinity."""
        with np.errstate(over="ignore"):
            return [p.type.dtype.type(n).item() for p, n in zip(self.lowered.arguments.params, numbers)]


def conclude(afterwards: Sequence[Callable[[], None] | None]) -> None:
    """Call what `Memory.enter` returned, and equal ones only once."""
    for action in dict.fromkeys(afterwards):
        if action is not None:
            action()
