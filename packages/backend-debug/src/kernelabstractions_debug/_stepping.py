"""Runs a launch under a debugger, which sees one item as if it were an ordinary call.

The launch itself is never traced. The item's functions are mirrored by the frames of `StandIns`, and the
director hands the debugger the events that Python would have sent for them.
"""

import bdb
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from kernelcompiler import ir
from kernelcompiler.ir import templates

from ._frames import StandIns, chain
from ._launch import Execution
from ._ordering import Item

_Command: TypeAlias = tuple[int, Callable[[], object]] | None
"""For the innermost frame: an action to run on a line, or None to return."""
_CallKey: TypeAlias = tuple[str, str, ir.Position | None]


class _ShownFrame(NamedTuple):
    call: _CallKey
    variables: dict[str, Any]


class _Untraced:
    """A helper's result, which is not traced. A debugger would show None as if it were the value."""

    def __repr__(self) -> str:
        return "..."


def _call_at(position: ir.Position) -> _CallKey:
    return position.file, position.function, position.caller


class Director:
    sys = sys

    def __init__(self, launch: Execution, function: object, flush: Callable[[], None]) -> None:
        self.launch, self.flush = launch, flush
        self.stand_ins = StandIns(launch.kernel, function, self)
        self.tracer: Any = None
        self.followed: Item | None = None
        self.position: ir.Position | None = None
        self.frames: list[_ShownFrame] = []
        self.statements: dict[Item, dict[_CallKey, tuple[ir.Trace, Any]]] = {}
        """The latest statement of each running item in each of its calls."""
        self.commands = self._commands()
        self.line = 0
        self.action: Callable[[], object] = object

    def run(self) -> None:
        earlier = sys.gettrace()
        sys.settrace(None)
        try:
            while self.advance():
                self.action()
        except BaseException:
            self.tracer = None
            raise
        finally:
            # A debugger that started here has replaced any earlier one.
            replaced = self.position and isinstance(getattr(earlier, "__self__", None), bdb.Bdb)
            if self.debugger is not None and sys.version_info >= (3, 14):
                self.debugger.start_trace()
            else:
                sys.settrace(self.tracer or (None if replaced else earlier))

    def advance(self) -> bool:
        command = next(self.commands, None)
        if command is not None:
            self.line, self.action = command
        sys._getframe(1).f_trace = self.tracer
        return command is not None

    def settle(self, result: object, tracer: Any, *ignored: object) -> None:
        """Take over the tracer that an action left. A debugger that lets go removes the frames' own.

        A stand-in must stop tracing before it calls Python code, so it does that among these arguments.
        """
        self.tracer = tracer or sys._getframe(1).f_trace
        if self.debugger is not None and sys.version_info >= (3, 14):
            self.debugger.stop_trace()

    @property
    def debugger(self) -> bdb.Bdb | None:
        owner = getattr(self.tracer, "__self__", None)
        return owner if isinstance(owner, bdb.Bdb) else None

    @property
    def stepping(self) -> bool:
        continuing = self.debugger is not None and self.debugger.stoplineno == -1
        return self.followed is not None and self.tracer is not None and not continuing

    def _commands(self) -> Iterator[_Command]:
        error = None
        for item, trace, numbers in self.launch.steps():
            if trace is None:
                if item is self.followed:
                    yield from self._finish(None if self.launch.error is error else self.launch.error)
                self.statements.pop(item, None)
            elif trace.position is not None:
                self.statements.setdefault(item, {})[_call_at(trace.position)] = trace, numbers
                if self._shows(item, trace.position, trace.stop):
                    yield from self._show(item, trace.position, trace.stop)
            error = self.launch.error
        yield from self._finish(error)

    def _shows(self, item: Item, position: ir.Position, stop: bool) -> bool:
        if self.stepping:
            return item is self.followed
        return stop or bool(self.debugger and self.debugger.get_breaks(position.file, position.line))

    def _show(self, item: Item, position: ir.Position, stop: bool) -> Iterator[_Command]:
        positions = chain(position)
        calls = [_call_at(at) for at in positions] if item is self.followed else []
        while [frame.call for frame in self.frames] != calls[: len(self.frames)]:
            yield from self._return()
        self.followed = item
        while len(self.frames) < len(positions):
            yield from self._enter(item, positions[len(self.frames)])
        self.position = position
        for frame in self.frames:
            self._refresh(item, frame)
        self.flush()
        yield position.line, sys.breakpointhook if stop else self._event("line")

    def _enter(self, item: Item, position: ir.Position) -> Iterator[_Command]:
        code, namespace = self.stand_ins[position]
        self.frames.append(_ShownFrame(_call_at(position), {}))
        self._refresh(item, self.frames[-1])
        self.position = position
        line = position.caller.line if position.caller else 0
        yield line, functools.partial(exec, code, namespace, self.frames[-1].variables)
        if self.stepping:
            yield code.co_firstlineno, self._event("call")

    def _return(self) -> Iterator[_Command]:
        assert self.position is not None
        if self.stepping:
            yield self.position.line, self._event("return", _Untraced() if self.position.caller else None)
        self.frames.pop()
        self.position = self.position.caller or self.position
        yield None

    def _finish(self, error: BaseException | None) -> Iterator[_Command]:
        """The item has ended. Stepping goes on at another item's breakpoint, or after the launch."""
        if error is not None and self.position is not None and self.stepping:
            yield self.position.line, self._event("exception", (type(error), error, None))
        while self.frames:
            yield from self._return()
        if self.stepping and self.debugger is not None:
            self.debugger.set_next(self.stand_ins.host)
        self.followed = None

    def _refresh(self, item: Item, frame: _ShownFrame) -> None:
        if statement := self.statements[item].get(frame.call):
            trace, numbers = statement
            views = [functools.partial(self.launch.view(item), buffer) for buffer in trace.buffers]
            frame.variables.update(templates.evaluate(trace.variables, numbers, views))

    def _event(self, name: str, argument: object = None) -> Callable[[], None]:
        def send() -> None:
            self.flush()
            self.tracer(sys._getframe(1), name, argument)

        return send
