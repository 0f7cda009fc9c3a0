"""The executor of a queued backend that can replay a recording, such as a CUDA graph, with new arguments."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...lowered.arguments import TICKET
from ..program import conclude
from .executor import PlainExecutor
from .recording import Block, Recorder, Recording

_MAX_KINDS, _MAX_REPLAYS = 32, 4
_ALIGNMENT, _LARGE = 256, 1 << 28
_BYTE = np.dtype(np.uint8)


class Replayable(ABC):
    """A recording in the driver's form."""

    bases: list[object]
    """Those of its fields."""

    @abstractmethod
    def launch(self, queue: Any, values: list[Any]) -> None:
        """Queue it, with a value for each of `bases`."""


class ReplayingExecutor(PlainExecutor, ABC):
    """A recording serves the calls whose arrays lie alike, and whose ints are the same or only passed on."""

    def __init__(self, backend: Any, plan: ir.Kernel, steers: bool) -> None:
        super().__init__(backend, plan)
        self._steers = steers
        nodes, params = list(ir.walk(plan.body)), ir.params(plan)
        self._loose = {param: params.index(param) for param in passed_on(plan)}
        self._tight = [k for k, param in enumerate(params) if param not in self._loose]
        written = ir.written_buffers(plan)
        self._writes = [buffer in written for buffer in ir.buffers(plan) if buffer.source]
        self._kinds: dict[object, list[_Replay | None]] = {}
        launches = sum(isinstance(node, ir.Launch | ir.HostCall) for node in nodes)
        has_loops = any(node.effects.repeats for node in nodes)
        self._is_worth = has_loops or launches > 2
        self._is_urgent = has_loops and not any(isinstance(node, ir.HostCall) for node in nodes)

    @abstractmethod
    def build(self, recording: Recording) -> Replayable: ...

    @abstractmethod
    def recording(self) -> contextlib.AbstractContextManager[None]:
        """Meanwhile this thread's copies and fills must be launches, and its waits must raise."""

    def may_replay(self) -> bool:
        return not (ki.Launcher.interceptors or ki.Observer.active)

    def run(self, objects: Sequence[Any], numbers: Sequence[Any]) -> Any:
        if not (self._is_worth and self.may_replay()):
            return super().run(objects, numbers)
        arrays, queue = objects[: len(self._writes)], self.backend.threads.queue
        key = queue, _placing(arrays), *[numbers[k] for k in self._tight]
        if (replays := self._kinds.get(key)) is None:
            if len(self._kinds) >= _MAX_KINDS:
                del self._kinds[next(iter(self._kinds))]
            replays = self._kinds[key] = []
            if not self._is_urgent:  # It may never come again.
                return super().run(objects, numbers)
        for replay in replays:
            if replay and replay.fits(numbers):
                break
        else:
            if len(replays) >= _MAX_REPLAYS:
                return super().run(objects, numbers)
            replays.append(replay := self._record(objects, numbers))
        return replay.run(queue, objects, numbers) if replay else super().run(objects, numbers)

    def _record(self, objects: Sequence[Any], numbers: Sequence[Any]) -> "_Replay | None":
        recorder = Recorder(self, [*self._loose], self._steers)
        with self.recording():
            recording = recorder.record(objects, numbers)
        return _Replay(self, recorder) if recording.items else None


