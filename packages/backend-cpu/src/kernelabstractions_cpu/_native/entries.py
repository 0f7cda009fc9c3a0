"""The builtin functions that Python calls. The `self` of each is a tuple that holds a `BuiltinState`."""

from . import system
from .executor import ROOTS, PlanTable, attempt
from .language import WORD, Pointer, Record, stack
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
    none: int
    zero: int
    range_type: int
    geometry_type: int


def run(self: int, args: Pointer, count: int) -> int:
    """`Launcher.run`, as METH_FASTCALL."""
    state = BuiltinState(self + TUPLE_ITEMS)
    is_usual = count == ROOTS and PyObject(args[1]).type == PyObject(self).type
    result = _launch(state, args) if is_usual else 0
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Vectorcall(state.fallback, args, count, 0)


def lookup_shortcut(self: int, args: PyVarObject, keywords: int) -> int:
    """Like the next, METH_VARARGS with METH_KEYWORDS: an object's `__call__` is given a tuple and a dict."""
    state = BuiltinState(self + TUPLE_ITEMS)
    outcome = _outcome(state, Pointer(args + TUPLE_ITEMS), args.length, keywords)
    if not outcome:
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
    roots[2] = _outcome(state, Pointer(0), 0, keywords)
    is_open = run == state.own_run and not state.interceptors.length
    result = _launch(state, roots) if roots[2] and is_open else 0
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Call(state.fallback, args, keywords)


def _launch(state: BuiltinState, roots: Pointer) -> int:
    """Gives None if a table took the launch. An empty one is left to Python."""
    if PyObject(roots[2]).type != state.geometry_type:
        return 0
    extents = Pointer(Pointer(roots[2] + TUPLE_ITEMS)[0] + TUPLE_ITEMS)
    if extents[0] == state.zero or extents[1] == state.zero or extents[2] == state.zero:
        return 0
    for index in range(state.tables.length):
        entry = Pointer(Pointer(state.tables + TUPLE_ITEMS)[index] + TUPLE_ITEMS)
        if attempt(PlanTable(system.PyLong_AsLongLong(entry[0])), roots):
            system.Py_IncRef(state.none)
            return state.none
        if system.PyErr_Occurred():
            break
    return 0


def _outcome(state: BuiltinState, given: Pointer, given_count: int, keywords: int) -> int:
    """That of the first known call that fits this one, or 0. No other thread has a call's keywords."""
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
    if unused or given_count > count:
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
