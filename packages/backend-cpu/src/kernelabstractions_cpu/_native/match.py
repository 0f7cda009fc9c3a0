"""The native launcher: it checks a launch against tables of guards, packs the arguments and runs the kernel.

One interpreter serves every kernel, so a new version costs a table and no compilation. A table's steps work
on registers, which hold objects or integers: constants at negative indices, then the function, the
arguments and the geometry, then each step's result. Every object in a register is a constant, a reference
that the frame owns, or part of a tuple or function that is one of those, so arrays outlive the launch.
"""

from enum import IntEnum, auto

from . import system
from .language import WORD, Record, Words, call, low_half, narrow_float, product_overflows, stack
from .objects import CLASS_VERSION, TUPLE_ITEMS, WRITEABLE, Array, Object, Tuple
from .records import Program

ROOTS = 3
MOST_CALL_ARGUMENTS = 64
MOST_OVERLAP_ARRAYS = 200


class Op(IntEnum):
    """`a` is the value of a step's first register, and `[b]` that of its second, where it has one."""

    # Guards
    IS = auto()  # a is b
    SHARES = auto()  # a is [b]
    HAS = auto()  # the dict a has c, or 0 for nothing, under the key b
    TYPE = auto()  # type(a) is b
    LENGTH = auto()  # of the tuple a, is b
    BETWEEN = auto()  # b <= a <= c
    FUNCTION = auto()  # the function a has the code b, or if c an equal one
    ARRAY = auto()  # a has the `Layout` b; gives its data
    SETTLED = auto()  # skips the other steps if c classes have their versions; b has each class and version
    SETTLE = auto()  # records those versions
    # Borrowed objects
    TUPLE_ITEM = auto()  # a[b]
    TYPED_ITEM = auto()  # a[b], whose type must be c
    GLOBALS = auto()  # of the function a
    # Integers. A step that overflows is a miss.
    DATA = auto()
    EXTENT = auto()  # a.shape[b]
    STRIDE = auto()  # a.strides[b] // c
    SIZE = auto()  # len(a)
    UNBOX = auto()
    UNBOX_WRAPPING = auto()
    FLOAT = auto()  # the bits of a, as a float of b bytes
    ADD = auto()  # a + [b], and so on
    SUB = auto()
    MUL = auto()
    FLOORDIV = auto()
    LE = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OVERLAP = auto()  # `separation.overlap` of a and c arrays; b has each one's register and item size
    # New references
    ATTRIBUTE = auto()  # getattr(a, b)
    ITEM = auto()  # a[b], for an object b
    ENTRY = auto()  # a.get(b, c), of a dict
    CELL = auto()  # a.__closure__[b].cell_contents
    INT = auto()  # int(a)
    BOX = auto()
    SAME = auto()  # True if a is b, or else c(a, b)
    CALL = auto()  # a, of the c registers whose numbers are at b


class Step(Record):
    op: int
    register: int
    b: int
    c: int


class Layout(Record):
    """A `kernelinterface.Layout`, and what the kernel needs of an array's flags."""

    element: int
    item_size: int
    rank: int
    unit_axis: int  # -1 for none
    alignment_mask: int
    aligned: int
    writes: int


class Table(Record):
    steps: int
    step_count: int
    constants: Words
    constant_count: int
    picks: Words  # The register of each of the kernel's arguments.
    pick_count: int
    target: Program


class Launcher(Record):
    tables: Words
    table_count: int
    frame_words: int  # The most that a table needs.
    misses: int  # The exceptions that only mean that a table does not fit.
    none: int
    true: int
    launch: int


class Frame(Record):
    launcher: Launcher
    registers: Words
    owned: Words
    owned_count: int


def launch_first_fit(launcher: Launcher, args: Words) -> int:
    """Takes the three roots. Gives None if it launched; else 0, a miss unless an exception is set."""
    memory = Words(system.malloc(launcher.frame_words * WORD))
    result = 0
    for index in range(launcher.table_count if memory else 0):
        result = _attempt(launcher, launcher.tables[index], memory, args)
        if result or system.PyErr_Occurred():
            break
    system.free(memory)
    return result


