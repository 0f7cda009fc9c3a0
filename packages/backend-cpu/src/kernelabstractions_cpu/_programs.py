"""Programs on the native executor: the encoding of a plan, and the runner that hands calls to it."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import position
from kernelcompiler.runtime.programs import values
from kernelcompiler.runtime.programs.executor import PlainExecutor, sources_of
from kernelcompiler.runtime.programs.runner import Runner
from kernelcompiler.runtime.programs.steps import BoundStep
from kernelcompiler.signature import ONE_ITEM

from . import _pool
from ._dispatch import NativeDispatcher
from ._native import objects, programs
from ._native.executor import MEMO_WORDS
from ._native.programs import Action, Boxing, Operands, ProgramTable

_RUN = "run"
_SIGN = ir.I64.min
_Run = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


@functools.cache
def _entry() -> int:
    return loading.load(programs.run_program, level=1)["run_program"]


class NativeRunner(Runner, NativeDispatcher):
    """A version that is called again gets a table, whose target is its executor."""

    def traits(self) -> dict[str, bool]:
        return {**super().traits(), "floats": False}

    def executor(self, plan: ir.Kernel) -> "NativeExecutor":
        return NativeExecutor(self.backend, plan)

    def launched(self, version: Any, *roots: Any) -> None:
        if version not in self._tables:
            self.promote(version)

    def take_tables(self) -> None:
        self.attempt = self._builtin("attempt_program", self._attempt, (), (), ONE_ITEM)


class NativeExecutor:
    def __init__(self, backend: ki.Backend, plan: ir.Kernel) -> None:
        self._backend, self.kernel = backend, plan
        self.types = [param.type for param in ir.params(plan)]
        self._is_worth_loading = any(node.effects.repeats for node in ir.walk(plan.body))

    @functools.cached_property
    def _plain(self) -> PlainExecutor:
        return PlainExecutor(self._backend, self.kernel)

    @functools.cached_property
    def encoded(self) -> tuple[int, int, object]:
        """The addresses of the interpreter and of its table, and what that points to."""
        encoder = _Encoder(self._backend, self.kernel)
        return _entry(), ctypes.addressof(encoder.table), encoder

    def run(self, things: Sequence[Any], numbers: Sequence[Any]) -> Any:
        """A short program's first call need not wait for the interpreter to be compiled."""
        is_worth, self._is_worth_loading = self._is_worth_loading, True
        if not is_worth or ki.Launcher.interceptors or not objects.are_as_described():
            return self._plain.run(things, numbers)
        words = [id(n) if type.is_float else int(n) & ir.U64.max for type, n in zip(self.types, numbers)]
        entry, table, _ = self.encoded
        return _Run(entry)(
            table, struct.pack(f"{len(things) + len(words)}Q", *map(id, things), *words), None
        )[0]


