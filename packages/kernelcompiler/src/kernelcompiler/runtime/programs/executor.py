"""The plain executor, which any backend gets. It makes a closure of each node of a plan."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import kernelinterface as ki

from ... import ir
from ...ir.fold import fold
from ...signature import Source
from . import values
from .steps import BoundStep

Frame: TypeAlias = list[Any]
"""One call's registers: one for each value, variable, buffer and source."""
Action: TypeAlias = Callable[[Frame], ir.Node | None]
"""Gives the construct to leave, if any."""

_RESULT, _FETCHED, MAY_STOP = range(3)
_QUICK = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")} | {"min": min, "max": max}
_RING = {name: getattr(operator, name) for name in ("add", "sub", "mul")}


def sources_of(plan: ir.Kernel) -> list[Source]:
    """Of the objects that it hands to Python."""
    return [*dict.fromkeys(source for node in ir.walk(plan.body) for source in getattr(node, "sources", ()))]


class PlainExecutor:
    def __init__(self, backend: Any, plan: ir.Kernel, twin: "PlainExecutor | None" = None) -> None:
        """It shares its registers and its steps with a `twin`."""
        self.backend, self.kernel = backend, plan
        self._start: Frame = twin._start if twin else [None, None, False]
        self._registers: dict[object, int] = twin._registers if twin else {}
        self.step_of: Callable[[ir.Launch], BoundStep] = (
            twin.step_of if twin else functools.cache(functools.partial(BoundStep, backend))
        )
        arrays = [buffer for buffer in ir.buffers(plan) if buffer.source]
        self._objects = [*map(self.register, (*arrays, *sources_of(plan)))]
        self._params = [(self.register(param), _converter(param.type)) for param in ir.params(plan)]
        self.actions = [*map(self.action, plan.body)]

    def run(self, objects: Sequence[Any], numbers: Sequence[Any]) -> Any:
        return self.finish(self.frame(objects, numbers), self.actions)

    def finish(self, frame: Frame, actions: Sequence[Action]) -> Any:
        for action in actions:
            action(frame)
        return frame[_RESULT]

    def frame(self, objects: Sequence[Any], numbers: Sequence[Any]) -> Frame:
        frame = self._start.copy()
        for register, thing in zip(self._objects, objects):
            frame[register] = thing
        for (register, convert), number in zip(self._params, numbers):
            frame[register] = convert(number)
        return frame

    def register(self, thing: object) -> int:
        if thing not in self._registers:
            self._registers[thing] = len(self._start)
            self._start.append(
                thing.value if isinstance(thing, ir.Const) else 0 if isinstance(thing, ir.Var) else None
            )
        return self._registers[thing]

    def getter(self, things: Sequence[object]) -> Callable[[Frame], tuple[Any, ...]]:
        registers = [*map(self.register, things)]
        if len(registers) > 1:
            return operator.itemgetter(*registers)
        return (lambda frame: (frame[registers[0]],)) if registers else lambda frame: ()

    def action(self, node: ir.Node) -> Action:
        return getattr(self, f"_{node.opcode}")(node)

    def block(self, block: ir.Block) -> Action:
        actions = [*map(self.action, block)]

        def run(frame: Frame) -> ir.Node | None:
            for action in actions:
                if (target := action(frame)) is not None:
                    return target
            return None

        return run

    def _setter(self, thing: object, compute: Callable[[Frame], Any]) -> Action:
        register = self.register(thing)
        return lambda frame: frame.__setitem__(register, compute(frame))

    # Numbers

    def _op(self, node: ir.Op) -> Action:
        args, compute = self.getter(node.args), operation(node)
        return self._setter(node, lambda frame: compute(*args(frame)))

    def _read(self, node: ir.Read) -> Action:
        return self._setter(node, operator.itemgetter(self.register(node.var)))

    def _assign(self, node: ir.Assign) -> Action:
        return self._setter(node.var, operator.itemgetter(self.register(node.args[0])))

    def _check(self, node: ir.Check) -> Action:
        test, numbers = self.register(node.args[0]), self.getter(node.args[1:])

        def check(frame: Frame) -> None:
            if not frame[test]:
                self.backend.synchronize()  # An earlier step's error comes first.
                values.fail(node.site, numbers(frame))

        return check

    def _load(self, node: ir.Load) -> Action:
        """It waits. One fetch serves all the cells, until the next launch."""
        cells, offset = self.register(node.buffer), node.args[0].value * node.buffer.element.size  # type: ignore[attr-defined]

        def fetch(frame: Frame) -> Any:
            if frame[_FETCHED] is None:
                frame[_FETCHED] = ki.to_numpy(frame[cells])
            return np.frombuffer(frame[_FETCHED], node.type.dtype, 1, offset).item()

        return self._setter(node, fetch)

    def _clear_cells(self, node: ir.ClearCells) -> Action:
        cells = self.register(node.buffer)

        def clear(frame: Frame) -> None:
            frame[cells].fill(0)
            frame[MAY_STOP] = node.may_stop

        return clear

    # Control

    def _if(self, node: ir.If) -> Action:
        test, (then, otherwise) = self.register(node.args[0]), map(self.block, node.blocks)
        return lambda frame: then(frame) if frame[test] else otherwise(frame)

    def _leave(self, node: ir.Leave) -> Action:
        return lambda frame: node.target

    def _scope(self, node: ir.Scope) -> Action:
        body = self.block(node.blocks[0])
        return lambda frame: None if (target := body(frame)) is node else target

    def _loop(self, node: ir.Loop) -> Action:
        body = self.block(node.blocks[0])

        def repeat(frame: Frame) -> ir.Node | None:
            while (target := body(frame)) is None:
                pass
            return None if target is node else target

        return repeat

    def _for(self, node: ir.For) -> Action:
        counter, ends, body = self.register(node), self.getter(node.args), self.block(node.blocks[0])

        def repeat(frame: Frame) -> ir.Node | None:
            for trip in range(*ends(frame)):
                frame[counter] = trip
                if (target := body(frame)) is not None:
                    return None if target is node else target
            return None

        return repeat

    def _counted(self, node: ir.Counted) -> Action:
        return self._for(node)

    # Memory

    def allocator(self, shape: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
        return self.backend.allocator(shape, dtype)

    def _allocate(self, node: ir.Allocate) -> Action:
        register, count = self.register(node.buffer), self.register(node.args[0])
        allocator = functools.lru_cache(4)(lambda n: self.allocator((n,), node.buffer.element.dtype))

        def allocate(frame: Frame) -> None:
            if frame[register] is None or frame[register].shape[0] < frame[count]:
                frame[register] = None
                frame[register] = values.allocated(node, allocator, frame[count])

        return allocate

    def _release(self, node: ir.Release) -> Action:
        return self._setter(node.buffer, lambda frame: None)

    def _exchange(self, node: ir.Exchange) -> Action:
        a, b = map(self.register, node.buffers)

        def exchange(frame: Frame) -> None:
            frame[a], frame[b] = frame[b], frame[a]

        return exchange

    # Steps

    def _launch(self, node: ir.Launch) -> Action:
        step = self.step_of(node)
        head, args = (
            self.getter(node.args[: step.head]),
            self.getter([*node.buffers, *node.args[step.head :]]),
        )
        geometry_of, run = step.geometry, step.compiled.run

        def launch(frame: Frame) -> None:
            frame[_FETCHED] = None
            if geometry := geometry_of(*head(frame)):
                run(args(frame), geometry)

        return launch

    def _host_call(self, node: ir.HostCall) -> Action:
        numbers, objects = self.getter(node.args), self.getter([*node.buffers, *node.sources])
        run = values.caller(self.backend, node)
        made = [(self.register(b), self.register((b, "shape")), b.element) for b in node.made]

        def call(frame: Frame) -> None:
            if frame[MAY_STOP]:  # Python cannot test the cell, but the wait raises the error.
                self.backend.synchronize()
            for (register, shape, element), array in zip(made, run(numbers(frame), objects(frame))):
                frame[register], frame[shape] = values.flat(array, element), array.shape

        return call

    def _length(self, node: ir.Length) -> Action:
        shape = self.register((node.buffer, "shape"))
        return self._setter(node, lambda frame: frame[shape][node.axis])

    def _result(self, node: ir.Result) -> Action:
        numbers, objects = self.getter(node.args), self.getter([*node.buffers, *node.sources])
        make = values.maker(node.template)
        return lambda frame: frame.__setitem__(_RESULT, make(numbers(frame), objects(frame))[0])


def _converter(type: ir.Type) -> Callable[[Any], Any]:
    return int if type.is_int else float if type is ir.F64 else lambda number: ir.const(type, number).value


def operation(node: ir.Op) -> Callable[..., Any]:
    op, type, types = node.op, node.type, [arg.type for arg in node.args]
    if op == "select":
        return lambda test, then, otherwise: then if test else otherwise
    if op in _QUICK:
        return _QUICK[op]
    if op in _RING and type.is_int:
        exactly, low, high = _RING[op], type.min, type.max
        return lambda a, b: number if low <= (number := exactly(a, b)) <= high else type.wrap(number)

    def compute(*numbers: Any) -> Any:
        """Where an operation is not defined, a check follows, or nothing uses it."""
        return (fold(op, type, [*map(ir.const, types, numbers)]) or ir.const(type, 0)).value

    return compute
