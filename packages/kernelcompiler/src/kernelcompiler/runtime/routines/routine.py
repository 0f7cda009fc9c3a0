"""A recording as a table for the native interpreter, and the calls that run it."""

import contextlib
import ctypes
import functools
import struct
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...lowered.arguments import REPORTS, TICKET
from ...signature import ONE_ITEM, Source, same
from ..dispatch import Version, arguments_for
from ..native import loading
from ..native.language import WORD, position
from ..programs import recording as recorded
from ..programs.executor import sources_of
from ..programs.recording import Block, Cell, Field, Item
from ..programs.replay import passed_on
from ..programs.runner import Runner
from . import interpreter, scratch
from .interpreter import NARROWED, RESERVED, Command, Order, Patch, Script
from .placeholders import Recheck, placeholders, position_of
from .recorder import RoutineRecorder

_FAILED = Field(0, ir.U32, REPORTS)
_rechecks: "weakref.WeakKeyDictionary[Version[Any], Recheck]" = weakref.WeakKeyDictionary()


class RoutineRunner(Runner):
    """Its plans leave every branch on data to the device, so that they can be recorded whole."""

    def traits(self) -> dict[str, bool]:
        return {**super().traits(), "is_immediate": False, "floats": False, "steers": True}


@functools.cache
def _run_script() -> Any:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
    return prototype(loading.load(interpreter.run_script, level=1)["run_script"])


class NativeRoutine(ABC):
    """A `ki.Routine`. A backend's subclass says how to launch."""

    recorder: type[RoutineRecorder] = RoutineRecorder

    @classmethod
    def of(cls, runner: RoutineRunner, function: Any, args: Sequence[Any]) -> "NativeRoutine | None":
        given = placeholders(runner.backend, args)
        version = runner.find(function, given, ONE_ITEM)
        with contextlib.suppress(recorded.Unrecordable):
            return cls(runner.backend, version, function, given)
        return None

    def __init__(self, backend: Any, version: Version[Any], function: Any, args: tuple[Any, ...]) -> None:
        self.backend, plan = backend, version.program.kernel
        objects, numbers = arguments_for(version, function, args, ONE_ITEM)
        buffers, params = [buffer for buffer in ir.buffers(plan) if buffer.source], ir.params(plan)
        arrays = [k for k, arg in enumerate(args) if isinstance(arg, ki.DeviceArray)]
        changed = [position_of(buffer.source) for buffer in ir.written_buffers(plan) if buffer.source]
        held = {buffer.source: array for buffer, array in zip(buffers, objects) if buffer.source}
        captured = {source: array for source, array in held.items() if position_of(source) is None}
        if not all(self._stays(source, array, bool(changed)) for source, array in captured.items()):
            raise recorded.Unrecordable
        self.written, self.captured = tuple(sorted(changed)), [*captured.values()]  # type: ignore[type-var]

        others = dict(zip(sources_of(plan), objects[len(buffers) :]))
        given = captured | others | {param.source: number for param, number in zip(params, numbers)}
        recheck = _rechecks.get(version) or _rechecks.setdefault(
            version, Recheck(args, version.guards, given)
        )
        self._recheck = functools.partial(recheck.test, function, args)
        loose = [p for p in passed_on(plan) if p.source in recheck.sources and p.type in (ir.I64, ir.F64)]
        recorder = self._record(version, loose, objects, numbers)
        self.recording = recording = recorder.recording
        self._loose = [recheck.sources.index(param.source) for param in loose]
        self._ranges = [(recheck.sources.index(p.source), *bounds) for p, bounds in recording.ranges.items()]
        self._fixed = [(k, given[at]) for k, at in enumerate(recheck.sources) if k not in self._loose]
        self._pack_numbers = struct.Struct("".join("qd"[param.type.is_float] for param in loose)).pack

        self.results = tuple(spec for spec, _ in recorder.results)
        self.address_count = count = len(arrays) + len(self.results) + 1
        self.bound_bytes, self._pack = WORD * len(loose), struct.Struct(f"{RESERVED + count}Q").pack
        places: dict[object, tuple[int, int]] = {REPORTS: (0, 0), TICKET: (1, 0)}
        for k, buffer in enumerate(buffers):
            if (at := position_of(buffer.source)) is not None:
                places[k] = RESERVED + arrays.index(at), -args[at].offset
        places |= {block: (RESERVED + len(arrays) + k, 0) for k, (_, block) in enumerate(recorder.results)}
        places |= {param: (RESERVED + count + k, 0) for k, param in enumerate(loose)}
        sizes = {b: size for b, size in recorder.reach.items() if isinstance(b, Block) and b not in places}
        offsets, self.scratch_bytes = scratch.pack(recording.items, sizes)
        places |= {block: (RESERVED + count - 1, offset) for block, offset in offsets.items()}

        self.kept: list[Any] = []
        """What the table points to."""
        encoder = _Encoder(self, places)
        self.script, self.waits = (
            self.keep(encoder.script()),
            encoder.tests and not backend.capabilities.host_arrays,
        )
        recording.items, recording.frame = [], []
        self._run_script = _run_script()

    def _stays(self, source: Source, array: Any, may_change: bool) -> bool:
        """Whether a captured array can be read by its address, from any stream, whatever the arguments."""
        if isinstance(array, np.ndarray):
            return type(array) is np.ndarray and not may_change and source.kind != "call"
        converter = self.backend.converter
        return source.kind == "call" and source.key.object in (converter.table, converter.record)

    def _record(self, version: Version[Any], loose: list[ir.Param], *arguments: Any) -> RoutineRecorder:
        recorder = self.recorder(version.program, loose, self.captured)
        with self.while_recording():
            if recorder.record(*arguments).done < len(recorder.actions):
                raise recorded.Unrecordable
        return recorder

    def keep(self, record: Any) -> int:
        """The address of a ctypes object, which lives as long as the routine."""
        self.kept.append(record)
        return ctypes.addressof(record)

    def bind(self, numbers: Sequence[Any]) -> bytes | None:
        if (found := self._recheck(numbers)) is None:
            return None
        if not found:
            return b""
        for k, was in self._fixed:
            if found[k] is not was and not (np.isscalar(was) and same(found[k], was)):
                return None
        for k, low, high in self._ranges:
            if not low <= found[k] <= high:
                return None
        return self._pack_numbers(*[found[k] for k in self._loose])

    def run(self, stream: int, addresses: Sequence[int], bound: bytes) -> None:
        values = self._pack(*self.reports(stream), *addresses) + bound
        if reference := self._run_script(self.script, stream, values):
            raise _taken(reference)

    def serve_xla(self, key: int) -> tuple[int, bool]:
        from . import serving

        return serving.serve(self, key)

    # For the backend

    def while_recording(self) -> contextlib.AbstractContextManager[None]:
        """As `ReplayingExecutor.recording`."""
        return contextlib.nullcontext()

    def reports(self, stream: int) -> tuple[int, int]:
        """On a queued backend: the address of the stream's report buffer, and the recording's ticket."""
        return 0, 0

    def watch(self) -> dict[str, int]:
        """On a queued backend: the fields of `xla.Served` from `ordinal` on that it needs."""
        return {"ordinal": -1}

    @abstractmethod
    def driver(self) -> dict[str, int]:
        """The backend's fields of `Script`."""

    @abstractmethod
    def goal(self, dispatch: recorded.Dispatch) -> int:
        """What its `dispatch` function gets for a launch. It must keep the code alive."""


