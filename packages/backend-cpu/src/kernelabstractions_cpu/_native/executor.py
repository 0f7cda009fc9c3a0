"""The native executor of launch plans: it interprets one, packs the arguments and runs the kernel.

One interpreter serves every kernel, so a new version costs a table and no compilation. Registers hold objects
or integers, and are laid out as a plan's are. An object is borrowed only from what cannot change and outlives
the launch: the table, a tuple, a function's globals. The frame owns all others, so that another thread may
rebind them at any time, with or without the GIL.
"""

from enum import IntEnum

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import (
    WORD,
    Pointer,
    Record,
    call,
    low_half,
    narrow_float,
    product_overflows,
    stack,
)

from .objects import CLASS_VERSION, TUPLE_ITEMS, WRITEABLE, NumPyArray, PyObject, PyVarObject
from .records import Routines

ROOTS = 3
MEMO_WORDS = 96
_SMALL_FRAME = 512

# The operations of `kernelcompiler.signature.operations`, and conversions. Those from CODE on give new
# references. To overflow is to miss.
Opcode = IntEnum(
    "Opcode",
    """IS EQUAL SAME HAS_TYPE ELEMENT COUNT LENGTH CONTAINS GLOBALS LAYOUT EXTENT STRIDE ADDRESS OVERLAP
    ADD SUB MUL FLOORDIV SHL AND MIN MAX LE EQ UNBOX UNBOX_WRAPPING FLOAT
    CODE ITEM ATTRIBUTE NAMESPACE CELL CALL INT BOX""",
)


class PlanInstruction(Record):
    op: int
    first: int  # Registers.
    second: int
    low: int  # It misses unless its result is within these.
    high: int
    rest: Pointer  # The registers after the first, for one that takes any number.
    rest_count: int
    element_type: int  # For ELEMENT, the type that it must have, or 0.


class LayoutTest(Record):
    element: int
    item_size: int
    rank: int
    unit_axis: int  # -1 for none
    alignment_mask: int
    aligned: int
    written: int


class PlanTable(Record):
    instructions: int
    instruction_count: int
    constants: Pointer
    constant_count: int
    picks: Pointer  # The register of each of the kernel's arguments.
    pick_count: int
    frame_words: int
    classes: Pointer
    class_count: int
    class_start: int  # The instructions from here on are left out while the classes have `stamp`.
    stamp: int
    target: Routines
    launch: int  # The address of `caller.launch`, or of `programs.run_program` with its table for a target.
    misses: int  # The exceptions that only mean that the plan does not fit.
    same: int
    code_name: int


class PlanFrame(Record):
    table: PlanTable
    registers: Pointer
    owned: Pointer
    owned_count: int
    gathered: Pointer  # Room for the operands of an instruction, and then for the kernel's arguments.


class Memo(Record):
    """Where a launch leaves what it takes to make it again. Its arguments follow, if there is room."""

    routines: Routines


def attempt(table: PlanTable, roots: Pointer, memo: Memo) -> int:
    """What the table's `launch` gave, or 0. That is a miss unless an exception is set. `memo` may be 0."""
    small = stack(_SMALL_FRAME * WORD)
    memory = small if table.frame_words <= _SMALL_FRAME else system.malloc(table.frame_words * WORD)
    if not memory:
        return 0
    system.memcpy(memory, table.constants, table.constant_count * WORD)
    registers = Pointer(memory + table.constant_count * WORD)
    registers[0] = roots[0]
    registers[1] = roots[1]
    registers[2] = roots[2]
    frame = PlanFrame(stack(PlanFrame.SIZE))
    frame.table = table
    frame.registers = registers
    frame.owned = Pointer(registers + (ROOTS + table.instruction_count) * WORD)
    frame.owned_count = 0
    frame.gathered = Pointer(frame.owned + table.instruction_count * WORD)
    launched = 0
    if _interpret(frame, 0, table.class_start) and (not table.class_count or _classes_fit(frame)):
        arguments = _gather(frame, table.picks, table.pick_count)
        if memo and table.pick_count < MEMO_WORDS:
            memo.routines = table.target
            system.memcpy(memo + Memo.SIZE, arguments, table.pick_count * WORD)
        launched = call(table.launch, table.target, arguments, roots[2])
    elif system.PyErr_Occurred() and system.PyErr_ExceptionMatches(table.misses):
        system.PyErr_Clear()
    for index in range(frame.owned_count):
        system.Py_DecRef(frame.owned[index])
    if memory != small:
        system.free(memory)
    return launched


