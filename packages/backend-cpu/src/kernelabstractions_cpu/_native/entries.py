"""The builtin functions that Python calls. The `self` of each is a tuple that holds a `BuiltinState`."""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import WORD, Pointer, Record, stack

from .executor import ROOTS, Memo, PlanTable, attempt
from .objects import TUPLE_ITEMS, PyObject, PyVarObject
from .records import MOST_NAMES


class BuiltinState(Record):
    """Python objects."""

    fallback: int  # These four are the arguments of `Launcher.shortcut`.
    names: PyVarObject
    known: PyVarObject
    function: int
    launcher: int
    run_name: int
    own_run: int  # The launcher's, when this was made.
    interceptors: PyVarObject
    tables: PyVarObject  # Each is a tuple that starts with the address of a `PlanTable`.
    keyword_names: PyVarObject  # Each is a `ki.KeywordNames` that a table may expect.
    none: int
    zero: int
    range_type: int
    geometry_type: int
    plain_evaluator: int  # The address of Python's own, as an int.


def run(self: int, args: Pointer, count: int) -> int:
    """`Launcher.run`, as METH_FASTCALL."""
    state = BuiltinState(self + TUPLE_ITEMS)
    is_usual = count == ROOTS and PyObject(args[1]).type == PyObject(self).type
    result = launch_by_table(state, args, Memo(0)) if is_usual else 0
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Vectorcall(state.fallback, args, count, 0)


def attempt_program(self: int, args: Pointer, count: int) -> int:
    """`Runner.attempt`, as METH_FASTCALL. The state's `function` is the geometry."""
    state = BuiltinState(self + TUPLE_ITEMS)
    result = 0
    if count == ROOTS - 1 and PyObject(args[1]).type == PyObject(self).type and not state.interceptors.length:
        roots = Pointer(stack(ROOTS * WORD))
        roots[0] = args[0]
        roots[1] = args[1]
        roots[2] = state.function
        result = launch_by_table(state, roots, Memo(0))
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Vectorcall(state.fallback, args, count, 0)


def lookup_shortcut(self: int, args: PyVarObject, keywords: int) -> int:
    """Like the next, METH_VARARGS with METH_KEYWORDS: an object's `__call__` is given a tuple and a dict."""
    state = BuiltinState(self + TUPLE_ITEMS)
    others = Pointer(stack(WORD))
    outcome = _outcome(state, Pointer(args + TUPLE_ITEMS), args.length, keywords, others)
    if not outcome or others[0]:
        return system.PyObject_Call(state.fallback, args, keywords)
    system.Py_IncRef(outcome)
    return outcome


def launch_shortcut(self: int, args: PyVarObject, keywords: int) -> int:
    state = BuiltinState(self + TUPLE_ITEMS)
    run = system.PyObject_GetAttr(state.launcher, state.run_name)
    if not run:
        return 0
    system.Py_DecRef(run)
    roots = Pointer(stack(ROOTS * WORD))
    roots[0] = state.function
    roots[1] = args
    others = Pointer(stack(WORD))
    roots[2] = _outcome(state, Pointer(0), 0, keywords, others)
    result = 0
    if roots[2] and run == state.own_run and not state.interceptors.length and not _is_watched(state):
        result = (
            _launch_packed(state, roots, keywords, others[0])
            if others[0]
            else launch_by_table(state, roots, Memo(0))
        )
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Call(state.fallback, args, keywords)


def _is_watched(state: BuiltinState) -> int:
    """Whether `torch.compile` would take the frames that a launch calls. The fallback keeps it away."""
    evaluator = system._PyInterpreterState_GetEvalFrameFunc(system.PyInterpreterState_Get())
    return evaluator != system.PyLong_AsLongLong(state.plain_evaluator)


def launch_by_table(state: BuiltinState, roots: Pointer, memo: Memo) -> int:
    """Gives None if a table took the launch, or a program's outcome. An empty one is left to Python."""
    if PyObject(roots[2]).type != state.geometry_type:
        return 0
    extents = Pointer(Pointer(roots[2] + TUPLE_ITEMS)[0] + TUPLE_ITEMS)
    if extents[0] == state.zero or extents[1] == state.zero or extents[2] == state.zero:
        return 0
    for index in range(state.tables.length):
        entry = Pointer(Pointer(state.tables + TUPLE_ITEMS)[index] + TUPLE_ITEMS)
        outcome = attempt(PlanTable(system.PyLong_AsLongLong(entry[0])), roots, memo)
        if outcome == 1:
            system.Py_IncRef(state.none)
            return state.none
        if outcome or system.PyErr_Occurred():
            return outcome
    return 0


def _launch_packed(state: BuiltinState, roots: Pointer, keywords: int, count: int) -> int:
    """`launch_by_table`, where `count` of the keywords are the kernel's."""
    for index in range(state.keyword_names.length):
        packed = _pack(roots[1], keywords, count, Pointer(state.keyword_names + TUPLE_ITEMS)[index])
        if packed:
            roots[1] = packed
            result = launch_by_table(state, roots, Memo(0))
            system.Py_DecRef(packed)
            return result
        if system.PyErr_Occurred():
            break
    return 0


def _pack(args: PyVarObject, keywords: int, count: int, last: int) -> int:
    """As `ki.KeywordNames.pack`, but 0 unless `last` names `count` of the keywords."""
    names = PyVarObject(Pointer(last + TUPLE_ITEMS)[0])
    packed = system.PyTuple_New(args.length + count + 1) if names.length == count else 0
    if not packed:
        return 0
    for index in range(args.length + count + 1):
        item = last
        if index < args.length:
            item = Pointer(args + TUPLE_ITEMS)[index]
        elif index < args.length + count:
            item = system.PyDict_GetItemWithError(keywords, Pointer(names + TUPLE_ITEMS)[index - args.length])
        if not item:
            system.Py_DecRef(packed)
            return 0
        system.Py_IncRef(item)
        Pointer(packed + TUPLE_ITEMS)[index] = item
    return packed


def _outcome(state: BuiltinState, given: Pointer, given_count: int, keywords: int, others: Pointer) -> int:
    """That of the first known call that fits this one, or 0. No other thread has a call's keywords.

    `others` gets the number of those that are not among the names.
    """
    count = state.names.length
    values = Pointer(stack(MOST_NAMES * WORD))
    unused = system.PyDict_Size(keywords) if keywords else 0
    for index in range(count):
        value = 0
        if index < given_count:
            value = given[index]
        elif unused:
            value = system.PyDict_GetItemWithError(keywords, Pointer(state.names + TUPLE_ITEMS)[index])
            unused -= value != 0
        values[index] = value if value else state.none
    others[0] = unused
    if given_count > count:
        return 0
    for index in range(state.known.length):
        entry = Pointer(Pointer(state.known + TUPLE_ITEMS)[index] + TUPLE_ITEMS)
        if _all_fit(state, values, entry, count):
            return entry[count]
    return 0


def _all_fit(state: BuiltinState, given: Pointer, known: Pointer, count: int) -> int:
    for index in range(count):
        if given[index] != known[index] and not _fits(state, given[index], known[index]):
            return 0
    return 1


def _fits(state: BuiltinState, given: PyVarObject, known: PyVarObject) -> int:
    if given.type != known.type:
        return 0
    if known.type == PyObject(state.zero).type or known.type == state.range_type:
        return system.PyObject_RichCompareBool(given, known, system.EQUAL) == 1
    if known.type != state.names.type or given.length != known.length:
        return 0
    return _all_fit(state, Pointer(given + TUPLE_ITEMS), Pointer(known + TUPLE_ITEMS), known.length)
