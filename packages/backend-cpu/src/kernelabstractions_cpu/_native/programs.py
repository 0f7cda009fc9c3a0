"""The native executor of programs: it interprets a plan's control flow and integers, and launches its steps.

Registers hold words, or references that the frame owns. A step goes through its launcher's tables, as any
launch does. One in a loop remembers what they gave, and skips them for as long as its operands stay the same.
"""

from enum import IntEnum

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import WORD, Pointer, Record, call, product_overflows, stack

from .entries import BuiltinState, launch_by_table
from .executor import ROOTS, Memo
from .objects import TUPLE_ITEMS, NumPyArray, PyObject
from .records import Routines

_SMALL_FRAME = 512
# In nanoseconds. A thread demands the GIL only after 5 ms in which no one has released it.
_BETWEEN_YIELDS = 12_000_000

Action = IntEnum(
    "Action",
    """ADD SUB MUL FLOORDIV MOD MIN MAX SHL SHR AND OR XOR EQ LT LE MUL_FITS MOVE MOVE_IF LOAD
    JUMP JUMP_IF REPEAT ALLOCATE RELEASE EXCHANGE ITEM UNBOX CALL LAUNCH END""",
)
Boxing = IntEnum("Boxing", "OBJECT SIGNED UNSIGNED")


class Instruction(Record):
    action: int
    result: int  # Registers, or where to jump to.
    left: int
    right: int


class Operands(Record):
    """Of a call or a launch."""

    arity: int
    pairs: Pointer  # For each, its register and its `Boxing`.
    callee: int  # A Python function of their tuple. For a launch, that which gives the geometry of the first.
    head: int  # The rest is for a launch: how many those are.
    step: int
    dispatcher: int
    memo: int  # Where in the frame it has one, or 0.


class ProgramTable(Record):
    code: int
    image: Pointer  # The registers as they start.
    register_count: int
    first_object: int
    frame_size: int  # In words.
    inputs: Pointer  # The register of each argument.
    input_count: int
    empty: int  # `np.empty`
    run_attribute: int
    builtin_type: int
    launch_routine: int  # The address of `caller.launch`.


class _Frame(Record):
    program_table: ProgramTable
    words: Pointer
    epoch: int  # It changes when memory does, since a new array may have the address of an old one.
    yield_due: int


def run_program(table: ProgramTable, arguments: Pointer, unused: int) -> int:
    """A tuple of the result, or 0 with a Python exception."""
    small = stack(_SMALL_FRAME * WORD)
    words = Pointer(small if table.frame_size <= _SMALL_FRAME else system.malloc(table.frame_size * WORD))
    if not words:
        system.PyErr_NoMemory()
        return 0
    system.memcpy(words, table.image, table.register_count * WORD)
    for index in range(table.input_count):
        words[table.inputs[index]] = arguments[index]
    for index in range(table.first_object, table.register_count):
        system.Py_IncRef(words[index])
    frame = _Frame(stack(_Frame.SIZE))
    frame.program_table = table
    frame.words = words
    frame.epoch = 1
    frame.yield_due = 0
    result = _interpret(frame)
    for index in range(table.first_object, table.register_count):
        system.Py_DecRef(words[index])
    if words != small:
        system.free(words)
    return result


def _interpret(frame: _Frame) -> int:
    words = frame.words
    at = 0
    while True:
        step = Instruction(frame.program_table.code + at * Instruction.SIZE)
        at += 1
        a = words[step.left]
        b = words[step.right]
        match step.action:
            case Action.JUMP | Action.JUMP_IF:
                if step.action == Action.JUMP or a:
                    at = step.result
            case Action.REPEAT:
                at = step.result
                if _is_interrupted(frame):
                    return 0
            case Action.ALLOCATE:  # It skips the next instruction, which raises the error.
                at += _allocate(frame, step.result, a, b)
            case Action.RELEASE:
                _set(words, step.result, 0)
            case Action.EXCHANGE:
                words[step.left] = b
                words[step.right] = a
            case Action.ITEM:
                system.Py_IncRef(Pointer(a + TUPLE_ITEMS)[b])
                _set(words, step.result, Pointer(a + TUPLE_ITEMS)[b])
            case Action.UNBOX:
                words[step.result] = system.PyLong_AsLongLong(Pointer(a + TUPLE_ITEMS)[b])
            case Action.CALL:
                frame.epoch += 1
                _set(words, step.result, _call(words, a, 0, Operands(a).arity))
                if not words[step.result]:
                    return 0
            case Action.LAUNCH:
                if not _launch(frame, a):
                    return 0
            case Action.END:
                system.Py_IncRef(a)
                return a
            case _:
                words[step.result] = _compute(step.action, a, b, words[step.result])