def _classes_fit(frame: PlanFrame) -> int:
    """Versions only grow, so their sum tells of any change. It is read first, lest one come between."""
    table = frame.table
    stamp = 0
    for index in range(table.class_count):
        version = low_half(Pointer(frame.registers[table.classes[index]])[CLASS_VERSION])
        if not version:
            return _interpret(frame, table.class_start, table.instruction_count)
        stamp += version
    if stamp != table.stamp:
        if not _interpret(frame, table.class_start, table.instruction_count):
            return 0
        table.stamp = stamp
    return 1


def _interpret(frame: PlanFrame, start: int, stop: int) -> int:
    """Whether every instruction succeeds."""
    registers = frame.registers
    instructions = frame.table.instructions
    for index in range(start, stop):
        step = PlanInstruction(instructions + index * PlanInstruction.SIZE)
        a = registers[step.first]
        b = registers[step.second]
        match step.op:
            case Opcode.IS | Opcode.EQ:
                a = a == b
            case Opcode.HAS_TYPE:
                a = PyObject(a).type == b
            case Opcode.ELEMENT:
                if b >= PyVarObject(a).length:
                    return 0
                a = Pointer(a + TUPLE_ITEMS)[b]
                if step.element_type and PyObject(a).type != step.element_type:
                    return 0
            case Opcode.COUNT:
                a = PyVarObject(a).length
            case Opcode.GLOBALS:
                a = system.PyFunction_GetGlobals(a)
            case Opcode.LAYOUT:
                if not _has_layout(a, b):
                    return 0
                a = NumPyArray(a).data  # It saves an ADDRESS.
            case Opcode.EXTENT:
                if b >= low_half(NumPyArray(a).ndim):
                    return 0
                a = NumPyArray(a).shape[b]
            case Opcode.STRIDE:
                if b >= low_half(NumPyArray(a).ndim):
                    return 0
                a = NumPyArray(a).strides[b]
            case Opcode.ADDRESS:
                a = NumPyArray(a).data
            case Opcode.OVERLAP:
                a = _overlap(a, _gather(frame, step.rest, step.rest_count), step.rest_count // 2)
            case Opcode.ADD:
                if (a ^ (a + b)) & (b ^ (a + b)) < 0:
                    return 0
                a += b
            case Opcode.SUB:
                if (a ^ b) & (a ^ (a - b)) < 0:
                    return 0
                a -= b
            case Opcode.MUL:
                if product_overflows(a, b):
                    return 0
                a *= b
            case Opcode.FLOORDIV:
                if b == 0 or (b == -1 and product_overflows(a, b)):
                    return 0
                a = a // b - (a % b != 0 and a ^ b < 0)
            case Opcode.SHL:
                if b < 0 or b > 62 or product_overflows(a, 1 << b):
                    return 0
                a <<= b
            case Opcode.AND:
                a &= b
            case Opcode.MIN:
                a = min(a, b)
            case Opcode.MAX:
                a = max(a, b)
            case Opcode.LE:
                a = a <= b
            case Opcode.EQUAL | Opcode.SAME:
                a = 1 if a == b else _compare(frame, step, a, b)
                if a < 0:
                    return 0
            case Opcode.LENGTH | Opcode.CONTAINS | Opcode.UNBOX | Opcode.UNBOX_WRAPPING | Opcode.FLOAT:
                a = _integer(step, a, b)
                if a == -1 and system.PyErr_Occurred():
                    return 0
            case _:
                if step.op == Opcode.CODE and system.PyFunction_GetCode(a) == b:
                    a = b
                else:
                    a = _own(frame, _new_reference(frame, step, a, b))
                    if not a:
                        return 0
        if a < step.low or a > step.high:
            return 0
        registers[ROOTS + index] = a
    return 1


def _own(frame: PlanFrame, reference: int) -> int:
    frame.owned[frame.owned_count] = reference
    frame.owned_count += 1
    return reference


def _gather(frame: PlanFrame, registers: Pointer, count: int) -> Pointer:
    for index in range(count):
        frame.gathered[index] = frame.registers[registers[index]]
    return frame.gathered


def _new_reference(frame: PlanFrame, step: PlanInstruction, a: int, b: int) -> int:
    match step.op:
        case Opcode.ITEM:
            return system.PyObject_GetItem(a, b)
        case Opcode.ATTRIBUTE:
            return system.PyObject_GetAttr(a, b)
        case Opcode.CODE:
            return system.PyObject_GetAttr(a, frame.table.code_name)
        case Opcode.NAMESPACE:
            return system.PyObject_GenericGetDict(a, 0)
        case Opcode.CELL:
            cells = PyVarObject(system.PyFunction_GetClosure(a))
            return system.PyCell_Get(Pointer(cells + TUPLE_ITEMS)[b]) if cells and b < cells.length else 0
        case Opcode.INT:
            return system.PyNumber_Long(a)
        case Opcode.BOX:
            return system.PyLong_FromLongLong(a)
    return system.PyObject_Vectorcall(a, _gather(frame, step.rest, step.rest_count), step.rest_count, 0)


def _compare(frame: PlanFrame, step: PlanInstruction, a: int, b: int) -> int:
    """Gives -1 on an error, as the next does."""
    if step.op == Opcode.EQUAL:
        return system.PyObject_RichCompareBool(a, b, system.EQUAL)
    frame.gathered[0] = a
    frame.gathered[1] = b
    verdict = _own(frame, system.PyObject_Vectorcall(frame.table.same, frame.gathered, 2, 0))
    return system.PyObject_IsTrue(verdict) if verdict else -1


def _integer(step: PlanInstruction, a: int, b: int) -> int:
    match step.op:
        case Opcode.UNBOX:
            return system.PyLong_AsLongLong(a)
        case Opcode.UNBOX_WRAPPING:
            return system.PyLong_AsUnsignedLongLongMask(a)
        case Opcode.LENGTH:
            return system.PyObject_Size(a)
        case Opcode.CONTAINS:
            return system.PySequence_Contains(a, b)
    bits = Pointer(system.PyFloat_AsDouble(a))
    if system.PyErr_Occurred():
        return -1
    return bits if b == WORD else narrow_float(bits)


def _has_layout(array: NumPyArray, layout: LayoutTest) -> int:
    rank = layout.rank
    if low_half(array.ndim) != rank or (layout.written and not array.flags & WRITEABLE):
        return 0
    strides = array.strides
    unit_axis = -1
    if rank and strides[rank - 1] == layout.item_size:
        unit_axis = rank - 1
    elif rank and strides[0] == layout.item_size:
        unit_axis = 0
    bits = array.data
    for axis in range(rank):
        bits |= strides[axis]
    if unit_axis != layout.unit_axis or (bits & layout.alignment_mask == 0) != layout.aligned:
        return 0
    dtype = array.dtype
    return (
        dtype == layout.element or system.PyObject_RichCompareBool(dtype, layout.element, system.EQUAL) == 1
    )


def _overlap(first_count: int, pairs: Pointer, count: int) -> int:
    """Each array and size is replaced by the start and the end of the array's bytes."""
    for index in range(count):
        array = NumPyArray(pairs[2 * index])
        start = array.data
        end = start + pairs[2 * index + 1]
        for axis in range(low_half(array.ndim)):
            reach = max(array.shape[axis] - 1, 0) * array.strides[axis]
            start += min(reach, 0)
            end = end + max(reach, 0) if end and array.shape[axis] else 0
        pairs[2 * index] = start
        pairs[2 * index + 1] = end
        for other in range(min(index, first_count)):
            if pairs[2 * other] < end and start < pairs[2 * other + 1]:
                return 1
    return 0
