"""Encodes a launch plan for `_native.executor`."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelcompiler import Version, ir
from kernelcompiler.runtime.native.language import position
from kernelcompiler.runtime.plans import MISSES, ROOTS, LaunchPlan, Step
from kernelcompiler.signature import EXACT, same
from kernelinterface.layouts import Layout, alignment

from . import _loans, _pool
from ._executable import CpuProgram
from ._native.executor import LayoutTest, Opcode, PlanInstruction, PlanTable

_INDEXED = {"element", "cell", "extent", "stride"}
_GIVES_OBJECT = {"element", "globals"} | {op.name.lower() for op in Opcode if op >= Opcode.CODE}
_MISSES = *MISSES, TypeError
_CODE_NAME = "__code__"
_OP, _LOW, _HIGH, _ELEMENT_TYPE = map(position, ("op", "low", "high", "element_type"))


class Unsupported(Exception):
    """The plan needs something that a table cannot express."""


def encode(version: Version[Any]) -> tuple[int, object]:
    """The address of a `PlanTable`, and all that it points to."""
    plan, program = version.plan, version.program
    encoder, count = _Encoder(plan), len(plan.steps) - plan.class_steps
    encoder.add(range(count))
    if isinstance(program, CpuProgram):
        launch, target = _pool.caller_functions()["launch"], program.address
        picks = [*map(encoder.address, plan.arrays), *map(encoder.number, plan.numbers, program.types)]
        written, places = program.lent
        if lent := [encoder.object(plan.arrays[place]) for place in places]:
            announce = encoder.constant(_loans.quickest[_loans.announce])
            encoder.emit(Opcode.CALL, announce, encoder.constant(written), *lent)
    else:  # A program's executor takes arrays and floats as objects.
        launch, target, _ = program.encoded
        numbers = zip(plan.numbers, program.types)
        picks = [*map(encoder.object, plan.arrays)]
        picks += [encoder.object(n) if type.is_float else encoder.number(n, type) for n, type in numbers]
    classes, class_start = [*map(encoder.object, plan.classes)], len(encoder.instructions)
    encoder.add(range(count, len(plan.steps)))
    instructions, constants = encoder.instructions, encoder.constants
    gathered = max(len(picks), 2, *(2 * len(step.operands) for step in plan.steps))
    table = PlanTable.create(
        instructions=encoder.words([word for instruction in instructions for word in instruction]),
        instruction_count=len(instructions),
        constants=encoder.words([*reversed(constants)]),
        constant_count=len(constants),
        picks=encoder.words(picks),
        pick_count=len(picks),
        frame_words=len(constants) + len(ROOTS) + 2 * len(instructions) + gathered,
        classes=encoder.words(classes),
        class_count=len(classes),
        class_start=class_start,
        target=target,
        launch=launch,
        misses=id(_MISSES),
        same=id(same),
        code_name=id(_CODE_NAME),
    )
    return ctypes.addressof(table), (table, program, encoder.kept)


class _Encoder:
    """A register of the plan can have two of the table: one for it as an object, and one as an integer."""

    def __init__(self, plan: LaunchPlan) -> None:
        self.plan = plan
        self.instructions: list[Any] = []
        self.constants: dict[int, int] = {}
        self.kept: list[Any] = []
        self._objects: dict[int, int] = {root: root for root in ROOTS}
        self._integers: dict[int, int] = {}
        self._layouts: dict[int, tuple[int, int]] = {}
        """For each array that has been tested: the register of its address, and the size of its elements."""

    def words(self, words: Sequence[int]) -> int:
        self.kept.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self.kept[-1])

    def word(self, word: int) -> int:
        if not ir.I64.min <= word <= ir.I64.max:
            raise Unsupported
        return self.constants.setdefault(word, ~len(self.constants))

    def constant(self, thing: Any) -> int:
        self.kept.append(thing)
        return self.word(id(thing))

    def emit(self, op: Opcode, first: int, *rest: int) -> int:
        fields = {"second": rest[0] if rest else first, "low": ir.I64.min, "high": ir.I64.max}
        if op in (Opcode.CALL, Opcode.OVERLAP):
            fields |= {"rest": self.words(rest), "rest_count": len(rest)}
        self.instructions.append(PlanInstruction.create(op=op, first=first, **fields))
        return len(ROOTS) + len(self.instructions) - 1

    def object(self, register: int) -> int:
        if register < 0:
            return self.constant(self.plan.constants[register])
        if register not in self._objects:
            self._objects[register] = self.emit(Opcode.BOX, self._integers[register])
        return self._objects[register]

    def integer(self, register: int) -> int:
        if register < 0:
            return self.word(int(self.plan.constants[register]))
        if register not in self._integers:
            self._integers[register] = self.emit(Opcode.UNBOX, self._objects[register])
        return self._integers[register]

    def address(self, array: int) -> int:
        if array in self._layouts:
            return self._layouts[array][0]
        if array < 0 and type(self.plan.constants[array]) is np.ndarray:  # It has no guards.
            return self.emit(Opcode.ADDRESS, self.object(array))
        raise Unsupported

    def number(self, register: int, type: ir.Type) -> int:
        if type.is_float:
            return self.emit(Opcode.FLOAT, self.object(register), self.word(type.size))
        if type is ir.U64 and (register < 0 or register in self._objects):
            return self.emit(Opcode.UNBOX_WRAPPING, self.object(register))
        return self.integer(register)

    def add(self, positions: range) -> None:
        for index in positions:
            step = self.plan.steps[index]
            if not self._fold(step):
                self._encode(len(ROOTS) + index, step)

    def _encode(self, register: int, step: Step) -> None:
        op, operands, expects = step
        if op == "layout":
            return self._test_layout(operands[0], *map(self.plan.constants.__getitem__, operands[1:]))
        if op.upper() not in Opcode.__members__ or (expects is not None and op in _GIVES_OBJECT):
            raise Unsupported
        if op == "overlap":
            pairs = ((self.object(array), self.word(self._layouts[array][1])) for array in operands[1:])
            given = [self.integer(operands[0]), *itertools.chain(*pairs)]
        else:
            first = self.integer if op in EXACT and op != "int" else self.object
            given = [first(operands[0]), *map(self.integer if op in _INDEXED else first, operands[1:])]
        if op == "call" and operands[0] < 0 and self.plan.constants[operands[0]] is _loans.adopt:
            given[0] = self.constant(_loans.quickest[_loans.adopt])
        result = self.emit(Opcode[op.upper()], *given)
        (self._objects if op in _GIVES_OBJECT else self._integers)[register] = result
        if expects is not None:
            self._bound(result, int(expects), int(expects))

    def _test_layout(self, array: int, layout: Layout, written: bool) -> None:
        dtype, rank, unit_axis, aligned = layout
        self.kept.append(dtype)
        test = LayoutTest.create(
            element=id(dtype),
            item_size=dtype.itemsize,
            rank=rank,
            unit_axis=-1 if unit_axis is None else unit_axis,
            alignment_mask=alignment(dtype) - 1,
            aligned=aligned,
            written=written,
        )
        address = self.emit(Opcode.LAYOUT, self.object(array), self.word(self.words(test[:])))
        self._layouts[array] = address, dtype.itemsize

    def _fold(self, step: Step) -> bool:
        """Leave a comparison with constants to the instruction that gives the value, if that can be done."""
        op, operands, expects = step
        if not expects or operands[0] < len(ROOTS) or operands[-1] >= 0:
            return False
        constants = [self.plan.constants[operand] for operand in operands[1:] if operand < 0]
        self.kept += constants
        if op in ("eq", "between"):
            self._bound(self.integer(operands[0]), constants[0], constants[-1])
        elif op == "is":
            self._bound(self.object(operands[0]), id(constants[0]), id(constants[0]))
        elif op == "has_type":
            producer = self.instructions[self.object(operands[0]) - len(ROOTS)]
            if producer[_OP] != Opcode.ELEMENT or producer[_ELEMENT_TYPE]:
                return False
            producer[_ELEMENT_TYPE] = id(constants[0])
        return op in ("eq", "between", "is", "has_type")

    def _bound(self, register: int, low: int, high: int) -> None:
        instruction = self.instructions[register - len(ROOTS)]
        low, high = max(low, instruction[_LOW]), min(high, instruction[_HIGH])
        if low > high:
            raise Unsupported
        instruction[_LOW], instruction[_HIGH] = low, high