def _compute(action: int, a: int, b: int, old: int) -> int:
    match action:
        case Action.ADD:
            return a + b
        case Action.SUB:
            return a - b
        case Action.MUL:
            return a * b
        case Action.FLOORDIV | Action.MOD:
            quotient = 0 - a
            if b and b != -1:  # The processor would trap.
                quotient = a // b - (a % b != 0 and a ^ b < 0)
            return quotient if action == Action.FLOORDIV else a - quotient * b
        case Action.MIN:
            return min(a, b)
        case Action.MAX:
            return max(a, b)
        case Action.SHL:
            return a << (b & 63)
        case Action.SHR:
            return a >> (b & 63)
        case Action.AND:
            return a & b
        case Action.OR:
            return a | b
        case Action.XOR:
            return a ^ b
        case Action.EQ:
            return a == b
        case Action.LT:
            return a < b
        case Action.LE:
            return a <= b
        case Action.MUL_FITS:
            return not product_overflows(a, b)
        case Action.MOVE_IF:
            return b if a else old
        case Action.LOAD:
            return Pointer(NumPyArray(a).data)[b]
    return a


def _set(words: Pointer, register: int, reference: int) -> None:
    old = words[register]
    words[register] = reference
    system.Py_DecRef(old)


def _is_interrupted(frame: _Frame) -> int:
    now = system.nanoseconds()
    if now > frame.yield_due:
        if frame.yield_due:
            system.PyEval_RestoreThread(system.PyEval_SaveThread())
        frame.yield_due = system.nanoseconds() + _BETWEEN_YIELDS
        return system.PyErr_CheckSignals()
    return 0


def _allocate(frame: _Frame, register: int, count: int, dtype: int) -> int:
    """Whether there was room."""
    held = NumPyArray(frame.words[register])
    if held and held.shape[0] >= count:
        return 1
    _set(frame.words, register, 0)
    frame.epoch += 1
    args = Pointer(stack(2 * WORD))
    args[0] = system.PyLong_FromLongLong(max(count, 1))
    args[1] = dtype
    if args[0]:
        frame.words[register] = system.PyObject_Vectorcall(frame.program_table.empty, args, 2, 0)
    system.Py_DecRef(args[0])
    if not frame.words[register]:
        system.PyErr_Clear()
    return frame.words[register] != 0


def _tuple(words: Pointer, operands: Operands, first: int, stop: int) -> int:
    result = system.PyTuple_New(stop - first)
    for index in range(first, stop if result else first):
        item = words[operands.pairs[2 * index]]
        match operands.pairs[2 * index + 1]:
            case Boxing.OBJECT:
                item = item if item else words[0]
                system.Py_IncRef(item)
            case Boxing.SIGNED:
                item = system.PyLong_FromLongLong(item)
            case _:
                item = system.PyLong_FromUnsignedLongLong(item)
        if not item:
            system.Py_DecRef(result)
            return 0
        Pointer(result + TUPLE_ITEMS)[index - first] = item
    return result


def _call(words: Pointer, operands: Operands, first: int, stop: int) -> int:
    args = _tuple(words, operands, first, stop)
    result = system.PyObject_Call(operands.callee, args, 0) if args else 0
    system.Py_DecRef(args)
    return result


def _launch(frame: _Frame, operands: Operands) -> int:
    """A memo is three registers: the epoch, the geometry and the launcher's `run`. The rest is further on."""
    words = frame.words
    memo = Memo(0)
    if operands.memo:
        seen = Pointer(words + operands.memo * WORD)
        memo = Memo(seen + operands.arity * WORD)
        held = operands.pairs[2 * operands.arity]
        is_same = words[operands.pairs[2 * operands.arity + 1]] == frame.epoch
        for index in range(operands.arity):
            word = words[operands.pairs[2 * index]]
            is_same = is_same and seen[index] == word
            seen[index] = word
        if is_same and memo.routines:
            return call(frame.program_table.launch_routine, memo.routines, memo + Memo.SIZE, words[held])
        words[operands.pairs[2 * operands.arity + 1]] = frame.epoch
        memo.routines = Routines(0)
    roots = Pointer(stack(ROOTS * WORD))
    roots[2] = _call(words, operands, 0, operands.head)
    if not roots[2] or roots[2] == words[0]:
        system.Py_DecRef(roots[2])
        return roots[2] != 0
    roots[0] = operands.step
    roots[1] = _tuple(words, operands, operands.head, operands.arity)
    run = system.PyObject_GetAttr(operands.dispatcher, frame.program_table.run_attribute) if roots[1] else 0
    result = 0
    if run and PyObject(run).type == frame.program_table.builtin_type:
        result = launch_by_table(BuiltinState(system.PyCFunction_GetSelf(run) + TUPLE_ITEMS), roots, memo)
    if run and not result and not system.PyErr_Occurred():
        result = system.PyObject_Vectorcall(run, roots, ROOTS, 0)
    system.Py_DecRef(result)
    system.Py_DecRef(roots[1])
    if memo:  # These keep the geometry and the code alive.
        _set(words, operands.pairs[2 * operands.arity], roots[2])
        _set(words, operands.pairs[2 * operands.arity] + 1, run)
    else:
        system.Py_DecRef(roots[2])
        system.Py_DecRef(run)
    return result != 0