def _attempt(launcher: Launcher, table: Table, memory: Words, args: Words) -> int:
    system.memcpy(memory, table.constants, table.constant_count * WORD)
    registers = Words(memory + table.constant_count * WORD)
    registers[0] = args[0]
    registers[1] = args[1]
    registers[2] = args[2]
    arguments = Words(registers + (ROOTS + table.step_count) * WORD)
    frame = Frame(stack(Frame.SIZE))
    frame.launcher = launcher
    frame.registers = registers
    frame.owned = Words(arguments + table.pick_count * WORD)
    frame.owned_count = 0
    result = 0
    if _interpret(frame, table):
        for index in range(table.pick_count):
            arguments[index] = registers[table.picks[index]]
        if call(launcher.launch, table.target, arguments, args[2]):
            result = launcher.none
            system.Py_IncRef(result)
    elif system.PyErr_Occurred() and system.PyErr_ExceptionMatches(launcher.misses):
        system.PyErr_Clear()
    for index in range(frame.owned_count):
        system.Py_DecRef(frame.owned[index])
    return result


def _interpret(frame: Frame, table: Table) -> int:
    """Whether every step succeeds. The common ones are written out here, to save a call."""
    registers = frame.registers
    steps = table.steps
    for index in range(table.step_count):
        step = Step(steps + index * Step.SIZE)
        a = registers[step.register]
        b = step.b
        match step.op:
            case Op.IS:
                if a != b:
                    return 0
            case Op.SHARES:
                if a != registers[b]:
                    return 0
            case Op.HAS:
                if system.PyDict_GetItemWithError(a, b) != step.c:
                    return 0
            case Op.TYPE:
                if Object(a).type != b:
                    return 0
            case Op.LENGTH:
                if Tuple(a).length != b:
                    return 0
            case Op.BETWEEN:
                if a < b or a > step.c:
                    return 0
            case Op.FUNCTION:
                a = system.PyFunction_GetCode(a)
                if a != b and not (step.c and system.PyObject_RichCompareBool(a, b, system.EQUAL) == 1):
                    return 0
            case Op.SETTLED:
                if _are_settled(Words(b), step.c):
                    return 1
            case Op.SETTLE:
                _settle(Words(b), step.c)
            case Op.ARRAY:
                if not _has_layout(a, Layout(b)):
                    return 0
                a = Array(a).data
            case Op.TUPLE_ITEM:
                if b >= Tuple(a).length:
                    return 0
                a = Words(a + TUPLE_ITEMS)[b]
            case Op.TYPED_ITEM:
                if b >= Tuple(a).length:
                    return 0
                a = Words(a + TUPLE_ITEMS)[b]
                if Object(a).type != step.c:
                    return 0
            case Op.GLOBALS:
                a = system.PyFunction_GetGlobals(a)
            case Op.DATA:
                a = Array(a).data
            case Op.EXTENT:
                if b >= low_half(Array(a).ndim):
                    return 0
                a = Array(a).shape[b]
            case Op.STRIDE:
                if b >= low_half(Array(a).ndim):
                    return 0
                a = _floor_divide(Array(a).strides[b], step.c)
            case Op.SIZE | Op.UNBOX | Op.UNBOX_WRAPPING | Op.FLOAT:
                a = _number(step, a)
                if a == -1 and system.PyErr_Occurred():
                    return 0
            case Op.ADD:
                b = registers[b]
                if (a ^ (a + b)) & (b ^ (a + b)) < 0:
                    return 0
                a += b
            case Op.SUB:
                b = registers[b]
                if (a ^ b) & (a ^ (a - b)) < 0:
                    return 0
                a -= b
            case Op.MUL:
                if product_overflows(a, registers[b]):
                    return 0
                a *= registers[b]
            case Op.FLOORDIV:
                if registers[b] == 0 or (registers[b] == -1 and product_overflows(a, -1)):
                    return 0
                a = _floor_divide(a, registers[b])
            case Op.LE:
                a = a <= registers[b]
            case Op.MIN:
                a = min(a, registers[b])
            case Op.MAX:
                a = max(a, registers[b])
            case Op.AND:
                a &= registers[b]
            case Op.OVERLAP:
                a = _overlap(registers, a, Words(b), step.c)
            case _:
                a = _new_reference(frame, step, a)
                if not a:
                    return 0
                frame.owned[frame.owned_count] = a
                frame.owned_count += 1
        registers[ROOTS + index] = a
    return 1