class _Encoder:
    """Registers of objects count down from -1 until all are known. A float is an object, or else its bits."""

    def __init__(self, backend: ki.Backend, plan: ir.Kernel) -> None:
        self.backend, self.kept = backend, list[Any]()
        self.words: list[int] = [id(None)]
        self.objects: list[int] = []
        self.registers: dict[object, int] = {}
        self.code: list[list[int]] = []
        self.operands: list[tuple[Any, list[int]]] = []
        self.exits: dict[ir.Node, list[list[int]]] = {}
        self.lengths = {(n.buffer, n.axis): None for n in ir.walk(plan.body) if isinstance(n, ir.Length)}
        self.depth = self.memo_words = 0
        arrays = [buffer for buffer in ir.buffers(plan) if buffer.source]
        inputs = [self.register(thing) for thing in (*arrays, *sources_of(plan), *ir.params(plan))]
        self.block(plan.body)
        self.emit(Action.END, 0, self.constant((None,)))
        self.table = self._finish(inputs)

    def _finish(self, inputs: list[int]) -> Any:
        count = len(self.words) + len(self.objects)

        def placed(register: int) -> int:
            return register if register >= 0 else len(self.words) + ~register

        for record, pairs in self.operands:
            record[position("pairs")] = self.array([*map(placed, pairs)])
            record[position("memo")] += count * bool(record[position("memo")])
        return ProgramTable.create(
            code=self.array([word for action, *rest in self.code for word in (action, *map(placed, rest))]),
            image=self.array([*self.words, *self.objects]),
            register_count=count,
            first_object=len(self.words),
            frame_size=count + self.memo_words + 1,
            inputs=self.array([*map(placed, inputs)]),
            input_count=len(inputs),
            empty=id(np.empty),
            run_attribute=id(_RUN),
            builtin_type=id(BuiltinFunctionType),
            launch_routine=_pool.caller_functions()["launch"],
        )

    def array(self, words: Sequence[int]) -> int:
        self.kept.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self.kept[-1])

    # Registers

    def word(self, value: int = 0) -> int:
        self.words.append(ir.I64.wrap(value))
        return len(self.words) - 1

    def reference(self, address: int = 0) -> int:
        self.objects.append(address)
        return -len(self.objects)

    def constant(self, thing: Any) -> int:
        self.kept.append(thing)
        return self.word(id(thing))

    def register(self, thing: Any) -> int:
        if thing not in self.registers:
            if isinstance(thing, ir.Const):
                self.registers[thing] = (self.constant if thing.type.is_float else self.word)(thing.value)
            else:
                is_word = isinstance(thing, ir.Value | ir.Var | tuple)
                self.registers[thing] = self.word() if is_word else self.reference()
        return self.registers[thing]

    def emit(self, action: Action, result: int, left: int = 0, right: int = 0) -> list[int]:
        self.code.append([action, result, left, right])
        return self.code[-1]

    def compute(self, action: Action, left: int, right: int = 0) -> int:
        return self.emit(action, self.word(), left, right)[1]

    def wrapped(self, register: int, type: ir.Type) -> int:
        if type.size == 8:
            return register
        if not type.is_signed:
            return self.compute(Action.AND, register, self.word(int(type.max)))
        spare = self.word(64 - type.bits)
        return self.compute(Action.SHR, self.compute(Action.SHL, register, spare), spare)

    # Nodes

    def block(self, block: ir.Block) -> None:
        for node in block:
            args = [*map(self.register, node.args)]
            if (result := getattr(self, f"_{node.opcode}")(node, *args)) is not None:
                self.registers[node] = result
            for jump in self.exits.pop(node, ()):
                jump[1] = len(self.code)

    def _op(self, node: ir.Op, *args: int) -> int:
        op, (a, b) = node.op, (*args, 0)[:2]
        match op:
            case "within":
                return a
            case "select":
                return self.emit(Action.MOVE_IF, self.compute(Action.MOVE, args[2]), a, b)[1]
            case "ne":
                return self.compute(Action.XOR, self.compute(Action.EQ, a, b), self.word(1))
            case "lt" | "le" if node.args[0].type is ir.U64:
                return self.compute(
                    Action[op.upper()], *(self.compute(Action.XOR, x, self.word(_SIGN)) for x in args)
                )
            case "eq" | "lt" | "le" | "mul_fits":
                return self.compute(Action[op.upper()], a, b)
            case "add_fits" | "sub_fits":  # The result lies on the side of `a` that the sign of `b` says.
                total = self.compute(Action[op[:3].upper()], a, b)
                is_less = self.compute(Action.LT, *((total, a) if op == "add_fits" else (a, total)))
                return self.compute(Action.EQ, is_less, self.compute(Action.LT, b, self.word(0)))
            case "not":
                a = self.compute(Action.XOR, a, self.word(-1))
            case "neg" | "abs":
                negated = self.compute(Action.SUB, self.word(0), a)
                a = negated if op == "neg" else self.compute(Action.MAX, a, negated)
            case _ if op != "cast":
                a = self.compute(Action[op.upper()], a, b)
        return self.wrapped(a, node.type)

    def _read(self, node: ir.Read) -> int:
        return self.compute(Action.MOVE, self.register(node.var))

    def _assign(self, node: ir.Assign, value: int) -> None:
        self.emit(Action.MOVE, self.register(node.var), value)

    def _load(self, node: ir.Load, offset: int) -> int:
        word = self.compute(Action.LOAD, self.register(node.buffer), offset)
        return self.wrapped(word, node.type.unsigned if node.type.is_float else node.type)

    def _check(self, node: ir.Check, test: int, *_: int) -> None:
        self.exits[node] = [self.emit(Action.JUMP_IF, 0, test)]
        self.call(lambda numbers, _: values.fail(node.site, numbers), node.args[1:], ())

    def _if(self, node: ir.If, test: int) -> None:
        to_then = self.emit(Action.JUMP_IF, 0, test)
        self.block(node.blocks[1])
        self.exits[node], to_then[1] = [self.emit(Action.JUMP, 0)], len(self.code)
        self.block(node.blocks[0])

    def _leave(self, node: ir.Leave) -> None:
        self.exits.setdefault(node.target, []).append(self.emit(Action.JUMP, 0))

    def _scope(self, node: ir.Scope) -> None:
        self.block(node.blocks[0])

    def _loop(self, node: ir.Node, start: int | None = None, stop: int = 0) -> None:
        if start is not None:
            counter = self.registers[node] = self.compute(Action.MOVE, start)
        head, self.depth = len(self.code), self.depth + 1
        if start is not None:
            self.exits[node] = [self.emit(Action.JUMP_IF, 0, self.compute(Action.LE, stop, counter))]
        self.block(node.blocks[0])
        if start is not None:
            self.emit(Action.ADD, counter, counter, self.word(1))
        self.emit(Action.REPEAT, head)
        self.depth -= 1

    _for = _loop

    def _allocate(self, node: ir.Allocate, count: int) -> None:
        self.emit(
            Action.ALLOCATE, self.register(node.buffer), count, self.constant(node.buffer.element.dtype)
        )
        self.call(lambda numbers, _: values.fail(node.no_room(), numbers), node.args, ())

    def _release(self, node: ir.Release) -> None:
        self.emit(Action.RELEASE, self.register(node.buffer))

    def _exchange(self, node: ir.Exchange, count: int) -> None:
        self.emit(Action.EXCHANGE, 0, *map(self.register, node.buffers))

    def _launch(self, node: ir.Launch, *_: int) -> None:
        step = BoundStep(self.backend, node)
        self.kept.append(step)
        step.launcher.is_urgent = True
        things = [*node.args[: step.head], *node.buffers, *node.args[step.head :]]
        fields = {"head": step.head, "step": id(step.function), "dispatcher": id(step.launcher)}
        if self.depth:
            fields["memo"], self.memo_words = self.memo_words + 1, self.memo_words + len(things) + MEMO_WORDS
        held = [self.reference(), self.word()] * bool(self.depth)
        self.reference()  # It follows the geometry's.
        self.emit(Action.LAUNCH, 0, self._operands(step.geometry, things, held, **fields))

    def _host_call(self, node: ir.HostCall, *_: int) -> None:
        call = values.caller(self.backend, node)
        ranks = [key for key in self.lengths if key[0] in node.made]

        def run(numbers: Any, things: Any) -> tuple[Any, ...]:
            if node.name == "matmul":  # BLAS has threads of its own.
                _pool.rest()
            arrays = call(numbers, things)
            shapes = {buffer: array.shape for buffer, array in zip(node.made, arrays)}
            lengths = (shapes[buffer][axis] for buffer, axis in ranks)
            return *(values.flat(array, buffer.element) for buffer, array in zip(node.made, arrays)), *lengths

        results = self.call(run, node.args, [*node.buffers, *node.sources])
        for item, thing in enumerate([*node.made, *ranks]):
            action = Action.UNBOX if isinstance(thing, tuple) else Action.ITEM
            self.emit(action, self.register(thing), results, self.word(item))
        self.emit(Action.RELEASE, results)

    def _length(self, node: ir.Length) -> int:
        return self.compute(Action.MOVE, self.register((node.buffer, node.axis)))

    def _result(self, node: ir.Result, *_: int) -> None:
        self.emit(
            Action.END, 0, self.call(values.maker(node.template), node.args, [*node.buffers, *node.sources])
        )

    # Python

    def _operands(self, callee: Any, things: Sequence[Any], more: Sequence[int] = (), **fields: int) -> int:
        def boxing(thing: Any) -> Boxing:
            if not isinstance(thing, ir.Value) or (thing.type.is_float and not isinstance(thing, ir.Load)):
                return Boxing.OBJECT
            return Boxing.UNSIGNED if thing.type is ir.U64 else Boxing.SIGNED

        record = Operands.create(arity=len(things), callee=id(callee), **fields)
        pairs = [word for thing in things for word in (self.register(thing), boxing(thing))]
        self.operands.append((record, [*pairs, *more]))
        self.kept.append(callee)
        return self.word(ctypes.addressof(record))

    def call(self, function: Callable[..., Any], numbers: Sequence[ir.Value], things: Sequence[Any]) -> int:
        """The register of `function(numbers, things)`."""
        count = len(numbers)
        floats = [(k, n.type) for k, n in enumerate(numbers) if n.type.is_float and isinstance(n, ir.Load)]
        formats = [(k, type.size, _unpacker(type)) for k, type in floats]

        def with_floats(*given: Any) -> Any:
            converted = [*given[:count]]
            for k, size, unpack in formats:
                (converted[k],) = unpack((given[k] & ir.U64.max).to_bytes(size, "little"))
            return function(converted, given[count:])

        callee = with_floats if floats else lambda *given: function(given[:count], given[count:])
        return self.emit(Action.CALL, self.reference(), self._operands(callee, [*numbers, *things]))[1]


def _unpacker(type: ir.Type) -> Callable[[bytes], tuple[float, ...]]:
    if type is ir.BF16:  # It is the upper half of a float32.
        return lambda data: struct.unpack("<f", bytes(2) + data)
    return struct.Struct(f"<{type.dtype.char}").unpack