def _taken(reference: int) -> BaseException:
    error = ctypes.cast(reference, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(error))
    return error


class _Encoder:
    def __init__(self, routine: NativeRoutine, places: dict[object, tuple[int, int]]) -> None:
        self._routine, self._places = routine, places
        self._commands: list[Any] = []
        self._block_bytes = self._counters = 0
        self.tests = False

    def script(self) -> Any:
        self._add(self._routine.recording.items)
        return Script.create(
            commands=self._array(self._commands),
            command_count=len(self._commands),
            block_bytes=self._block_bytes,
            counter_count=self._counters,
            **self._routine.driver(),
        )

    def _array(self, records: Sequence[Any]) -> int:
        return self._routine.keep(ctypes.create_string_buffer(b"".join(map(bytes, records))))

    def _emit(self, order: Order, **fields: int) -> Any:
        self._commands.append(Command.create(order=order, **fields))
        return self._commands[-1]

    def _patches(self, fields: Sequence[Field]) -> dict[str, int]:
        patches = []
        for offset, type, base, addend in fields:
            (value, more), width = self._places[base], NARROWED if type is ir.F32 else type.size
            patches.append(Patch.create(place=offset, width=width, value=value, addend=addend + more))
        return {"patches": self._array(patches), "patch_count": len(patches)}

    @contextlib.contextmanager
    def _skipped(self, order: Order, word: Field | None = None) -> Iterator[None]:
        """The commands within are passed over by a jump."""
        self.tests |= word is not None
        jump = self._emit(order, **({"data_bytes": word.type.size, **self._patches([word])} if word else {}))
        yield
        jump[position("goal")] = len(self._commands)

    def _add(self, items: Sequence[Item]) -> None:
        for item in items:
            start = len(self._commands)
            match item:
                case recorded.Dispatch(_, _, block, fields):
                    self._dispatch(item, bytearray(block), fields)
                case recorded.Branch(test, (then, otherwise)):
                    with self._skipped(Order.GO_UNLESS, _flag(test)):
                        self._add(then)
                        jump = self._emit(Order.GO)
                    self._add(otherwise)
                    jump[position("goal")] = len(self._commands)
                case recorded.While(ends, trip):
                    with contextlib.ExitStack() as exits:
                        for word in [_flag(ends), *[_FAILED] * bool(self._routine.recording.parts)]:
                            exits.enter_context(self._skipped(Order.GO_IF, word))
                        self._add(trip)
                        self._emit(Order.GO, goal=start)
                case recorded.Repeat(_, step, stop, trip):
                    counter, self._counters = self._counters, self._counters + 1
                    self._add(trip)
                    self._emit(Order.COUNT, goal=start, data=stop // step, patch_count=counter)

    def _dispatch(self, dispatch: recorded.Dispatch, block: bytearray, fields: Sequence[Field]) -> None:
        for field in fields:
            if field.base is None:
                struct.pack_into("Q", block, field.offset, field.addend)
        self._block_bytes = max(self._block_bytes, len(block))
        self._emit(
            Order.DISPATCH,
            goal=self._routine.goal(dispatch),
            data=self._array([block]),
            data_bytes=len(block),
            **self._patches([field for field in fields if field.base is not None]),
        )


def _flag(cell: Cell) -> Field:
    return Field(0, ir.U8, *cell)