def _are_settled(classes: Words, count: int) -> int:
    for index in range(count):
        version = low_half(Words(classes[2 * index])[CLASS_VERSION])
        if not version or version != classes[2 * index + 1]:
            return 0
    return 1


def _settle(classes: Words, count: int) -> None:
    for index in range(count):
        classes[2 * index + 1] = low_half(Words(classes[2 * index])[CLASS_VERSION])


def _floor_divide(a: int, b: int) -> int:
    return a // b - (a % b != 0 and a ^ b < 0)


def _overlap(registers: Words, written: int, numbers: Words, count: int) -> int:
    lows = Words(stack(MOST_OVERLAP_ARRAYS * WORD))
    highs = Words(stack(MOST_OVERLAP_ARRAYS * WORD))
    for index in range(count):
        array = Array(registers[numbers[2 * index]])
        low = array.data
        high = low + numbers[2 * index + 1]
        is_empty = 0
        for axis in range(low_half(array.ndim)):
            reach = (array.shape[axis] - 1) * array.strides[axis]
            low += min(reach, 0)
            high += max(reach, 0)
            is_empty |= array.shape[axis] == 0
        lows[index] = low
        highs[index] = 0 if is_empty else high
        for other in range(min(index, written)):
            if lows[other] < highs[index] and low < highs[other]:
                return 1
    return 0


def _has_layout(array: Array, layout: Layout) -> int:
    rank = layout.rank
    if low_half(array.ndim) != rank or (layout.writes and not array.flags & WRITEABLE):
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


def _number(step: Step, a: int) -> int:
    """Gives -1 on an error."""
    match step.op:
        case Op.UNBOX:
            return system.PyLong_AsLongLong(a)
        case Op.UNBOX_WRAPPING:
            return system.PyLong_AsUnsignedLongLongMask(a)
        case Op.SIZE:
            return system.PyObject_Size(a)
    bits = Words(system.PyFloat_AsDouble(a))
    if system.PyErr_Occurred():
        return -1
    return bits if step.b == WORD else narrow_float(bits)


def _new_reference(frame: Frame, step: Step, a: int) -> int:
    args = Words(stack(MOST_CALL_ARGUMENTS * WORD))
    match step.op:
        case Op.ATTRIBUTE:
            return system.PyObject_GetAttr(a, step.b)
        case Op.ITEM:
            return system.PyObject_GetItem(a, step.b)
        case Op.ENTRY:
            value = system.PyDict_GetItemWithError(a, step.b)
            if not value:
                value = step.c
            system.Py_IncRef(value)
            return value
        case Op.CELL:
            cells = Tuple(system.PyFunction_GetClosure(a))
            if not cells or step.b >= cells.length:
                return 0
            return system.PyCell_Get(Words(cells + TUPLE_ITEMS)[step.b])
        case Op.INT:
            return system.PyNumber_Long(a)
        case Op.BOX:
            return system.PyLong_FromLongLong(a)
        case Op.SAME:
            if a == step.b:
                system.Py_IncRef(frame.launcher.true)
                return frame.launcher.true
            args[0] = a
            args[1] = step.b
            return system.PyObject_Vectorcall(step.c, args, 2, 0)
    for index in range(step.c):
        args[index] = frame.registers[Words(step.b)[index]]
    return system.PyObject_Vectorcall(a, args, step.c, 0)