class _Replay:
    """It holds no memory between calls. Each takes one block for all temporaries, and one for each result."""

    def __init__(self, executor: ReplayingExecutor, recorder: Recorder) -> None:
        self._executor, self._recording = executor, (recording := recorder.recording)
        backend, self._driver, self._tail = (
            executor.backend,
            executor.build(recording),
            executor.actions[recording.done :],
        )
        self._ranges = [(executor._loose[param], *bounds) for param, bounds in recording.ranges.items()]
        used = {b for node in ir.walk(executor.kernel.body[recording.done :]) for b in node.buffers_used}
        self._start = [None if isinstance(x, ki.DeviceArray) else x for x in recording.frame]
        self._given = [*executor._objects, *(register for register, _ in executor._params)]
        self._lasting: list[tuple[int, Any, int, Any]] = []
        """For each temporary that the tail uses: its register, and what allocates it."""
        places: dict[object, tuple[int, int]] = {}
        for register in (executor.register(buffer) for buffer in used if not buffer.source):
            if (array := recording.frame[register]) is not None:
                block: Any = recorder.base_of(array.memory)
                places[block] = len(self._lasting), 0
                like = ki.DeviceArray(backend, ki.Allocation(None), array.shape, array.dtype)
                self._lasting.append(
                    (register, like.moved, array.offset, backend.allocator((block.size,), _BYTE))
                )
        size = 0
        for base in (base for base in self._driver.bases if isinstance(base, Block) and base not in places):
            places[base], size = (len(self._lasting), size), size + -(-base.size // _ALIGNMENT) * _ALIGNMENT
        self._allocators = [each[-1] for each in self._lasting] + [backend.allocator((size,), _BYTE)] * bool(
            size
        )
        self._picks = [*self._sources(places)]
        recording.items, recording.frame = [], []
        if size > _LARGE:  # What it was recorded with would lie idle beside its one block.
            backend.pool.trim(0)

    def _sources(self, places: dict[object, tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """For each base, its position among the values that `run` gathers, and what to add to that."""
        arrays, blocks = len(self._executor._writes), len(self._allocators)
        for base in self._driver.bases:
            if isinstance(base, Block):
                yield 2 + arrays + places[base][0], places[base][1]
            elif isinstance(base, ir.Param) and base is not TICKET:
                yield 2 + arrays + blocks + self._executor._loose[base], 0
            else:
                yield 2 + base if isinstance(base, int) else base is TICKET, 0

    def fits(self, numbers: Sequence[Any]) -> bool:
        return all(low <= numbers[k] <= high for k, low, high in self._ranges)

    def run(self, queue: Any, objects: Sequence[Any], numbers: Sequence[Any]) -> Any:
        executor, reports = self._executor, queue.reports
        if reports.alarm[0]:
            reports.collect()
            reports.deliver()
        blocks = [allocate() for allocate in self._allocators]
        pairs = [*zip(objects, executor._writes)]
        afterwards = [executor.backend.use(array, written) for array, written in pairs]
        ticket = 0
        if self._recording.parts:
            changed = (array.memory.identity for array, written in pairs if written)
            sender = (
                self._recording,
                *changed,
                *[block.memory.identity for block in blocks[: len(self._lasting)]],
            )
            ticket = reports.tickets.get(sender) or reports.expect(sender)
        addresses = [array.memory.address for array in (*objects[: len(pairs)], *blocks)]
        values = [reports.memory.address if ticket else 0, ticket, *addresses, *numbers]
        self._driver.launch(queue, [values[k] + more if more else values[k] for k, more in self._picks])
        conclude(afterwards)
        if not self._tail:
            return None
        frame, fresh = self._start.copy(), executor.frame(objects, numbers)
        for register in self._given:
            frame[register] = fresh[register]
        for (register, moved, offset, _), block in zip(self._lasting, blocks):
            frame[register] = moved(block.allocation, offset)
        del blocks
        return executor.finish(frame, self._tail)


def passed_on(plan: ir.Kernel) -> list[ir.Param]:
    """The numbers that it only hands to its steps and its result."""
    needed = {arg for node in ir.walk(plan.body) for arg in _steering(node)}
    return [param for param in ir.params(plan) if param not in needed]


def _steering(node: ir.Node) -> Sequence[ir.Value]:
    """The args that are not just passed on."""
    if isinstance(node, ir.Launch):
        return node.args[: node.step.head]
    return () if isinstance(node, ir.Result) else node.args


def _placing(arrays: Sequence[ki.DeviceArray]) -> tuple[object, ...]:
    """All that a launch's guards can ask of them."""
    found: list[object] = [
        (a.kind, a.shape, a.strides, a.offset, a.memory.address % _ALIGNMENT) for a in arrays
    ]
    reach, start, first = 0, 0, 0
    for address, position, size in sorted(
        [(a.memory.address, k, a.memory.size) for k, a in enumerate(arrays)]
    ):
        if address < reach:
            found.append((first, position, address - start))
        else:
            first, start = position, address
        reach = max(reach, address + size)
    return tuple(found)
