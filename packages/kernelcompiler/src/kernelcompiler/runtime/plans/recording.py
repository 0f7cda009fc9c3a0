"""`Backend.record`: a backend that does no work, but notes on a `Tape` what another is to do."""

from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

from ...signature import ONE_ITEM
from ..dispatch import Dispatcher
from ..lock import compile_lock
from .executor import generate
from .plan import Register
from .stand_ins import Block, Opaque, Unreplayable
from .stubs import StubDispatcher
from .tape import Tape


class Recorder(ki.Backend):
    """There is one for each real backend, so that what is bound to it can be kept."""

    is_recording = True
    _tape: Tape
    _first: tuple[StubDispatcher, Any, Register, Register, ki.Geometry] | None
    """The first action, if it is a launch that may have a stub."""

    def __init__(self, real: Any) -> None:
        self._real, self.name, self.device = real, real.name, real.device

    def replay_of(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> ki.Replay | None:
        """Numbers vary from call to call, but for those that the function turns out to read."""
        fixed: set[int] | None = set()
        with compile_lock:
            while "_tape" not in vars(self):  # A finaliser or a signal's handler may come in between.
                self.capabilities = self._real.capabilities
                self._tape = tape = Tape(self._real, self, fixed)
                self._first = None
                try:
                    args_stand_in, keywords_stand_in = tape.stand_ins(args, keywords)
                    return self._replay(tape.conclude(function(*args_stand_in, **keywords_stand_in)))
                except Exception as error:  # If the arguments are at fault, the call itself will say so.
                    if fixed is None:
                        break
                    is_new = isinstance(error, Unreplayable) and not fixed.issuperset(error.args)
                    fixed = {*fixed, *error.args} if is_new else None
                finally:
                    del self._tape
                    tape.close()
        return None

    def _replay(self, result: Register) -> Any:
        """A first launch's stub can be part of the plan, as nothing has been done yet when it misses."""
        tape = self._tape
        general: Any = generate(tape.finish(result), (Exception,))
        if self._first is None:
            return general
        launcher, version, function, args, geometry = self._first
        if (stub := launcher.stub_plan(version, *tape.evaluate(function, args), geometry)) is None:
            return general
        tape.test("length", launcher.interceptors, expects=False)
        tape.test("is", *(tape.attribute(launcher, name) for name in ("run", "own_run")))
        actions = tape.inline(stub, function, args, tape.register(geometry))
        quick: Any = generate(tape.finish(result, actions), (Exception,))
        return lambda args, keywords: quick(args, keywords) or general(args, keywords)

    def _act(self, function: Callable[..., Any], *args: Any) -> None:
        self._tape.act(function, *map(self._tape.build, args))

    # Memory

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Block:
        if (memory, access) != ("device", "readwrite"):
            raise Unreplayable
        return self._tape.allocate(nbytes)

    def copy(self, dst: Any, src: Any) -> None:
        if isinstance(dst, np.ndarray):
            raise Unreplayable
        self._tape.require_writeable(dst)
        self._act(self._real.copy, dst, src.copy() if isinstance(src, np.ndarray) else src)

    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        real = self._real
        if not (real.capabilities.host_arrays or real.fill(ki.allocate(real, 1, dst.dtype), pattern)):
            return False
        self._tape.require_writeable(dst)
        self._act(_fill, dst, pattern, np.frombuffer(pattern, dst.dtype)[0])
        return True

    def distance(self, first: Block, second: Block) -> int | None:
        return self._tape.distance(first, second)

    # Launches

    def choose_group(self, extents: ki.Dim3) -> ki.Dim3:
        return self._real.choose_group(extents)

    def compile(self, call: ki.Call) -> Any:
        function, args = self._tape.evaluate(*map(self._tape.build, call[:2]))
        return self._real.compile(ki.Call(function, args, *call[2:]))

    def launch(self, executable: Any, call: ki.Call, **options: Any) -> None:
        """The launch makes its own tests, so it may still compile, and take any path that others do."""
        tape, (function, args, geometry, _) = self._tape, call
        operands = tape.build(function), tape.build(args), geometry
        if options or tape.build(geometry.context) >= 0:
            raise Unreplayable
        shared = self._real.launcher(function, call.options)
        own = shared.private(executable) if isinstance(shared, Dispatcher) else shared

        def announced(function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
            ki.CompiledKernel(self._real, function, call_options).run(args, geometry)

        call_options, run = call.options, tape.register(announced)
        if own is not shared:
            is_unwrapped = tape.step("is", *(tape.attribute(shared, name) for name in ("run", "own_run")))
            run = tape.step("choose", is_unwrapped, tape.attribute(own, "run"), run)
            run = tape.step("choose", shared.interceptors, announced, run)
        if isinstance(shared, StubDispatcher) and geometry.items and not tape.actions:
            self._first = shared, executable, *operands
        tape.act(run, *operands)

    def result_of(self, function: Any, args: tuple[Any, ...]) -> Any:
        registers = self._tape.build(function), self._tape.build(args)
        matcher, result = self._real.find_result(*self._tape.evaluate(*registers))
        self._tape.inline(matcher.plan, *registers, self._tape.build(ONE_ITEM), for_types=True)
        return result

    def on_host(self, function: Callable[..., Any], *args: Any) -> Any:
        tape = self._tape
        operands = [*map(tape.build, (function, *args))]
        if function is ki.to_numpy and type(args[0]) is ki.DeviceArray:
            tape.place_near_host(args[0].memory)
        for leaf in structures.walk(args):
            if type(leaf) is ki.DeviceArray or (
                type(leaf) is Opaque and leaf.opaque_register in tape.actions
            ):
                return Opaque(tape.act(*operands))
        if max(operands) < 0:
            return function(*args)
        (number,) = tape.evaluate(register := tape.step("call", *operands))
        if not (isinstance(number, int | float | complex | np.bool_) or ki.is_number(number)):
            raise Unreplayable
        tape.test("has_type", register, type(number))
        return Opaque(register, number)

    def synchronize(self) -> None:
        self._act(self._real.synchronize)

    def record_event(self) -> Any:
        raise Unreplayable

    def wait_event(self, event: Any) -> None:
        raise Unreplayable


def _fill(dst: Any, pattern: bytes, value: Any) -> None:
    if isinstance(dst, np.ndarray) or not dst.backend.fill(dst, pattern):
        dst.fill(value)
